import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Clip
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import compute_clip_hashes, compute_seen_mask
from sslr_jax.data.diagnostics import diagnose_dataset
from sslr_jax.data.sources import synthetic
from sslr_jax.data.splits import create_partition
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.settings import DataSettings
from sslr_jax.testing import write_clip, write_table
from tests.helpers import write_dataset


def build_dataset(clips, names):
    gloss, split, signer = (np.full(len(names), text, object) for text in ("go", "", "ann"))
    return Dataset(ClipSet.from_clips(clips), np.array(names, object), gloss, split, signer, ["go"])


def find_seen_clips(seen_dataset, dataset):
    """Returns whether each clip of `dataset` duplicates one of `seen_dataset`."""
    seen_hashes = compute_clip_hashes(seen_dataset, np.arange(len(seen_dataset)))
    return compute_seen_mask(dataset, np.arange(len(dataset)), seen_hashes).tolist()


def generate_takes(first_take, count):
    return [synthetic.generate_clip(0, take) for take in range(first_take, first_take + count)]


@given(st.integers(0, 999), st.floats(0, 0.25), st.floats(0.75, 1), st.sampled_from([1, 640, 0.3]))
def test_seen_mask_matches_trimmed_and_scaled_copy_but_not_other_take(take, start, end, scale):
    clip, other_take = generate_takes(take, 2)
    frames = slice(int(start * len(clip)), int(end * len(clip)))
    trimmed = Clip(clip.points[frames] * np.float32(scale), clip.mask[frames])
    for seen, copy in ((clip, trimmed), (trimmed, clip)):
        dataset = build_dataset([copy, other_take], ["b", "c"])
        assert find_seen_clips(build_dataset([seen], ["a"]), dataset) == [True, False]


@pytest.mark.parametrize("template", ["{day}/go/{take}.pose", "{day}/go/{take:04}.pose", "{day}/go_take{take}.npy"])
def test_seen_mask_ignores_equal_take_numbers_in_other_directory(template):
    monday, tuesday = (
        build_dataset(generate_takes(first_take, 3), [template.format(day=day, take=take) for take in (1, 2, 3)])
        for day, first_take in (("monday", 0), ("tuesday", 3))
    )
    assert not any(find_seen_clips(monday, tuesday))


def test_seen_mask_matches_other_extraction_by_video_identifier():
    seen_dataset = build_dataset(generate_takes(0, 2), ["a/05741.pose", "a/62160.pose"])
    dataset = build_dataset(generate_takes(2, 2), ["b/05741.npy", "b/62161.npy"])
    assert find_seen_clips(seen_dataset, dataset) == [True, False]


def test_seen_mask_matches_overlapping_time_ranges_with_different_keypoints():
    seen_dataset = build_dataset(generate_takes(0, 1), ["story.pose#t=1,2"])
    names = ["story.pose#t=1.5,3", "story.pose#t=2,3", "story.pose", "other.pose#t=1,2", "extracted.pose"]
    videos = {"extracted.pose": "story.pose#t=0,1.6"}
    dataset = dataclasses.replace(build_dataset(generate_takes(1, 5), names), videos=videos)
    assert find_seen_clips(seen_dataset, dataset) == [True, False, True, False, True]


def test_partition_excludes_near_copy_of_test_clip_but_not_clips_that_share_untimed_video(tmp_path):
    header, *rows = write_dataset(tmp_path)
    clip = synthetic.generate_clip(0, 4)
    write_clip(Clip(np.delete(clip.points, 9, 0), np.delete(clip.mask, 9, 0), clip.size, 25), tmp_path / "copy")
    rows = [[*row, "session.mp4"] for row in [*rows, ["copy.pose", "", "", ""]]]
    dataset = open_dataset(str(write_table(tmp_path / "m.csv", [[*header, "video"], *rows])))
    partition = create_partition(dataset, DataSettings(), 0)
    assert len(partition.labeled_rows) == 9
    assert len(partition.unlabeled_rows) == 0
    assert diagnose_dataset(dataset).overlapping_groups == [[15, 4]]
    assert len(create_partition(dataset, DataSettings(copies="identical"), 0).unlabeled_rows) == 1
