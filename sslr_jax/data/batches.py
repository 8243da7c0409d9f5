"""Gathers batches from a `ClipSet`, padded to a few fixed shapes.

Batches are gathered from the memory-mapped frames while the device processes the previous ones, so a dataset never has
to fit on the device, or in memory.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from sslr_jax.data.clip_set import ClipSet

if TYPE_CHECKING:
    import jax

# Each length in use costs one compilation, and each gap between two lengths wastes computation on padding.
_BUCKET_LENGTHS = (8, 16, 24, 32, 48, 64, 80, 96, 128, 192)
_BATCHES_PER_SORT_GROUP = 32


class ClipBatch(NamedTuple):
    """A batch of padded clips, or one clip if the fields lack their first axis."""

    frames: np.ndarray  # [clips, frames, ...], NaN for missing joints and padding
    frame_count: np.ndarray  # [clips]: the length without padding
    aspect_ratio: np.ndarray  # [clips]: the image's width divided by its height
    axes: np.ndarray | None = None  # [clips, 2, 2]: the rotation that makes the signer upright
    hand_slots: np.ndarray | None = None  # [clips, frames, 2]: the slot of `frames` that holds each hand


class SegmentTable(NamedTuple):
    """The frames of the segments that a model is shown, with one row per segment.

    Row i is the most likely sign of clip i. Any further segments follow those of all the clips.
    """

    clip_row: np.ndarray  # [segments]: the segment's clip, as a row of the clip set
    frame_indices: np.ndarray  # [segments, max_frames]: indices into that clip's frames
    frame_count: np.ndarray  # [segments]: the number of valid `frame_indices`
    weight: np.ndarray  # [segments]: the seconds of signing, where known; 0 if the clip shows no sign
    axes: np.ndarray | None = None  # [segments, 2, 2], as in `ClipBatch`
    hand_slots: np.ndarray | None = None  # [segments, max_frames, 2], as in `ClipBatch`

    @classmethod
    def from_frame_ranges(
        cls, clips: ClipSet, first_frames: np.ndarray | int, frame_counts: np.ndarray, max_frames: int
    ) -> SegmentTable:
        """Builds a table with one segment per clip.

        Args:
          clips: the clip set.
          first_frames: [clips], or one value for all: the index of each segment's first frame.
          frame_counts: [clips]: the length of each segment.
          max_frames: a longer segment is subsampled evenly to this length.
        """
        frame_indices = np.reshape(first_frames, (-1, 1)) + subsample_indices(frame_counts, max_frames)
        return cls(
            clip_row=np.arange(len(clips)),
            frame_indices=frame_indices.astype(np.int16),
            frame_count=np.minimum(frame_counts, max_frames),
            weight=clips.has_hands.astype(np.float32),
        )


def subsample_indices[Array: (np.ndarray, jax.Array)](frame_counts: Array, max_frames: int) -> Array:
    """Returns up to `max_frames` evenly spaced frame indices for each of `frame_counts` [segments].

    The result is int [segments, max_frames]. A shorter segment is padded with its last index.
    """
    xp = frame_counts.__array_namespace__()
    lengths = xp.minimum(frame_counts, max_frames)
    strides = (frame_counts - 1) / xp.maximum(lengths - 1, 1)
    return xp.round(xp.minimum(xp.arange(max_frames)[None], lengths[:, None] - 1) * strides[:, None]).astype(int)


class Batcher:
    """Gathers the frames of segments, padded to a bucket length.

    Its methods take rows of the segment table. A clip's row in the clip set is also that of its most likely segment.

    Attributes:
      segments: the segment table.
      frame_counts: [segments], their lengths without padding.
      buckets: the lengths to which a batch may be padded, in increasing order.
    """

    def __init__(
        self,
        clips: ClipSet,
        segments: SegmentTable,
        *,
        padding: Literal["buckets", "longest", "max_frames"] = "buckets",
    ) -> None:
        """Selects the bucket lengths.

        Args:
          clips: the clip set that `segments` index.
          segments: the segment table.
          padding: `buckets` pads each batch to the smallest bucket that fits it. `longest` pads every batch to the
            bucket of the table's longest segment, and `max_frames` to the table's width.
        """
        self._clips = clips
        self.segments = segments
        self.frame_counts = segments.frame_count
        max_frames = segments.frame_indices.shape[1]
        self.buckets = np.array([*(length for length in _BUCKET_LENGTHS if length < max_frames), max_frames])
        if padding == "longest":
            self.buckets = np.array([self.get_bucket_length(np.arange(len(segments.clip_row)))])
        elif padding != "buckets":
            self.buckets = np.array([max_frames])

    def get_bucket_length(self, rows: np.ndarray) -> int:
        """Returns the number of frames to which a batch of `rows` is padded."""
        return int(self.buckets[np.searchsorted(self.buckets, self.frame_counts[rows].max())])

    def gather_batch(self, rows: np.ndarray, padded_length: int) -> ClipBatch:
        """Returns the segments `rows` [batch], with their frames padded to [batch, `padded_length`, ...]."""
        segments, clip_table = self.segments, self._clips.rows
        clip_rows = segments.clip_row[rows]
        frame_counts = self.frame_counts[rows].astype(np.int32)
        frame_indices = clip_table["start"][clip_rows, None] + segments.frame_indices[rows, :padded_length]
        frames = self._clips.frames.take(frame_indices, axis=0)
        frames[np.arange(padded_length) >= frame_counts[:, None]] = np.nan
        widths, heights = clip_table["size"][clip_rows].T
        if segments.axes is None or segments.hand_slots is None:
            return ClipBatch(frames, frame_counts, widths / heights)
        hand_slots = segments.hand_slots[rows, :padded_length]
        return ClipBatch(frames, frame_counts, widths / heights, segments.axes[rows], hand_slots)

    def shuffle_into_batches(self, rows: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Shuffles `rows` with `rng`, and returns one epoch as arrays of up to `batch_size` indices into `rows`.

        Segments of similar length are batched together, to reduce padding.
        """
        order = rng.permutation(len(rows))
        if len(self.buckets) > 1:
            sort_groups = np.arange(len(rows)) // (batch_size * _BATCHES_PER_SORT_GROUP)
            bucket_indices = np.searchsorted(self.buckets, self.frame_counts[rows[order]])
            order = order[np.lexsort((bucket_indices, sort_groups))]
        batches = np.split(order, range(batch_size, len(order), batch_size))
        return [batches[index] for index in rng.permutation(len(batches))]

    def map_batches[Pending](
        self,
        rows: np.ndarray,
        batch_size: int,
        dispatch_batch: Callable[[np.ndarray], Pending],
        fetch_outputs: Callable[[Pending], Sequence[np.ndarray]],
    ) -> list[np.ndarray]:
        """Applies a model to segments, in batches of similar length.

        Each batch is dispatched before the previous one is fetched, so that gathering overlaps with the device's work.

        Args:
          rows: [rows], at least one.
          batch_size: the number of rows in each batch but the last.
          dispatch_batch: starts the computation for a batch's rows, without waiting for it.
          fetch_outputs: waits for that computation, and returns arrays [batch, ...]. Those of the last batch may have
            padding after its rows.

        Returns:
          One array [rows, ...] per output, in the order of `rows`.
        """
        order = np.argsort(self.frame_counts[rows], kind="stable")
        outputs, pending = [], dispatch_batch(rows[order[:batch_size]])
        for start in range(batch_size, len(rows), batch_size):
            previous, pending = pending, dispatch_batch(rows[order[start : start + batch_size]])
            outputs.append(fetch_outputs(previous))
        outputs.append(fetch_outputs(pending))
        return [np.concatenate(batches)[np.argsort(order)] for batches in zip(*outputs, strict=True)]
