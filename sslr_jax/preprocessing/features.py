"""The features of each hand in each frame: its shape, and its location and movement.

The left hand is reflected, so that one network can read both.
"""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm
from sslr_jax.geometry.signing_space import estimate_mouth_position

SHAPE_WIDTH = 107
LOCATION_WIDTH = 47
FEATURE_WIDTH = 2 * (SHAPE_WIDTH + LOCATION_WIDTH)  # of both hands

_REFLECT_LEFT = np.array([[-1, 1], [1, 1]], np.float32)[None, :, None]
_ROOT = 0
_KNUCKLES = [5, 9, 13, 17]
_TIPS = [4, 8, 12, 16, 20]
# Pairs of joints whose distances tell handshapes apart in any orientation.
_DISTANCE_PAIRS = np.array(
    [
        *((_ROOT, tip) for tip in _TIPS),  # each finger's extension
        *((knuckle, knuckle + 3) for knuckle in _KNUCKLES),  # and curl
        *((4, other) for other in (8, 12, 16, 20, 5, 6, 10, 17)),  # the thumb's position
        (8, 12), (12, 16), (16, 20), (8, 20), (6, 10),  # spread
        (5, 17), (_ROOT, skeleton.PALM),  # the palm's orientation
    ]
)  # fmt: skip
_LOCATION_JOINTS = np.array([_ROOT, 4, 8, 12, 20, skeleton.PALM])
_ARM_JOINTS = np.stack([skeleton.get_pair_indices("wrist"), skeleton.get_pair_indices("elbow")], 1)
# Typical positions relative to the mouth. Subtracting them centres the features.
_MEAN_HAND_POSITION = np.array([-0.2, 0.5], np.float32)[None, None, None]
_MEAN_ARM_POSITIONS = np.array([[-0.4, 0.9], [-0.7, 1.2]], np.float32)[None, None]


def compute_hand_features(pose: PoseSequence) -> tuple[jax.Array, jax.Array]:
    """Computes the features of `pose`, a clip in signing space. Missing joints give zeros.

    Returns:
      The shapes [frames, 2 hands, SHAPE_WIDTH] and the locations [frames, 2 hands, LOCATION_WIDTH].
    """
    hands = pose.get_hands()
    hand_mask = pose.mask[:, len(skeleton.BODY) :].reshape(hands.shape[:-1])
    hand_mask &= hand_mask[..., skeleton.PALM, None]
    return _compute_shape(hands * _REFLECT_LEFT, hand_mask), _compute_location(pose, hands, hand_mask)


def _concatenate_features(*parts: jax.Array) -> jax.Array:
    return jnp.concatenate([part.reshape(*part.shape[:2], -1).astype(jnp.float32) for part in parts], -1)


def _compute_shape(hands: jax.Array, hand_mask: jax.Array) -> jax.Array:
    is_visible = hand_mask[..., skeleton.PALM]
    centres = compute_masked_mean(hands, hand_mask[..., None], 2)[:, :, None]
    local = jnp.where(hand_mask[..., None], hands - centres, 0)
    palm_length = compute_norm(local[:, :, _KNUCKLES] - local[:, :, _ROOT, None]).mean(2)
    size = jnp.maximum(palm_length, 1.5 * compute_norm(local[:, :, 5] - local[:, :, 17]))
    # Half the scale is the clip's mean, so that a palm that points at the camera still looks short.
    local /= jnp.maximum((size + compute_masked_mean(size, is_visible)) / 2, 0.03)[..., None, None]
    bones = local[:, :, 1:] - local[:, :, skeleton.HAND_PARENTS]
    distances = compute_norm(local[:, :, _DISTANCE_PAIRS[:, 0]] - local[:, :, _DISTANCE_PAIRS[:, 1]])
    directions = bones / (compute_norm(bones)[..., None] + 0.03)
    return _concatenate_features(2 * local, directions, 2.5 * (distances - 0.7), is_visible) * is_visible[..., None]


def _compute_location(pose: PoseSequence, hands: jax.Array, hand_mask: jax.Array) -> jax.Array:
    mouth = estimate_mouth_position(pose)[:, None, None]
    joints, joint_mask = hands[:, :, _LOCATION_JOINTS], hand_mask[:, :, _LOCATION_JOINTS, None]
    arms, arm_mask = pose.points[:, _ARM_JOINTS], pose.mask[:, _ARM_JOINTS, None]
    from_other_palm = (joints - hands[:, ::-1, skeleton.PALM, None]) * _REFLECT_LEFT
    joints, arms = (joints - mouth) * _REFLECT_LEFT, (arms - mouth) * _REFLECT_LEFT
    return _concatenate_features(
        2 * (joints - _MEAN_HAND_POSITION) * joint_mask,
        2 * (arms - _MEAN_ARM_POSITIONS) * arm_mask,
        _compute_velocity(joints, joint_mask),
        _compute_velocity(arms, arm_mask),
        jnp.tanh(2 * from_other_palm) * (joint_mask & hand_mask[:, ::-1, skeleton.PALM, None, None]),
        hand_mask[..., skeleton.PALM],
        arm_mask,
    )


def _compute_velocity(points: jax.Array, mask: jax.Array) -> jax.Array:
    steps = jnp.tanh(6 * (points[1:] - points[:-1])) * (mask[1:] & mask[:-1])
    return jnp.concatenate([jnp.zeros_like(steps[:1]), steps])
