"""Cuts a recording into signs: at rests, and within continuous signing at changes of handshape.

A handshape mostly lasts through a sign and changes between two signs. So the boundaries go where the shape changes
fastest, subject to a prior on the duration of a sign. docs/results.md describes how the constants were chosen.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import scipy  # which loads `ndimage` on first use

from sslr_jax.data.clip import Clip
from sslr_jax.data.records import RecordingSegmenter
from sslr_jax.data.skeleton import PALM
from sslr_jax.segmentation.streaming import Segment, StreamingSegmenter

_PALM_JOINTS = [0, 5, 9, 17]
_FINGERTIP_JOINTS = [4, 8, 12, 16, 20]
_FINGERTIP_REFERENCE_JOINTS = [17, 0, 0, 0, 0]  # from which each finger's extension is measured

_JITTER_SIGMA_SECONDS = 0.03
_CHANGE_SIGMA_SECONDS = 0.055
_DOMINANCE_SIGMA_SECONDS = 0.3
_TREND_SIGMA_SECONDS = 0.7
_DIFFERENCE_RADIUS_SECONDS = 0.13

_TYPICAL_SIGN_SECONDS = 0.55
_LOG_DURATION_STDDEV = 0.55
_MIN_SIGN_SECONDS = 0.08  # anything shorter is part of a transition
_MAX_SIGN_SECONDS = 2.0
_BOUNDARY_GAIN = 3.5  # per unit of shape change
_BOUNDARY_COST = 0.1
_BOUNDARY_LAG_SECONDS = 0.05  # a sign ends slightly before the fastest change
_LOOKAHEAD_SECONDS = 1.0  # of continuous signing that must follow a boundary before it is final
_TRANSITION_THRESHOLD = 0.6  # the shape change above which a frame belongs to neither sign
_MAX_TRIMMED_FRACTION = 0.35  # of a sign, at each end


def create_recording_segmenter(seconds: float) -> RecordingSegmenter | None:
    """Returns the segmenter for the setting `data.cut_seconds` = `seconds`, or None if that is 0."""
    return RecordingSegmenter(seconds, find_sign_times) if seconds else None


def find_sign_times(blocks: Iterable[Clip], origin: float = 0.0) -> Iterator[tuple[float, float]]:
    """Cuts one recording into signs.

    Args:
      blocks: the recording's frames in order, in blocks of any length.
      origin: the time of the first frame, in seconds.

    Yields:
      The start and the end of each sign in seconds, in order of time.
    """
    last_boundary = 0  # a frame index in the recording
    last_end_seconds = 0.0
    for segment in StreamingSegmenter(origin).segment_recording(blocks):
        if not segment.is_continuous:
            yield segment.get_seconds(segment.start), segment.get_seconds(segment.end)
            continue
        first_frame = max(segment.start, last_boundary - segment.frame_offset)
        for boundary, start_seconds, end_seconds in _split_continuous_segment(segment, first_frame):
            start_seconds = max(start_seconds, last_end_seconds)
            last_boundary, last_end_seconds = segment.frame_offset + boundary, end_seconds
            if end_seconds - start_seconds >= _MIN_SIGN_SECONDS:
                yield start_seconds, end_seconds


def find_boundaries(shape_change: np.ndarray, fps: float) -> list[int]:
    """Finds the best boundaries between signs by dynamic programming.

    Args:
      shape_change: [frames], how fast the handshape changes.
      fps: frames per second.

    Returns:
      Increasing frame indices. The first is 0, and the last is the number of frames.
    """
    lengths = np.arange(1, round(_MAX_SIGN_SECONDS * fps) + 2)
    length_scores = -0.5 * (np.log(lengths / fps / _TYPICAL_SIGN_SECONDS) / _LOG_DURATION_STDDEV) ** 2
    boundary_scores = _BOUNDARY_GAIN * np.append(shape_change, 0) - _BOUNDARY_COST
    best_scores = np.zeros(len(boundary_scores))
    backpointers = np.zeros(len(boundary_scores), int)
    for end in range(1, len(boundary_scores)):
        scores = best_scores[end - lengths[:end]] + length_scores[:end]
        best_scores[end] = scores.max() + boundary_scores[end]
        backpointers[end] = end - lengths[scores.argmax()]
    boundaries = [len(shape_change)]
    while boundaries[-1]:
        boundaries.append(int(backpointers[boundaries[-1]]))
    return boundaries[::-1]


def _split_continuous_segment(segment: Segment, first_frame: int) -> Iterator[tuple[int, float, float]]:
    """Yields each final sign from `first_frame` on: the frame of its end boundary, and its start and end in seconds."""
    fps, frame_count = segment.clip.fps, segment.end - first_frame
    if frame_count < (2 if segment.has_ended else 2 * _LOOKAHEAD_SECONDS * fps):
        return
    hands = segment.analysis.hands[segment.start : segment.end]
    shape_change = _compute_shape_change(hands, fps)[first_frame - segment.start :]
    for start_boundary, end_boundary in itertools.pairwise(find_boundaries(shape_change, fps)):
        if not segment.has_ended and end_boundary > frame_count - _LOOKAHEAD_SECONDS * fps:
            return
        offset = first_frame + start_boundary
        start, end = _trim_transitions(
            shape_change[start_boundary:end_boundary],
            fps,
            is_first=offset == segment.start,
            is_last=end_boundary == frame_count,
        )
        yield first_frame + end_boundary, segment.get_seconds(offset + start), segment.get_seconds(offset + end)


def _compute_shape_change(hands: np.ndarray, fps: float) -> np.ndarray:
    """Returns [frames]: the detrended log rate of shape change of `hands` [frames, 2, 21, 2], NaN where missing."""

    def smooth_series(values: np.ndarray, sigma_seconds: float) -> np.ndarray:
        return np.asarray(scipy.ndimage.gaussian_filter1d(values, sigma_seconds * fps, 0, mode="nearest"))

    def compute_central_difference(values: np.ndarray) -> np.ndarray:
        indices, radius = np.arange(len(values)), round(_DIFFERENCE_RADIUS_SECONDS * fps)
        return values[np.minimum(indices + radius, len(values) - 1)] - values[np.maximum(indices - radius, 0)]

    is_visible = np.isfinite(hands[:, :, PALM, 0])
    hands = smooth_series(_interpolate_missing(hands), _JITTER_SIGMA_SECONDS)
    palms = hands[:, :, _PALM_JOINTS].mean(2)
    shapes = hands - palms[:, :, None]
    speed, articulation = (np.linalg.norm(np.gradient(points, axis=0), axis=-1) * fps for points in (palms, shapes))
    extensions = np.linalg.norm(hands[:, :, _FINGERTIP_JOINTS] - hands[:, :, _FINGERTIP_REFERENCE_JOINTS], axis=-1)
    filter_size = 2 * round(0.75 * _DIFFERENCE_RADIUS_SECONDS * fps) + 1
    mean_shapes = scipy.ndimage.uniform_filter1d(shapes, filter_size, 0, mode="nearest")
    features = (  # each [frames, 2 hands, joints], with its noise floor
        (articulation, 0.1),
        (np.abs(compute_central_difference(extensions)), 0.02),
        (np.linalg.norm(compute_central_difference(mean_shapes), axis=-1), 0.02),
    )
    # The higher and more active hand gets the larger weight.
    dominance = np.exp(-2 * palms[..., 1].clip(-3, 3)) * (is_visible + 0.05) * (speed + articulation.mean(2) + 0.3)
    dominance = smooth_series(dominance, _DOMINANCE_SIGMA_SECONDS)
    change = np.mean([np.log(np.average(feature.mean(2), 1, dominance) + floor) for feature, floor in features], 0)
    trend = scipy.ndimage.gaussian_filter1d(change, _TREND_SIGMA_SECONDS * fps)
    return smooth_series(change, _CHANGE_SIGMA_SECONDS) - trend


def _trim_transitions(shape_change: np.ndarray, fps: float, *, is_first: bool, is_last: bool) -> tuple[float, float]:
    """Returns the start and the end of the sign, in frames, given the `shape_change` between two boundaries."""
    frame_count = len(shape_change)
    stable_frames = np.flatnonzero(shape_change <= _TRANSITION_THRESHOLD).tolist()
    start_trim = end_trim = max_trim = _MAX_TRIMMED_FRACTION * frame_count
    if stable_frames:
        start_trim = min(stable_frames[0], max_trim)
        end_trim = min(frame_count - 1 - stable_frames[-1], max_trim)
    lag = min(_BOUNDARY_LAG_SECONDS * fps, max_trim / 2)
    return start_trim - lag * (not is_first), frame_count - end_trim - lag * (not is_last)


def _interpolate_missing(hands: np.ndarray) -> np.ndarray:
    """Replaces each NaN by linear interpolation over time, or by 0 for a joint that is never visible."""
    frame_indices = np.arange(len(hands))
    series = np.nan_to_num(hands).reshape(len(hands), -1).T
    is_visible = np.isfinite(hands).reshape(len(hands), -1).T
    for row in np.flatnonzero(is_visible.any(1) & ~is_visible.all(1)):
        series[row] = np.interp(frame_indices, frame_indices[is_visible[row]], series[row, is_visible[row]])
    return series.T.reshape(hands.shape)
