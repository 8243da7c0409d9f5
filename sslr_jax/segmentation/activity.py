"""Classifies each frame as signing or rest, from the height and the motion of the hands.

The hands rest while they are not visible, while they hang below their recent or upcoming height, and while they are
still. Still hands that were lifted into position are a hold, which is part of a sign. The frames between two rests
form one segment.

A frame's class depends on the next second, and for still, raised hands on at most `_MAX_HOLD_SECONDS` more.
Distances are in shoulder widths. Heights are y coordinates measured down from the neck, so smaller is higher.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean

_WRIST_JOINTS = skeleton.get_pair_indices("wrist")
_TRACKED_HAND_JOINTS = skeleton.HANDS[:, [0, 4, 8, 9, 12, 20]]
_WINDOW_SAMPLES_PER_SECOND = 15  # fixed, so that a window's cost does not grow with the frame rate

_STILL_RADIUS_SECONDS = 0.27
_PEAK_RADIUS_SECONDS = 1.0
MIN_GAP_SECONDS = 0.35  # between two segments
_MIN_HIGH_REST_SECONDS = 1.5  # above the chest
_MIN_LOW_REST_SECONDS = 1.2
_MAX_HOLD_SECONDS = 5.0
_HOLD_MARGIN_SECONDS = 0.3  # kept at each end of a hold

# In shoulder widths.
_MAX_STILL_SPREAD = 0.02
LIFT_DISTANCE = 0.4  # the difference in height from which a hand counts as raised
SMALL_LIFT_DISTANCE = 0.15
_CHEST_HEIGHT = 0.5
WAIST_HEIGHT = 1.1
_MISSING_HAND_HEIGHT = 2.0
_CENTRAL_HALF_WIDTH = 0.8

STILL_WEIGHT = 1e-4  # of a clip with raised, still hands; below the weight of any active segment
_MIN_SIGNING_FACTOR = 0.25


class Activity[Array: (np.ndarray, jax.Array)](NamedTuple):
    """The state of the hands in each frame.

    Attributes:
      segment_start: int [frames], the first frame of the frame's segment, or -1 in a rest.
      is_informative: bool [frames], false in a rest and in the middle of a long hold, which only repeats its ends.
      weight: [frames], the seconds of signing that the frame contributes. Segments are ranked by its sum.
      is_lowered: bool [frames, 2 hands], whether the hand hangs below the signing space.
      is_idle: bool [frames, 2 hands], whether the hand stays in its rest position while the other signs.
      height: [frames], the height of the higher hand.
    """

    segment_start: Array
    is_informative: Array
    weight: Array
    is_lowered: Array
    is_idle: Array
    height: Array


class _RunBounds(NamedTuple):
    """The exclusive bounds of each frame's run of true values in a mask. Both are int [frames]."""

    before: jax.Array  # the nearest false frame at or before the frame, or -1
    after: jax.Array  # the nearest false frame at or after the frame, or the mask's length

    @property
    def frame_count(self) -> jax.Array:
        return self.after - self.before - 1


