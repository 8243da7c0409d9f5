"""The portable form of a dataset: a TensorFlow Datasets (TFDS) dataset. TensorFlow is not needed.

It is written as Parquet, which every platform reads. Only this module and `sources/tfds.py` import TFDS, on first use.
`_build_features` is the schema of its examples, and `_encode_metadata` that of its `metadata.json`.
"""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from sslr_jax import migrations
from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.records import ClipRecord, DatasetMetadata, RecordStream
from sslr_jax.data.sources.tfds import check_shards
from sslr_jax.errors import SslrError, wrap_parser_errors
from sslr_jax.files import create_path_lock
from sslr_jax.logs import create_progress_bar

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder
    from tensorflow_datasets.core.features import FeaturesDict

NAME = "sign_clips"
VERSION = "1.0.0"
_INFO_FILE = "dataset_info.json"
# One TFDS split contains every clip, since a run's settings decide which clips are for training.
_SPLIT = "clips"
_CLIPS_PER_SHARD = 4096
# In a copy without the metadata key `model_glosses`, only these notes show that its labels came from `sslr spot`.


def _build_features() -> FeaturesDict:
    from tensorflow_datasets import features

    joint_count = len(skeleton.JOINTS)
    return features.FeaturesDict(
        {
            "row": np.int64,
            "points": features.Tensor(shape=(None, joint_count, 3), dtype=np.float32, encoding="bytes"),
            "mask": features.Tensor(shape=(None, joint_count), dtype=np.bool_, encoding="bytes"),
            "size": features.Tensor(shape=(2,), dtype=np.float32),
            "fps": np.float32,
            "name": features.Text(),
            "gloss": features.Text(),
            "split": features.Text(),
            "signer": features.Text(),
        }
    )


def _get_text_fields(dataset: Dataset, row: int) -> dict[str, str]:
    return {
        "name": dataset.name[row],
        "gloss": dataset.gloss[row],
        "split": dataset.split[row],
        "signer": dataset.signer[row],
    }


def _encode_example(dataset: Dataset, row: int) -> dict[str, Any]:
    clip = dataset.clips.get_clip(row)
    clip_fields = {"points": clip.points, "mask": clip.mask, "size": clip.size, "fps": clip.fps}
    return {"row": row, **clip_fields, **_get_text_fields(dataset, row)}


def _decode_example(example: Mapping[str, Any]) -> ClipRecord:
    clip = Clip(example["points"], example["mask"], tuple(example["size"]), float(example["fps"]))
    text_fields = {key: example[key].decode() for key in ("name", "gloss", "split", "signer")}
    return ClipRecord(int(example["row"]), text_fields, clip)


def _encode_metadata(dataset: Dataset) -> dict[str, Any]:
    return {
        "joints": skeleton.JOINTS,
        "glosses": dataset.glosses,
        "notes": dataset.notes,
        "problems": dataset.problems,
        "corpus": dataset.corpus,
        "videos": dataset.videos,
        "model_glosses": dataset.model_glosses,
    }


def _decode_metadata(stored: Mapping[str, Any]) -> DatasetMetadata:
    return DatasetMetadata(
        glosses=stored["glosses"],
        notes=stored["notes"],
        problems=stored["problems"],
        corpus=stored["corpus"],
        videos=stored["videos"],
        model_glosses=stored["model_glosses"],
    )


def _is_valid_metadata(stored: Mapping[str, Any]) -> bool:
    lists = [stored.get(key) for key in ("glosses", "notes", "problems")]
    has_lists = all(isinstance(texts, list) and all(isinstance(text, str) for text in texts) for texts in lists)
    has_mappings = all(isinstance(stored.get(key, {}), dict) for key in ("videos", "model_glosses"))
    return has_lists and has_mappings and "corpus" in stored


def is_prepared(source: str) -> bool:
    """Returns whether `source` is the directory of a prepared dataset."""
    info_path = epath.Path(source) / _INFO_FILE
    with wrap_parser_errors(info_path):
        return info_path.exists() and json.loads(info_path.read_bytes()).get("name") == NAME


