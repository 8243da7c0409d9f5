"""SPOTER's normalisation: in each frame, one bounding box for the body's signing space and one for each hand."""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_norm

_NOSE = skeleton.JOINT_INDEX["nose"]
_NECK = skeleton.JOINT_INDEX["neck"]
_LEFT_EYE = skeleton.JOINT_INDEX["left_eye"]
_LEFT_SHOULDER = skeleton.JOINT_INDEX["left_shoulder"]
_RIGHT_SHOULDER = skeleton.JOINT_INDEX["right_shoulder"]
_BODY_JOINT_COUNT = len(skeleton.BODY)
_EYE_HEIGHT = 0.67  # shoulder widths above the neck


def impute_neck(pose: PoseSequence) -> PoseSequence:
    """Returns `pose` with the shoulders' midpoint as the neck, in the frames that have both shoulders and no neck."""
    points, mask = pose
    midpoint = (points[:, _LEFT_SHOULDER] + points[:, _RIGHT_SHOULDER]) / 2
    neck = jnp.where(mask[:, _NECK, None], points[:, _NECK], midpoint)
    has_neck = mask[:, _NECK] | (mask[:, _LEFT_SHOULDER] & mask[:, _RIGHT_SHOULDER])
    is_neck = np.arange(mask.shape[1])[None] == _NECK
    return PoseSequence(points, mask | (is_neck & has_neck[:, None])).replace_points(
        jnp.where(is_neck[..., None], neck[:, None], points)
    )


def normalize_pose(pose: PoseSequence) -> PoseSequence:
    """Maps the body's box and each hand's box to the unit square. It is invariant to translation and scaling."""
    body, has_box = _normalize_body(pose)
    hands = _normalize_hands(pose.points[:, skeleton.HANDS], pose.mask[:, skeleton.HANDS])
    mask = jnp.concatenate([pose.mask[:, :_BODY_JOINT_COUNT] & has_box, pose.mask[:, _BODY_JOINT_COUNT:]], 1)
    return PoseSequence(pose.points, mask).replace_points(jnp.concatenate([body, hands.reshape(len(body), -1, 2)], 1))


def _normalize_body(pose: PoseSequence) -> tuple[jax.Array, jax.Array]:
    """Returns the body's points [frames, body joints, 2] within their box, and whether any frame defines a box.

    The box is a square of six units, centred horizontally on the neck, whose top is one unit above the left eye. The
    unit is the shoulder width or, without shoulders, the distance from the neck to the nose.
    """
    points, mask = pose
    has_shoulders = mask[:, _LEFT_SHOULDER] & mask[:, _RIGHT_SHOULDER]
    shoulder_line = points[:, _LEFT_SHOULDER] - points[:, _RIGHT_SHOULDER]
    unit = compute_norm(jnp.where(has_shoulders[:, None], shoulder_line, points[:, _NECK] - points[:, _NOSE]))
    has_box = mask[:, _NECK] & (has_shoulders | mask[:, _NOSE]) & (unit > 0)
    eye_y = jnp.where(mask[:, _LEFT_EYE], points[:, _LEFT_EYE, 1], points[:, _NECK, 1] - _EYE_HEIGHT * unit)
    corner = jnp.stack([points[:, _NECK, 0] - 3 * unit, eye_y - unit], -1)
    # A frame with no box uses the latest earlier box, or else the first box.
    box_indices = jax.lax.cummax(jnp.where(has_box, jnp.arange(len(points)), jnp.argmax(has_box)))
    box_size = jnp.where(has_box.any(), 6 * unit[box_indices], 1)
    return (points[:, :_BODY_JOINT_COUNT] - corner[box_indices, None]) / box_size[:, None, None], has_box.any()


def _normalize_hands(points: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `points` [frames, 2, 21, 2] within a square around each hand, 1.2 times the hand's longer side."""
    min_corner = jnp.where(mask[..., None], points, 1e9).min(2, keepdims=True)
    max_corner = jnp.where(mask[..., None], points, -1e9).max(2, keepdims=True)
    box_size = 1.2 * (max_corner - min_corner).max(-1, keepdims=True)
    return (points - (min_corner + max_corner) / 2) / jnp.where(box_size > 0, box_size, 1) + 0.5