def find_activity(pose: PoseSequence, frame_count: jax.Array, fps: jax.Array) -> Activity[jax.Array]:
    """Classifies the frames of one clip.

    Args:
      pose: upright and in signing space, with each hand in its correct slot.
      frame_count: the number of valid frames. Later frames are padding.
      fps: frames per second, above 0.

    Returns:
      The activity of every frame, padding included.
    """
    frame_indices = pose.get_frame_indices()
    is_valid = frame_indices < frame_count
    is_hand_visible = pose.mask[:, skeleton.PALMS]
    has_hand = is_hand_visible.any(1)
    hand_heights = _compute_hand_heights(pose)
    height = hand_heights.min(1)
    peak_window = _build_windows(_PEAK_RADIUS_SECONDS, frame_indices, frame_count, fps)
    peak_height = jnp.where(has_hand, height, _MISSING_HAND_HEIGHT)[peak_window].min(1)
    is_hand_lowered = hand_heights > jnp.maximum(WAIST_HEIGHT, peak_height + LIFT_DISTANCE)[:, None]
    is_lowered = is_hand_lowered.all(1)

    window = _build_windows(_STILL_RADIUS_SECONDS, frame_indices, frame_count, fps)
    points, mask = pose.points[:, _TRACKED_HAND_JOINTS], pose.mask[:, _TRACKED_HAND_JOINTS]
    has_low_spread = _compute_spread(points, mask, window) < _MAX_STILL_SPREAD
    is_hand_tracked = is_hand_visible[window].mean(1) > 0.5
    articulation = _compute_spread(points - points[:, :, :1], mask & mask[:, :, :1], window).max(1)
    # A window with a low spread marks its frames as still, which keeps the ends of a sign sharp. Its outer frames are
    # excluded, so that a jump between two still positions separates their runs.
    inner_window = window[:, 1:-2]
    is_still = (has_low_spread.all(1) & is_hand_tracked.any(1))[inner_window].any(1) & is_valid
    hold_runs = _find_run_bounds(is_still & ~is_lowered)
    # A short stop is a rest only if the hands have come down for it, to their initial height.
    is_below_peak = height > jnp.maximum(_CHEST_HEIGHT, peak_height + LIFT_DISTANCE)
    has_returned = is_below_peak & (jnp.abs(height - height[0]) < SMALL_LIFT_DISTANCE)
    min_stop_seconds = jnp.where(
        has_returned,
        MIN_GAP_SECONDS,
        jnp.where(height < _CHEST_HEIGHT, _MIN_HIGH_REST_SECONDS, _MIN_LOW_REST_SECONDS),
    )
    is_stopped = is_still & (is_lowered | (_find_run_bounds(is_still).frame_count >= min_stop_seconds * fps))
    is_hold = is_stopped & ~is_lowered & _detect_holds(height, is_stopped, hold_runs, frame_count, fps)
    is_resting = is_stopped & ~is_hold
    # Where the tracker has lost the hands, raised wrists show that the sign continues.
    is_active = is_valid & ~is_lowered & ~is_resting & (has_hand | (height < WAIST_HEIGHT))

    # Close the short gaps, then trim the frames without a hand from both ends of each segment.
    gaps = _find_run_bounds(~is_active)
    is_active |= (gaps.before >= 0) & (gaps.after < frame_count) & (gaps.frame_count < MIN_GAP_SECONDS * fps)
    segments = _find_run_bounds(is_active)
    handless_runs = _find_run_bounds(~(has_hand & is_active))
    is_active &= (handless_runs.before > segments.before) & (handless_runs.after < segments.after)

    frames_from_hold_edge = jnp.minimum(frame_indices - hold_runs.before, hold_runs.after - frame_indices)
    is_informative = is_active & ~(is_hold & (frames_from_hold_edge > _HOLD_MARGIN_SECONDS * fps))
    is_hand_still = (has_low_spread & is_hand_tracked)[inner_window].any(1)
    is_hand_resting = is_hand_visible & (is_resting & ~is_active)[:, None]
    is_idle = jax.vmap(_is_still_since_rest, 1, 1)(is_hand_still, is_hand_resting)
    is_idle &= (hand_heights > _CHEST_HEIGHT) & ~is_idle[:, ::-1] & (is_hand_visible | is_hand_tracked)[:, ::-1]
    return Activity(
        segment_start=jnp.where(is_active, _find_run_bounds(is_active).before + 1, -1),
        is_informative=is_informative,
        weight=is_informative * has_hand * _score_signing(pose, height, articulation) / fps,
        is_lowered=is_hand_lowered,
        is_idle=is_idle,
        height=height,
    )


def compute_still_weight(pose: PoseSequence) -> jax.Array:
    """Returns the weight of a `pose` with no activity: `STILL_WEIGHT` if its hands are raised, and otherwise 0.

    Raised hands may hold one sign from the first frame to the last.
    """
    has_hand = pose.mask[:, skeleton.PALMS].any(1)
    mean_height = compute_masked_mean(_compute_hand_heights(pose).min(1), has_hand)
    return (has_hand.any() & (mean_height < _CHEST_HEIGHT)) * STILL_WEIGHT


def _find_run_bounds(mask: jax.Array) -> _RunBounds:
    frame_indices = jnp.arange(mask.size)
    return _RunBounds(
        before=jax.lax.cummax(jnp.where(mask, -1, frame_indices)),
        after=jax.lax.cummin(jnp.where(mask, mask.size, frame_indices), reverse=True),
    )


def _build_windows(
    radius_seconds: float, frame_indices: jax.Array, frame_count: jax.Array, fps: jax.Array
) -> jax.Array:
    """Returns int [frames, samples]: evenly spaced frame indices within `radius_seconds` of each frame."""
    radius = round(radius_seconds * _WINDOW_SAMPLES_PER_SECOND)
    stride = jnp.maximum(jnp.round(fps / _WINDOW_SAMPLES_PER_SECOND), 1).astype(int)
    return jnp.clip(frame_indices[:, None] + stride * np.arange(-radius, radius + 1)[None], 0, frame_count - 1)


