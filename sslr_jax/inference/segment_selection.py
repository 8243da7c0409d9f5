"""Selects, from the model's outputs, which of a clip's segments is its sign and which are incidental movements."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import numpy as np

from sslr_jax.data.batches import SegmentTable
from sslr_jax.inference.open_set import compute_logit_margin
from sslr_jax.network import ModelOutputs

# A segment with twice the weight of another needs 2 ** -_WEIGHT_EXPONENT times its logit margin.
_WEIGHT_EXPONENT = 0.25


class SegmentOutputs(NamedTuple):
    """A model's outputs for all the segments of some clips.

    Attributes:
      table_rows: int [segments], each segment's row in the `SegmentTable`.
      outputs: with one row per segment.
      clip_segments: int [clips, max segments], the indices of each clip's segments. The last is repeated as padding.
      segment_counts: int [clips], the number of `clip_segments` before the padding.
      selected_columns: int [clips], the column of `clip_segments` that is the clip's sign.
    """

    table_rows: np.ndarray
    outputs: ModelOutputs[np.ndarray]
    clip_segments: np.ndarray
    segment_counts: np.ndarray
    selected_columns: np.ndarray

    @property
    def selected_segments(self) -> np.ndarray:
        """int [clips]: the index of the segment that is each clip's sign."""
        return self.clip_segments[np.arange(len(self.clip_segments)), self.selected_columns]

    def get_selected_outputs(self) -> ModelOutputs[np.ndarray]:
        """Returns the outputs for each clip's sign, with one row per clip."""
        return ModelOutputs(*(array[self.selected_segments] for array in self.outputs))


def select_segments[Array: (np.ndarray, jax.Array)](logits: Array, weight: Array, clip_segments: np.ndarray) -> Array:
    """Selects each clip's sign, in NumPy for `predict` and in JAX for the exported graph.

    Args:
      logits: [segments, classes].
      weight: [segments], the seconds of signing.
      clip_segments: int [..., max segments], the indices of each clip's segments.

    Returns:
      int [...]: the column of `clip_segments` with the highest score. A segment with no weight or a NaN score is
      selected only if all of the clip's are such, and then the first.
    """
    scores = compute_logit_margin(logits) * weight**_WEIGHT_EXPONENT
    xp = logits.__array_namespace__()
    return cast(Array, xp.where((weight > 0) & ~xp.isnan(scores), scores, -1)[clip_segments].argmax(-1))


def compute_segment_outputs(
    segments: SegmentTable, rows: np.ndarray, apply_model: Callable[[np.ndarray], ModelOutputs[np.ndarray]]
) -> SegmentOutputs:
    """Runs a model on every segment of some clips, and selects each clip's sign.

    Args:
      segments: of a clip set.
      rows: int [clips], at least one row of that clip set, with no duplicates.
      apply_model: maps rows of `segments` to the model's outputs.

    Returns:
      The outputs, with the clips in the order of `rows`.
    """
    position_by_row = np.full(len(segments.clip_row), -1)
    position_by_row[rows] = np.arange(len(rows))
    table_rows = np.flatnonzero(position_by_row[segments.clip_row] >= 0)
    clip_positions = position_by_row[segments.clip_row[table_rows]]
    counts = np.bincount(clip_positions, minlength=len(rows))
    columns = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    clip_segments = np.argsort(clip_positions, kind="stable")[(counts.cumsum() - counts)[:, None] + columns]
    outputs = apply_model(table_rows)
    selected_columns = select_segments(outputs.logits, segments.weight[table_rows], clip_segments)
    return SegmentOutputs(table_rows, outputs, clip_segments, counts, selected_columns)
