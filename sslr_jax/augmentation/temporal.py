"""Resampling a normalised clip to a fixed number of frames, and varying the sampled times in training."""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.rng import Rng

_MAX_RAISED_Y = 1.1  # shoulder widths below the neck
_MAX_BRIDGED_FRAMES = 4.0
# Of the two resting hands, in shoulder widths from the neck.
_REST_POSITIONS = np.array([[0.35, 0.85], [-0.35, 0.85]], np.float32)
_REST_POSITION_RANGE = np.array([[0.15, 0.4]], np.float32)


def find_raised_span(pose: PoseSequence, frame_count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the first and last frame with a raised hand, or else those of the clip's `frame_count` frames."""
    frame_indices = jnp.arange(len(pose.points))
    is_raised = (pose.mask[:, skeleton.PALMS] & (pose.points[:, skeleton.PALMS, 1] < _MAX_RAISED_Y)).any(1)
    is_raised = jnp.where(is_raised.any(), is_raised, frame_indices < frame_count)
    return jnp.argmax(is_raised), jnp.max(frame_indices * is_raised)


def sample_times(
    first_frame: jax.Array, last_frame: jax.Array, sample_count: int, rng: Rng | None, max_crop: float, max_warp: float
) -> jax.Array:
    """Returns `sample_count` fractional frame indices from `first_frame` to `last_frame`.

    Without `rng` they are evenly spaced. With it, each end is cropped by up to the fraction `max_crop`, and the speed
    varies by up to the fraction `max_warp`.
    """
    progress = np.linspace(0, 1, sample_count, dtype=np.float32)
    if rng is None:
        return first_frame + progress * (last_frame - first_frame)
    start, end, slow_wave, fast_wave = rng.sample_symmetric_uniform("times", (4,))
    angle = np.pi * progress
    warped = progress + max_warp * (slow_wave * np.sin(angle) + fast_wave * np.sin(2 * angle) / 2) / np.pi
    # An end mostly moves inwards, and sometimes a little outwards.
    start, end = max_crop * (0.35 + 0.65 * start), 1 - max_crop * (0.35 + 0.65 * end)
    return first_frame + (start + warped * (end - start)) * (last_frame - first_frame)


def resample_pose(pose: PoseSequence, times: jax.Array) -> PoseSequence:
    """Interpolates each joint at `times` [frames]. Nearby frames bridge a short gap; in a long one it stays missing."""
    distances = jnp.abs(times[:, None] - jnp.arange(len(pose.points))[None])
    weights = jnp.maximum(1 - distances, 0) + 1e-3 * jnp.maximum(1 - distances / _MAX_BRIDGED_FRAMES, 0)
    # An accelerator's default matrix precision would blur the fingers.
    support = jnp.matmul(weights, pose.mask.astype(jnp.float32), precision="highest")
    sums = jnp.matmul(weights, pose.points.reshape(len(pose.points), -1), precision="highest")
    points = sums.reshape(len(times), -1, 2) / jnp.maximum(support, 1e-9)[..., None]
    return PoseSequence(points, support > 1e-6).replace_points(points)


def add_lead_times(
    times: jax.Array, frame_count: jax.Array, rng: Rng, max_fraction: float
) -> tuple[jax.Array, jax.Array]:
    """Extends a third of the clips at both ends, for the hands' movement from a visible rest and back.

    A dictionary's clip lacks those movements, since the hands are out of view until they are raised.

    Args:
      times: [frames], from `sample_times`.
      frame_count: of the clip.
      rng: its generator.
      max_fraction: the longest extension at each end, as a fraction of the sign's duration.

    Returns:
      The new times, and for each the fraction of the distance to the rest position, both [frames].
    """
    max_leads = max_fraction * (frame_count - 1) * rng.sample_bernoulli("leads", 1 / 3)
    leads = max_leads * (1 + rng.sample_symmetric_uniform("leads", (2,))) / 2
    times = times + times / jnp.maximum(frame_count - 1, 1) * leads.sum() - leads[0]
    rest_fractions = jnp.maximum(-times / (leads[0] + 1), (times - frame_count + 1) / (leads[1] + 1))
    return times, jnp.clip(rest_fractions, 0, 1) * (leads.sum() > 0)


def move_towards_rest(pose: PoseSequence, rest_fractions: jax.Array, rng: Rng) -> PoseSequence:
    """Moves the hands by `rest_fractions` [frames] of their distance to a rest between the chest and the lap."""
    rest = _REST_POSITIONS + _REST_POSITION_RANGE * rng.sample_symmetric_uniform("rest", (1, 2))
    return pose.translate_arms(rest_fractions[:, None, None] * (rest[None] - pose.points[:, skeleton.PALMS]))
