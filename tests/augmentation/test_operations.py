import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Rng, Settings
from sslr_jax.augmentation.base import augment_pose
from sslr_jax.augmentation.hands import add_idle_hand, perturb_hand_shape, perturb_reach
from sslr_jax.augmentation.spatial import drop_body, mirror_pose
from sslr_jax.augmentation.temporal import resample_pose
from sslr_jax.config import no_augmentation
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import encode_missing_as_nan
from sslr_jax.data.sources import synthetic
from sslr_jax.geometry import signing_space
from sslr_jax.geometry.pose_sequence import PoseSequence

FRAMES = encode_missing_as_nan(synthetic.generate_clip(1, 0))
MAGNITUDES = {
    "noise": 0.01, "rotation": 13, "arm_rotation": 20, "shear": 0.15, "perspective": 0.1, "stretch": 0.2,
    "hand_rotation": 10, "hand_stretch": 0.2, "hand_shift": 0.1, "hand_dropout": 0.5,
}  # fmt: skip


@jax.jit
def create_pose(frames):
    return PoseSequence.from_frames(frames)


@jax.jit
def create_normalized_pose(frames):
    return signing_space.normalize_pose(PoseSequence.from_frames(frames))


def copy_to_numpy(pose):
    return jax.tree.map(np.asarray, pose)


def sample_augmentations(**augment):
    """Returns twenty augmentations of `FRAMES`, since a single one may leave a joint unchanged."""
    overrides = {"input.kind": "raw", "model.kind": "mlp_gru", "augment": no_augmentation() | augment}
    settings = Settings().updated(overrides)

    def augment_frames(rng):
        return augment_pose(create_pose(FRAMES), rng, settings.input, settings.augment, (0.5, 0.5))

    return copy_to_numpy(jax.jit(jax.vmap(augment_frames))(Rng(np.arange(20, dtype=np.uint32))))


@pytest.mark.parametrize("name", MAGNITUDES)
def test_each_operation_changes_the_hands_and_adds_no_joint(name):
    pose, augmented = copy_to_numpy(create_pose(FRAMES)), sample_augmentations(**{name: MAGNITUDES[name]})
    has_moved = np.abs(augmented.points - pose.points)[:, :, skeleton.HANDS].reshape(20, -1).max(1) > 1e-4
    assert has_moved.mean() >= 0.4  # this sign has one hand, which arm rotation moves two times in three
    assert not (augmented.mask & ~pose.mask).any()
    assert not augmented.points[~augmented.mask].any()


@pytest.mark.parametrize("augment", [{}, MAGNITUDES | {"operations": ""}])
def test_augment_pose_is_the_identity_when_everything_is_off_or_unlisted(augment):
    np.testing.assert_allclose(sample_augmentations(**augment).points[0], create_pose(FRAMES).points, atol=1e-6)


def test_operations_apply_in_the_listed_order():
    first, second = (
        sample_augmentations(**MAGNITUDES, operations=order) for order in ("rotation,shear", "shear,rotation")
    )
    assert np.abs(first.points - second.points).max() > 1e-3


@pytest.mark.parametrize("name", ["rotation", "arm_rotation"])
def test_rotation_keeps_bone_lengths(name):
    def compute_bone_lengths(points):
        return np.linalg.norm(points[10, skeleton.BONES[3:, 0]] - points[10, skeleton.BONES[3:, 1]], axis=-1)

    expected_lengths = compute_bone_lengths(np.asarray(create_pose(FRAMES).points))
    for points in sample_augmentations(**{name: 30}).points:
        np.testing.assert_allclose(compute_bone_lengths(points), expected_lengths, atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        lambda pose: mirror_pose(mirror_pose(pose)),
        lambda pose: resample_pose(pose, jnp.linspace(0, 19, 8)),
        lambda pose: drop_body(pose, Rng(jnp.uint32(0)), 0.3),
    ],
)
def test_missing_joint_stays_missing(transform):
    frames, missing_joints = FRAMES.copy(), skeleton.get_joint_indices("left_elbow", "nose", "right_hand_ring_2")
    frames[:, missing_joints] = np.nan
    points, mask = copy_to_numpy(jax.jit(transform)(create_pose(frames)))
    assert not mask[:, missing_joints].any()
    assert not points[:, missing_joints].any()
    assert np.isfinite(points).all()


