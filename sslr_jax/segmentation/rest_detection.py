"""Separates signing from rests in a few seconds of a recording.

`find_activity` is designed for a clip with one sign, and treats most short stops as part of that sign. The rests of a
recording are often short. But its hands keep returning to the same height, so a brief stop there is a rest too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `ndimage` on first use

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.data.clip_set import encode_missing_as_nan
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.segmentation.activity import LIFT_DISTANCE, SMALL_LIFT_DISTANCE, WAIST_HEIGHT, Activity
from sslr_jax.segmentation.proposals import analyze_pose

BUCKET_FRAME_COUNTS = np.array([128, 256])  # each costs one compilation
_SHOULDER_JOINTS = skeleton.get_pair_indices("shoulder")

_MIN_STOP_SECONDS = 0.3
_STABILIZATION_RADIUS_SECONDS = 0.3
_LOOKAHEAD_SECONDS = 1.0
_MIN_SIGN_SECONDS = 0.2
_MAX_TRACKING_LOSS_SECONDS = 1.5

_MIN_WEIGHT_WITH_LIFT = 0.06
_MIN_WEIGHT_WITHOUT_LIFT = 0.3

# In shoulder widths. Heights are measured down from the neck.
_MAX_STOP_DISPLACEMENT = 0.08
_HIGHEST_REST_HEIGHT = 0.65


class ClipAnalysis(NamedTuple):
    """The result of `analyze_pose` on the host, without padding."""

    axes: np.ndarray  # [2, 2]
    hand_slots: np.ndarray  # int [frames, 2], with the resting hands masked
    hands: np.ndarray  # [frames, 2, 21, 2] in signing space, with NaN where missing
    activity: Activity[np.ndarray]


def analyze_clip(clip: Clip) -> ClipAnalysis:
    """Stabilises `clip`, of at most `BUCKET_FRAME_COUNTS[-1]` frames, and runs `analyze_pose` on it."""
    frame_count = len(clip)
    padded_length = BUCKET_FRAME_COUNTS[np.searchsorted(BUCKET_FRAME_COUNTS, frame_count)]
    frames = np.full((padded_length, *clip.points.shape[1:]), np.nan, np.float32)
    frames[:frame_count] = encode_missing_as_nan(clip)
    transforms = np.zeros((padded_length, 4), np.float32)
    transforms[:frame_count] = _compute_stabilization(clip)
    axes, per_frame = _analyze_padded_frames(frames, transforms, frame_count, float(clip.fps))
    return ClipAnalysis(np.asarray(axes), *jax.tree.map(lambda array: np.asarray(array)[:frame_count], per_frame))


def compute_signing_mask(analysis: ClipAnalysis, fps: float, rest_height: float) -> np.ndarray:
    """Finds the active frames that are not a brief rest.

    Args:
      analysis: of the frames.
      fps: frames per second.
      rest_height: the height of the hands in the last rest, or NaN if there was none.

    Returns:
      bool [frames].
    """
    activity, height = analysis.activity, analysis.activity.height
    stop_length = 2 * max(1, round(_MIN_STOP_SECONDS * fps / 2)) + 1
    palms = np.nan_to_num(analysis.hands[:, :, skeleton.PALM]).reshape(len(height), -1)
    maxima = scipy.ndimage.maximum_filter1d(palms, stop_length, 0)
    minima = scipy.ndimage.minimum_filter1d(palms, stop_length, 0)
    is_stop_center = (maxima - minima < _MAX_STOP_DISPLACEMENT).all(1)
    is_stop_center[: stop_length // 2] = is_stop_center[-(stop_length // 2) :] = False  # their windows are incomplete
    is_stopped = scipy.ndimage.maximum_filter1d(is_stop_center, stop_length)

    # The peak is the highest position since the hands were last lowered, or within the lookahead.
    lookahead = 1 + round(_LOOKAHEAD_SECONDS * fps)
    upcoming_peaks = scipy.ndimage.minimum_filter1d(height, lookahead, origin=-(lookahead // 2), mode="nearest")
    peaks_by_lift = np.split(upcoming_peaks, np.flatnonzero(np.diff(activity.is_lowered.all(1))) + 1)
    peak_height = np.concatenate([np.minimum.accumulate(peaks) for peaks in peaks_by_lift])
    is_at_rest_height = (height > _HIGHEST_REST_HEIGHT) & (
        (height > peak_height + LIFT_DISTANCE) | (height > rest_height - SMALL_LIFT_DISTANCE)
    )
    return (activity.segment_start >= 0) & ~(is_stopped & is_at_rest_height)


def is_near_rest(analysis: ClipAnalysis) -> bool:
    """Returns whether the hands in the last frame of `analysis` are low enough to rest."""
    return bool(analysis.activity.height[-1] > _HIGHEST_REST_HEIGHT)


def count_untracked_frames(analysis: ClipAnalysis, first_frame: int, fps: float) -> int:
    """Counts the consecutive frames of `analysis` from `first_frame` that have raised wrists but no tracked hand."""
    frames = slice(first_frame, first_frame + round(_MAX_TRACKING_LOSS_SECONDS * fps))
    has_no_hand = np.isnan(analysis.hands[frames, :, skeleton.PALM, 0]).all(1)
    is_untracked = has_no_hand & (analysis.activity.height[frames] < _HIGHEST_REST_HEIGHT)
    return int(np.argmin(np.append(is_untracked, False)))


def find_runs(mask: np.ndarray, min_gap: int) -> list[list[int]]:
    """Returns the start and the exclusive end of each run of true values in `mask`, merging gaps below `min_gap`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    merged_starts = 2 * np.flatnonzero(np.diff(edges)[1::2] < min_gap)
    return np.delete(edges, [*(merged_starts + 1), *(merged_starts + 2)]).reshape(-1, 2).tolist()


