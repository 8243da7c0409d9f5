"""Decodes a video, or a directory of images, into upright RGB frames with timestamps."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from sslr_jax.data import limits
from sslr_jax.data.clip import DEFAULT_FPS
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.read_options import Crop
from sslr_jax.errors import SslrError, wrap_parser_errors
from sslr_jax.video.containers import iterate_timed_frames, read_duration_and_fps

# The landmarker works on crops of at most 256 pixels, so larger frames only cost time.
_MAX_LONG_SIDE_PIXELS = 1280
_MAX_SHORT_SIDE_PIXELS = 720
_MAX_UNPROBED_SECONDS = 30  # a time range up to this long is decoded without estimating its frame count first


class Frame(NamedTuple):
    """One decoded frame."""

    seconds: float
    pixels: np.ndarray  # uint8 [height, width, 3]

    def subsample_green_channel(self, stride: int) -> np.ndarray:
        """Returns the green channel of every `stride`th row and column, as int16 so that frames can be subtracted."""
        return self.pixels[::stride, ::stride, 1].astype(np.int16)


class NoFrameError(SslrError):
    """A video, or the requested time range of it, has no frame."""


def probe_video(path: Path, start: float | None = None, end: float | None = None) -> tuple[float, float]:
    """Returns the duration in seconds of the video `path` between `start` and `end`, and its frame rate.

    Raises:
      SslrError: if `path` does not exist, is damaged, or is longer than `limits.MAX_RECORDING_SECONDS`.
    """
    if not path.exists():
        raise SslrError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        duration, fps = len(file_kinds.list_frame_files(path)) / DEFAULT_FPS, DEFAULT_FPS
    else:
        duration, fps = read_duration_and_fps(path)
    if duration > limits.MAX_RECORDING_SECONDS:
        raise SslrError(f"{path} lasts more than {limits.MAX_RECORDING_SECONDS // 3600} hours. Split it.")
    return max(0, min(duration, end or duration) - (start or 0)), fps


def iterate_frames(
    path: Path, start: float | None = None, end: float | None = None, crop: Crop | None = None
) -> Iterator[Frame]:
    """Decodes frames lazily.

    Args:
      path: a video file, or a directory of images.
      start: the start of the time range in seconds; None for the first frame.
      end: the exclusive end of the time range in seconds; None for the end of the video.
      crop: the region of the upright frame to keep; None for the whole frame.

    Yields:
      Upright frames of at most 1280 × 720 or 720 × 1280 pixels.

    Raises:
      NoFrameError: if the time range has no frame.
      SslrError: if `path` is damaged.
    """
    iter_source_frames = _iterate_image_frames if path.is_dir() else _iterate_video_frames
    frames = iter_source_frames(path, start or 0.0, np.inf if end is None else end, crop)
    if (first_frame := next(frames, None)) is None:
        time_range = " between the start and end given" if start or end else ""
        raise NoFrameError(f"{path} has no frame{time_range}.")
    yield first_frame
    yield from frames


def iterate_clip_frames(
    path: Path, start: float | None = None, end: float | None = None, crop: Crop | None = None
) -> Iterator[Frame]:
    """Decodes frames as `iterate_frames` does, but raises `SslrError` if they exceed the limit for one clip."""
    if end is None or end - (start or 0) > _MAX_UNPROBED_SECONDS or not path.exists():
        duration, fps = probe_video(path, start, end)
        limits.check_frame_count(int(duration * fps), path)
    for frame_count, frame in enumerate(iterate_frames(path, start, end, crop), 1):
        limits.check_frame_count(frame_count, path)
        yield frame


def crop_and_downscale(pixels: np.ndarray, crop: Crop | None) -> np.ndarray:
    """Applies `crop` to the uint8 `pixels` [height, width, 3], and scales the result down to the maximum frame size."""
    image = Image.fromarray(crop.apply_to_image(pixels) if crop else pixels)
    return np.asarray(image.resize(_limit_frame_size(*image.size)))


def _limit_frame_size(width: float, height: float) -> tuple[int, int]:
    scale = min(1, _MAX_LONG_SIDE_PIXELS / max(width, height), _MAX_SHORT_SIDE_PIXELS / min(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _iterate_image_frames(directory: Path, start: float, end: float, crop: Crop | None) -> Iterator[Frame]:
    for index, file in enumerate(file_kinds.list_frame_files(directory)):
        if start <= (seconds := index / DEFAULT_FPS) < end:
            with wrap_parser_errors(file), Image.open(file) as image:
                limits.check_frame_size(*image.size, file)
                upright_image = ImageOps.exif_transpose(image).convert("RGB")
            yield Frame(seconds, crop_and_downscale(np.asarray(upright_image), crop))


def _iterate_video_frames(path: Path, start: float, end: float, crop: Crop | None) -> Iterator[Frame]:
    for seconds, frame, pixel_aspect_ratio in iterate_timed_frames(path, start, end):
        width, height = round(frame.width * pixel_aspect_ratio), frame.height
        if not crop:  # a crop applies at full resolution; without one, FFmpeg scales faster than Pillow
            width, height = _limit_frame_size(frame.width * pixel_aspect_ratio, height)
        with wrap_parser_errors(path):
            stored_pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
        pixels = np.ascontiguousarray(_apply_display_matrix(stored_pixels, frame))
        yield Frame(seconds, crop_and_downscale(pixels, crop) if crop else pixels)


def _apply_display_matrix(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Rotates and mirrors `pixels` as a player would. The matrix maps (x, y) to (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
