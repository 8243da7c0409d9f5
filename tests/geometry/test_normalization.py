import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import encode_missing_as_nan
from sslr_jax.data.sources import synthetic
from sslr_jax.geometry import signing_space, spoter_space
from sslr_jax.geometry.pose_sequence import PoseSequence

FRAMES = encode_missing_as_nan(synthetic.generate_clip(1, 0))[..., :2]


@jax.jit
def normalize_to_signing_space(frames):
    return signing_space.normalize_pose(PoseSequence.from_frames(frames))


@jax.jit
def normalize_to_spoter_space(frames):
    return spoter_space.normalize_pose(spoter_space.impute_neck(PoseSequence.from_frames(frames)))


NORMALIZERS = [normalize_to_signing_space, normalize_to_spoter_space]


def test_spoter_space_matches_the_reference(samples_directory):
    with np.load(samples_directory / "formats/spoter/normalization.npz") as reference:
        raw, expected = reference["raw"], reference["normalized"]
    frames = np.full((len(raw), len(skeleton.JOINTS), 2), np.nan)
    frames[:, skeleton.SPOTER_JOINTS] = np.where(raw == 0, np.nan, raw * (1, -1) + (0, 1))
    points, mask = (np.asarray(array)[:, skeleton.SPOTER_JOINTS] for array in normalize_to_spoter_space(frames))
    np.testing.assert_allclose(np.where(mask[..., None], points * (1, -1) + (0, 1), 0), expected, atol=2e-5)


@pytest.mark.parametrize("normalize", NORMALIZERS)
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.5, 500))
def test_normalization_is_invariant_to_translation_and_scale(normalize, x, y, scale):
    np.testing.assert_allclose(
        normalize((FRAMES + np.array([x, y])) * scale).points, normalize(FRAMES).points, atol=1e-4
    )


@pytest.mark.parametrize("normalize", NORMALIZERS)
def test_normalization_keeps_a_missing_joint_missing(normalize):
    frames, missing_joints = FRAMES.copy(), skeleton.get_joint_indices("left_elbow", "nose", "right_hand_ring_2")
    frames[:, missing_joints] = np.nan
    points, mask = map(np.asarray, normalize(frames))
    assert not mask[:, missing_joints].any()
    assert not points[:, missing_joints].any()
    assert np.isfinite(points).all()


def test_signing_space_is_invariant_to_aspect_ratio_and_direction_of_y():
    expected = normalize_to_signing_space(FRAMES).points
    np.testing.assert_allclose(normalize_to_signing_space(FRAMES * (1, -0.6)).points, expected, atol=1e-4)


def test_spoter_space_keeps_the_previous_box_in_a_frame_without_shoulders():
    frames = np.repeat(FRAMES[:1], 3, 0)
    frames[2, skeleton.get_pair_indices("shoulder")] = np.nan
    points = np.asarray(normalize_to_spoter_space(frames).points)
    np.testing.assert_allclose(points[2, 0], points[1, 0])
