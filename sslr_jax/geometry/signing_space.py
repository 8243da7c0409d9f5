"""The default normalisation: the origin between the shoulders, x in shoulder widths, y scaled by the face's height.

Scaling each axis by the body corrects a wrong or unknown aspect ratio, which many keypoint files have, and flips
y-up coordinates. One transform applies to the whole clip, which preserves the movement of the signer's body.
"""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm

# Typical sizes in shoulder widths, from the clips of WLASL, INCLUDE and KArSL, which agree on them.
MOUTH_HEIGHT = 0.46
_FACE_HEIGHTS = (
    (skeleton.get_pair_indices("mouth"), MOUTH_HEIGHT),
    (skeleton.get_joint_indices("nose"), 0.57),
    (skeleton.get_pair_indices("eye"), 0.67),  # the last visible entry is used, and nearly every layout has eyes
)
_PALM_LENGTH = 0.27
_HAND_OFFSET_BELOW_NECK = 0.2

_SHOULDERS = skeleton.get_pair_indices("shoulder")
_HAND_ROOTS = skeleton.HANDS[:, 0]


def normalize_pose(pose: PoseSequence) -> PoseSequence:
    """Returns `pose` in shoulder widths from the neck.

    The result is invariant to translation and scaling of the input. With a face, each axis may be scaled separately.
    """
    points, mask = pose
    has_shoulders = mask[:, _SHOULDERS].all(1)
    neck = compute_masked_mean(points[:, _SHOULDERS].mean(1), has_shoulders[:, None], 0)
    x_scale = compute_masked_mean(jnp.abs(points[:, _SHOULDERS[0], 0] - points[:, _SHOULDERS[1], 0]), has_shoulders)
    y_scale = x_scale
    for joints, typical_height in _FACE_HEIGHTS:
        is_visible = mask[:, joints].all(1)
        height = neck[1] - compute_masked_mean(points[:, joints, 1].mean(1), is_visible)
        y_scale = jnp.where(is_visible.any(), height / typical_height, y_scale)
    y_scale = jnp.where(y_scale < 0, -1, 1) * jnp.clip(jnp.abs(y_scale), x_scale / 3, x_scale * 3)

    # With no body, the palms' length gives the scale, and their mean position is taken to be the chest.
    has_hand = mask[:, _HAND_ROOTS] & mask[:, skeleton.PALMS]
    palm_lengths = compute_norm(points[:, skeleton.PALMS] - points[:, _HAND_ROOTS])
    hand_scale = compute_masked_mean(palm_lengths, has_hand) / _PALM_LENGTH
    mean_palm = compute_masked_mean(points[:, skeleton.PALMS], has_hand[..., None], (0, 1))
    hand_origin = mean_palm - hand_scale * np.array([0, _HAND_OFFSET_BELOW_NECK])

    origin = jnp.where(x_scale > 0, neck, hand_origin)
    scale = jnp.where(x_scale > 0, jnp.stack([x_scale, y_scale]), jnp.where(hand_scale > 0, hand_scale, 1))
    return pose.replace_points((points - origin[None, None]) / scale[None, None])


def estimate_mouth_position(pose: PoseSequence) -> jax.Array:
    """Returns the mouth's position [frames, 2] in the normalised `pose`, from whichever face joints are visible."""
    position = jnp.array([[0, -MOUTH_HEIGHT]])
    for joints, typical_height in _FACE_HEIGHTS:
        estimate = pose.points[:, joints].mean(1) + np.array([[0, typical_height - MOUTH_HEIGHT]])
        position = jnp.where(pose.mask[:, joints].all(1, keepdims=True), estimate, position)
    return position
