"""Segments a recording as its frames arrive. `cut`, `spot` and `live` all use it.

A few times per second, the buffered frames go through the analysis that finds the sign in a clip. A short segment is
emitted once a rest has ended it. A long one is continuous signing, and is emitted incrementally. The schedule of the
analyses depends only on the frames, so a file gives the same segments as a camera.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import DEFAULT_FPS, Clip
from sslr_jax.segmentation import rest_detection
from sslr_jax.segmentation.activity import MIN_GAP_SECONDS

_MAX_FPS = 35  # a faster recording is subsampled
_MAX_SIGN_SECONDS = 4.0
_MAX_SIGN_SECONDS_WITHOUT_RESTS = 1.2  # for a segment that fills its whole recording
_CONTEXT_SECONDS = 3.5  # stay in the buffer
_REVISABLE_SECONDS = 2.0  # of the latest rest, which later frames may reclassify

# The time between two analyses.
_RESTING_INTERVAL_SECONDS = 0.7
_SIGNING_INTERVAL_SECONDS = 0.4
_NEAR_REST_INTERVAL_SECONDS = 0.17


@dataclasses.dataclass(frozen=True)
class Segment:
    """The signing between two rests, or the latest part of continuous signing, with its context frames.

    Attributes:
      clip: the buffered frames. `start`, `new_start` and `end` are indices into them.
      analysis: of `clip`.
      frame_offset: the index of the first frame of `clip` in the subsampled recording.
      start, end: the segment's bounds, limited to `clip`. `end` is exclusive.
      new_start: the first frame that no earlier `Segment` covered.
      is_continuous: whether it is too long for one sign.
      has_ended: whether a rest or the end of the recording follows.
      origin_seconds: the time of the recording's first frame.
    """

    clip: Clip
    analysis: rest_detection.ClipAnalysis
    frame_offset: int
    start: int
    new_start: int
    end: int
    is_continuous: bool
    has_ended: bool
    origin_seconds: float

    def get_seconds(self, frame: float) -> float:
        """Returns the time in the recording of the index `frame` into `clip`, rounded to a millisecond."""
        return round(float(self.origin_seconds + (self.frame_offset + frame) / self.clip.fps), 3)


class StreamingSegmenter:
    """Takes one recording's frames in order, in blocks of any length, and buffers only the last few seconds."""

    def __init__(self, origin_seconds: float = 0.0) -> None:
        """Starts a recording whose first frame is at `origin_seconds`."""
        self._origin_seconds = origin_seconds
        self._stride = 1
        self._buffer: Clip | None = None
        self._received_count = 0  # frames before subsampling
        self._rest_height = np.nan
        # Frame indices in the subsampled recording.
        self._buffer_start = 0
        self._finalized_end = 0  # no later segment has a new frame before it
        self._next_analysis_end = 0
        self._continuous_start: int | None = None

    @property
    def frames_until_analysis(self) -> int:
        """The number of frames that must be pushed before another segment can be emitted."""
        return (self._next_analysis_end - 1) * self._stride + 1 - self._received_count

    def segment_recording(self, blocks: Iterable[Clip]) -> Iterator[Segment]:
        """Yields the segments of the whole recording that consists of `blocks`."""
        for block in blocks:
            yield from self.push(block)
        yield from self.finish()

    def push(self, block: Clip) -> Iterator[Segment]:
        """Appends the frames of `block`, and yields the segments that they complete."""
        fps = block.fps or DEFAULT_FPS
        self._stride = int(np.ceil(fps / _MAX_FPS))
        sampled_frames = slice(-self._received_count % self._stride, None, self._stride)
        self._received_count += len(block)
        block = Clip(block.points[sampled_frames], block.mask[sampled_frames], block.size, fps / self._stride)
        self._buffer = block if self._buffer is None else Clip.concatenate([self._buffer, block])
        while (frame_count := max(1, self._next_analysis_end - self._buffer_start)) <= len(self._buffer):
            yield from self._process_frames(self._buffer.part(0, frame_count), is_last=False)

    def finish(self) -> Iterator[Segment]:
        """Ends the recording, and yields its remaining segments."""
        if self._buffer is not None and len(self._buffer):
            yield from self._process_frames(self._buffer, is_last=True)

    def _process_frames(self, clip: Clip, *, is_last: bool) -> list[Segment]:
        """Segments `clip`, a prefix of the buffer, schedules the next analysis, and discards the obsolete frames."""
        assert self._buffer is not None
        segments: list[Segment] = []
        interval_frames = _RESTING_INTERVAL_SECONDS * clip.fps
        if self._continuous_start is not None or clip.mask[:, len(skeleton.BODY) :].any():
            segments, interval_frames = self._find_segments(clip, is_last=is_last)
        else:
            self._finalized_end = self._buffer_start + len(clip)
        self._next_analysis_end = self._buffer_start + len(clip) + max(1, round(interval_frames))
        context_start = len(clip) - round(_CONTEXT_SECONDS * clip.fps)
        discard_count = max(0, min(context_start, self._finalized_end - self._buffer_start - round(clip.fps)))
        self._buffer = self._buffer.part(discard_count, None)
        self._buffer_start += discard_count
        return segments

    def _find_segments(self, clip: Clip, *, is_last: bool) -> tuple[list[Segment], float]:
        """Returns the segments that `clip` completes, and the number of frames until the next analysis."""
        offset, frame_count, fps = self._buffer_start, len(clip), clip.fps
        analysis = rest_detection.analyze_clip(clip)
        min_gap = int(np.ceil(MIN_GAP_SECONDS * fps))
        finalized_end = self._finalized_end - offset
        is_buffer_full = frame_count + _RESTING_INTERVAL_SECONDS * fps > rest_detection.BUCKET_FRAME_COUNTS[-1]
        is_signing = rest_detection.compute_signing_mask(analysis, fps, self._rest_height)
        is_signing &= np.arange(frame_count) >= finalized_end
        if self._continuous_start is not None:  # emit the open segment once more, if only to mark its end
            is_signing[finalized_end - 1] = True

        segments = []
        for run_start, end in rest_detection.find_runs(is_signing, min_gap):
            start = run_start if self._continuous_start is None else max(0, self._continuous_start - offset)
            fills_recording = is_last and offset + run_start == 0 and end == frame_count
            max_seconds = _MAX_SIGN_SECONDS_WITHOUT_RESTS if fills_recording else _MAX_SIGN_SECONDS
            is_continuation = run_start < finalized_end
            is_sign = is_continuation or rest_detection.is_plausible_sign(analysis, run_start, end, fps)
            is_too_long = analysis.activity.is_informative[run_start:end].sum() > max_seconds * fps
            is_continuous = bool(is_continuation or (is_sign and is_too_long))
            untracked_count = 0 if is_continuous else rest_detection.count_untracked_frames(analysis, end, fps)
            deadline = end + min_gap + untracked_count
            has_ended = bool(is_last or deadline <= frame_count or (is_buffer_full and not is_continuous))
            if is_sign and (is_continuous or has_ended):
                segments.append(
                    Segment(
                        clip=clip,
                        analysis=analysis,
                        frame_offset=offset,
                        start=start,
                        new_start=max(run_start, finalized_end),
                        end=end,
                        is_continuous=is_continuous,
                        has_ended=has_ended,
                        origin_seconds=self._origin_seconds,
                    )
                )
            is_final = is_continuous or has_ended
            self._finalized_end = offset + (end if is_final else max(finalized_end, run_start - min_gap))
            self._continuous_start = offset + start if is_continuous and not has_ended else None
            if not has_ended:
                is_near_rest = end == frame_count and not is_continuous and rest_detection.is_near_rest(analysis)
                interval_seconds = _NEAR_REST_INTERVAL_SECONDS if is_near_rest else _SIGNING_INTERVAL_SECONDS
                return segments, min(interval_seconds * fps, deadline - frame_count)
        self._rest_height = analysis.activity.height[-1]
        self._finalized_end = max(self._finalized_end, offset + frame_count - round(_REVISABLE_SECONDS * fps))
        return segments, _RESTING_INTERVAL_SECONDS * fps