def is_plausible_sign(analysis: ClipAnalysis, start: int, end: int, fps: float) -> bool:
    """Returns whether the frames `start` to `end` of `analysis` have the duration and the weight of a sign.

    Hands that move without rising from their rest need a larger weight.
    """
    height = analysis.activity.height
    adjacent_height = min((height[frame] for frame in (start - 1, end) if 0 <= frame < len(height)), default=np.inf)
    peak_height = height[start:end].min()
    weight = analysis.activity.weight[start:end].sum()
    if end - start < _MIN_SIGN_SECONDS * fps:
        return False
    if peak_height < max(_HIGHEST_REST_HEIGHT, min(WAIST_HEIGHT, adjacent_height - SMALL_LIFT_DISTANCE)):
        return bool(weight > _MIN_WEIGHT_WITH_LIFT)
    return bool(peak_height < WAIST_HEIGHT and weight > _MIN_WEIGHT_WITHOUT_LIFT)


@jax.jit
def _analyze_padded_frames(
    frames: jax.Array, transforms: jax.Array, frame_count: jax.Array, fps: jax.Array
) -> tuple[jax.Array, Any]:
    """Returns the axes, and the other fields of `ClipAnalysis`, which have a leading axis of frames."""
    pose = PoseSequence.from_frames(frames)
    pose = pose.replace_points(pose.points * transforms[:, None, :2] + transforms[:, None, 2:])
    analysis = analyze_pose(pose, frame_count, fps)
    points, mask = (array[:, skeleton.HANDS] for array in analysis.pose)
    return analysis.axes, (analysis.mask_resting_hands(), jnp.where(mask[..., None], points, np.nan), analysis.activity)


def _compute_stabilization(clip: Clip) -> np.ndarray:
    """Returns [frames, 4]: the scale and the shift of x and y that fix the shoulders if the signer or camera moves."""
    aspect_scale = np.array([clip.size[0] / clip.size[1], 1])
    left, right = (clip.points[:, _SHOULDER_JOINTS, :2] * aspect_scale).swapaxes(0, 1)
    width = np.linalg.norm(left - right, axis=1)
    visible_frames = np.flatnonzero(clip.mask[:, _SHOULDER_JOINTS].all(1) & (width > 0))
    if not len(visible_frames):
        return np.array([[*aspect_scale, 0, 0]])
    # A median filter keeps a cut between two shots sharp.
    filter_size = 2 * round(_STABILIZATION_RADIUS_SECONDS * clip.fps) + 1
    apply_median = functools.partial(scipy.ndimage.median_filter, size=filter_size, mode="nearest")
    shoulders = np.column_stack([apply_median(series[visible_frames]) for series in (*(left + right).T / 2, width)])
    next_visible = np.minimum(np.searchsorted(visible_frames, np.arange(len(clip))), len(visible_frames) - 1)
    centers, widths = shoulders[next_visible, :2], shoulders[next_visible, 2:]
    return np.hstack([aspect_scale / widths, -centers / widths])
