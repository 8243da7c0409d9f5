import numpy as np
import pytest

from sslr_jax.evaluation import segment_metrics


def test_compute_iou_matrix_compares_every_pair():
    iou_matrix = segment_metrics.compute_iou_matrix([(0, 2), (5, 6)], [(1, 3), (0, 2), (5, 9)])
    np.testing.assert_allclose(iou_matrix, [[1 / 3, 1, 0], [0, 0, 1 / 4]])


def test_match_segments_uses_each_true_segment_once():
    iou_matrix = np.array([[0.6, 0.0], [0.9, 0.2], [0.0, 0.5]])
    assert segment_metrics.match_segments(iou_matrix, min_iou=0.5).tolist() == [True, False, True]


def test_compute_segment_f1_pools_recordings_with_no_predictions():
    recordings = [([(0, 1), (4, 5)], [(0, 1)]), ([], [(2, 3)])]
    assert segment_metrics.compute_segment_f1(recordings, min_iou=0.5) == 0.5


def test_compute_average_precision_counts_missed_segments():
    average_precision = segment_metrics.compute_average_precision(np.array([True, False, True]), true_count=4)
    assert average_precision == pytest.approx((1 + 2 / 3) / 4)


@pytest.mark.parametrize(
    ("predicted", "expected_count"), [("a b c", 0), ("a x c", 1), ("a c", 1), ("x a b c", 1), ("", 3)]
)
def test_count_word_errors_returns_edit_distance(predicted, expected_count):
    assert segment_metrics.count_word_errors(predicted.split(), ["a", "b", "c"]) == expected_count
