import json
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.testing import write_clip, write_spoter_csv, write_table
from sslr_jax.training.summary import format_run_result
from tests.helpers import TINY_OVERRIDES, edit_table, format_config_flags, run_sslr, write_dataset


def test_help_does_not_import_jax():
    code = """import atexit, sys, sslr_jax.cli
atexit.register(lambda: print("jax" in sys.modules))
sslr_jax.cli.main(["--help"])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_version_equals_citation_file_version(capsys):
    with pytest.raises(SystemExit):
        run_sslr("--version")
    version = capsys.readouterr().out.split()[-1]
    assert f"\nversion: {version}\n" in (Path(__file__).parents[2] / "CITATION.cff").read_text()


@pytest.mark.parametrize(("flags", "expected_log"), [([], "info\n"), (["--debug"], "debug\ninfo\n")])
def test_main_writes_each_log_record_once_to_stderr(flags, expected_log, monkeypatch, capsys):
    def log_messages(_):
        monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])  # as importing Orbax does
        logging.getLogger("sslr_jax.test").debug("debug")
        logging.getLogger("sslr_jax.test").info("info")
        return 0

    monkeypatch.setattr("sslr_jax.cli.commands.run_inspect", log_messages)
    assert run_sslr("inspect", "data", *flags) == 0
    output = capsys.readouterr()
    assert output.err == expected_log
    assert output.out == ""


def test_main_runs_plugin_files_in_order_before_command(tmp_path, monkeypatch, capsys):
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text(f"print({name!r})")
    monkeypatch.setattr("sslr_jax.cli.commands.run_export", lambda _: print("command") or 0)
    assert run_sslr("export", "base", "out", "--plugin", tmp_path / "first.py", "--plugin", tmp_path / "second.py") == 0
    assert capsys.readouterr().out.split() == ["first", "second", "command"]


def test_train_prints_only_result_to_stdout(tiny_run, tmp_path, capsys):
    run_directory = shutil.copytree(tiny_run, tmp_path / "run")
    config_path = tmp_path / "config.py"
    config_path.write_text("def get_config():\n    return {}\n")
    flags = format_config_flags(TINY_OVERRIDES)
    assert run_sslr("train", "--config", config_path, "--workdir", run_directory, *flags) == 0
    assert capsys.readouterr().out == format_run_result(run_directory) + "\n"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.data.path=gone.csv", "gone.csv does not exist"),
        ("--config.data.path=", "Pass --config.data.path"),
        ("--config.data.labelled_fraction=0.5", "Did you mean data.labeled_fraction?"),
        ("--config.data.labeled_fraction=0", "is 0.0, expected a number in (0, 1]"),
        ("--config.data.labeled_fraction=25", "is 25.0, expected a number in (0, 1]"),
        ("--config.train.steps=many", "train.steps is 'many', expected a whole number"),
        ("--config.ssl.enabled=perhaps", "True or False"),
        ("--config.model.kind=lstm", "one of signnet, spoter, mlp_gru"),
        ("--config=configs/nothing.py", "or one of: custom, demo"),
        ("--config=wlasl:papr", "no variant 'papr'"),
    ],
)
def test_train_prints_one_error_line_for_invalid_setting(tmp_path, capsys, flag, message):
    assert run_sslr("train", "--config=demo", f"--workdir={tmp_path}", flag) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_train_creates_no_run_when_download_fails(http_server, tmp_path, capsys):
    _, url, _ = http_server
    assert run_sslr("train", "--config=wlasl", f"--config.data.release={url}", f"--workdir={tmp_path}/run") == 1
    assert "pass --config.data.path=DIRECTORY" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_evaluate_reproduces_scores_and_writes_error_reports(tiny_run, tmp_path, capsys):
    run_directory = shutil.copytree(tiny_run, tmp_path / "moved")
    assert run_sslr("evaluate", run_directory, "--json") == 0
    results = json.loads((run_directory / "results.json").read_text())
    scores_by_split = json.loads(capsys.readouterr().out)
    for scores in scores_by_split.values():
        low, high = scores.pop("top1_interval")
        assert low <= scores["top1"] <= high
    assert scores_by_split == {"val": results["val"], "test": results["test"]}
    assert (run_directory / "evaluation/test_confusion.png").read_bytes().startswith(b"\x89PNG")
    gloss_lines = (run_directory / "evaluation/test_glosses.csv").read_text().splitlines()[1:]
    mean_recall = sum(float(line.split(",")[3]) for line in gloss_lines) / 4
    assert mean_recall == pytest.approx(results["test"]["top1"], abs=1e-3)


def test_evaluate_escapes_special_characters_in_unseen_glosses(tiny_run, tmp_path, capsys):
    rows = write_dataset(tmp_path, ["SIGN-0", "=cmd()", "$\\bad{$", "书"])
    manifest_path = write_table(tmp_path / "manifest.csv", rows)
    assert run_sslr("evaluate", tiny_run, "--data", manifest_path, "--out", tmp_path / "out", "--json") == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["test"]["top5"] == 0.25
    assert "Training never saw the gloss of 6 scored clips" in output.err
    assert "\n'=cmd()," in (tmp_path / "out/test_confused_pairs.csv").read_text()


def test_evaluate_compares_models_on_clips_that_neither_saw(tiny_run, tmp_path, capsys):
    rows = [("path", "label"), ("synthetic:4x15#15", "sign-0"), ("synthetic:4x15#30", "sign-1")]  # two test clips
    examples_path, baseline_path = write_table(tmp_path / "examples.csv", rows), tmp_path / "baseline.safetensors"
    assert run_sslr("teach", tiny_run, examples_path, baseline_path) == 0
    capsys.readouterr()
    assert run_sslr("evaluate", tiny_run, "--against", baseline_path, "--out", tmp_path, "--json") == 0
    output = capsys.readouterr()
    scores = json.loads(output.out)["test"]
    assert scores["clips"] == 10
    assert scores["against"]["clips"] == 10
    assert "trained on 2 of these" in output.err
    assert scores["difference"]["mean"] == pytest.approx(scores["top1"] - scores["against"]["top1"])
    assert scores["difference"]["low"] < scores["difference"]["mean"] < scores["difference"]["high"]


def test_evaluate_reports_no_difference_against_same_model(tiny_run, tmp_path, capsys):
    assert run_sslr("evaluate", tiny_run, "--against", tiny_run / "model.safetensors", "--out", tmp_path) == 0
    assert re.search(r"On test clips, .*\+0.0 points .* no clear difference", capsys.readouterr().out)


def test_evaluate_fails_on_training_clips(tiny_run, tmp_path, capsys):
    assert run_sslr("evaluate", tiny_run, "--data", "synthetic:4x3", "--out", tmp_path) == 1
    assert "trained on 12 of these clips" in capsys.readouterr().err


def test_predict_continues_after_unreadable_file(tiny_run, tmp_path, capsys):
    clip = synthetic.generate_clip(1, 0)
    clip_paths = [write_clip(clip, tmp_path / f"clips/{layout}", layout) for layout in ("frames", "pose")]
    (tmp_path / "bad.pose").write_text("not keypoints")
    assert run_sslr("predict", tiny_run, tmp_path / "bad.pose", tmp_path / "clips", "--json", "--top=2") == 1
    error_record, *records = map(json.loads, capsys.readouterr().out.splitlines())
    assert error_record["status"] == "error"
    assert error_record["predictions"] == []
    for record, clip_path in zip(records, clip_paths, strict=True):
        assert record["path"] == str(clip_path)
        assert record["status"] == "ok"
        assert len(record["predictions"]) == 2
    assert run_sslr("predict", tiny_run, clip_paths[1]) == 0
    assert f"{records[1]['predictions'][0]['gloss']} " in capsys.readouterr().out


def test_predict_manifest_keeps_person_labels_and_marks_model_labels(spotting_model, tmp_path, capsys):
    for gloss_index in range(2):
        write_clip(synthetic.generate_clip(gloss_index, 0), tmp_path / str(gloss_index))
    write_clip(synthetic.generate_clip(0, 0).part(0, 1), tmp_path / "rest")
    rows = [("path", "label", "notes"), ("0.pose", "guess-0", "mine"), ("1.pose", "", ""), ("rest.pose", "", "")]
    input_path, output_path = write_table(tmp_path / "clips.csv", rows), tmp_path / "out/answers.csv"
    assert run_sslr("predict", spotting_model, input_path, tmp_path / "gone.pose", "--out", output_path) == 1
    assert "gone.pose" in capsys.readouterr().err
    edit_table(output_path, lambda index, row: row.update({"label": "typed"} if index == 2 else {}))
    references = read_manifest(output_path).entries
    assert [reference.gloss for reference in references] == ["guess-0", "", "typed"]
    assert [reference.model_gloss for reference in references] == ["", "guess-1", ""]
    assert dict(references[0].extra_cells)["notes"] == "mine"
    assert all(reference.path.exists() for reference in references)
    assert run_sslr("predict", spotting_model, input_path, "--out", output_path) == 1
    assert "may hold your work" in capsys.readouterr().err


def test_predict_writes_same_json_lines_as_it_prints(spotting_model, tmp_path, capsys):
    assert run_sslr("predict", spotting_model, "synthetic:2x2", "--json", "--out", tmp_path / "answers.jsonl") == 0
    printed_text = capsys.readouterr().out
    assert printed_text
    assert (tmp_path / "answers.jsonl").read_text() == printed_text


def test_predict_prints_one_line_per_clip_of_spoter_csv(tiny_run, tmp_path, capsys):
    write_spoter_csv(tmp_path / "a.csv", [synthetic.generate_clip(gloss_index, 0) for gloss_index in range(2)], [1, 2])
    assert run_sslr("predict", tiny_run, tmp_path / "a.csv", "--json") == 0
    first_record, second_record = map(json.loads, capsys.readouterr().out.splitlines())
    assert second_record["path"].endswith("a.csv#2")
    assert first_record["predictions"] != second_record["predictions"]
