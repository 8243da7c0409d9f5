"""`PoseSequence`, the keypoints of one clip as JAX arrays, and vector functions for transforming it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton

_BODY_JOINT_COUNT = len(skeleton.BODY)
_ELBOW_OFFSET_WEIGHT = 0.4

# [2 hands, joints]: the fraction of a hand's offset by which each joint moves.
_ARM_WEIGHTS = np.zeros((2, len(skeleton.JOINTS)), np.float32)
np.put_along_axis(_ARM_WEIGHTS, np.column_stack([skeleton.HANDS, skeleton.get_pair_indices("wrist")]), 1, 1)
np.put_along_axis(_ARM_WEIGHTS, skeleton.get_pair_indices("elbow")[:, None], _ELBOW_OFFSET_WEIGHT, 1)


class PoseSequence(NamedTuple):
    """The 2D keypoints of one clip: the input and the output of every augmentation and normalisation.

    It is an immutable pytree with no batch axis; batches are processed with `jax.vmap`. The joints are
    `sslr_jax.data.skeleton.JOINTS`: the body, then the 21 joints of the left hand, then those of the right hand.

    Missing joints and padding frames have coordinates of exactly 0. Every method keeps that invariant, so build a
    result with `replace_points` or `drop_joints` and not with the constructor:

        def scale_pose(pose: PoseSequence, factor: jax.Array) -> PoseSequence:
            return pose.replace_points(pose.points * factor)

    Attributes:
      points: float32 [frames, joints, 2]: x and y, with y down. The unit depends on the stage: image heights after
        `from_image_coordinates`, and shoulder widths from the neck after `signing_space.normalize_pose`.
      mask: bool [frames, joints]: False for a missing joint, and for every joint of a padding frame.
    """

    points: jax.Array
    mask: jax.Array

    @classmethod
    def from_frames(cls, frames: jax.Array) -> PoseSequence:
        """Creates a sequence from x and y of `frames` [frames, joints, 2 or more], which has NaN for missing joints."""
        mask = ~jnp.isnan(frames[..., 0])
        return cls(frames[..., :2], mask).replace_points(frames[..., :2])

    @classmethod
    def from_image_coordinates(cls, frames: jax.Array, aspect_ratio: jax.Array) -> PoseSequence:
        """Creates a sequence in image heights from the image's centre, so that both axes have the same unit.

        Args:
          frames: [frames, joints, 2 or more], as fractions of the image's width and height; NaN for missing joints.
          aspect_ratio: a scalar, the image's width divided by its height.
        """
        pose = cls.from_frames(frames)
        return pose.replace_points((pose.points - 0.5) * jnp.stack([aspect_ratio, 1])[None, None])

    def get_frame_indices(self) -> jax.Array:
        """Returns int [frames]: 0, 1, 2 and so on. It works with the export's symbolic frame count, unlike `len`."""
        return jnp.arange(self.points.shape[0])

    def get_hands(self) -> jax.Array:
        """Returns the hands' points [frames, 2 hands, 21, 2], with the left hand first."""
        return self.points[:, _BODY_JOINT_COUNT:].reshape(self.points.shape[0], *skeleton.HANDS.shape, 2)

    def replace_hands(self, hands: jax.Array) -> PoseSequence:
        """Returns a copy with the hand points `hands` [frames, 2 hands, 21, 2]. The body and the mask are unchanged."""
        body = self.points[:, :_BODY_JOINT_COUNT]
        return self.replace_points(jnp.concatenate([body, hands.reshape(body.shape[0], skeleton.HANDS.size, 2)], 1))

    def replace_points(self, points: jax.Array) -> PoseSequence:
        """Returns a copy with `points` [frames, joints, 2] and the same mask. Missing joints are reset to 0."""
        return PoseSequence(jnp.where(self.mask[..., None], points, 0), self.mask)

    def translate_arms(self, offsets: jax.Array) -> PoseSequence:
        """Moves each hand and its wrist by `offsets` [frames or 1, 2 hands, 2], and its elbow by 0.4 times that."""
        # A matrix product keeps XLA from recomputing `offsets` for every joint.
        return self.replace_points(self.points + jnp.einsum("thc,hj->tjc", offsets, _ARM_WEIGHTS, precision="highest"))

    def drop_joints(self, is_dropped: jax.Array) -> PoseSequence:
        """Returns a copy in which the joints of `is_dropped`, bool [frames or 1, joints], are missing."""
        return PoseSequence(self.points, self.mask & ~is_dropped).replace_points(self.points)


def select_pose(condition: jax.Array, if_true: PoseSequence, if_false: PoseSequence) -> PoseSequence:
    """Returns `if_true` if the scalar `condition` holds and `if_false` otherwise. `condition` may be traced."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def compute_masked_mean(values: jax.Array, mask: jax.Array, axis: int | tuple[int, ...] | None = None) -> jax.Array:
    """Returns the mean of `values` along `axis` where the broadcast `mask` is True, or 0 where it is all False."""
    mask = jnp.broadcast_to(mask, values.shape)
    return jnp.where(mask, values, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


def compute_norm(vectors: jax.Array) -> jax.Array:
    """Returns the Euclidean norms [...] of `vectors` [..., 2]."""
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def rotate_vectors(vectors: jax.Array, radians: jax.Array) -> jax.Array:
    """Rotates `vectors` [..., 2] about the origin by `radians`, which broadcasts to [...]."""
    x, y = vectors[..., 0], vectors[..., 1]
    cos, sin = jnp.cos(radians), jnp.sin(radians)
    return jnp.stack([cos * x - sin * y, sin * x + cos * y], -1)