def test_resample_pose_bridges_only_short_gaps():
    frames = np.broadcast_to(np.arange(20.0)[:, None, None] + 1, (20, len(skeleton.JOINTS), 2)).copy()
    frames[2], frames[8:19] = np.nan, np.nan
    points, mask = copy_to_numpy(jax.jit(resample_pose)(create_pose(frames), np.array([0.5, 2, 13])))
    assert mask[:, 0].tolist() == [True, True, False]
    np.testing.assert_allclose(points[:2, 0, 0], [1.5, 3], atol=0.3)


@given(st.integers(0, 2**32 - 1))
def test_perturbations_keep_palms_masks_and_body_and_are_the_identity_at_zero(seed):
    frames, rng = FRAMES.copy(), Rng(np.uint32(seed))
    frames[3, skeleton.JOINT_INDEX["right_hand_index_2"]] = np.nan
    pose = copy_to_numpy(create_normalized_pose(frames))
    change_shape, change_reach = jax.jit(perturb_hand_shape, static_argnums=3), jax.jit(perturb_reach)
    np.testing.assert_allclose(change_shape(pose, rng, 0.0, 0).points, pose.points, atol=1e-5)
    np.testing.assert_allclose(change_reach(pose, rng, 0.0).points, pose.points, atol=1e-5)

    reshaped = copy_to_numpy(change_shape(pose, rng, 0.1, 30))
    fixed_joints = [*range(len(skeleton.BODY)), *skeleton.HANDS[:, 9]]
    np.testing.assert_array_equal(reshaped.mask, pose.mask)
    np.testing.assert_allclose(reshaped.points[:, fixed_joints], pose.points[:, fixed_joints], atol=1e-6)
    np.testing.assert_array_equal(reshaped.points[3, skeleton.HANDS[1]], pose.points[3, skeleton.HANDS[1]])
    assert 1e-3 < np.abs(reshaped.points - pose.points).max() < 0.6
    offsets = (np.asarray(change_reach(pose, rng, 0.1).points) - pose.points)[5, skeleton.HANDS[1]]
    np.testing.assert_allclose(offsets, np.broadcast_to(offsets[0], offsets.shape), atol=1e-5)


@given(st.integers(0, 2**32 - 1), st.integers(0, 1))
def test_idle_hand_is_added_only_to_a_one_handed_sign_and_on_its_side(seed, idle_side):
    def add_hand(pose, is_applied):
        return copy_to_numpy(jax.jit(add_idle_hand)(pose, is_applied, Rng(np.uint32(seed))))

    frames = FRAMES.copy()
    frames[:, skeleton.HANDS[0]] = frames[:, skeleton.HANDS[1]]
    two_handed = create_normalized_pose(frames)
    np.testing.assert_array_equal(add_hand(two_handed, True).points, two_handed.points)
    frames[:, skeleton.HANDS[idle_side]] = np.nan
    one_handed = copy_to_numpy(create_normalized_pose(frames))
    np.testing.assert_array_equal(add_hand(one_handed, False).mask, one_handed.mask)
    augmented, signing_joints = add_hand(one_handed, True), skeleton.HANDS[1 - idle_side]
    np.testing.assert_array_equal(augmented.points[:, signing_joints], one_handed.points[:, signing_joints])
    assert augmented.mask[:, skeleton.HANDS[idle_side]].all()
    x, y = augmented.points[:, skeleton.HANDS[idle_side, 9]].mean(0)
    assert x * (1 - 2 * idle_side) > 0
    assert y > 0.3
