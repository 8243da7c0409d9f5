"""Recognises signs in frames that arrive one at a time, as from a camera."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import CAMERA_FPS, Clip, is_frame_size
from sslr_jax.data.formats import arrays, estimators
from sslr_jax.data.formats.arrays import AmbiguousLayoutError, ReadContext
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.errors import SslrError, check_number, wrap_read_errors
from sslr_jax.inference.predictions import Sign
from sslr_jax.inference.spotting import Spotter
from sslr_jax.segmentation.streaming import StreamingSegmenter
from sslr_jax.video import landmarks
from sslr_jax.video.tracker import Tracker, resolve_landmarker_path

_MAX_GAP_SECONDS = 2.0  # without a frame; a longer gap restarts the segmenter
_LAYOUT_TIMEOUT_SECONDS = 3.0  # of arrays that match no layout

type _Keypoints = np.ndarray | Clip | None  # an array whose layout is not yet detected, a clip, or nobody


class Stream:
    """Finds the signs that `Recognizer.spot` finds in the same frames. `Recognizer.stream` creates it.

    Attributes:
      keypoints: those of the latest image or MediaPipe result, for drawing.
    """

    def __init__(
        self,
        create_spotter: Callable[[], Spotter],
        options: ReadOptions,
        fps: float | None,
        size: tuple[float, float] | None,
    ) -> None:
        if size is not None and not is_frame_size(size):
            raise SslrError(f"`size` is {size!r}. Give the image's width and height, such as (1280, 720).")
        self.keypoints: Clip | None = None
        self._create_spotter = create_spotter
        self._options = options.with_fps(fps)
        self._size = size
        self._uses_clip_fps = fps is None
        self._clip_fps = 0.0  # of the latest `Clip` of this recording that has a frame rate
        self._read_context = ReadContext(options.layout, is_voting_complete=True)
        self._tracker: Tracker | None = None
        self._reset_timeline(None)

    @property
    def _fps(self) -> float:
        return self._clip_fps or self._options.fps or CAMERA_FPS

    def push(self, frame: Any, seconds: float | None = None) -> list[Sign]:
        """Takes the next frame.

        Args:
          frame: an array of keypoints, a result of MediaPipe's holistic landmarker, an RGB image as uint8
            [height, width, 3], a `Clip` of any length, or None if nobody is in view.
          seconds: the frame's time, if frames arrive unevenly or some are dropped. By default it follows the last one.

        Returns:
          The signs that have just ended.

        Raises:
          SslrError: if `frame` or `seconds` is invalid.
        """
        if seconds is not None:
            check_number("seconds", seconds, -1e15, 1e15, "Give the frame's time in seconds.")
        signs = []
        clip_fps = frame.validate().fps if isinstance(frame, Clip) else 0
        if self._uses_clip_fps and clip_fps not in (0, self._clip_fps):
            signs += self._change_fps(clip_fps, seconds)
        index = self._frame_count if seconds is None else round((seconds - (self._origin_seconds or 0.0)) * self._fps)
        if self._origin_seconds is None or abs(index - self._frame_count) > _MAX_GAP_SECONDS * self._fps:
            signs += self._finish_timeline()
            self._reset_timeline(seconds or 0.0)
            index = 0
        keypoints = self._extract_keypoints(frame, (self._origin_seconds or 0) + index / self._fps)
        if index >= self._frame_count:  # otherwise that index already has a frame
            self._pending_frames += [self._previous_frame] * (index - self._frame_count) + [keypoints]
            self._previous_frame = keypoints.part(-1, None) if isinstance(keypoints, Clip) else keypoints
            self._frame_count = index + (len(keypoints) if isinstance(keypoints, Clip) else 1)
        if self._frame_count - self._flushed_count >= self._segmenter.frames_until_analysis:
            signs += self._flush_frames()
        return signs

    def finish(self) -> list[Sign]:
        """Ends the recording, and returns its remaining signs. The stream can then take another recording."""
        signs = self._finish_timeline()
        self._clip_fps = 0.0
        return signs

    def _reset_timeline(self, origin_seconds: float | None) -> None:
        """Starts a sequence of evenly spaced frames at `origin_seconds`, or if that is None, at the next frame."""
        self._origin_seconds = origin_seconds
        self._segmenter = StreamingSegmenter(origin_seconds or 0.0)
        self._spotter = self._create_spotter()
        self._frame_count = 0
        self._flushed_count = 0
        self._ambiguous_count = 0  # frames that matched no layout
        self._pending_frames: list[_Keypoints] = []
        self._previous_frame: _Keypoints = None

    def _finish_timeline(self) -> list[Sign]:
        signs = self._flush_frames() + list(self._spotter.spot_signs(self._segmenter.finish()))
        self._reset_timeline(None)
        return signs

    def _change_fps(self, fps: float, seconds: float | None) -> list[Sign]:
        """Starts a timeline at the rate `fps`, which is also assumed for earlier frames that had no rate."""
        if seconds is None:
            seconds = (self._origin_seconds or 0.0) + self._frame_count / (self._clip_fps or fps)
        signs = self._finish_timeline()
        self._clip_fps = fps
        self._reset_timeline(seconds)
        return signs

    def _extract_keypoints(self, frame: Any, seconds: float) -> _Keypoints:
        if frame is None or isinstance(frame, Clip):
            return frame
        if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.ndim == 3 and frame.shape[2] == 3:
            from sslr_jax.video.decoding import Frame, crop_and_downscale  # which loads FFmpeg

            self._tracker = self._tracker or Tracker(resolve_landmarker_path(self._options.landmarker))
            pixels = crop_and_downscale(frame, self._options.crop)
            values = self._tracker.track_frame(Frame(seconds, pixels))
            self._size = pixels.shape[1::-1]
        elif hasattr(frame, "left_hand_landmarks"):
            values = landmarks.convert_holistic_result(frame)
        else:
            try:
                return np.array(frame, np.float32)  # a copy, since the caller may reuse its array
            except TypeError, ValueError:
                raise SslrError(f"`frame` is of type {type(frame).__name__}. Give keypoints or an RGB image.") from None
        self.keypoints = assemble_clip(estimators.MEDIAPIPE_75, values[None], size=self._size)
        return self.keypoints

    def _flush_frames(self) -> list[Sign]:
        """Sends the pending frames to the segmenter, and returns the signs that they complete."""
        frames, self._pending_frames = self._pending_frames, []
        self._flushed_count = self._frame_count
        if not frames:
            return []
        # Arrays are converted together, since a single frame may not determine their layout.
        array_frames = [frame for frame in frames if isinstance(frame, np.ndarray)]
        array_clip = self._convert_arrays(array_frames) if array_frames else None
        clips, array_index, empty_frame = [], 0, Clip.create_empty()
        for frame in frames:
            if isinstance(frame, Clip):
                clips.append(frame)
            elif frame is None or array_clip is None:
                clips.append(empty_frame)
            else:
                clips.append(array_clip.part(array_index, array_index + 1))
                array_index += 1
        self._size = self._size or next((clip.size for clip in clips if clip.mask.any()), None)
        block = Clip.concatenate([clip.with_frame_size(self._size or clip.size) for clip in clips])
        segments = self._segmenter.push(Clip(block.points, block.mask, block.size, self._fps))
        return list(self._spotter.spot_signs(segments))

    def _convert_arrays(self, frames: list[np.ndarray]) -> Clip | None:
        """Returns `frames` as a clip, or None while their points match no layout, as when nobody is in view."""
        if len(shapes := {frame.shape for frame in frames}) > 1:
            raise SslrError(
                f"The frames have several shapes ({min(shapes)}, {max(shapes)}). Give each frame the same points."
            )
        try:
            with wrap_read_errors("The frame"), np.errstate(all="ignore"):
                clip = arrays.convert_array(np.stack(frames), self._read_context)
        except AmbiguousLayoutError:
            self._ambiguous_count += len(frames)
            if self._ambiguous_count > _LAYOUT_TIMEOUT_SECONDS * self._fps and not self._read_context.layout_votes:
                raise
            return None
        if len(clip) != len(frames):
            raise SslrError(f"`frame` has the shape {frames[0].shape}. Give one frame, as [points, 2 to 4].")
        return clip
