import logging
import shutil

import numpy as np
import pytest

from sslr_jax import Recognizer, load_settings, train
from sslr_jax.data import sources
from sslr_jax.data.deduplication import compute_seen_mask
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.storage import base_model
from sslr_jax.storage.run_directory import RunDirectory, load_model
from tests.helpers import NO_AUGMENTATION, TINY_OVERRIDES, TINY_SETTINGS, run_sslr

TWO_STEPS = {"ssl.cycles": 0, "train.steps": 2, "train.mirror_pairs": ""}


def test_base_model_is_small_and_matches_its_recipe():
    model = load_model("base")
    assert base_model.FILE.stat().st_size <= 8_000_000
    assert len(model.glosses) == 2000
    assert model.terms == (base_model.TERMS,)
    assert model.examples is None
    assert model.network == load_settings("pretrain:base").create_network(2000)
    assert model.calibration


@pytest.mark.slow
def test_base_model_terms_pass_to_every_derived_model(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sslr_jax")
    overrides = {"data.path": TINY_OVERRIDES["data.path"], "init.checkpoint": "base", "train.optimizer": "sgd"}
    train(load_settings("custom", overrides | TWO_STEPS | NO_AUGMENTATION), tmp_path)
    assert "non-commercial" in caplog.text
    assert RunDirectory(tmp_path).read_info().settings.init.checkpoint == "base"
    assert RunDirectory(tmp_path).restore_model().terms == (base_model.TERMS,)
    assert Recognizer.load(tmp_path).teach({"a": synthetic.generate_clip(0, 0)}).model.terms == (base_model.TERMS,)


def test_run_with_few_labels_suggests_the_base_model_without_using_it(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sslr_jax")
    train(TINY_SETTINGS.updated(TWO_STEPS), tmp_path)
    [message] = [message for message in caplog.messages if "--config.init.checkpoint=base" in message]
    assert "non-commercial" in message
    assert load_model(tmp_path).terms == ()


def test_model_trained_on_spoter_download_carries_its_terms(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "sslr_jax")
    monkeypatch.setattr(sources, "download_wlasl100", lambda _: TINY_SETTINGS.data.path)
    train(TINY_SETTINGS.reset("data.path").updated({"data.release": "a stub"} | TWO_STEPS), tmp_path)
    [terms] = load_model(tmp_path).terms
    assert "CC BY-NC 4.0" in terms
    assert terms in caplog.text


def test_user_run_named_base_takes_precedence(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").mkdir()
    assert len(load_model("base").glosses) == 2000
    shutil.copytree(tiny_run, tmp_path / "base", dirs_exist_ok=True)
    assert len(load_model("base").glosses) == 4


def test_evaluate_base_writes_nothing_into_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package_files = sorted(base_model.FILE.parent.iterdir())
    assert run_sslr("evaluate", "base", "--data", "synthetic:2x3") == 0
    assert sorted(base_model.FILE.parent.iterdir()) == package_files
    assert list(tmp_path.glob("base-evaluation-*/test_clips.csv"))


def test_base_model_classifies_real_test_clips_and_saw_none(real_data_directory):
    manifest = real_data_directory / "wlasl100/manifest.csv"
    dataset = open_dataset(str(manifest))
    is_seen = compute_seen_mask(dataset, np.arange(len(dataset)), load_model("base").seen_clips)
    assert not is_seen[dataset.split == "test"].any()
    assert is_seen[dataset.split == "train"].mean() > 0.95
    entries = [entry for entry in read_manifest(manifest).entries if entry.split == "test"]
    predictions = Recognizer.load("base").predict([entry.path for entry in entries])
    is_in_top5 = [entry.gloss in dict(item.predictions) for entry, item in zip(entries, predictions, strict=True)]
    assert np.mean(is_in_top5) > 0.7
