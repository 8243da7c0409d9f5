"""Metrics for signs that are located in a recording. A segment is a start and an end in seconds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def compute_iou_matrix(predicted_segments: ArrayLike, true_segments: ArrayLike) -> np.ndarray:
    """Returns the intersection over union [n, m] of `predicted_segments` [n, 2] and `true_segments` [m, 2]."""
    predicted = np.reshape(predicted_segments, (-1, 1, 2))
    true = np.reshape(true_segments, (1, -1, 2))
    intersection = (np.minimum(predicted[..., 1], true[..., 1]) - np.maximum(predicted[..., 0], true[..., 0])).clip(0)
    return intersection / (np.maximum(predicted[..., 1], true[..., 1]) - np.minimum(predicted[..., 0], true[..., 0]))


def match_segments(iou_matrix: np.ndarray, min_iou: float) -> np.ndarray:
    """Greedily matches each predicted segment, in order, to the unmatched true segment with the highest IoU.

    Args:
      iou_matrix: [predicted, true], from `compute_iou_matrix`.
      min_iou: the lowest IoU of a match.

    Returns:
      bool [predicted]: whether each predicted segment has a match.
    """
    iou_matrix = iou_matrix.copy()
    is_matched = np.zeros(len(iou_matrix), bool)
    for index, row in enumerate(iou_matrix):
        if row.max(initial=0) >= min_iou:
            is_matched[index] = True
            iou_matrix[:, row.argmax()] = 0
    return is_matched


def compute_segment_f1(recordings: Sequence[tuple[ArrayLike, ArrayLike]], min_iou: float) -> float:
    """Returns the pooled F1 at `min_iou` of `recordings`, each a pair of predicted and true segments."""
    iou_matrices = [compute_iou_matrix(predicted, true) for predicted, true in recordings]
    match_count = sum(match_segments(matrix, min_iou).sum() for matrix in iou_matrices)
    return float(2 * match_count / sum(sum(matrix.shape) for matrix in iou_matrices))


def compute_average_precision(is_matched: np.ndarray, true_count: int) -> float:
    """Returns the average precision of `is_matched`, bool [predicted] in rank order, for `true_count` true segments."""
    precisions = np.cumsum(is_matched) / np.arange(1, len(is_matched) + 1)
    return float(precisions[is_matched].sum() / true_count)


def count_word_errors(predicted_words: Sequence[str], true_words: Sequence[str]) -> int:
    """Returns the edit distance between `predicted_words` and `true_words`: substitutions, insertions and deletions."""
    row = list(range(len(true_words) + 1))
    for predicted_count, predicted_word in enumerate(predicted_words, 1):
        previous_row, row = row, [predicted_count]
        for index, true_word in enumerate(true_words):
            substitution_cost = previous_row[index] + (predicted_word != true_word)
            row.append(min(previous_row[index + 1] + 1, row[-1] + 1, substitution_cost))
    return row[-1]
