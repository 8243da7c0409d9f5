import shutil
from multiprocessing.context import SpawnProcess

import pytest
from filelock import FileLock

from sslr_jax.config import CONFIG_DIRECTORY, run_config_file
from sslr_jax.data.tables import read_table
from sslr_jax.logs import get_logger
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.studies import worker
from sslr_jax.studies.plan import create_plan
from sslr_jax.testing import write_table
from tests.helpers import TINY_OVERRIDES, format_config_flags, run_sslr

BASE_OVERRIDES = {key: value for key, value in TINY_OVERRIDES.items() if key != "data.labeled_fraction"}
TRANSFORMER_OVERRIDES = {
    "model.depth": 1,
    "model.hidden": 16,
    "train.epochs": 1,
    "ssl.epochs": 1,
    "ssl.cycles": 1,
    "input.max_frames": 8,
}
GRU_OVERRIDES = {"train.epochs": 1, "train.batch_size": 4, "input.max_frames": 8}
MARKUP_LEVEL = "=<b>50%_&|"
STUDY_SOURCE = f"""
from sslr_jax import Study

def get_config():
    fractions = {{"1%": 0.01, "5%": 0.05, {MARKUP_LEVEL!r}: 0.3}}
    return Study(
        title="Custom",
        changes={BASE_OVERRIDES},
        axes={{"Labels": {{level: {{"data.labeled_fraction": fraction}} for level, fraction in fractions.items()}}}},
        seeds=2,
        baseline="1%",
        published={{("5%",): (12.5, 37.5)}},
        by_cycle=True,
    )
"""


@pytest.fixture
def study_path(tmp_path):
    path = tmp_path / "custom_study.py"
    path.write_text(STUDY_SOURCE)
    return path


@pytest.fixture
def study_command(study_path, tmp_path):
    return ["study", study_path, "--workdir", tmp_path]


@pytest.fixture
def report_directory(study_path):
    return study_path.with_suffix("")


@pytest.fixture
def transfer_overrides(tmp_path):
    concepts = write_table(tmp_path / "c.csv", [("concept", "gloss"), ("food", "sign-0"), ("hair", "sign-1")])
    datasets = {"data.path": "synthetic:2x10", "compare.source": "synthetic:4x5"}
    return datasets | {"compare.source_concepts": concepts, "compare.target_concepts": concepts}


def read_rows(path):
    return [row for _, row in read_table(path, "about")]


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_run")  # compiles the programs once, instead of once per worker
def test_two_workers_train_each_distinct_run_once_and_write_report(
    study_command, report_directory, tmp_path, capfd, monkeypatch
):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")  # as in this process, so that the workers hit its compilation cache
    assert run_sslr(*study_command, "--workers=2") == 0
    output = capfd.readouterr()
    assert "Distinct runs: 4, 4 left" in output.out
    assert "2 workers share" in output.err
    assert output.err.count(": done") == 4
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 4
    assert sum(path.stat().st_size > 0 for path in tmp_path.glob("runs/*.log")) == 4

    cells = read_rows(report_directory / "cells.csv")
    assert [row["same runs as"] for row in cells[1:4]] == ["", "1%", "1%"]
    assert [row["published"] for row in cells[1:4]] == ["", "12.5", "37.5"]
    last_cell = cells[-1]
    assert last_cell["labels"] == MARKUP_LEVEL
    assert last_cell["data"] == "synthetic:4x15"
    assert last_cell["labelled"] == "12"
    assert last_cell["test clips"] == "12"
    run_names = [row["folder"] for row in read_rows(report_directory / "runs.csv")[-2:]]
    scores = [RunDirectory(tmp_path / "runs" / name).read_results()["test"]["top1"] for name in run_names]
    assert float(last_cell["top-1"]) == pytest.approx(100 * sum(scores) / 2, abs=0.06)

    gains = read_rows(report_directory / "differences.csv")
    expected_gain = float(last_cell["top-1"]) - float(cells[1]["top-1"])
    assert float(gains[-1]["test gain"]) == pytest.approx(expected_gain, abs=0.11)
    assert float(gains[-1]["low"]) < float(gains[-1]["test gain"]) < float(gains[-1]["high"])
    significant_gains = [row for row in gains if float(row["low"]) * float(row["high"]) > 0]
    assert all(row["test verdict"] != "not clear" for row in significant_gains)
    assert "Clear differences on the test clips" in (report_directory / "report.html").read_text()

    escaped_level_by_file = {
        "top1.csv": "'=<b>",
        "top1.tex": r"50\%\_\&",
        "report.md": r"\<b\>50%\_\&\|",
        "report.html": "&lt;b&gt;",
    }
    for file_name, escaped_level in escaped_level_by_file.items():
        text = (report_directory / file_name).read_text()
        assert escaped_level in text
        assert "synthetic:4x15: 4 to 12 labelled and 12 test clips" in text
    for file_name in ("top1.png", "cycles.png"):
        assert (report_directory / file_name).read_bytes().startswith(b"\x89PNG")


def test_failed_run_blocks_no_other_run_and_is_retried(study_command, report_directory, tiny_run, monkeypatch, capsys):
    def copy_finished_run(settings, workdir):
        shutil.copytree(tiny_run, workdir)

    def fail_with_few_labels(settings, workdir):
        if settings.data.labeled_fraction <= 0.1:
            raise ZeroDivisionError
        copy_finished_run(settings, workdir)

    command = [*study_command, "--seeds=1"]
    monkeypatch.setattr(worker, "train", fail_with_few_labels)
    assert run_sslr(*command) == 1
    assert "ZeroDivisionError" in (report_directory / "report.html").read_text()
    assert len(read_rows(report_directory / "top1.csv")) == 1
    capsys.readouterr()
    monkeypatch.setattr(worker, "train", copy_finished_run)
    assert run_sslr(*command) == 0
    assert capsys.readouterr().err.count(": done") == 1
    assert len(read_rows(report_directory / "top1.csv")) == 3


