"""Turning a sign into a movement that is no sign, so that a model learns what lies outside its vocabulary.

Trained on its signs alone, a model classifies any movement as one of them, and more confidently the fewer they are.
Both the handshape and the location change here, since each of the model's streams sees only one of the two.
"""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm, rotate_vectors
from sslr_jax.rng import Rng

# The distance of each joint of a finger from its knuckle along the palm's direction, in palm lengths.
_STRAIGHT_FINGER = np.array([0, 0.4, 0.65, 0.88], np.float32)[None, None, None, :, None]
_CURLED_FINGER = np.array([0, 0.2, -0.1, -0.3], np.float32)[None, None, None, :, None]
_MIN_STRAIGHT_EXTENSION = 0.55  # from the knuckle to the tip, in palm lengths
_OUTWARD_SIGNS = np.array([[-1, 1], [1, 1]], np.float32)


def sample_non_sign_times(times: jax.Array, rng: Rng) -> jax.Array:
    """Reverses some clips' `times` [frames], and freezes others to simulate a rest, or with lead times a reach."""
    times = jnp.where(rng.sample_bernoulli("backwards", 0.4), times[0] + times[-1] - times, times)
    return jnp.where(rng.sample_bernoulli("freeze", 0.25), times.mean(), times)


def make_non_sign(pose: PoseSequence, is_applied: jax.Array, rng: Rng) -> PoseSequence:
    """If `is_applied`, rotates the hands of a clip in signing space or changes their fingers, and displaces them."""
    sample = rng.sample_symmetric_uniform
    is_rotated = rng.sample_bernoulli("turn", 0.5)
    hands, is_visible = pose.get_hands(), pose.mask[:, skeleton.PALMS]
    palms = hands[:, :, skeleton.PALM, None]
    angles = (is_applied & is_rotated) * jnp.sign(sample("way")) * (1.5 + 0.7 * sample("angle")) * np.array([1, -1])
    rotations = rotate_vectors(jnp.eye(2)[None], angles[:, None])  # [hands, 2, 2]
    shapes = _toggle_fingers(hands - palms, is_visible, is_applied & ~is_rotated, rng)
    shapes = jnp.einsum("thjc,hcd->thjd", shapes, rotations, precision="highest")

    direction, distance = np.pi * sample("direction"), is_applied * (0.65 + 0.2 * sample("distance"))
    offsets = distance * jnp.stack([0.8 * jnp.cos(direction), jnp.sin(direction)])[None] * _OUTWARD_SIGNS
    return pose.replace_hands(palms + shapes).translate_arms(offsets[None])


def _toggle_fingers(hands: jax.Array, is_visible: jax.Array, is_applied: jax.Array, rng: Rng) -> jax.Array:
    """If `is_applied`, curls or straightens one or more fingers of `hands` [frames, 2, 21, 2], relative to the palm."""
    fingers = hands[:, :, 1:].reshape(*hands.shape[:2], len(skeleton.FINGERS), -1, 2)
    knuckles, palm_direction = fingers[:, :, :, :1], -hands[:, :, None, :1]
    finger_lengths = compute_norm(fingers[:, :, :, -1] - knuckles[:, :, :, 0])
    extensions = finger_lengths / (compute_norm(palm_direction[:, :, 0]) + 1e-6)
    is_straight = compute_masked_mean(extensions, is_visible[..., None], (0, 1)) > _MIN_STRAIGHT_EXTENSION
    toggled_distances = jnp.where(is_straight[None, None, :, None, None], _CURLED_FINGER, _STRAIGHT_FINGER)
    toggled_fingers = knuckles + palm_direction * toggled_distances
    finger_indices = np.arange(len(skeleton.FINGERS))
    is_forced = finger_indices == jnp.floor(3 + 2 * rng.sample_symmetric_uniform("one"))
    is_toggled = (rng.sample_bernoulli("fingers", 0.4, finger_indices.shape) | is_forced) & (finger_indices > 0)
    fingers = jnp.where(is_applied & is_toggled[None, None, :, None, None], toggled_fingers, fingers)
    return jnp.concatenate([hands[:, :, :1], fingers.reshape(*hands.shape[:2], -1, 2)], 2)
