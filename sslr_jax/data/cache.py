"""Caches datasets on disk as flat, memory-mapped arrays. An entry that fails its checksums is rebuilt."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from sslr_jax import checksums
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ROW_DTYPE, ClipSet, build_clip_row, encode_missing_as_nan, stack_rows
from sslr_jax.data.dataset import TEXT_FIELDS, Dataset
from sslr_jax.data.records import RecordStream
from sslr_jax.files import compute_fingerprint, get_cache_directory, trim_cache

_FRAMES_FILE = "frames.f32"
_ROWS_FILE = "rows.npy"
_INDEX_FILE = "index.json"
_ENTRY_FILES = (_FRAMES_FILE, _ROWS_FILE, _INDEX_FILE)
_MAX_CACHE_BYTES = 20 << 30


def load_cached_dataset(name: str, state: str, read_source: Callable[[], RecordStream]) -> Dataset:
    """Loads a dataset from the cache, and builds its entry first on a cache miss.

    Args:
      name: the cache key. Each key has at most one entry.
      state: a fingerprint of the source's content. An entry with another state is replaced.
      read_source: reads the clips, and is called only on a cache miss.

    Returns:
      The dataset, whose frames are memory-mapped.
    """
    dataset_directory = get_cache_directory("datasets") / name
    entry_directory = dataset_directory / compute_fingerprint(state, ROW_DTYPE)
    with FileLock(dataset_directory.with_suffix(".lock")):  # concurrent runs build the entry once
        with contextlib.suppress(OSError):
            if all(checksums.is_intact(entry_directory / file_name) for file_name in _ENTRY_FILES):
                dataset = _load_entry(entry_directory)
                if not dataset.problems:  # a clip that could not be read may be readable now
                    os.utime(dataset_directory)
                    return dataset
        shutil.rmtree(dataset_directory, ignore_errors=True)  # including the entries of earlier states
        try:
            _write_entry(entry_directory, read_source())
        except BaseException:
            shutil.rmtree(dataset_directory, ignore_errors=True)  # otherwise a full disk would stay full
            raise
        trim_cache(dataset_directory.parent, _MAX_CACHE_BYTES)
        return _load_entry(entry_directory)


def _write_entry(directory: Path, stream: RecordStream) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    source_rows, texts, clip_rows = [], [], []
    with (directory / _FRAMES_FILE).open("wb") as frames_file:
        for record in stream.records:
            frames_file.write(encode_missing_as_nan(record.clip).tobytes())
            source_rows.append(record.row)
            texts.append(record.text_fields)
            clip_rows.append(build_clip_row(record.clip))
    order = np.argsort(source_rows, kind="stable")
    np.save(directory / _ROWS_FILE, stack_rows(clip_rows)[order])
    index = {**stream.metadata, **{field: [texts[row][field] for row in order] for field in TEXT_FIELDS}}
    (directory / _INDEX_FILE).write_text(json.dumps(index))
    for file_name in _ENTRY_FILES:
        checksums.write_checksum(directory / file_name)


def _load_entry(directory: Path) -> Dataset:
    index = json.loads((directory / _INDEX_FILE).read_bytes())
    frames = np.memmap(directory / _FRAMES_FILE, np.float32, "r").reshape(-1, len(skeleton.JOINTS), 3)
    texts: dict[str, Any] = {field: np.array(index.pop(field), object) for field in TEXT_FIELDS}
    return Dataset(ClipSet(np.asarray(frames), np.load(directory / _ROWS_FILE)), **texts, **index)