def _compute_hand_heights(pose: PoseSequence) -> jax.Array:
    """Returns the palms' heights [frames, 2 hands]. A missing hand gets the height of its wrist."""
    wrist_heights = jnp.where(pose.mask[:, _WRIST_JOINTS], pose.points[:, _WRIST_JOINTS, 1], _MISSING_HAND_HEIGHT)
    return jnp.where(pose.mask[:, skeleton.PALMS], pose.points[:, skeleton.PALMS, 1], wrist_heights)


def _compute_spread(points: jax.Array, mask: jax.Array, windows: jax.Array) -> jax.Array:
    """Returns [frames, 2 hands]: the spread of the visible `points` [frames, 2 hands, joints, 2] in each window.

    The spread comes from the covariance of successive samples, to which jitter and single outliers add nothing.
    """
    # With the samples first and the joints flattened, every operation works on long rows, which is several times
    # faster on a CPU.
    weights = jnp.broadcast_to(mask[..., None], points.shape).astype(points.dtype)
    shape = (-1, 2, 2 * _TRACKED_HAND_JOINTS.shape[1])
    points, weights = (array.reshape(shape)[windows.T] for array in (points * weights, weights))
    centered = (points - points.sum(0, keepdims=True) / jnp.maximum(weights.sum(0, keepdims=True), 1)) * weights
    products, pair_counts = ((array[1:] * array[:-1]).sum(0).sum(-1) for array in (centered, weights))
    return jnp.sqrt(jnp.maximum(2 * products / jnp.maximum(pair_counts, 1), 0))


def _is_still_since_rest(is_still: jax.Array, is_resting: jax.Array) -> jax.Array:
    """Returns bool [frames]: whether one hand has not moved since its last rest."""
    return is_still & (_find_run_bounds(~is_resting).before > _find_run_bounds(is_still).before)


def _detect_holds(
    height: jax.Array, is_stopped: jax.Array, hold_runs: _RunBounds, frame_count: jax.Array, fps: jax.Array
) -> jax.Array:
    """Returns bool [frames]: for stopped hands, whether they hold a sign rather than rest."""
    moving_runs = _find_run_bounds(~is_stopped)
    previous_stop = moving_runs.before[hold_runs.before]
    next_stop = jnp.minimum(moving_runs.after[hold_runs.after], hold_runs.after + fps.astype(int))
    has_motion_before = hold_runs.before >= 0
    has_motion_after = hold_runs.after < frame_count
    lift = (height[jnp.maximum(previous_stop, 0)] - height) * has_motion_before
    drop = (height[jnp.minimum(next_stop, frame_count - 1)] - height) * has_motion_after
    is_first_stop = previous_stop < 0  # there is no earlier rest to return to
    is_high_hold = (height < _CHEST_HEIGHT) & (
        (jnp.maximum(lift, drop) > LIFT_DISTANCE) | (has_motion_before & (has_motion_after | is_first_stop))
    )
    is_short_enough = hold_runs.frame_count <= _MAX_HOLD_SECONDS * fps
    return is_short_enough & (is_high_hold | (jnp.minimum(lift, drop) > SMALL_LIFT_DISTANCE))


def _score_signing(pose: PoseSequence, height: jax.Array, articulation: jax.Array) -> jax.Array:
    """Returns a score [frames] of at most 1.

    Most signs are made high and in front of the body, with hands that rotate or change shape.
    """
    palms, is_visible = pose.points[:, skeleton.PALMS], pose.mask[:, skeleton.PALMS]
    is_left_dominant = is_visible[:, 0] & (~is_visible[:, 1] | (palms[:, 0, 1] < palms[:, 1, 1]))
    lateral_offset = jnp.abs(jnp.where(is_left_dominant, palms[:, 0, 0], palms[:, 1, 0]))
    factors = [
        1 - (height - _CHEST_HEIGHT) / (_MISSING_HAND_HEIGHT - _CHEST_HEIGHT),
        1 - (lateral_offset - _CENTRAL_HALF_WIDTH) / _CENTRAL_HALF_WIDTH,
        articulation / _MAX_STILL_SPREAD,
    ]
    return jnp.clip(jnp.stack(factors), _MIN_SIGNING_FACTOR, 1).prod(0)
