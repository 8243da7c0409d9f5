import json

import numpy as np
import pytest

from sslr_jax import Clip, Recognizer, SslrError, load_settings, train
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.manifest import read_manifest, write_manifest
from sslr_jax.synthesis import corruptions
from sslr_jax.synthesis.corruptions import DESK_Y, ClipEditor
from sslr_jax.synthesis.recordings import join_on_first_signer
from sslr_jax.testing import write_clip, write_table
from tests.helpers import TINY_SETTINGS, enable_xla_optimization, run_sslr, write_dataset


@pytest.fixture(scope="module")
def recognizer(tiny_run):
    return Recognizer.load(tiny_run)


@pytest.fixture
def editor():
    return ClipEditor(synthetic.generate_clip(1, 0), np.random.default_rng(0))


def test_predict_selects_sign_over_incidental_movement(recognizer, editor):
    rest_pose, reach_pose = editor.make_rest_pose(DESK_Y), editor.make_pose((0.35, DESK_Y), (-1.0, 0.2))
    prefix = np.concatenate(
        [
            editor.interpolate_poses(rest_pose, reach_pose),
            editor.interpolate_poses(reach_pose, rest_pose),
            editor.hold_pose(rest_pose, 2),
        ]
    )
    prediction = recognizer.predict(editor.build_clip(prefix, editor.frames, editor.hold_pose(rest_pose, 2)))
    assert prediction.gloss == "sign-1"
    assert len(prefix) - 5 <= prediction.span[0] < prediction.span[1] <= len(prefix) + len(editor.frames) + 5
    assert prediction.to_json()["span"] == list(prediction.span)


def test_predict_returns_several_signs_for_different_signs(recognizer):
    clip = join_on_first_signer([synthetic.generate_clip(class_index, 0) for class_index in range(3)])
    prediction = recognizer.predict(clip)
    assert prediction.status == "several_signs"
    assert prediction.predictions == ()
    assert prediction.message.count(" to ") == 3


def test_predict_returns_one_gloss_for_repeated_sign(recognizer):
    assert recognizer.predict(join_on_first_signer([synthetic.generate_clip(1, 0)] * 2)).gloss == "sign-1"


def test_predict_returns_no_sign_for_rest_and_error_for_noise(recognizer, editor):
    rest = corruptions.make_rest_only(editor, DESK_Y)
    noise = np.random.default_rng(0).random((40, 258))
    constant_points = np.ones((40, 42, 3))
    statuses = [prediction.status for prediction in recognizer.predict([rest, noise, constant_points])]
    assert statuses == ["no_sign", "error", "no_sign"]


@pytest.mark.parametrize("value", [np.inf, 1e30])
def test_predict_raises_for_invalid_clip(recognizer, value):
    clip = synthetic.generate_clip(1, 0)
    clip.points[10, 0] = value
    with pytest.raises(SslrError, match="infinite or huge"):
        recognizer.predict(clip)
    with pytest.raises(SslrError, match=r"needs points \[frames, 56, 3\]"):
        recognizer.predict(Clip(clip.points[:, :9], clip.mask))


def test_predict_command_applies_and_validates_threshold(tiny_run, tmp_path, capsys):
    path = write_clip(synthetic.generate_clip(1, 0), tmp_path / "a")
    exit_statuses = [run_sslr("predict", tiny_run, path, "--json", "--threshold", value) for value in (0, 9, "nan")]
    assert exit_statuses == [0, 0, 1]
    assert [json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()] == ["ok", "unknown"]


def test_predict_returns_unknown_for_background_class(tmp_path):
    labels = ["a", "b", "_None", "c"]  # four classes, as in `tiny_run`, whose compiled steps this run shares
    manifest = write_table(tmp_path / "manifest.csv", write_dataset(tmp_path, labels))
    train(TINY_SETTINGS.updated({"data.path": manifest, "data.labeled_fraction": 1}), tmp_path / "run")
    recognizer = Recognizer.load(tmp_path / "run", threshold=0)
    known, background = recognizer.predict([synthetic.generate_clip(0, 0), synthetic.generate_clip(2, 0)])
    assert recognizer.glosses == ["a", "b", "c"]
    assert known.gloss == "a"
    assert background.status == "unknown"
    assert {entry.gloss for entry in background.predictions} == {"a", "b", "c"}


@pytest.mark.slow
def test_predict_rejects_most_unknown_real_signs_without_validation_clips(real_data_directory, tmp_path):
    entries = read_manifest(real_data_directory / "wlasl100/manifest.csv").entries
    manifest = tmp_path / "manifest.csv"
    write_manifest(manifest, [entry for entry in entries if entry.split == "train"])
    with enable_xla_optimization():
        train(load_settings("custom", {"data.path": manifest, "data.num_classes": 10}), tmp_path / "run")
    recognizer = Recognizer.load(tmp_path / "run")
    val_entries = [entry for entry in entries if entry.split == "val"]
    predictions = recognizer.predict([entry.path for entry in val_entries])
    is_accepted = np.array([prediction.status == "ok" for prediction in predictions])
    is_in_vocabulary = np.isin([entry.gloss for entry in val_entries], recognizer.glosses)
    assert is_accepted[~is_in_vocabulary].mean() < 0.3
    assert is_accepted[is_in_vocabulary].mean() > 0.6  # of 16 clips


@pytest.mark.parametrize(
    ("case", "expected_gloss"),
    [
        ("desk-rest/before.npy", "before"),
        ("sideways/drink.npy", "drink"),
        ("hands-only-right-first/clip.npy", "before"),
        ("hands-only-detection-order/clip.npy", "before"),
        ("two-people/clip.mp4", "before"),
        ("rest-only/before.npy", None),
    ],
)
def test_predict_classifies_untrimmed_real_recordings(wlasl_run, samples_directory, landmarker, case, expected_gloss):
    prediction = Recognizer.load(wlasl_run, landmarker=landmarker).predict(samples_directory / "cases" / case)
    assert prediction.status == ("ok" if expected_gloss else "no_sign")
    assert prediction.gloss == expected_gloss
