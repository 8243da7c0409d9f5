"""Lists a third-party TensorFlow Datasets (TFDS) dataset, including those of `sign-language-datasets`."""

import contextlib
import functools
import importlib.util
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import arrays
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import SPLIT_NAMES, coerce_to_text, find_role_field
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.data.tables import read_json
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors

if TYPE_CHECKING:
    from tensorflow_datasets.core.features import FeatureConnector

_POSE_FEATURES = ("pose", "poses", "keypoints", "landmarks")
_LABEL_FEATURES = ("label", "gloss", "gloss_id", "text")
# A TFRecord is a header of the payload's length and a checksum, then the payload, then another checksum.
_TFRECORD_LENGTH_BYTES = 8
_TFRECORD_CHECKSUM_BYTES = 4


def check_shards(directory: epath.Path) -> None:
    """Raises `SslrError` unless each shard in `directory` has the example count that `dataset_info.json` states."""
    with wrap_parser_errors(directory / "dataset_info.json"):
        info = json.loads((directory / "dataset_info.json").read_bytes())
        file_format = str(info.get("fileFormat", "tfrecord"))
        counts_by_split = {
            str(split["name"]): list(map(int, split.get("shardLengths", ()))) for split in info["splits"]
        }
    with wrap_read_errors(directory):
        _check_format_support(file_format)
        for split, expected_counts in counts_by_split.items():
            if not expected_counts:
                continue
            actual_counts = [_count_examples(shard) for shard in _list_shards(directory, split, file_format)]
            if actual_counts != expected_counts:
                raise SslrError(
                    f"its shards hold {sum(actual_counts):,} examples, and its dataset_info.json states "
                    f"{sum(expected_counts):,}. Either the copy is incomplete, or TFDS 4.9.10 skipped examples when "
                    "it wrote Parquet files. Prepare it again: for a copy made by sslr_jax, train on its source with "
                    "the same --config.data.prepared_dir."
                )


def _check_format_support(file_format: str) -> None:
    if file_format == "array_record" and not importlib.util.find_spec("array_record"):
        raise SslrError(
            "it is in ArrayRecord files, whose library does not run on Windows or Intel Macs. "
            "On another machine, train on it with --config.data.prepared_dir, and copy that."
        )


def _list_shards[PathType: (Path, epath.Path)](directory: PathType, split: str, file_format: str) -> list[PathType]:
    return sorted(
        path for path in directory.iterdir() if f"-{split}.{file_format}" in path.name and path.name[0] != "."
    )


def _count_examples(shard: epath.Path) -> int:
    if ".tfrecord" in shard.name:
        return sum(1 for _ in _iterate_tfrecord_ranges(Path(shard)))
    if ".parquet" in shard.name:
        from pyarrow import parquet

        with wrap_parser_errors(shard), shard.open("rb") as file:
            return int(parquet.read_metadata(file).num_rows)
    return len(_open_shard(shard, shard.stat().mtime))


def list_tfds(directory: Path) -> DatasetIndex:
    """Lists a prepared TFDS dataset.

    TFDS's reader needs TensorFlow for TFRecord files, and imports any module that a feature names. So the shards are
    read here, and TFDS decodes only the features that are used.

    Args:
      directory: the directory that contains `dataset_info.json`.

    Returns:
      One entry per example, of all splits.

    Raises:
      SslrError: the dataset is damaged or empty, or lacks a readable pose or label feature.
    """
    import tensorflow_datasets as tfds

    if not (directory / "features.json").exists():
        raise SslrError(f"{directory} is damaged: it has a dataset_info.json but no features.json. Prepare it again.")
    check_shards(epath.Path(directory))
    info, schema = read_json(directory / "dataset_info.json"), read_json(directory / "features.json")
    with wrap_parser_errors(directory):
        specs = schema["featuresDict"]["features"] if "featuresDict" in schema else schema["content"]
        pose_key = next((key for key in _POSE_FEATURES if key in specs), None)
        label_key = next((key for key in _LABEL_FEATURES if key in specs), None)
        if not pose_key or not label_key:
            raise SslrError(
                f"its features are {', '.join(specs)}, expected one of {', '.join(_POSE_FEATURES)} "
                f"and one of {', '.join(_LABEL_FEATURES)}. Prepare it with those names."
            )
        signer_key = find_role_field("signer", specs)
        metadata_features = tfds.features.FeaturesDict(
            {key: _build_feature(specs[key]) for key in (label_key, signer_key) if key}
        )
        pose_features = tfds.features.FeaturesDict({pose_key: _build_feature(specs[pose_key])})
        metadata_features.load_metadata(directory, None)
        class_names = list(getattr(metadata_features[label_key], "names", None) or [])
    record_readers: list[Callable[[], bytes]] = []
    entries = []
    with wrap_read_errors(directory):
        for split in info["splits"]:
            for read_record in _iterate_record_readers(directory, split["name"], info.get("fileFormat", "tfrecord")):
                with wrap_parser_errors(directory):
                    example = metadata_features.deserialize_example_np(read_record())
                entries.append(
                    ClipReference(
                        directory,
                        gloss=_decode_label(example[label_key], class_names),
                        split=SPLIT_NAMES.get(split["name"], ""),
                        signer=coerce_to_text(example.get(signer_key)),
                        item_index=len(record_readers),
                    )
                )
                record_readers.append(read_record)
        if not entries:
            raise SslrError("it holds no examples. Prepare it again.")

    def read_recording(entry: ClipReference, context: ReadContext) -> Clip:
        with wrap_parser_errors(directory):
            example = pose_features.deserialize_example_np(record_readers[entry.item_index or 0]())
        return _convert_pose(example[pose_key], context)

    return DatasetIndex(entries, class_names, read_recording=read_recording)


