import csv
import dataclasses
import json
import logging
import os
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from sslr_jax import Callback, SslrError, load_settings, train
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.preprocessing import keypoints
from sslr_jax.storage import run_data
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.testing import compute_max_difference, load_run_params, write_table
from sslr_jax.training import summary, trainer
from tests.helpers import (
    MUON_OVERRIDES,
    NO_AUGMENTATION,
    TINY_OVERRIDES,
    TINY_SETTINGS,
    format_config_flags,
    write_dataset,
)

PAPER_OVERRIDES = {
    "data.path": "synthetic:3x5",
    "data.labeled_fraction": 0.3,
    "model.depth": 1,
    "model.hidden": 16,
    "train.epochs": 8,
    "ssl.epochs": 2,
}


class Terminator(Callback):
    """Sends SIGTERM to this process at each of `steps`."""

    def __init__(self, *steps):
        self.steps = steps

    def on_metrics(self, step, metrics):
        if step in self.steps:
            signal.raise_signal(signal.SIGTERM)


def train_until_stopped(settings, workdir, stop_step):
    with pytest.raises(SslrError, match="same command resumes"):
        train(settings, workdir, [Terminator(stop_step)])
    assert not (workdir / "results.json").exists()


def test_run_directory_holds_scores_pseudo_labels_and_logs(tiny_run):
    results = json.loads((tiny_run / "results.json").read_text())
    assert results["test"]["top1"] > 0.5
    assert set(results["val"]) == set(results["supervised"]["test"]) == {"top1", "top5", "macro_f1", "clips"}
    assert results["labeled_clips"] == 12
    assert len(results["cycles"]) == 2
    with (tiny_run / "pseudo_labels.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    is_correct = [row["gloss"] == f"sign-{(int(row['path'].split('#')[1]) - 1) // 15}" for row in rows]
    assert list(rows[0]) == ["path", "gloss", "confidence", "cycle"]
    assert len(rows) == results["cycles"][-1]["adopted"]
    assert np.mean(is_correct) == results["cycles"][-1]["precision"]
    assert b"train/loss" in next((tiny_run / "tensorboard").iterdir()).read_bytes()


def test_train_ignores_hidden_validation_and_test_labels(tiny_run, tmp_path, monkeypatch):
    dataset = open_dataset(TINY_SETTINGS.data.path)
    partition_dataset = run_data.partition_dataset
    partition = partition_dataset(dataset, TINY_SETTINGS)
    glosses, rng = dataset.gloss.copy(), np.random.default_rng(0)
    for rows in (partition.val_rows, partition.test_rows):
        glosses[rows] = rng.permutation(glosses[rows])
    held_out_shuffled = dataclasses.replace(dataset, gloss=glosses.copy())
    glosses[partition.unlabeled_rows] = rng.permutation(glosses[partition.unlabeled_rows])
    # The training labels decide which of them are hidden, so the partition is made before those are shuffled.
    monkeypatch.setattr(run_data, "partition_dataset", lambda _, *rest: partition_dataset(held_out_shuffled, *rest))
    monkeypatch.setattr(keypoints, "open_dataset_from_settings", lambda *_: dataclasses.replace(dataset, gloss=glosses))
    results = train(TINY_SETTINGS, tmp_path)
    assert max(results["test"]["top1"], results["cycles"][-1]["precision"]) < 0.6
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(tiny_run)) == 0


def test_train_resumes_exactly_after_two_stops(tiny_run, tmp_path):
    for stop_step in (20, 80):
        train_until_stopped(TINY_SETTINGS, tmp_path, stop_step)
    results = train(TINY_SETTINGS, tmp_path)
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(tiny_run)) == 0
    assert results["cycles"] == RunDirectory(tiny_run).read_results()["cycles"]
    assert (tmp_path / "pseudo_labels.csv").read_bytes() == (tiny_run / "pseudo_labels.csv").read_bytes()


@pytest.mark.slow
def test_train_resumes_exactly_with_muon(muon_run, tmp_path):
    train_until_stopped(TINY_SETTINGS.updated(MUON_OVERRIDES), tmp_path, 20)
    train(TINY_SETTINGS.updated(MUON_OVERRIDES), tmp_path)
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(muon_run)) == 0


@pytest.mark.slow
def test_train_in_bfloat16_learns_and_keeps_float32_params(tiny_run, tmp_path):
    assert (
        train(TINY_SETTINGS.updated({"model.precision": "bfloat16", "train.mirror_pairs": ""}), tmp_path)["test"][
            "top1"
        ]
        > 0.5
    )
    assert {leaf.dtype for leaf in jax.tree.leaves(load_run_params(tmp_path))} == {np.dtype("float32")}
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(tiny_run)) > 0


