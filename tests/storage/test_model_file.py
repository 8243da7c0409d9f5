import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from sslr_jax import Recognizer, SslrError, train
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import compute_max_difference, load_run_params
from tests.helpers import TINY_SETTINGS, run_sslr


@pytest.fixture
def model_path(tiny_run, tmp_path):
    return shutil.copy(tiny_run / "model.safetensors", tmp_path)


@pytest.mark.slow
def test_model_file_predicts_as_the_checkpoint_without_orbax(tiny_run, model_path):
    assert compute_max_difference(Recognizer.load(model_path).params, load_run_params(tiny_run)) == 0
    code = f"""import json, sys
from sslr_jax import Recognizer, runtime
from sslr_jax.data.sources import synthetic
runtime.tune_process()
print(json.dumps(Recognizer.load({model_path!r}).predict(synthetic.generate_clip(1, 99)).to_json()))
assert "orbax.checkpoint" not in sys.modules"""
    prediction = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    gloss, probability = Recognizer.load(tiny_run).predict(synthetic.generate_clip(1, 99)).predictions[0]
    assert prediction["predictions"][0] == pytest.approx({"gloss": gloss, "probability": probability}, abs=1e-4)


def test_model_file_is_written_with_the_released_keys(tmp_path):
    def read_record_and_names(path):
        with safetensors.safe_open(path, "np") as file:
            return json.loads(file.metadata()["sslr_jax"]), set(file.keys())

    released_path = Path(__file__).parents[1] / "stored/model-2.safetensors"
    Recognizer.load(released_path).save(tmp_path / "model.safetensors")
    assert read_record_and_names(tmp_path / "model.safetensors") == read_record_and_names(released_path)


def test_model_file_is_scored_on_other_data_without_its_training_clips(model_path, tmp_path, capsys):
    assert run_sslr("evaluate", model_path, "--data", "synthetic:4x20", "--json") == 0
    assert json.loads(capsys.readouterr().out)["test"]["clips"] == 16
    assert list(tmp_path.glob("model-evaluation-synthetic-4x20-*/test_confusion.png"))
    assert run_sslr("evaluate", model_path, "--data", "synthetic:4x3") == run_sslr("evaluate", model_path) == 1
    seen_error, no_data_error = capsys.readouterr().err.splitlines()
    assert "trained on 12 of these clips" in seen_error
    assert "Name the clips to score with --data" in no_data_error


def test_model_file_starts_a_run_as_its_directory_does(tiny_run, model_path, tmp_path):
    settings = TINY_SETTINGS.updated({"ssl.cycles": 0, "data.split": "random", "init.gentle": False})
    for name, source in {"file": model_path, "directory": tiny_run}.items():
        train(settings.updated({"init.checkpoint": source}), tmp_path / name)
    assert compute_max_difference(load_run_params(tmp_path / "file"), load_run_params(tmp_path / "directory")) == 0
    assert (tmp_path / "file/answers.csv").read_bytes() == (tmp_path / "directory/answers.csv").read_bytes()


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[:-100], "is damaged"),
        (lambda content: content[:-100] + bytes(100), "checksum does not match"),
        (lambda content: b"", "is damaged"),
        (lambda content: content.replace(b'format_version\\": 2', b'format_version\\": 9'), "Upgrade sslr_jax"),
        (lambda content: safetensors.numpy.save({"kernel": np.ones(3)}), "weights of another program"),
    ],
)
def test_damaged_newer_or_foreign_file_is_named(tiny_run, tmp_path, corrupt_content, message):
    (tmp_path / "bad.safetensors").write_bytes(corrupt_content((tiny_run / "model.safetensors").read_bytes()))
    with pytest.raises(SslrError, match=rf"bad\.safetensors.*{message}"):
        Recognizer.load(tmp_path / "bad.safetensors")
