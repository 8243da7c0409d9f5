import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax.config import CONFIG_DIRECTORY, run_config_file
from sslr_jax.data.tables import read_table
from sslr_jax.studies.plan import create_plan
from sslr_jax.studies.signers import create_balanced_folds
from sslr_jax.testing import write_table
from tests.helpers import TINY_OVERRIDES, format_config_flags, run_sslr

SIGNERS = ("ann", "bo, jr", "cy", "di", "ed", "")


@pytest.fixture
def manifest(tmp_path):
    rows = [(f"synthetic:4x12#{index + 1}", f"sign-{index // 12}", "train", SIGNERS[index % 6]) for index in range(48)]
    return write_table(tmp_path / "m.csv", [("path", "label", "split", "signer"), *rows])


@given(st.dictionaries(st.text(min_size=1), st.integers(1, 99), min_size=4), st.integers(2, 4))
def test_create_balanced_folds_partitions_signers_within_one_signers_clip_count(clip_counts, fold_count):
    folds = create_balanced_folds(collections.Counter(clip_counts), fold_count)
    fold_sizes = [sum(map(clip_counts.get, fold)) for fold in folds]
    assert sorted(signer for fold in folds for signer in fold) == sorted(clip_counts)
    assert min(fold_sizes) > 0
    assert np.ptp(fold_sizes) <= max(clip_counts.values())


def test_signer_study_tests_each_signer_and_trains_on_all_others(manifest, tmp_path):
    overrides = {"data.path": str(manifest)}
    study = run_config_file("signers", CONFIG_DIRECTORY / "studies").create_study(overrides)
    plan = create_plan(study.apply_flags(overrides, None, ()), tmp_path)
    assert list(plan.cells) == [(signer,) for signer in SIGNERS[:-1]]
    for (signer,), [job] in plan.cells.items():
        assert set(job.dataset.signer[job.partition.test_rows]) == {signer}
        assert set(job.dataset.signer[job.partition.labeled_rows]) == set(SIGNERS) - {signer}
    assert "8 labelled clips name no signer" in study.notes[0]


def test_signer_report_has_fold_statistics_and_changed_settings(manifest, tmp_path):
    overrides = TINY_OVERRIDES | {"data.path": manifest, "data.labeled_fraction": 1, "train.steps": 3}
    assert run_sslr("study", "signers:2", "--workdir", tmp_path, *format_config_flags(overrides)) == 0
    cells = [row for _, row in read_table(tmp_path / "signers-2/cells.csv", "about")]
    [(_, summary)] = read_table(tmp_path / "signers-2/folds.csv", "about")
    scores = [float(cell["top-1"]) for cell in cells]
    assert [cell["test clips"] for cell in cells] == ["24", "16"]
    assert float(summary["top-1"]) == pytest.approx(np.mean(scores), abs=0.11)
    assert float(summary["sd"]) == pytest.approx(np.std(scores, ddof=1), abs=0.11)
    assert "train.steps=3" in summary["about"]
    page = (tmp_path / "signers-2/report.html").read_text()
    assert "our recipe (settings changed)" in page
    assert 'href="folds.tex"' in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["signers:6"], "fewer folds"),
        (["signers:1"], "two or more"),
        (["signers", "--config.data.path="], "needs data"),
        (["signers", "--config.data.split=random"], "chooses the test signers itself"),
    ],
)
def test_signer_study_fails_with_message_for_invalid_arguments(manifest, tmp_path, capsys, arguments, message):
    assert run_sslr("study", f"--config.data.path={manifest}", *arguments, "--workdir", tmp_path) == 1
    assert message in capsys.readouterr().err
