"""Known datasets, listed from their published index files."""

import json
import shutil

import numpy as np
import pytest

from sslr_jax import SslrError
from sslr_jax.data.sources import list_source, synthetic
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import convert_to_array, write_table


def create_and_list_corpus(samples_directory, root, index_names, clip_paths):
    """Copies index files to `root` and creates empty clips. Returns the index and its (gloss, split, signer) rows."""
    for name in index_names:
        shutil.copyfile(samples_directory / "indexes" / name, root / name.split("/")[1])
    for path in clip_paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    dataset_index = list_source(str(root), prefer_video=True)
    return dataset_index, [(entry.gloss, entry.split, entry.signer) for entry in dataset_index.entries]


def test_list_wlasl_counts_missing_videos(samples_directory, tmp_path):
    dataset_index, rows = create_and_list_corpus(
        samples_directory, tmp_path, ["wlasl/WLASL_v0.3.json"], ["videos/69241.mp4", "videos/05237.mp4"]
    )
    assert rows[0] == ("book", "train", "118")
    assert dataset_index.glosses[:3] == ["book", "drink", "computer"]
    assert dataset_index.notes[0].startswith("2,036 of the 2,038 clips")


def test_list_wlasl_reads_subset_index(samples_directory, tmp_path):
    index_names = ["wlasl/nslt_100.json", "wlasl/wlasl_class_list.txt"]
    with pytest.raises(SslrError, match="none of its clips"):
        create_and_list_corpus(samples_directory, tmp_path, index_names, [])
    dataset_index, rows = create_and_list_corpus(samples_directory, tmp_path, index_names, ["69241.mp4"])
    assert rows == [("book", "train", "")]
    assert len(dataset_index.glosses) == 100


def test_list_karsl_reads_videos_frames_and_nested_signer_directory(samples_directory, tmp_path):
    clip_paths = ["01/test/0072/a.mp4", "02/02/train/0071/b/1.jpg", "02/02/train/0071/b/2.jpg"]
    dataset_index, rows = create_and_list_corpus(
        samples_directory, tmp_path, ["karsl/KARSL-502_Labels.xlsx"], clip_paths
    )
    assert rows == [("جمجة", "test", "01"), ("هيكل عظمي", "train", "02")]
    assert dataset_index.glosses == ["هيكل عظمي", "جمجة"]


def test_list_slr500_splits_by_signer(samples_directory, tmp_path):
    _, rows = create_and_list_corpus(
        samples_directory,
        tmp_path,
        ["slr500/gloss_label.txt"],
        [f"001/P{signer}_01_01_0._color.mp4" for signer in (36, 37)],
    )
    assert rows == [("前途", "train", "36"), ("前途", "test", "37")]


def test_list_gsl_reads_split_and_signer_from_names(samples_directory, tmp_path):
    clip_paths = ["health1_signer3_rep1_glosses/glosses0001/frame_0000.jpg"]
    _, rows = create_and_list_corpus(samples_directory, tmp_path, ["gsl/val_greek_iso.csv"], clip_paths)
    assert rows == [("ΕΓΩ(1)", "val", "3")]


@pytest.mark.parametrize("pose_directory", ["poses", "poses_raw"])
def test_list_lsfb_concatenates_pose_and_hand_arrays(tmp_path, pose_directory):
    clip = synthetic.generate_clip(0, 0)
    for part, values in zip(
        ("pose", "left_hand", "right_hand"), np.split(convert_to_array(clip, "75"), [33, 54], 1), strict=True
    ):
        (tmp_path / pose_directory / part).mkdir(parents=True)
        np.save(tmp_path / pose_directory / part / "x.npy", values)
    (tmp_path / "metadata/splits").mkdir(parents=True)
    (tmp_path / "metadata/splits/test.json").write_text(json.dumps(["x", "y"]))
    rows = [("id", "sign", "signer", "start", "end"), ("x", "OUI", "S1", 9000, 9500), ("y", "NON", "S1", 1, 2)]
    write_table(tmp_path / "instances.csv", rows)
    dataset = open_dataset(str(tmp_path))
    assert list(dataset.gloss) == ["OUI"]
    assert list(dataset.split) == ["test"]
    assert dataset.notes[0].startswith("1 of the 2")
    np.testing.assert_array_equal(dataset.clips.get_clip(0).points, clip.points)
