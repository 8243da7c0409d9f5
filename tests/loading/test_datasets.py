import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from sslr_jax import Clip, SslrError, read_clip
from sslr_jax.data import prepared, sources
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.loading import datasets
from sslr_jax.loading.datasets import open_dataset, open_dataset_from_settings, open_indexed_dataset
from sslr_jax.settings import DataSettings
from sslr_jax.testing import convert_to_array, write_clip, write_spoter_csv, write_table
from tests.helpers import TINY_OVERRIDES, write_dataset


@pytest.fixture
def manifest_path(tmp_path):
    return write_table(tmp_path / "m.csv", write_dataset(tmp_path))


def test_open_dataset_reads_clips_once_until_source_changes(manifest_path, monkeypatch):
    read_spy = mock.Mock(wraps=datasets.read_indexed_clips)
    monkeypatch.setattr(datasets, "read_indexed_clips", read_spy)
    original = open_dataset(str(manifest_path))
    assert original.glosses == ["book", "drink", "go"]
    expected_clip = read_clip(manifest_path.parent / "g1/1.pose")
    np.testing.assert_array_equal(original.clips.get_clip(6).points, expected_clip.points)
    open_dataset(str(manifest_path))
    assert read_spy.call_count == 1
    write_clip(synthetic.generate_clip(9, 9), manifest_path.parent / "g1/1")
    is_changed = open_dataset(str(manifest_path)).clips.rows["digest"] != original.clips.rows["digest"]
    assert np.flatnonzero(is_changed).tolist() == [6]
    manifest_path.write_text(manifest_path.read_text().replace("drink", "tea"))
    assert open_dataset(str(manifest_path)).glosses[1] == "tea"


def test_open_dataset_logs_notes_unless_opened_from_settings(caplog):
    dataset = open_dataset_from_settings(DataSettings("synthetic:2x5"), None)
    assert dataset.notes
    assert caplog.messages == []
    open_dataset("synthetic:2x5")
    assert caplog.messages == dataset.notes


@pytest.mark.skipif(sys.platform == "win32", reason="the fingerprint holds the type name of a path")
def test_open_indexed_dataset_keeps_fingerprint_that_names_prepared_directories():
    video = ClipReference(Path("/absent/a.mp4"), start=1.0)
    reference = ClipReference(Path("/absent/a.pose"), "book", "train", "ann", 0.0, 0.5, 2, video, 25.0)
    references = [reference._replace(extra_cells=(("notes", "x"),))]
    index = DatasetIndex(references, read_recording=lambda *_: synthetic.generate_clip(0, 0))
    _, fingerprint = open_indexed_dataset("pinned", index, "", "variant", strict=False)
    assert fingerprint == "129bc4b2cac18eed"


def test_prepared_copy_opens_in_tfds_after_source_is_deleted(manifest_path, tmp_path_factory):
    import tensorflow_datasets as tfds

    prepared_directory = tmp_path_factory.mktemp("prepared")
    original = open_dataset(str(manifest_path), prepared_dir=str(prepared_directory))
    [copy_directory] = prepared_directory.glob("*/sign_clips/1.0.0")
    shutil.rmtree(manifest_path.parent)
    assert tfds.builder_from_directory(copy_directory).as_data_source("clips")[0]["gloss"] == b"book"
    np.testing.assert_array_equal(open_dataset(str(copy_directory)).clips.frames, original.clips.frames)


def test_prepared_copy_keeps_clip_order_across_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(prepared, "_CLIPS_PER_SHARD", 4)
    original = open_dataset("synthetic:3x3", prepared_dir=str(tmp_path))
    [copy_directory] = tmp_path.glob("*/*/*")
    copy = open_dataset(str(copy_directory))
    assert len(list(copy_directory.glob("*.parquet-*"))) == 3
    np.testing.assert_array_equal(copy.clips.rows, original.clips.rows)
    assert list(copy.name) == list(original.name)
    assert copy.glosses == original.glosses
    assert copy.notes == original.notes


