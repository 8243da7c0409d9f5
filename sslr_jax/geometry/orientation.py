"""Estimation of a clip's orientation from the signer's body, and rotation of the clip to upright."""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm

_SHOULDERS = skeleton.get_pair_indices("shoulder")
_WRISTS = skeleton.get_pair_indices("wrist")
_FACE = skeleton.get_joint_indices("nose", "left_eye", "right_eye", "left_mouth", "right_mouth")
# Signers lean, and a wrong aspect ratio exaggerates it. A smaller tilt is attributed to the signer, not the camera.
_MAX_LEAN_RADIANS = np.radians(15)


def estimate_upright_axes(pose: PoseSequence) -> jax.Array:
    """Returns [2, 2]: the directions of the signer's left and of down, as rows. With no body, they are x and y."""
    points, mask = pose
    has_shoulders = mask[:, _SHOULDERS].all(1)
    shoulder_line = compute_masked_mean(points[:, _SHOULDERS[0]] - points[:, _SHOULDERS[1]], has_shoulders[:, None], 0)
    left = shoulder_line / jnp.maximum(compute_norm(shoulder_line), 1e-9)
    nearest_axis = jnp.round(left) * (jnp.abs(left) > np.cos(_MAX_LEAN_RADIANS))
    left = jnp.where(jnp.abs(nearest_axis).sum() > 0, nearest_axis, left)
    down = jnp.stack([-left[1], left[0]])

    def compute_offset_below_neck(joints: np.ndarray) -> jax.Array:
        offsets = points[:, joints] - points[:, _SHOULDERS].mean(1, keepdims=True)
        return compute_masked_mean((offsets * down[None, None]).sum(-1), mask[:, joints] & has_shoulders[:, None])

    # Keypoints may also be reflected, as with y up. Without a face, only the arms distinguish it from a 180° turn.
    is_reflected = mask[:, _FACE].any() & (compute_offset_below_neck(_FACE) > 0)
    is_reflected |= ~mask[:, _FACE].any() & (left[0] < -0.5) & (compute_offset_below_neck(_WRISTS) < 0)
    has_body = compute_norm(shoulder_line) > 0
    return jnp.where(has_body, jnp.stack([left, jnp.where(is_reflected, -down, down)]), jnp.eye(2))


def project_onto_axes(pose: PoseSequence, axes: jax.Array) -> PoseSequence:
    """Returns `pose` in the coordinates of `axes` [2, 2], the result of `estimate_upright_axes`."""
    x, y = pose.points[..., 0], pose.points[..., 1]
    return pose.replace_points(jnp.stack([axes[0, 0] * x + axes[0, 1] * y, axes[1, 0] * x + axes[1, 1] * y], -1))