def test_run_jobs_writes_log_file_and_prints_nothing_without_handler(study_path, tmp_path, monkeypatch, capsys):
    plan = create_plan(run_config_file(str(study_path)).apply_flags({}, 1, ["labels=1"]), tmp_path / "runs")
    monkeypatch.setattr(worker, "train", lambda *_: get_logger("sslr_jax.training").info("cycle 1"))
    worker.run_jobs(plan)
    [job] = plan.list_jobs()
    assert job.log_path.read_text() == "cycle 1\n"
    assert capsys.readouterr() == ("", "")


def test_study_fails_without_report_when_workers_are_killed(study_command, report_directory, capsys, monkeypatch):
    def start_and_kill(process, start=SpawnProcess.start):
        start(process)
        process.kill()

    monkeypatch.setattr(SpawnProcess, "start", start_and_kill)
    assert run_sslr(*study_command, "--workers=2") == 1
    assert "stopped or killed with 4 runs left" in capsys.readouterr().err
    assert not (report_directory / "report.html").exists()


def test_dry_run_prints_estimate_and_writes_nothing(study_command, study_path, tmp_path, capsys, monkeypatch):
    monkeypatch.undo()
    assert run_sslr(*study_command, "--seeds=1", "--only", "labels=1", "--dry-run") == 0
    assert "about 120 steps" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == [study_path]


def test_study_skips_run_locked_by_another_worker(study_command, study_path, tmp_path, capsys):
    job = create_plan(run_config_file(str(study_path)), tmp_path / "runs").list_jobs()[0]
    with FileLock(job.run_directory.with_suffix(".lock")):
        assert run_sslr(*study_command, "--seeds=1", "--only", "labels=1") == 0
    assert "Other workers have yet to finish 1 run." in capsys.readouterr().out
    assert not job.run_directory.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sslr_labels", "--only", "Classes=7"], "This study has: 5, 20"),
        (["sslr_labels", "--config.data.num_classes=5"], "--only Classes=5"),
        (["sslr_labels", "--config.data.path=missing.csv"], "missing.csv does not exist"),
        (["transfer_sources:slr500-karsl,gsl-vgt"], "one pair"),
        (["unknown"], "or one of: ablation"),
        ([CONFIG_DIRECTORY / "demo.py"], "is not a study"),
    ],
)
def test_study_fails_with_one_line_for_invalid_arguments(tmp_path, capsys, arguments, message):
    assert run_sslr("study", *arguments, "--workdir", tmp_path) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("name", "cell_count"),
    [
        ("sslr_labels", 36),
        ("sslr_labels:paper", 36),
        ("sslr_cycles:paper", 6),
        ("sslr_transforms", 5),
        ("sslr_transforms:paper", 5),
        ("recipes", 8),
        ("labels", 8),
        ("ablation", 13),
    ],
)
def test_built_in_study_has_distinct_settings_per_cell(name, cell_count):
    study = run_config_file(name, CONFIG_DIRECTORY / "studies").apply_flags({"data.path": "synthetic:100x1"}, 1, [])
    assert len({study.load_cell_settings(cell, 0) for cell in study.list_cells()}) == cell_count
    assert set(study.published) in (set(), set(study.list_cells()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "level_filters", "overrides", "expected_published"),
    [
        ("sslr_labels:paper", ["Labels=25", "Classes=5,20"], TRANSFORMER_OVERRIDES, ["60.0", "55.0"]),
        ("sslr_cycles:paper", ["Labels=25"], TRANSFORMER_OVERRIDES | {"data.num_classes": 5}, ["22.7", "24.4"]),
        ("sslr_transforms", ["Transforms=and shear"], BASE_OVERRIDES | {"data.num_classes": 4}, ["", "63.1"]),
        ("transfer_sizes:gsl-vgt", ["Size=256x512"], GRU_OVERRIDES, ["86.12"]),
        (
            "transfer_sources:paper,medslset-lsfb",
            [],
            GRU_OVERRIDES | {"model.width": 8, "model.hidden": 8},
            ["58.66", "50.36", "", ""],
        ),
    ],
)
def test_paper_study_trains_and_reports_published_figures(
    tmp_path, transfer_overrides, name, level_filters, overrides, expected_published
):
    is_transfer = name.startswith("transfer")
    data = transfer_overrides | {"data.path": "synthetic:2x15"} if is_transfer else {"data.path": "synthetic:5x5"}
    flags = [*(f"--only={level_filter}" for level_filter in level_filters), *format_config_flags(data | overrides)]
    assert run_sslr("study", name, "--seeds=1", "--workdir", tmp_path, *flags) == 0
    [cells_path] = tmp_path.glob("*/cells.csv")
    assert [row["published"] for row in read_rows(cells_path)] == expected_published
    has_rejected_cell = "Left out 25% · 20" in cells_path.with_name("report.md").read_text()
    assert has_rejected_cell == name.startswith("sslr_labels")


def test_concept_study_counts_subsets_and_plots_heatmaps(tmp_path, transfer_overrides):
    assert run_sslr("study", "transfer_concepts", "--workdir", tmp_path, *format_config_flags(transfer_overrides)) == 0
    source, target, *published_rows = read_rows(tmp_path / "transfer_concepts/subsets.csv")
    assert source["glosses"] == "2"
    assert source["clips"] == "10"
    assert source["concepts"] == "food, hair"
    assert target["clips per gloss"] == "10.0"
    assert len(published_rows) == 6
    assert len(list(tmp_path.glob("transfer_concepts/*.png"))) == 2
