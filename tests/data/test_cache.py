import errno
import os
from pathlib import Path

import numpy as np
import pytest

from sslr_jax import SslrError
from sslr_jax.data import cache
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import write_table
from tests.helpers import write_dataset


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("SSLR_CACHE", str(tmp_path / "cache"))
    return str(write_table(tmp_path / "m.csv", write_dataset(tmp_path, take_count=2)))


@pytest.mark.parametrize("file_name", ["frames.f32", "rows.npy", "index.json", ".frames.f32.crc32"])
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))], ids=["truncated", "zeroed"]
)
def test_cache_rebuilds_entry_with_corrupt_file(manifest, tmp_path, file_name, corrupt):
    expected = open_dataset(manifest).clips.frames.copy()
    [path] = tmp_path.glob(f"cache/datasets/*/*/{file_name}")
    path.write_bytes(corrupt(path.read_bytes()))
    np.testing.assert_array_equal(open_dataset(manifest).clips.frames, expected)


def test_cache_rebuilds_entry_after_transient_read_error(manifest, monkeypatch):
    def fail_for_one_clip(path, read_bytes=Path.read_bytes):
        if path.match("g1/0.pose"):
            raise OSError(errno.EIO, "")
        return read_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", fail_for_one_clip)
        with pytest.raises(SslrError, match=r"0\.pose could not be read: Input/output error"):
            open_dataset(manifest)
    assert len(open_dataset(manifest)) == 6


def test_open_dataset_succeeds_with_unwritable_cache_directory(manifest, monkeypatch):
    monkeypatch.setenv("SSLR_CACHE", f"{manifest}/under-a-file")
    assert len(open_dataset(manifest)) == 6


def test_cache_evicts_least_recently_used_dataset(manifest, tmp_path, monkeypatch):
    open_dataset("synthetic:2x2")
    [oldest_entry] = tmp_path.glob("cache/datasets/*/")
    os.utime(oldest_entry, (0, 0))
    monkeypatch.setattr(cache, "_MAX_CACHE_BYTES", 200_000)
    open_dataset("synthetic:2x1")
    open_dataset(manifest)
    assert not oldest_entry.exists()
    assert len(list(tmp_path.glob("cache/datasets/*/"))) == 2
