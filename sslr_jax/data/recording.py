"""Keypoint sequences of any length. A long file stays on disk, and is read one block of frames at a time."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.clip import Clip
from sslr_jax.errors import SslrError

BLOCK_FRAME_COUNT = 2048


class LongRecording:
    """A recording that is read on demand.

    `read_frames(start, end)` returns the frames from index `start` up to `end`. It is called only for whole, aligned
    blocks, so the values of a frame do not depend on the range that was requested.
    """

    def __init__(self, frame_count: int, fps: float, read_frames: Callable[[int, int], Clip]) -> None:
        self.fps = float(fps) if 0 < fps < np.inf else 0.0
        self._frame_count = frame_count
        self._read_block = functools.lru_cache(2)(
            lambda start: read_frames(start, min(start + BLOCK_FRAME_COUNT, frame_count))
        )

    def __len__(self) -> int:
        return self._frame_count

    def part(self, first: int, end: int | None) -> Clip:
        """Reads the frames from index `first` up to, but excluding, `end`."""
        offset = first - first % BLOCK_FRAME_COUNT
        end = len(self) if end is None else min(end, len(self))
        blocks = [self._read_block(start) for start in range(offset, end, BLOCK_FRAME_COUNT)]
        return Clip.concatenate(blocks).part(first - offset, end - offset)


type Recording = Clip | LongRecording


def get_frame_range(recording: Recording, start: float | None, end: float | None, fps: float = 0.0) -> range:
    """Returns the indices of the frames between two times. The range has at least one frame.

    Args:
      recording: the recording to index.
      start: the start in seconds, or None for the start of the recording.
      end: the end in seconds, or None for the end of the recording.
      fps: the frame rate to use if `recording` states none.

    Raises:
      SslrError: if a time is given and the frame rate is unknown, or if `start` is past the last frame.
    """
    frame_count = len(recording)
    if start is None and end is None:
        return range(frame_count)
    if not (fps := recording.fps or fps):
        raise SslrError("it states no frame rate, which start and end times need. Add a column 'fps' to its rows.")
    start_index = round(min((start or 0) * fps, frame_count))  # clipped first, since a time may be too large to round
    if start_index >= frame_count:
        raise SslrError(
            f"it lasts {frame_count / fps:.1f} s and has no frame between the start ({start or 0:g} s) and the end. "
            "Give times in seconds from the start of the file."
        )
    end_index = None if end is None else max(round(min(end * fps, frame_count)), start_index + 1)
    return range(frame_count)[start_index:end_index]


def extract_clip(recording: Recording, frames: range, name: object, fps: float = 0.0) -> Clip:
    """Returns the `frames` of `recording` as the clip of one sign, with the rate `fps` if the recording states none.

    Raises:
      SslrError: naming `name`, if `frames` is longer than the limit for one sign.
    """
    limits.check_frame_count(len(frames), name)
    return recording.part(frames.start, frames.stop).with_default_fps(fps)


def iterate_blocks(recording: Recording, frames: range, fps: float = 0.0) -> Iterator[Clip]:
    """Yields the `frames` of `recording` in blocks, with the rate `fps` if the recording states none."""
    for start in frames[::BLOCK_FRAME_COUNT]:
        yield recording.part(start, min(start + BLOCK_FRAME_COUNT, frames.stop)).with_default_fps(fps)
