"""The windows of a recording's segment that the model classifies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sslr_jax.data.batches import SegmentTable, subsample_indices
from sslr_jax.data.clip import Clip
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.inference.runner import CompiledModel
from sslr_jax.network import ModelOutputs
from sslr_jax.preprocessing import Preprocessor
from sslr_jax.segmentation.streaming import Segment

_LENGTH_AND_STRIDE_SECONDS = ((0.3, 0.1), (0.45, 0.1), (0.7, 0.14), (1.05, 0.2))
# At each end of an isolated sign, since the length of the transitions from and to its rests is unknown.
_TRIM_FRACTIONS = np.array([0, 0.1, 0.2])
_BATCH_SIZE = 32  # fixed, so that a camera and a file give the same numbers


class Windows(NamedTuple):
    """Windows over one segment. All frame indices refer to `segment.clip`."""

    segment: Segment
    frame_indices: np.ndarray  # int, increasing: the frames that a window may use
    starts: np.ndarray  # int [windows]
    ends: np.ndarray  # int [windows], exclusive

    @property
    def times(self) -> np.ndarray:
        """[windows, 2]: the start and the end of each window in the recording, in seconds."""
        frames = self.segment.frame_offset + np.stack([self.starts, self.ends], 1)
        return (self.segment.origin_seconds + frames / self.segment.clip.fps).round(3)

    def extract_clip(self) -> Clip:
        """Returns the frames from the earliest start to the latest end."""
        return self.segment.clip.part(self.starts.min(), self.ends.max())

    def build_segment_table(self, clip_row: int, max_frames: int) -> SegmentTable:
        """Returns one row per window, of at most `max_frames`, for a clip set with `extract_clip()` at `clip_row`."""
        analysis, window_count = self.segment.analysis, len(self.starts)
        positions = self.frame_indices.searchsorted(self.starts)
        frame_counts = self.frame_indices.searchsorted(self.ends) - positions
        frame_indices = self.frame_indices[positions[:, None] + subsample_indices(frame_counts, max_frames)]
        return SegmentTable(
            clip_row=np.full(window_count, clip_row),
            frame_indices=frame_indices - self.starts.min(),
            frame_count=np.minimum(frame_counts, max_frames),
            weight=np.ones(window_count),
            axes=np.broadcast_to(analysis.axes, (window_count, 2, 2)),
            hand_slots=analysis.hand_slots[frame_indices].astype(np.int8),
        )


def build_trimmed_windows(segment: Segment) -> Windows:
    """Returns the whole `segment`, then versions with more of both ends trimmed.

    As in a clip, the middle of a long hold is skipped.
    """
    frame_indices = np.arange(segment.start, segment.end)
    frame_indices = frame_indices[segment.analysis.activity.is_informative[frame_indices]]
    trim_counts = (_TRIM_FRACTIONS * len(frame_indices)).astype(int)
    return Windows(segment, frame_indices, frame_indices[trim_counts], frame_indices[-1 - trim_counts] + 1)


def build_sliding_windows(segment: Segment) -> Windows:
    """Returns the sliding windows, of several lengths, that end within the new frames of `segment`."""
    possible_ends = np.arange(segment.new_start, segment.end) + 1
    starts, ends = [], []
    for length, stride in np.maximum(1, np.rint(np.multiply(_LENGTH_AND_STRIDE_SECONDS, segment.clip.fps))).astype(int):
        is_aligned = (segment.frame_offset + possible_ends) % stride == 0
        ends.append(possible_ends[is_aligned & (possible_ends - length >= segment.start)])
        starts.append(ends[-1] - length)
    return Windows(segment, np.arange(segment.start, segment.end), np.concatenate(starts), np.concatenate(ends))


def compute_window_outputs(
    preprocessor: Preprocessor, compiled_model: CompiledModel, window_sets: Sequence[Windows]
) -> list[ModelOutputs[np.ndarray]]:
    """Runs a model on the windows of several segments, in shared batches.

    Args:
      preprocessor, compiled_model: of the model.
      window_sets: each with at least one window.

    Returns:
      For each of `window_sets`, outputs with one row per window.
    """
    if not window_sets:
        return []
    clips = ClipSet.from_clips([windows.extract_clip() for windows in window_sets])
    max_frames = preprocessor.settings.max_frames
    tables = (windows.build_segment_table(row, max_frames) for row, windows in enumerate(window_sets))
    table = SegmentTable(*map(np.concatenate, zip(*tables, strict=True)))
    batcher = preprocessor.create_segment_batcher(clips, table)
    logits, embeddings = compiled_model.run_segments(batcher, np.arange(len(table.clip_row)), batch_size=_BATCH_SIZE)
    offsets = np.cumsum([len(windows.starts) for windows in window_sets])[:-1]
    return list(map(ModelOutputs, np.split(logits, offsets), np.split(embeddings, offsets), strict=True))
