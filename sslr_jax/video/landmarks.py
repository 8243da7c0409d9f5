"""Detects keypoints with MediaPipe's holistic landmarker. Detection runs only in the worker process of a `Tracker`."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import estimators
from sslr_jax.errors import SslrError

if TYPE_CHECKING:
    from sslr_jax.video.decoding import Frame

POINT_COUNT = len(estimators.MEDIAPIPE_75)
_BODY_POINT_COUNT = 33
_HAND_POINT_COUNT = 21
_COMPARISON_STRIDE_PIXELS = 8
_MAX_STATIC_DIFFERENCE = 16  # of 255 levels: two frames that differ by no more show the same scene
_INTERVAL_TOLERANCE = 0.2  # as a fraction of the median interval between frames


class Landmarks(NamedTuple):
    """The keypoints of one person, at a constant frame rate.

    Attributes:
      values: [frames, 75, 3], the body, the left hand and the right hand. Missing points are NaN.
      size: the width and height of the frames in pixels.
      fps: the frame rate.
      start: the time of the first frame in seconds.
    """

    values: np.ndarray
    size: tuple[int, int]
    fps: float
    start: float = 0.0

    def sample_at_times(self, times: np.ndarray) -> np.ndarray:
        """Returns the values [samples, 75, 3] of the frames nearest to `times` [samples], in seconds."""
        return self.values[np.rint((times - self.start) * self.fps).astype(int).clip(0, len(self.values) - 1)]

    def to_clip(self) -> Clip:
        """Maps the points onto the package's skeleton."""
        return assemble_clip(estimators.MEDIAPIPE_75, self.values, size=self.size, fps=self.fps)


class FrameLandmarker:
    """Tracks one person through consecutive frames, with the model file `landmarker_path`.

    Each instance creates its own MediaPipe landmarker, so that no video starts from the last pose of another.
    """

    def __init__(self, landmarker_path: Path) -> None:
        from mediapipe.tasks.python import BaseOptions, vision

        base_options = BaseOptions(model_asset_buffer=_read_model_bytes(landmarker_path))
        options = vision.HolisticLandmarkerOptions(base_options, running_mode=vision.RunningMode.VIDEO)
        if sys.platform != "win32":  # the older MediaPipe there is untested with this option
            # No face is detected, which saves a tenth of the time. The body and the hands get the same points.
            options.min_face_detection_confidence = 1.0
        self._landmarker = vision.HolisticLandmarker.create_from_options(options)
        self._start_seconds: float | None = None
        self._timestamp_ms = -1

    def __call__(self, frame: Frame) -> np.ndarray:
        """Returns the points [75, 3] in `frame`, as in `Landmarks.values`."""
        import mediapipe

        if self._start_seconds is None:
            self._start_seconds = frame.seconds
        self._timestamp_ms = max(self._timestamp_ms + 1, round(1000 * (frame.seconds - self._start_seconds)))
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, frame.pixels)
        try:
            result = self._landmarker.detect_for_video(image, self._timestamp_ms)
        except (RuntimeError, ValueError) as error:
            raise SslrError(f"MediaPipe failed at {frame.seconds:.2f} s. Encode the video again.") from error
        return convert_holistic_result(result)

    def close(self) -> None:
        """Releases MediaPipe's resources."""
        self._landmarker.close()


def track_frames(frames: Iterable[Frame], landmarker_path: Path, max_fps: float) -> Landmarks:
    """Tracks one person through `frames`.

    Args:
      frames: at least one frame. One that shows the same scene as a frame with no person is not passed to MediaPipe.
      landmarker_path: MediaPipe's model file.
      max_fps: the highest rate at which frames are tracked. The points of the frames in between are interpolated.

    Returns:
      The keypoints, at the usual frame rate of `frames`.
    """
    times, values_by_index = [], {}
    last_tracked_time, empty_scene = -np.inf, None
    with contextlib.closing(FrameLandmarker(landmarker_path)) as detect_points:
        for index, frame in enumerate(frames):
            times.append(frame.seconds)
            if frame.seconds - last_tracked_time < 1 / max_fps:
                continue
            last_tracked_time = frame.seconds
            scene = frame.subsample_green_channel(_COMPARISON_STRIDE_PIXELS)
            if empty_scene is not None and _is_same_scene(scene, empty_scene):
                values_by_index[index] = np.full((POINT_COUNT, 3), np.nan)
                continue
            values_by_index[index] = detect_points(frame)
            empty_scene = scene if np.isnan(values_by_index[index]).all() else None
    frame_indices, fps = resample_to_constant_fps(np.array(times))
    height, width = frame.pixels.shape[:2]
    return Landmarks(interpolate_frames(values_by_index, frame_indices), (width, height), fps, times[0])


def interpolate_frames(values_by_index: dict[int, np.ndarray], frame_indices: np.ndarray) -> np.ndarray:
    """Interpolates linearly between tracked frames. A point that the later frame lacks keeps its earlier position.

    Args:
      values_by_index: the points [75, 3] of each tracked frame, in ascending order of its index.
      frame_indices: [frames], the indices at which to interpolate.

    Returns:
      The points [frames, 75, 3].
    """
    values = np.stack(list(values_by_index.values()))
    positions = np.interp(frame_indices, list(values_by_index), np.arange(len(values_by_index)))
    before, after = values[np.floor(positions).astype(int)], values[np.ceil(positions).astype(int)]
    return np.where(np.isnan(after), before, before + (positions % 1)[:, None, None] * (after - before))


def resample_to_constant_fps(times: np.ndarray) -> tuple[np.ndarray, float]:
    """Resamples frames to their usual rate, since phones drop frames in poor light.

    Args:
      times: [frames], each frame's time in seconds.

    Returns:
      The index of the frame nearest to each sample, and the rate of the samples. The rate is 0 if no time increases.
    """
    intervals = np.diff(times)
    if not (intervals > 0).any():
        return np.arange(len(times)), 0.0
    duration = times.max() - times[0]
    # Containers round times to milliseconds, so the usual interval is the mean of those near the median.
    median_interval = np.quantile(intervals[intervals > 0], 0.5, method="lower")
    usual_interval = intervals[np.abs(intervals - median_interval) < _INTERVAL_TOLERANCE * median_interval].mean()
    interval_count = min(round(duration / usual_interval), limits.MAX_CLIP_FRAMES - 1)
    sample_times = np.linspace(times[0], times.max(), interval_count + 1)
    positions = np.interp(sample_times, np.maximum.accumulate(times), np.arange(len(times)))
    return np.rint(positions).astype(int), interval_count / duration


def convert_holistic_result(result: Any) -> np.ndarray:
    """Returns the points [75, 3] of a `result` of MediaPipe's holistic landmarker or of its older Holistic solution."""
    parts = []
    for part, point_count in (
        (result.pose_landmarks, _BODY_POINT_COUNT),
        (result.left_hand_landmarks, _HAND_POINT_COUNT),
        (result.right_hand_landmarks, _HAND_POINT_COUNT),
    ):
        points = [(point.x, point.y, point.z) for point in getattr(part, "landmark", part) or ()]
        parts.append(np.array(points) if points else np.full((point_count, 3), np.nan))
    return np.concatenate(parts)


@functools.cache
def _read_model_bytes(path: Path) -> bytes:
    """Reads the model into a buffer, since MediaPipe on Windows cannot open a path with non-ASCII characters."""
    return path.read_bytes()


def _is_same_scene(scene: np.ndarray, other_scene: np.ndarray) -> bool:
    return scene.shape == other_scene.shape and bool(np.abs(scene - other_scene).max() <= _MAX_STATIC_DIFFERENCE)
