import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

from sslr_jax import Recognizer, SslrError, export_onnx, load_settings
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.sources import synthetic
from sslr_jax.export import onnx_file
from sslr_jax.inference.predictions import STATUSES
from sslr_jax.synthesis.corruptions import CORRUPTIONS, NON_SIGNS, ClipEditor
from sslr_jax.synthesis.recordings import join_on_first_signer
from sslr_jax.testing import convert_to_array, read_split_clips
from tests.helpers import run_sslr

REPOSITORY_ROOT = Path(__file__).parents[2]
STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored"
SMALL_SPOTER = {"model.depth": 1, "model.hidden": 8, "input.max_frames": 8}
SMALL_GRU = {"model.width": 8, "model.hidden": 8, "input.max_frames": 8}


@pytest.fixture(scope="module")
def base():
    return Recognizer.load("base")


@pytest.fixture(scope="module")
def base_onnx_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "base.onnx"
    assert run_sslr("export", "base", path, "--fps=25") == 0
    return path


@pytest.fixture(scope="module")
def stored_session():
    """The released export of `tests/stored/run-2`."""
    return onnxruntime.InferenceSession(STORED_DIRECTORY / "model-1.onnx")


@pytest.fixture(scope="module")
def reexported_session(tmp_path_factory):
    """The current export of `tests/stored/run-2`."""
    path = tmp_path_factory.mktemp("export") / "run-2.onnx"
    export_onnx(STORED_DIRECTORY / "run-2", path)
    return onnxruntime.InferenceSession(path)


def run_session(session, clip, keypoints=None):
    """Returns the probabilities, the status and the embedding for `clip`, or for `keypoints` at the size of `clip`."""
    keypoints = convert_to_array(clip, "75") if keypoints is None else keypoints
    inputs = {"keypoints": np.float32(keypoints), "size": np.float32(clip.size)}
    probabilities, status_index, embedding = session.run(["probabilities", "status", "embedding"], inputs)
    return probabilities, STATUSES[status_index], embedding


def read_metadata(session):
    return {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}


def describe_tensors(tensors):
    return [(tensor.name, tensor.type, tensor.shape) for tensor in tensors]


def remove_body(clip):
    return convert_to_array(clip, "75") * (np.arange(75) >= 33)[:, None]


def create_untrained_recognizer(base, config, overrides, **profile_overrides):
    network = load_settings(config, overrides).create_network(3)
    clips = ClipSet.from_clips([synthetic.generate_clip(0, 0)])
    batch = network.preprocessor.create_batcher(clips).gather_batch(np.zeros(1, int), 8)
    model = dataclasses.replace(
        base.model,
        network=network,
        params=jax.jit(network.init_params)(jax.random.key(0, impl="rbg"), batch),
        glosses=list("abc"),
        training_profile=clips.compute_profile(np.zeros(1, int)) | profile_overrides,
        unknown_rule=None,
    )
    return Recognizer(model)


@pytest.mark.slow
def test_export_matches_predict_on_clean_and_corrupted_real_clips(base, base_onnx_path, real_data_directory):
    session, rng = onnxruntime.InferenceSession(base_onnx_path), np.random.default_rng(0)
    corruptions = [*CORRUPTIONS.values(), *NON_SIGNS.values()]
    _, held_out = read_split_clips(real_data_directory / "wlasl100/manifest.csv")
    clips = [
        corruptions[index % len(corruptions)](ClipEditor(dataclasses.replace(clip, fps=25.0), rng))
        for index, (_, clip) in enumerate(held_out)
    ]
    matches = []
    for clip, expected in zip(clips, base.predict(clips), strict=True):
        probabilities, status, _ = run_session(session, clip)
        gloss = base.glosses[probabilities.argmax()] if probabilities.any() else None
        expected_gloss = expected.predictions[0].gloss if expected.predictions else None
        matches.append(status == expected.status and gloss == expected_gloss)
    assert np.mean(matches) >= 0.99


def test_export_stores_glosses_statuses_and_terms(base, base_onnx_path):
    metadata = read_metadata(onnxruntime.InferenceSession(base_onnx_path))
    assert metadata["glosses"] == base.glosses
    assert metadata["statuses"] == list(STATUSES)
    assert "non-commercial" in metadata["terms"][0]


def test_export_accepts_any_frame_count_without_warnings(base_onnx_path, capfd):
    session, clip = onnxruntime.InferenceSession(base_onnx_path), synthetic.generate_clip(1, 1)
    statuses = [run_session(session, clip, np.zeros((frame_count, 75, 3)))[1] for frame_count in (0, 1, 10_001)]
    assert statuses == ["no_sign", "no_sign", "error"]
    padded_keypoints = np.pad(convert_to_array(clip, "75"), ((0, 300), (0, 0), (0, 0)), constant_values=np.nan)
    assert run_session(session, clip, padded_keypoints)[2] @ run_session(session, clip)[2] > 0.99
    assert not capfd.readouterr().err


