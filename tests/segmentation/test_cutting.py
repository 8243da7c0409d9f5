import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Clip, read_clip
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.evaluation.segment_metrics import compute_iou_matrix, compute_segment_f1
from sslr_jax.segmentation.cutting import find_boundaries, find_sign_times
from tests.helpers import make_synthetic_recording

RECORDING, SIGN_TIMES = make_synthetic_recording([0, 1, 2, 3, 0, 1])


@functools.cache
def cut_whole_recording():
    return list(find_sign_times([RECORDING]))


def assert_matches_one_to_one(times, expected_times):
    np.testing.assert_array_equal(compute_iou_matrix(times, expected_times) > 0.4, np.eye(len(expected_times)))


def test_find_sign_times_splits_at_rests():
    assert_matches_one_to_one(cut_whole_recording(), SIGN_TIMES)


def test_find_sign_times_splits_at_rests_with_high_fps_and_origin():
    recording = Clip(RECORDING.points.repeat(4, 0), RECORDING.mask.repeat(4, 0), RECORDING.size, 100)
    assert_matches_one_to_one(list(find_sign_times([recording], origin=7)), SIGN_TIMES + 7)


def test_find_sign_times_yields_nothing_for_rest_or_empty_scene():
    rest = Clip(RECORDING.points[[0] * 300], RECORDING.mask[[0] * 300], RECORDING.size, 25)
    empty_scene = Clip(0 * rest.points, rest.mask & False, rest.size, 25)
    assert list(find_sign_times([rest])) == []
    assert list(find_sign_times([empty_scene])) == []


@given(st.sets(st.integers(1, len(RECORDING) - 1), max_size=40))
def test_find_sign_times_is_independent_of_block_boundaries(block_starts):
    blocks = itertools.starmap(RECORDING.part, itertools.pairwise([0, *sorted(block_starts), None]))
    assert list(find_sign_times(blocks)) == cut_whole_recording()


@given(st.lists(st.floats(-3, 3), min_size=2, max_size=200))
def test_find_boundaries_covers_all_frames_with_valid_lengths(shape_change):
    boundaries = find_boundaries(np.array(shape_change), 25)
    assert boundaries[0] == 0
    assert boundaries[-1] == len(shape_change)
    assert np.diff(boundaries).min() > 0
    assert np.diff(boundaries).max() <= 51


def test_find_sign_times_counts_real_signs_between_rests(real_data_directory):
    recordings = [read_clip(real_data_directory / f"asl-sequences/{number}.pose") for number in range(1, 6)]
    assert [len(list(find_sign_times([recording]))) for recording in recordings] == [3, 3, 4, 4, 3]


@pytest.mark.parametrize("name", ["pro_0185", "pro_0542"])
def test_find_sign_times_matches_annotations_of_real_continuous_signing(real_data_directory, name):
    manifest = read_manifest(real_data_directory / "aec/timed-signs.csv")
    entries = [entry for entry in manifest.entries if entry.path.stem == name]
    times = list(find_sign_times([read_clip(entries[0].path)]))
    assert (np.diff(np.ravel(times)) >= 0).all()
    assert compute_segment_f1([(times, [(entry.start, entry.end) for entry in entries])], 0.5) > 0.5
