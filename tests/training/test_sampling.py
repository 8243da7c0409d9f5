import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax.data.batches import Batcher, SegmentTable
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.settings import SslSettings, TrainSettings
from sslr_jax.training.sampling import LabeledRows, Sampler, count_cycle_steps

CLIPS = ClipSet.from_features([np.zeros((1 + row % 40, 1), np.float32) for row in range(200)])
BATCHER = Batcher(CLIPS, SegmentTable.from_frame_ranges(CLIPS, 0, CLIPS.rows["length"], 64))


def create_sampler(
    labeled_count, pool_count, *, seed=0, cycle=1, train=TrainSettings(batch_size=10), ssl=SslSettings()
):
    """A row's label is the row plus 1,000."""
    labeled, pool = np.split(np.arange(labeled_count + pool_count), [labeled_count])
    labeled_rows, pool_rows = LabeledRows(labeled, labeled + 1000), LabeledRows(pool, pool + 1000)
    return Sampler(BATCHER, labeled_rows, pool_rows, seed=seed, cycle=cycle, train=train, ssl=ssl)


def sample_epoch(sampler, epoch=0):
    steps = range(epoch * sampler.steps_per_epoch, (epoch + 1) * sampler.steps_per_epoch)
    return np.concatenate([sampler.sample_batch(step)[0] for step in steps])


@given(st.integers(1, 50), st.integers(0, 150), st.integers(1, 16))
def test_sampler_shows_each_clip_once_per_epoch(labeled_count, pool_count, batch_size):
    train, ssl = TrainSettings(batch_size=batch_size), SslSettings(epochs=3)
    sampler = create_sampler(labeled_count, pool_count, train=train, ssl=ssl)
    assert sampler.step_count == 3 * sampler.steps_per_epoch
    assert sorted(sample_epoch(sampler, 2)) == list(range(labeled_count + pool_count))


@given(st.integers(1, 50), st.integers(0, 150), st.integers(0, 99))
def test_sampler_fills_each_batch_with_matching_labels(labeled_count, pool_count, step):
    rows, labels, seeds = create_sampler(labeled_count, pool_count).sample_batch(step)
    assert len(rows) == len(set(seeds)) == 10
    np.testing.assert_array_equal(labels, rows + 1000)


def test_sampler_depends_only_on_seed_cycle_and_step():
    sampler = create_sampler(20, 100)
    batches = [sampler.sample_batch(step) for step in range(40)]
    np.testing.assert_equal(create_sampler(20, 100).sample_batch(39), batches[39])
    for other in (create_sampler(20, 100, seed=1), create_sampler(20, 100, cycle=2)):
        assert not np.array_equal(other.sample_batch(39)[0], batches[39][0])
    assert not np.array_equal(sample_epoch(sampler, 0), sample_epoch(sampler, 1))


def test_sampler_repeats_true_labels_to_their_fraction():
    counts = collections.Counter(sample_epoch(create_sampler(10, 130, ssl=SslSettings(labeled_share=0.35))))
    assert {counts[row] for row in range(10)} == {7}  # 70 of 200
    assert {counts[row] for row in range(10, 140)} == {1}


@pytest.mark.parametrize(
    ("train", "ssl", "cycle", "expected_count"),
    [
        (TrainSettings(), SslSettings(), 0, 960),  # 3072 × √400 / 64
        (TrainSettings(effort=2), SslSettings(), 0, 1920),
        (TrainSettings(exposure_per_label=128), SslSettings(), 0, 160),  # 128 × 4 labels per class × √400 / 64
        (TrainSettings(steps=5), SslSettings(), 0, 5),
        (TrainSettings(steps=5, epochs=2), SslSettings(), 0, 14),
        (TrainSettings(steps=5, effort=2), SslSettings(), 1, 120),  # 384 × √400 / 64
        (TrainSettings(), SslSettings(epochs=3), 1, 21),
    ],
)
def test_count_cycle_steps_follows_the_settings(train, ssl, cycle, expected_count):
    assert count_cycle_steps(train, ssl, cycle, clip_count=400, class_count=100) == expected_count
