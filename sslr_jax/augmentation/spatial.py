"""Geometric changes to one clip, and dropped joints. Each is sampled once per clip, except for dropped hands."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, rotate_vectors
from sslr_jax.rng import Rng

_JOINT_INDICES = np.arange(len(skeleton.JOINTS))
_BODY_JOINT_COUNT = len(skeleton.BODY)
_ARM_JOINT_PROBABILITY = 0.3  # SPOTER's
_IS_FACE = skeleton.JOINT_INDEX["left_shoulder"] > _JOINT_INDICES
_IS_ELBOW = np.isin(_JOINT_INDICES, skeleton.get_pair_indices("elbow"))
_IS_BODY = _JOINT_INDICES < _BODY_JOINT_COUNT


def rotate_pose(pose: PoseSequence, rng: Rng, max_degrees: jax.Array) -> PoseSequence:
    """Rotates `pose` about the origin by up to `max_degrees`."""
    angle = jnp.radians(max_degrees) * rng.sample_symmetric_uniform("angle")
    return pose.replace_points(rotate_vectors(pose.points, angle))


def rotate_arms(pose: PoseSequence, rng: Rng, max_degrees: jax.Array) -> PoseSequence:
    """At each joint from the neck to the wrist, may rotate the rest of that arm and its hand by up to `max_degrees`."""
    angles = jnp.radians(max_degrees) * rng.sample_symmetric_uniform("angle", (2, 4))
    angles *= rng.sample_bernoulli("turn", _ARM_JOINT_PROBABILITY, (2, 4))
    points = pose.points
    for side_index, side in enumerate(("left", "right")):
        chain = skeleton.get_joint_indices("neck", f"{side}_shoulder", f"{side}_elbow", f"{side}_wrist")
        for link_index, joint in enumerate(chain):
            is_distal = np.isin(_JOINT_INDICES, [*chain[link_index + 1 :], *skeleton.HANDS[side_index]])
            pivot = points[:, joint, None]
            is_rotated = is_distal[None, :, None] & pose.mask[:, joint, None, None]
            rotated_points = pivot + rotate_vectors(points - pivot, angles[side_index, link_index])
            points = jnp.where(is_rotated, rotated_points, points)
    return pose.replace_points(points)


def squeeze_frame(pose: PoseSequence, rng: Rng, max_fraction: jax.Array) -> PoseSequence:
    """Applies SSLR's shear: each of the frame's four sides moves inwards by up to `max_fraction` of the frame."""
    near, far = max_fraction * (rng.sample_symmetric_uniform("sides", (2, 1, 1, 2)) + 1) / 2
    return pose.replace_points(pose.points * (1 - near - far) + (near - far) / 2)


def apply_perspective(pose: PoseSequence, rng: Rng, max_fraction: jax.Array) -> PoseSequence:
    """Rotates the picture about its vertical axis, so that one side shrinks by up to `max_fraction`."""
    distance = 1 + 2 * max_fraction * rng.sample_symmetric_uniform("side") * pose.points[..., :1]
    return pose.replace_points(pose.points / jnp.maximum(distance, 0.1))


def mirror_pose(pose: PoseSequence) -> PoseSequence:
    """Returns the same sign by a signer of the other handedness, reflected in x = 0."""
    flip = np.array([[[-1, 1]]], np.float32)
    return PoseSequence(pose.points[:, skeleton.MIRRORED] * flip, pose.mask[:, skeleton.MIRRORED])


def stretch_vectors(vectors: jax.Array, amounts: jax.Array) -> jax.Array:
    """Scales x and y of `vectors` [..., 2] by the exponentials of `amounts[:2]`, and slants them by `amounts[2]`."""
    x, y = vectors[..., 0], vectors[..., 1]
    return jnp.stack([x * jnp.exp(amounts[0]) + y * amounts[2], y * jnp.exp(amounts[1])], -1)


def transform_hands(
    pose: PoseSequence, rng: Rng, max_degrees: float, max_stretch: float, max_shift: float
) -> PoseSequence:
    """Rotates, stretches and translates each hand separately, by up to `max_degrees`, `max_stretch` and `max_shift`."""
    body, hands = pose.points[:, :_BODY_JOINT_COUNT], pose.get_hands()
    offsets = max_shift * rng.sample_symmetric_uniform("hand shift", (1, 2, 2))
    amounts = max_stretch * rng.sample_symmetric_uniform("hand stretch", (3, 1, 2, 1))
    shapes = stretch_vectors(hands - hands[:, :, skeleton.PALM, None], amounts)
    shapes = rotate_vectors(shapes, math.radians(max_degrees) * rng.sample_symmetric_uniform("hand angle", (1, 2, 1)))
    hands = shapes + (hands[:, :, skeleton.PALM] + offsets)[:, :, None]
    # The body ends with the two wrists, which move with their hands.
    parts = [body[:, :-2], body[:, -2:] + offsets, hands.reshape(len(body), -1, 2)]
    return pose.replace_points(jnp.concatenate(parts, 1))


def drop_hands(pose: PoseSequence, rng: Rng, probability: float) -> PoseSequence:
    """Marks each hand as missing in each frame with `probability`."""
    is_dropped = rng.sample_bernoulli("lost hands", probability, (len(pose.points), 2))
    return pose.drop_joints(jnp.pad(jnp.repeat(is_dropped, len(skeleton.HAND), 1), ((0, 0), (_BODY_JOINT_COUNT, 0))))


def drop_body(pose: PoseSequence, rng: Rng, probability: float) -> PoseSequence:
    """Simulates layouts with fewer joints: it drops the face, the elbows too, or the whole body.

    Those happen with 2, 1.5 and 0.5 times `probability`.
    """
    sample = (rng.sample_symmetric_uniform("lost body") + 1) / 2
    is_dropped = (
        (sample < 2 * probability) & _IS_FACE
        | (sample < 1.5 * probability) & _IS_ELBOW
        | (sample < probability / 2) & _IS_BODY
    )
    return pose.drop_joints(is_dropped[None])