def _build_feature(spec: Mapping[str, Any]) -> FeatureConnector:
    """Builds a feature from its `spec` in `features.json`, importing no module outside TFDS."""
    import tensorflow_datasets as tfds

    if (spec.get("pythonClassName") or spec["type"]).endswith(".PoseFeature"):  # pose-format's body, as three tensors
        shape = tuple((json.loads(spec["jsonFeature"]["json"]) if "jsonFeature" in spec else spec["content"])["shape"])
        create_tensor = functools.partial(tfds.features.Tensor, dtype=np.float32)
        return tfds.features.FeaturesDict(
            {"data": create_tensor(shape=shape), "conf": create_tensor(shape=shape[:3]), "fps": np.int32}
        )
    if match := re.search(r'"(?:pythonClassName|type)": "(?!tensorflow_datasets\.)([\w.]+)"', json.dumps(spec)):
        raise SslrError(f"it has a feature of the class {match[1]}, expected a TFDS class. Save it as a Tensor.")
    return tfds.features.FeatureConnector.from_json(spec)


def _iterate_record_readers(directory: Path, split: str, file_format: str) -> Iterator[Callable[[], bytes]]:
    """Yields, for each example of `split`, a function that reads its serialised record."""
    for shard in _list_shards(directory, split, file_format):
        if file_format == "tfrecord":
            for offset, length in _iterate_tfrecord_ranges(shard):
                yield functools.partial(_read_byte_range, shard, offset, length)
        else:
            for index in range(len(_open_shard(shard, shard.stat().st_ctime))):
                yield functools.partial(_read_record, shard, index)


def _read_record(shard: Path, index: int) -> bytes:
    return bytes(_open_shard(shard, shard.stat().st_ctime)[index])


@functools.lru_cache(maxsize=1)
def _open_shard(shard: os.PathLike[str], change_time: float) -> Sequence[bytes]:
    """Returns the records of a Parquet or ArrayRecord file. `change_time` only invalidates the cache."""
    if ".parquet" in Path(shard).name:
        from pyarrow import parquet

        with wrap_parser_errors(shard):
            return parquet.read_table(shard).column(0).to_pylist()
    if ".array_record" in Path(shard).name:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        with wrap_parser_errors(shard):
            return ArrayRecordDataSource([str(shard)])
    raise SslrError("only TFRecord, Parquet and ArrayRecord files are read. Convert it with `tfds convert_format`.")


def _iterate_tfrecord_ranges(shard: Path) -> Iterator[tuple[int, int]]:
    """Yields the offset and length in bytes of each record's payload."""
    offset, file_size = 0, shard.stat().st_size
    while offset < file_size:
        length = int.from_bytes(_read_byte_range(shard, offset, _TFRECORD_LENGTH_BYTES), "little")
        payload_offset = offset + _TFRECORD_LENGTH_BYTES + _TFRECORD_CHECKSUM_BYTES
        offset = payload_offset + length + _TFRECORD_CHECKSUM_BYTES
        if offset > file_size:
            raise SslrError(f"{shard.name} is truncated. Prepare the dataset again.")
        yield payload_offset, length


def _read_byte_range(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _decode_label(value: bytes | str | int, class_names: list[str]) -> str:
    """Returns the text of a label, which may be an index into `class_names`. A negative index is no label."""
    if not isinstance(value, bytes | str):
        with contextlib.suppress(IndexError):
            return "" if value < 0 else class_names[value]
    return coerce_to_text(value)


def _convert_pose(pose: Mapping[str, np.ndarray] | np.ndarray, context: ReadContext) -> Clip:
    if isinstance(pose, Mapping):  # pose-format's body: data, conf and fps
        points, scores = np.asarray(pose["data"]), np.asarray(pose.get("conf", 1))[..., None]
        if points.shape[-1] == 2 and "conf" in pose:  # OpenPose's scores identify an undetected hand
            points = np.concatenate([points, scores], -1)
        return arrays.convert_array(points * (scores > 0), context, float(pose.get("fps", 0)))
    return arrays.convert_array(np.asarray(pose), context)
