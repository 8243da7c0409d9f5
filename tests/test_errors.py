"""A bug in the package is never reported as a damaged file."""

import pytest

from sslr_jax import read_clip
from sslr_jax.data import assembly
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import write_clip
from tests.helpers import run_sslr


def inject_bug(monkeypatch):
    """Makes a helper of `assemble_clip`, which every reader calls, raise an `IndexError`."""
    monkeypatch.setattr(assembly, "_convert_to_fractions", lambda *_: [][0])


@pytest.mark.parametrize("layout", ["pose", "75", "frames", "openpose", "kaggle", "include", "spoter"])
def test_read_clip_propagates_bug_in_reader(tmp_path, monkeypatch, layout):
    path = write_clip(synthetic.generate_clip(0, 0), tmp_path / "clip", layout)
    inject_bug(monkeypatch)
    with pytest.raises(IndexError):
        read_clip(path)


def test_command_reports_internal_error_and_shows_traceback_with_debug(tmp_path, monkeypatch, capsys):
    command = "cut", write_clip(synthetic.generate_clip(0, 0), tmp_path / "clip"), "--out", tmp_path / "a.csv"
    inject_bug(monkeypatch)
    assert run_sslr(*command) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "Internal error (IndexError" in line
    for arguments in ((*command, "--debug"), ("--debug", *command)):
        assert run_sslr(*arguments) == 1
        assert "in assemble_clip" in capsys.readouterr().err


def test_command_shows_parser_traceback_of_skipped_clip_only_with_debug(tmp_path, capsys):
    write_clip(synthetic.generate_clip(0, 0), tmp_path / "clips/valid")
    (tmp_path / "clips/damaged.npz").write_text("not a zip file")
    assert run_sslr("cut", tmp_path / "clips", "--out", tmp_path / "debug.csv", "--debug") == 1
    assert "BadZipFile" in capsys.readouterr().err
    assert run_sslr("cut", tmp_path / "clips", "--out", tmp_path / "default.csv") == 1
    assert "BadZipFile" not in capsys.readouterr().err
