"""What a release stored must open in every later one. The files in `stored/` are synthetic, and never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sslr_jax import Recognizer, Settings, SslrError, Study, load_settings, migrations, train
from sslr_jax.data.sources import synthetic
from sslr_jax.evaluation.evaluate import evaluate_model
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.storage.run_names import compute_run_name
from sslr_jax.studies.plan import create_plan
from tests.helpers import format_config_flags, run_sslr

STORED = Path(__file__).parents[1] / "stored"
# The flags with which release 0.1.0 made each sample.
RUN_1_OVERRIDES = {
    "data.path": "synthetic:4x15", "data.labeled_fraction": 0.3, "input.frames": 8, "model.width": 8, "model.hidden": 8,
    "train.optimizer": "sgd", "train.learning_rate": 0.03, "train.batch_size": 15, "train.steps": 60,
    "ssl.cycles": 1, "ssl.steps": 30,
}  # fmt: skip
PRETRAIN_1_OVERRIDES = {
    "train.batch_size": 128, "train.learning_rate": 4e-3, "train.weight_decay": 0.4, "train.effort": 2.5,
    "input.non_signs": 0.15, "train.mirror_pairs": "auto",
}  # fmt: skip
RUN_1_STOPPED_OVERRIDES = RUN_1_OVERRIDES | {
    "data.path": "synthetic:5x10", "train.optimizer": "muon", "train.learning_rate": 0.012, "train.steps": 0,
    "init.checkpoint": STORED / "run-1",
}  # fmt: skip


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("dataset_name", ["dataset-1.0.0", "dataset-1.0.0-parquet"])
@pytest.mark.parametrize(
    ("model_name", "expected_name"),
    [("run-1",) * 2, ("run-2",) * 2, ("run-2/model.safetensors", "run-2"), ("model-2.safetensors", "model-2")],
)
def test_stored_model_predicts_on_stored_dataset_as_released(dataset_name, model_name, expected_name):
    dataset = open_dataset(str(STORED / dataset_name))
    assert list(zip(dataset.gloss, dataset.split, strict=True)) == [("sign-0", "train"), ("sign-1", "train")]
    predictions = Recognizer.load(STORED / model_name).predict([dataset.clips.get_clip(row) for row in range(2)])
    for prediction, expected in zip(predictions, read_json(STORED / f"{expected_name}.json"), strict=True):
        probabilities = dict(prediction.predictions)
        np.testing.assert_allclose([probabilities[gloss] for gloss in expected], list(expected.values()), atol=0.02)


@pytest.mark.parametrize("name", ["run-1", "run-2"])
def test_finished_run_evaluates_to_its_scores_and_is_found_by_its_command(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / name)
    results = RunDirectory(run).read_results()
    assert evaluate_model(str(run)).get_scores() == {"val": results["val"], "test": results["test"]}
    assert train(Settings().updated(RUN_1_OVERRIDES), run) == results
    assert (run / "run.json").read_bytes() == (STORED / name / "run.json").read_bytes()
    with pytest.raises(SslrError, match=r"train\.steps was 60, is 0"):
        train(Settings().updated(RUN_1_OVERRIDES).reset("train.steps"), run)


def test_stored_taught_model_keeps_its_terms_and_examples():
    recognizer = Recognizer.load(STORED / "model-2.safetensors")
    assert recognizer.model.terms == ("For tests.",)
    assert recognizer.model.examples.names == ["new#1", "new#2", "sign-1#1"]
    assert recognizer.predict(synthetic.generate_clip(9, 0)).examples.count("new#2") == 1


def test_format_1_run_saves_as_a_model_file(tmp_path):
    recognizer, clip = Recognizer.load(STORED / "run-1"), synthetic.generate_clip(0, 99)
    recognizer.save(tmp_path / "model.safetensors")
    assert Recognizer.load(tmp_path / "model.safetensors").predict(clip) == recognizer.predict(clip)


@pytest.mark.slow
def test_stopped_format_1_run_from_a_source_ends_as_released(tmp_path):
    run = shutil.copytree(STORED / "run-1-stopped", tmp_path / "run")
    record = read_json(run / "run.json")
    record["config"]["init"]["checkpoint"] = str(STORED / "run-1")
    (run / "run.json").write_text(json.dumps(record))
    expected = read_json(STORED / "run-1-stopped.json")
    assert train(Settings().updated(RUN_1_STOPPED_OVERRIDES), run)["steps"] == expected["steps"]
    embedding = Recognizer.load(run / "model.safetensors").embed(synthetic.generate_clip(0, 99))
    np.testing.assert_allclose(embedding, expected["embedding"], atol=1e-3)
    settings = RunDirectory(run).read_info().settings
    assert settings.train.learning_rate == 0.002
    assert settings.train.label_smoothing == 0
    assert settings.model.logit_scale == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run-2-stopped", "run-2-stopped-gru"])
def test_format_2_run_stopped_in_a_pseudo_label_cycle_ends_as_released(name, tmp_path):
    run, expected = shutil.copytree(STORED / name, tmp_path / "run"), read_json(STORED / f"{name}.json")
    results = train(Settings().updated(expected["changes"]), run)
    assert results["steps"] == expected["steps"]
    assert [cycle["adopted"] for cycle in results["cycles"]] == expected["adopted"]
    embedding = Recognizer.load(run).embed(synthetic.generate_clip(0, 99))
    np.testing.assert_allclose(embedding, expected["embedding"], atol=1e-3)


def test_new_run_has_the_released_json_keys(tiny_run):
    for name in ("run.json", "results.json"):
        assert read_json(tiny_run / name).keys() >= read_json(STORED / "run-2" / name).keys()
    assert read_json(tiny_run / "run.json").keys() == read_json(STORED / "run-2-stopped/run.json").keys()


@pytest.mark.parametrize(
    ("config", "overrides", "expected_name"),
    [
        ("demo", {}, "fd039d77"),
        ("wlasl:paper", {"data.labeled_fraction": 0.25}, "17cbcc3d"),
        ("iconicity:paper,gsl-vgt", {}, "0ce1f823"),
        ("custom", {"data.path": "poses", "init.checkpoint": "runs/source"}, "d7a4aca3"),
        ("pretrain", {"data.path": "a,b"} | PRETRAIN_1_OVERRIDES, "ab96e3ed"),
    ],
)
def test_run_name_is_that_of_format_1(config, overrides, expected_name):
    assert compute_run_name(load_settings(config, overrides))[:8] == expected_name


def test_run_name_differs_when_settings_do():
    settings = Settings().updated({"init.checkpoint": "source"})
    changes = [
        {},
        {"train.learning_rate": 6e-3},
        {"train.warm_up": 0.2},
        {"train.exposure_per_label": 0},
        {"ssl.quota": 3},
        {"augment.operations": "noise"},
    ]
    assert len({compute_run_name(settings.updated(change)) for change in changes}) == len(changes)


def test_format_1_study_finds_its_finished_runs(tmp_path, capsys):
    starts = {"scratch": {}, "tuned": {"init.checkpoint": STORED / "run-1"}}
    jobs = create_plan(Study("", {"Start": starts}, changes=RUN_1_OVERRIDES, seeds=1), tmp_path).list_jobs()
    assert [job.run_directory.name for job in jobs] == ["eed0d992473ca3b7", "873d3907d8e64f8f"]
    shutil.copytree(STORED / "run-1", tmp_path / "runs/eed0d992473ca3b7")
    flags = "--only=Without=nothing", "--seeds=1", "--workdir", tmp_path, *format_config_flags(RUN_1_OVERRIDES)
    assert run_sslr("study", "ablation", *flags) == 0
    assert "1, 0 left" in capsys.readouterr().out
    assert "83.3" in (tmp_path / "ablation/top1.csv").read_text()


def test_every_setting_has_a_value_for_earlier_runs():
    assert migrations.complete_stored_config({}).keys() == Settings().to_flat_dict().keys()


def test_stored_run_takes_no_new_default(monkeypatch):
    monkeypatch.setitem(migrations.ADDED_SETTINGS["train"], "warm_up", 0.5)  # as if the default had changed since
    settings = RunDirectory(STORED / "run-1").resolve_settings(Settings().updated(RUN_1_OVERRIDES))
    assert settings.train.warm_up == 0.5 != Settings().train.warm_up


def test_run_with_a_setting_from_a_newer_release_is_refused(tmp_path):
    record = read_json(STORED / "run-2/run.json")
    record["config"]["train"]["later"] = 1
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(SslrError, match=r"run\.json: it has the setting train\.later, from a newer release"):
        RunDirectory(tmp_path).read_info()