def test_python_example_runs_with_only_onnxruntime_and_numpy(base, base_onnx_path, tmp_path):
    for package in (np, onnxruntime):
        package_directory = Path(package.__file__).parent
        for path in package_directory.parent.glob(f"{package_directory.name}*"):
            (tmp_path / path.name).symlink_to(path)
    clip = synthetic.generate_clip(2, 0)
    np.save(tmp_path / "clip.npy", convert_to_array(clip, "75"))
    script = REPOSITORY_ROOT / "examples/predict_onnx.py"
    command = [sys.executable, "-S", script, base_onnx_path, "clip.npy", *map(str, clip.size)]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)
    expected = base.predict(clip)
    assert output.startswith(f"{expected.status}\n{expected.predictions[0].gloss} ")


def test_stored_export_matches_predict(stored_session):
    recognizer = Recognizer.load(STORED_DIRECTORY / "run-2")
    clip = dataclasses.replace(synthetic.generate_clip(1, 0), fps=read_metadata(stored_session)["fps"])
    probabilities, status, embedding = run_session(stored_session, clip)
    expected = recognizer.predict(clip)
    assert status == expected.status
    assert dict(zip(recognizer.glosses, probabilities, strict=True)) == pytest.approx(
        dict(expected.predictions), abs=2e-3
    )
    np.testing.assert_allclose(embedding, recognizer.embed(clip), atol=2e-3)


def test_export_keeps_schema_of_stored_export(stored_session, reexported_session):
    assert describe_tensors(reexported_session.get_inputs()) == describe_tensors(stored_session.get_inputs())
    assert describe_tensors(reexported_session.get_outputs()) == describe_tensors(stored_session.get_outputs())
    assert read_metadata(reexported_session) == read_metadata(stored_session)


def test_export_keeps_outputs_of_stored_export(stored_session, reexported_session):
    signs = [synthetic.generate_clip(class_index, 0) for class_index in range(8)]
    cases = [
        *((sign, None) for sign in signs),
        (join_on_first_signer(signs[:3]), None),
        (signs[0], remove_body(signs[0])),
        *((signs[0], np.zeros((frame_count, 75, 3))) for frame_count in (0, 30, 10_001)),
    ]
    statuses = set()
    for clip, keypoints in cases:
        probabilities, status, embedding = run_session(reexported_session, clip, keypoints)
        expected_probabilities, expected_status, expected_embedding = run_session(stored_session, clip, keypoints)
        assert status == expected_status
        np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-5)
        np.testing.assert_allclose(embedding, expected_embedding, atol=1e-5)
        statuses.add(status)
    assert statuses >= {"ok", "several_signs", "no_sign", "error"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides", "profile_overrides"),
    [("wlasl:paper", SMALL_SPOTER, {}), ("iconicity:paper", SMALL_GRU, {"has_depth": 1.0})],
    ids=["spoter", "gru"],
)
def test_export_of_paper_model_rejects_clip_without_body(base, config, overrides, profile_overrides, tmp_path):
    recognizer = create_untrained_recognizer(base, config, overrides, **profile_overrides)
    export_onnx(recognizer, tmp_path / "model.onnx")
    clip = synthetic.generate_clip(3, 0)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, status, _ = run_session(session, clip, remove_body(clip))
    assert status == "error"
    assert len(probabilities) == len(recognizer.glosses)


@pytest.mark.slow
def test_export_of_taught_model_accepts_clip_without_body(tiny_run, tmp_path):
    examples = {"a": synthetic.generate_clip(5, 1), "_none": synthetic.generate_clip(6, 1)}
    recognizer = Recognizer.load(tiny_run).teach(examples, keep=True)
    export_onnx(recognizer, tmp_path / "model.onnx")
    clip = synthetic.generate_clip(3, 0)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, status, _ = run_session(session, clip, remove_body(clip))
    assert status != "error"
    assert len(probabilities) == len(recognizer.glosses)


def test_export_masks_untrained_joints(base, tmp_path):
    joint_fractions = np.ones(len(skeleton.JOINTS))
    joint_fractions[skeleton.get_pair_indices("elbow")] = 0
    recognizer = create_untrained_recognizer(base, "iconicity:paper", SMALL_GRU, joints=joint_fractions.tolist())
    export_onnx(recognizer, tmp_path / "model.onnx")
    session, clip = onnxruntime.InferenceSession(tmp_path / "model.onnx"), synthetic.generate_clip(3, 0)
    moved_clip = synthetic.generate_clip(3, 0)
    moved_clip.points[:, skeleton.get_pair_indices("elbow"), :2] += 0.05
    _, _, embedding = run_session(session, clip)
    assert embedding.any()
    np.testing.assert_array_equal(run_session(session, moved_clip)[2], embedding)


def test_export_onnx_writes_nothing_for_model_with_other_origin(base, tmp_path):
    recognizer = create_untrained_recognizer(base, "iconicity:paper", SMALL_GRU, in_frame=0.0)
    with pytest.raises(SslrError, match="another origin"):
        export_onnx(recognizer, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_onnx_writes_nothing_for_wrong_suffix(tmp_path):
    with pytest.raises(SslrError, match=r"ends in \.onnx"):
        export_onnx("base", tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


def test_export_onnx_writes_nothing_when_verification_fails(base, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_TOLERANCE", 0)
    with pytest.raises(SslrError, match="disagrees with the model"):
        export_onnx(create_untrained_recognizer(base, "iconicity:paper", SMALL_GRU), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
