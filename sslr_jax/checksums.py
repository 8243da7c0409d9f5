"""Checksums of cache entries. An entry that fails its check is a cache miss, so it is rebuilt."""

import os
import zlib
from pathlib import Path

SUFFIX = ".crc32"
_BLOCK_BYTES = 1 << 20


def get_checksum_path(path: Path) -> Path:
    """Returns the path of the hidden file that stores the checksum of `path`."""
    return path.with_name(f".{path.name}{SUFFIX}")


def write_checksum(path: Path) -> None:
    """Stores the checksum of the file at `path`, which marks it as complete."""
    get_checksum_path(path).write_bytes(_compute_checksum(path))


def is_intact(path: Path) -> bool:
    """Returns whether the file at `path` exists and matches its stored checksum."""
    try:
        return get_checksum_path(path).read_bytes() == _compute_checksum(path)
    except OSError:
        return False


def _compute_checksum(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
        return f"{os.fstat(file.fileno()).st_size} {checksum}".encode()
