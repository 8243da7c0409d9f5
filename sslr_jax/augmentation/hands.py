"""The same sign as another person might make it: with other hands, with another reach, or with an idle hand in view.

A dataset has a few dozen signers at most, and a model that sees no others learns their bodies. The clips here are in
signing space.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm, rotate_vectors
from sslr_jax.geometry.signing_space import MOUTH_HEIGHT
from sslr_jax.rng import Rng

_BODY_JOINT_COUNT = len(skeleton.BODY)
_IS_ELBOW = np.isin(np.arange(len(skeleton.JOINTS)), skeleton.get_pair_indices("elbow"))[None, :, None]
_MOUTH_POSITION = np.array([[[0, -MOUTH_HEIGHT]]], np.float32)
# Each finger's four bones, from the hand's root to the tip, in palm lengths.
_BONE_LENGTHS = np.array(
    [
        [0.4, 0.4, 0.33, 0.28],
        [0.95, 0.42, 0.25, 0.22],
        [0.92, 0.46, 0.28, 0.23],
        [0.87, 0.42, 0.26, 0.22],
        [0.83, 0.33, 0.2, 0.2],
    ],
    np.float32,
).reshape(1, 1, -1)
_PALM_BONES = slice(4, None, 4)

_MAX_UNUSED_VISIBILITY = 0.3  # a hand that is visible in a smaller fraction of the frames takes no part in the sign
_RELAXED_FRAME_COUNT = 2  # at each end of a clip
# Of an idle left hand, in shoulder widths from the neck.
_IDLE_POSITION = np.array([[0.25, 0.75]], np.float32)
_IDLE_POSITION_RANGE = np.array([[0.2, 0.35]], np.float32)
_MAX_IDLE_DRIFT = 0.12


def _build_bone_paths() -> np.ndarray:
    """Returns [joints, bones]: which bones lead from the palm to each joint, and in which direction."""
    from_root = np.zeros((len(skeleton.HAND), len(skeleton.HAND_PARENTS)), np.float32)
    for bone, parent in enumerate(skeleton.HAND_PARENTS):
        from_root[bone + 1] = from_root[parent]
        from_root[bone + 1, bone] = 1
    return from_root - from_root[skeleton.PALM]


_BONE_PATHS = _build_bone_paths()


def perturb_hand_shape(pose: PoseSequence, rng: Rng, max_change: float, max_degrees: float) -> PoseSequence:
    """Changes bone lengths and finger directions by about `max_change`, and rotates each hand in depth.

    Args:
      pose: one clip.
      rng: its generator.
      max_change: relative for lengths, and in radians for directions.
      max_degrees: of the rotation in depth.
    """
    sample = rng.sample_symmetric_uniform
    hands = pose.get_hands()
    bones = hands[:, :, 1:] - hands[:, :, skeleton.HAND_PARENTS]
    bones *= jnp.exp(max_change * (sample("bones", (1, 1, bones.shape[2], 1)) + sample("size")))
    bones = rotate_vectors(bones, max_change * jnp.repeat(sample("fingers", (1, 2, len(skeleton.FINGERS))), 4, 2))
    is_complete = pose.mask[:, skeleton.HANDS].all(2)[..., None]  # a missing joint would distort its finger
    angles = math.radians(max_degrees) * sample("turn", (1, 1, 1, 2))
    depths = _estimate_depths(compute_norm(bones) * is_complete) * jnp.sign(sample("towards", (1, 2, 1)))
    bones = bones * jnp.cos(angles) + depths[..., None] * jnp.sin(angles)
    new_hands = hands[:, :, skeleton.PALM, None] + jnp.einsum("jb,thbc->thjc", _BONE_PATHS, bones, precision="highest")
    return pose.replace_hands(jnp.where(is_complete[..., None], new_hands, hands))


def _estimate_depths(bone_lengths: jax.Array) -> jax.Array:
    """Returns each bone's extent in z from its projected length, both [frames, 2 hands, bones].

    Few datasets have a reliable z. A hand's size is taken from the frame in which its palm is largest.
    """
    hand_size = 0.9 * (bone_lengths / _BONE_LENGTHS)[..., _PALM_BONES].max((0, 2), keepdims=True)
    return jnp.sqrt(jnp.maximum((hand_size * _BONE_LENGTHS) ** 2 - bone_lengths**2, 0))


def perturb_reach(pose: PoseSequence, rng: Rng, max_change: float) -> PoseSequence:
    """Scales the movement and its distance from the mouth by about `max_change`, and displaces the elbows."""
    sample = rng.sample_symmetric_uniform
    palms, is_visible = pose.points[:, skeleton.PALMS], pose.mask[:, skeleton.PALMS]
    centres = compute_masked_mean(palms, is_visible[..., None], 0)[None]
    offsets = (palms - centres) * jnp.expm1(2 * max_change * sample("movement"))
    offsets += max_change * ((centres - _MOUTH_POSITION) * sample("reach", (1, 1, 2)) + sample("place", (1, 1, 2)) / 2)
    pose = pose.translate_arms(offsets * is_visible[..., None])
    return pose.replace_points(pose.points + _IS_ELBOW * max_change * sample("elbows", (1, len(skeleton.JOINTS), 2)))


def add_idle_hand(pose: PoseSequence, is_applied: jax.Array, rng: Rng) -> PoseSequence:
    """If `is_applied` and the clip uses one hand, gives the other a relaxed shape at the waist.

    In a dictionary's clips, the unused hand hangs out of view. In continuous signing it waits in front of the body, and
    a model that has never seen that takes every sign for a two-handed one.
    """
    sample = rng.sample_symmetric_uniform
    frame_count, hands = len(pose.points), pose.get_hands()
    visibility = pose.mask[:, skeleton.PALMS].mean(0)
    idle_side = jnp.argmin(visibility)
    is_complete = pose.mask[:, skeleton.HANDS].all(2)[:, 1 - idle_side]
    is_one_handed = (visibility.min() < _MAX_UNUSED_VISIBILITY) & is_complete.any()
    is_added = is_applied & is_one_handed & (jnp.arange(2) == idle_side)

    # The signing hand is most relaxed as it enters or leaves. Its mirror image is lowered to lie across the body.
    is_near_end = np.minimum(np.arange(frame_count), np.arange(frame_count)[::-1]) < _RELAXED_FRAME_COUNT
    frame_scores = is_complete * (1.01 + sample("frame", (frame_count,))) * (1 + 3 * is_near_end)
    template = hands[jnp.argmax(frame_scores), 1 - idle_side]
    x_sign = 1 - 2 * idle_side
    mirrored_template = (template - template[skeleton.PALM, None]) * np.array([[-1, 1]])
    shape = rotate_vectors(mirrored_template, -x_sign * 0.7 * (1 + sample("angle", (1,))))
    drift = _MAX_IDLE_DRIFT * np.linspace(-1, 1, frame_count, dtype=np.float32)[:, None] * sample("drift", (1, 2))
    position = (_IDLE_POSITION + _IDLE_POSITION_RANGE * sample("place", (1, 2)) + drift) * jnp.stack([x_sign, 1])[None]
    idle_hand = (shape[None] + position[:, None])[:, None]  # [frames, 1, joints, 2]

    first_wrist = _BODY_JOINT_COUNT - 2  # the body ends with the two wrists
    wrists = jnp.where(is_added[None, :, None], idle_hand[:, :, 0], pose.points[:, first_wrist:_BODY_JOINT_COUNT])
    hands = jnp.where(is_added[None, :, None, None], idle_hand, hands).reshape(frame_count, -1, 2)
    added_mask = jnp.concatenate([jnp.zeros(first_wrist, bool), is_added, jnp.repeat(is_added, len(skeleton.HAND))])
    return PoseSequence(jnp.concatenate([pose.points[:, :first_wrist], wrists, hands], 1), pose.mask | added_mask[None])