@pytest.mark.slow
def test_training_and_prepared_copy_work_without_array_record(manifest_path, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")  # as in this process, to reuse other tests' compiled programs
    code = f"""import sys
sys.modules["array_record"] = None  # as on Windows
from pathlib import Path
from sslr_jax import load_settings, runtime, train
from sslr_jax.loading.datasets import open_dataset
runtime.tune_process()
train(load_settings("custom", {TINY_OVERRIDES | {"train.steps": 1, "ssl.cycles": 0}}), "run")
open_dataset({str(manifest_path)!r})
assert not {{"tensorflow_datasets", "mediapipe", "tensorflow"}} & set(sys.modules)
open_dataset({str(manifest_path)!r}, prepared_dir="prepared")
assert len(open_dataset(str(next(Path("prepared").glob("*/*/*"))))) == 15"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_open_dataset_raises_for_unreadable_clips_only_when_strict(manifest_path):
    (manifest_path.parent / "g0/1.pose").write_text("<html>")
    with pytest.raises(SslrError, match=r"1\.pose is damaged"):
        open_dataset(str(manifest_path))
    (manifest_path.parent / "g0/2.pose").unlink()
    with pytest.raises(SslrError, match=r"2\.pose does not exist"):
        open_dataset(str(manifest_path))
    dataset = open_dataset(str(manifest_path), strict=False)
    assert len(dataset) == 13
    assert len(dataset.problems) == 2


def test_open_dataset_reads_time_ranges_of_one_recording(tmp_path):
    first, second = synthetic.generate_clip(0, 0), synthetic.generate_clip(1, 0)
    points, mask = np.concatenate([first.points, second.points]), np.concatenate([first.mask, second.mask])
    write_clip(Clip(points, mask, first.size, 25), tmp_path / "long")
    boundary_seconds = len(first) / 25
    rows = [("path", "start", "end"), ("long.pose", boundary_seconds, ""), ("long.pose", 0, boundary_seconds)]
    clips = open_dataset(str(write_table(tmp_path / "m.csv", rows))).clips
    np.testing.assert_allclose(clips.get_clip(0).points, second.points, atol=1e-6)
    np.testing.assert_allclose(clips.get_clip(1).points, first.points, atol=1e-6)


def test_open_dataset_infers_glosses_and_splits_from_directories_with_mixed_layouts(tmp_path):
    layouts_by_name = {"train/a/1": "pose", "train/a/2": "frames", "test/train/3": "openpose", "unlabelled/4": "133"}
    for name, layout in layouts_by_name.items():
        write_clip(synthetic.generate_clip(0, 0), tmp_path / name, layout)
    (tmp_path / "train/a/._1.pose").write_text("macOS metadata")
    dataset = open_dataset(str(tmp_path))
    assert list(dataset.gloss) == ["train", "a", "a", ""]
    assert list(dataset.split) == ["test", "train", "train", ""]
    assert open_dataset(str(tmp_path / "test")).glosses == ["train"]


def test_open_dataset_raises_when_gloss_directory_is_ambiguous(tmp_path):
    write_clip(synthetic.generate_clip(0, 0), tmp_path / "ann/book/1")
    with pytest.raises(SslrError, match="could be 'ann' or 'book'"):
        open_dataset(str(tmp_path))


def test_open_dataset_merges_glosses_of_sources_unless_separated(manifest_path):
    source = f"{manifest_path},synthetic:2x5,{manifest_path}"
    assert open_dataset(source).glosses == ["book", "drink", "go", "sign-0", "sign-1"]
    separated = open_dataset(source, separate_glosses=True)
    assert len(separated.glosses) == 8
    np.testing.assert_array_equal(separated.clips.get_clip(15).points, synthetic.generate_clip(0, 0).points)


@pytest.mark.parametrize("first_label", [0, 1])
def test_download_wlasl100_states_license_and_downloads_once(http_server, caplog, first_label):
    served_directory, url, requests = http_server
    labels = [first_label + 10, first_label + 2, first_label]
    for take, split in enumerate(("train", "val", "test")):
        clips = [synthetic.generate_clip(sign_number, take) for sign_number in range(3)]
        write_spoter_csv(served_directory / f"WLASL100_{split}_25fps.csv", clips, labels)
    dataset = open_dataset(str(sources.download_wlasl100(url)))
    sources.download_wlasl100(url)
    assert caplog.messages[0].startswith(
        "Using WLASL-100 as released with SPOTER (Boháček and Hrúz, 2022) under CC BY-NC"
    )
    assert len(requests) == 3
    assert "CC BY-NC" in sources.get_dataset_terms(DataSettings("a copy"), dataset.name)
    assert dataset.glosses == [str(first_label + offset) for offset in (0, 2, 10)]
    assert sorted(dataset.split) == ["test"] * 3 + ["train"] * 3 + ["val"] * 3


@pytest.mark.parametrize("page", [None, "<html>Log in</html>"])
def test_download_wlasl100_lists_files_to_fetch_when_it_fails(http_server, page, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    served_directory, url, _ = http_server
    if page:
        (served_directory / "WLASL100_train_25fps.csv").write_text(page)
    with pytest.raises(SslrError, match=r"(?s)--config\.data\.path=DIRECTORY.*WLASL100_test_25fps\.csv"):
        sources.download_wlasl100(url)


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_open_dataset_reads_any_tfds_dataset_with_pose_and_label(tmp_path, file_format):
    import tensorflow_datasets as tfds

    class ThirdPartyBuilder(tfds.core.GeneratorBasedBuilder):
        name = f"third_party_{file_format}"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            pose = tfds.features.Tensor(shape=(None, 75, 3), dtype=np.float32)
            features = tfds.features.FeaturesDict({"pose": pose, "label": tfds.features.ClassLabel(names=["b", "a"])})
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, _):
            return {split: self._generate_examples() for split in ("train", "validation")}

        def _generate_examples(self):
            for label in range(2):
                yield label, {"pose": convert_to_array(synthetic.generate_clip(label, 0), "75"), "label": label}

    with mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True):  # or TFDS looks the name up online
        builder = ThirdPartyBuilder(data_dir=tmp_path, file_format=file_format)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    dataset = open_dataset(str(builder.data_dir))
    assert dataset.glosses == ["b", "a"]
    assert list(dataset.split) == ["train", "train", "val", "val"]
    np.testing.assert_array_equal(dataset.clips.get_clip(1).points, synthetic.generate_clip(1, 0).points)


def test_open_dataset_reads_tfrecord_with_pose_feature_of_sign_language_datasets(tmp_path):
    from tensorboardX.record_writer import RecordWriter
    from tensorflow_datasets.proto import tf_example_pb2

    text = {"pythonClassName": "tensorflow_datasets.core.features.text_feature.Text", "text": {}}
    pose = {
        "pythonClassName": "sign_language_datasets.utils.features.pose_feature.PoseFeature",
        "jsonFeature": {"json": json.dumps({"shape": [None, 1, 576, 3], "encoding_format": "pose"})},
    }
    features = {"featuresDict": {"features": {"id": text, "text": text, "signer_id": text, "pose": pose}}}
    (tmp_path / "features.json").write_text(json.dumps(features))
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "asl_citizen", "splits": [{"name": "validation"}]}))
    expected, example = synthetic.generate_clip(1, 0), tf_example_pb2.Example()
    values = convert_to_array(expected, "543")
    values = np.concatenate([values, values[:, :33] - 0.5], 1) * (640, 480, 1)  # with the body's world coordinates
    example.features.feature["pose/data"].float_list.value.extend(values.ravel())
    example.features.feature["pose/conf"].float_list.value.extend((values[..., 0] != 0).ravel().astype(float))
    example.features.feature["pose/fps"].int64_list.value.append(30)
    for name, value in {"id": b"1", "text": b"BOOK", "signer_id": b"P7"}.items():
        example.features.feature[name].bytes_list.value.append(value)
    writer = RecordWriter(str(tmp_path / "asl_citizen-validation.tfrecord-00000-of-00001"))
    for _ in range(2):
        writer.write(example.SerializeToString())
    writer.close()
    dataset = open_dataset(str(tmp_path))
    assert list(dataset.gloss) == ["BOOK"] * 2
    assert list(dataset.split) == ["val"] * 2
    assert list(dataset.signer) == ["P7"] * 2
    clip = dataset.clips.get_clip(1)
    np.testing.assert_allclose(clip.points[..., :2] * clip.size, expected.points[..., :2] * expected.size, atol=1e-3)


@pytest.mark.parametrize("content", ["{", "[]", '{"name": "sign_clips"}', '{"name": "other"}'])
def test_open_dataset_raises_for_damaged_dataset_info(tmp_path, content):
    (tmp_path / "dataset_info.json").write_text(content)
    with pytest.raises(SslrError, match="is damaged"):
        open_dataset(str(tmp_path))