def write_prepared_dataset(dataset: Dataset, prepared_dir: epath.Path, state: str) -> None:
    """Writes `dataset` to `prepared_dir/state/NAME/VERSION`, unless a complete copy is there.

    It also rewrites any truncated copy of the same clips under another state.
    """
    directory = prepared_dir / state / NAME / VERSION
    with create_path_lock(directory):  # the runs of a study start concurrently
        for other in prepared_dir.glob(f"*/{NAME}/{VERSION}") if prepared_dir.exists() else ():
            if other != directory and not _is_complete(other) and _is_truncated_copy(other, dataset):
                _write_directory(dataset, other)
        if not _is_complete(directory):
            _write_directory(dataset, directory)


def open_record_stream(directory: epath.Path, fps: float = 0.0) -> RecordStream:
    """Opens a prepared dataset for reading.

    Args:
      directory: the dataset's directory, which has passed `check_shards`.
      fps: the frame rate of clips that state none.

    Returns:
      Its metadata, and a lazy iterator over its clips.

    Raises:
      SslrError: if the dataset is damaged, or has a newer major version.
    """
    builder = _open_builder(directory)
    metadata, upgrade_text_fields = migrations.upgrade_prepared_dataset(builder.info.metadata)
    records = (
        record._replace(text_fields=upgrade_text_fields(record.text_fields), clip=record.clip.with_default_fps(fps))
        for record in _iterate_records(builder, directory)
    )
    return RecordStream(_decode_metadata(metadata), iter(create_progress_bar(records, "Reading", unit="clip")))


def _is_complete(directory: epath.Path) -> bool:
    try:
        check_shards(directory)
    except SslrError:
        return False
    return True


def _is_truncated_copy(directory: epath.Path, dataset: Dataset) -> bool:
    """Returns whether `directory` declares the clip count of `dataset`, and each clip in it equals that row's."""
    try:
        builder = _open_builder(directory)
        return builder.info.splits[_SPLIT].num_examples == len(dataset) and all(
            text_fields == _get_text_fields(dataset, row)
            and clip.compute_digest() == dataset.clips.get_clip(row).compute_digest()
            for row, text_fields, clip in _iterate_records(builder, directory)
        )
    except SslrError:
        return False


def _write_directory(dataset: Dataset, directory: epath.Path) -> None:
    """Writes the shards directly, since TFDS's builders need TensorFlow above 1 GB, and look the name up online."""
    import tensorflow_datasets as tfds

    features = _build_features()
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _INFO_FILE).unlink(missing_ok=True)  # TFDS writes it last, so it marks a complete copy
    shards = np.split(np.arange(len(dataset)), range(_CLIPS_PER_SHARD, len(dataset), _CLIPS_PER_SHARD))
    paths = [directory / f"{NAME}-{_SPLIT}.parquet-{index:05}-of-{len(shards):05}" for index in range(len(shards))]
    adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[tfds.core.FileFormat.PARQUET]
    for rows, path in zip(shards, paths, strict=True):
        # A list, since TFDS 4.9.10 skips most items of an iterator that yields more than 100.
        examples = [(row, features.serialize_example(_encode_example(dataset, row))) for row in rows.tolist()]
        adapter.write_examples(path, examples)
    tfds.folder_dataset.write_metadata(
        data_dir=directory,
        features=features,
        split_infos=[tfds.core.SplitInfo(_SPLIT, list(map(len, shards)), sum(path.stat().length for path in paths))],
        check_data=False,
        metadata=tfds.core.MetadataDict(_encode_metadata(dataset)),
        disable_shuffling=True,
    )


def _open_builder(directory: epath.Path) -> DatasetBuilder:
    import tensorflow_datasets as tfds

    with wrap_parser_errors(directory):
        builder = tfds.builder_from_directory(directory)
        if builder.version.major > int(VERSION.partition(".")[0]):
            raise SslrError(
                f"it has version {builder.version}, expected {VERSION}, so it was prepared by a newer sslr_jax. "
                "Upgrade the package."
            )
        if not (_is_valid_metadata(builder.info.metadata) and builder.info.splits[_SPLIT].num_examples):
            raise SslrError("its metadata.json or dataset_info.json is incomplete. Prepare it again.")
        return builder


def _iterate_records(builder: DatasetBuilder, directory: epath.Path) -> Iterator[ClipRecord]:
    with wrap_parser_errors(directory):
        # One shard at a time, since TFDS loads all the Parquet files of a data source into memory.
        for shard_index in range(builder.info.splits[_SPLIT].num_shards):
            for example in builder.as_data_source(f"{_SPLIT}[{shard_index}shard]"):
                yield _decode_example(example)
