import jax.numpy as jnp
import numpy as np
import pytest

from sslr_jax.data.batches import SegmentTable
from sslr_jax.inference.segment_selection import compute_segment_outputs, select_segments
from sslr_jax.network import ModelOutputs


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize(
    ("top_logits", "weight", "expected"),
    [
        ([1, 3, 2], [1, 1, 1], 1),
        ([3, 2], [1, 16], 1),
        ([2, 2], [1, 1], 0),
        ([0, 9], [1, 0], 0),
        ([np.nan, 1], [1, 1], 1),
        ([1, 9], [0, 0], 0),
    ],
    ids=["margin", "weight", "tie", "unused", "nan", "no_sign"],
)
def test_select_segments_returns_highest_valid_score(xp, top_logits, weight, expected):
    logits = xp.asarray([[logit, 0] for logit in top_logits], xp.float32)
    assert select_segments(logits, xp.asarray(weight, xp.float32), np.arange(len(weight))) == expected


def test_compute_segment_outputs_selects_one_segment_per_requested_clip():
    clip_rows = np.array([0, 1, 2, 0, 2, 2])
    logits = np.array([[5, 0], [9, 0], [1, 0], [4, 0], [3, 0], [2, 0]], np.float32)
    segments = SegmentTable(clip_rows, np.zeros((6, 1), int), np.ones(6, int), np.ones(6))
    outputs = compute_segment_outputs(segments, np.array([2, 0]), lambda rows: ModelOutputs(logits[rows], rows))
    assert outputs.segment_counts.tolist() == [3, 2]
    assert outputs.get_selected_outputs().embeddings.tolist() == [4, 0]