@pytest.mark.slow
def test_paper_recipe_labels_the_whole_pool_resumes_and_never_recompiles(tmp_path, caplog):
    settings, compilation_counts = load_settings("wlasl:paper", PAPER_OVERRIDES), []

    class CompilationCounter(Callback):
        def on_cycle_end(self, step, report):
            compilation_counts.append(caplog.text.count("Compiling jit("))

    with jax.log_compiles():
        results = train(settings, tmp_path / "uninterrupted", [CompilationCounter()])
    assert results["cycles"][-1]["adopted"] == results["unlabeled_clips"] == 6
    assert compilation_counts[0] == compilation_counts[-1] > 0
    assert results["supervised"]["val"]["top1"] == results["best_epochs"]["top1"]

    train_until_stopped(settings, tmp_path / "resumed", 20)
    train(settings, tmp_path / "resumed")
    assert compute_max_difference(*(load_run_params(tmp_path / name) for name in ("uninterrupted", "resumed"))) == 0


def test_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "compute_learning_rate", lambda _, step, __: 1e-3 if step < 25 else 1e38)
    with pytest.raises(SslrError, match="not finite by step 40"):
        train(TINY_SETTINGS.updated({"train.checkpoint_seconds": 0}), tmp_path)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(load_run_params(tmp_path)))


def test_train_never_overwrites_a_finished_run(tiny_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "sslr_jax")
    run = shutil.copytree(tiny_run, tmp_path / "copy")
    modification_times = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    assert train(TINY_SETTINGS, run) == RunDirectory(tiny_run).read_results()
    assert "Nothing was changed" in caplog.text
    with pytest.raises(SslrError, match=r"another config \(seed was 0, is 1\)"):
        train(TINY_SETTINGS.updated({"seed": 1}), run)
    assert {file: file.stat().st_mtime_ns for file in run.rglob("*")} == modification_times


@pytest.mark.slow
def test_train_without_validation_or_pool_scores_an_unseen_gloss_as_wrong(tmp_path, caplog):
    rows = [row for row in write_dataset(tmp_path, "abcde") if row[2] != "val" and row[1:3] != ["e", "train"]]
    settings = TINY_SETTINGS.updated({"data.path": write_table(tmp_path / "m.csv", rows), "data.labeled_fraction": 1})
    settings = settings.updated(NO_AUGMENTATION | {"train.optimizer": "sgd"})  # which has no state to checkpoint
    results = train(settings, tmp_path / "run")
    assert results["val"] is None
    assert results["cycles"] == []
    assert results["test"]["clips"] == 5
    assert results["test"]["top5"] == 0.8
    assert "scored clip (e). Such clips count as wrong" in caplog.text
    write_table(tmp_path / "m.csv", rows[:-2])
    with pytest.raises(SslrError, match="data that has changed"):
        train(settings, tmp_path / "run")


@pytest.mark.parametrize(("top1", "has_advice"), [(0.02, True), (0.2, False)])
def test_format_results_lists_causes_near_chance(tiny_run, top1, has_advice):
    results = RunDirectory(tiny_run).read_results()
    results["val"] |= {"top1": top1, "clips": 150}
    assert ("likely causes" in summary.format_results(results, class_count=100)) == has_advice


def test_default_recipe_learns_real_signs(wlasl_run):
    assert RunDirectory(wlasl_run).read_results()["val"]["top1"] > 0.7


def test_train_refuses_a_locked_workdir(tmp_path):
    with RunDirectory(tmp_path).acquire_lock(), pytest.raises(SslrError, match="Another process is training"):
        train(TINY_SETTINGS, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files")
@pytest.mark.usefixtures("tiny_run")  # which fills the caches that the limited process could not write
def test_full_disk_gives_one_error_line_and_the_run_resumes(tmp_path):
    overrides = TINY_OVERRIDES | {"train.steps": 2, "ssl.cycles": 0}
    flags = ["--config=custom", f"--workdir={tmp_path}", *format_config_flags(overrides)]
    command = ["sh", "-c", 'ulimit -f 60 && exec "$@"', "sh", sys.executable, "-m", "sslr_jax.main", *flags]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert "Check that its disk has room" in process.stderr.splitlines()[-1]
    assert train(TINY_SETTINGS.updated(overrides), tmp_path)["steps"] == 2
