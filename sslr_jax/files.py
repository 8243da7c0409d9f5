"""Cache directories and keys, locks, atomic writes and downloads."""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Generator, Iterable
from pathlib import Path

import filelock
import platformdirs
from etils import epath

from sslr_jax import checksums
from sslr_jax.errors import SslrError

_DOWNLOAD_RETRY_COUNT = 2


def get_cache_directory(name: str) -> Path:
    """Returns the cache's subdirectory `name`, which it creates if needed.

    `SSLR_CACHE` overrides the cache's root. If that is not writable, a temporary directory replaces it.
    """
    root = os.environ.get("SSLR_CACHE") or platformdirs.user_cache_dir("sslr_jax")
    directory = Path(os.path.expanduser(root)) / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = Path(_get_temporary_cache_root().name) / name
        directory.mkdir(exist_ok=True)
    return directory


@functools.cache
def _get_temporary_cache_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="sslr-", ignore_cleanup_errors=True)


def trim_cache(directory: Path, max_bytes: int) -> None:
    """Evicts the least recently used entries of `directory` until the rest fit in `max_bytes`, or one is left."""
    with contextlib.suppress(OSError):  # another process may be evicting too
        entries = [entry for entry in directory.iterdir() if entry.suffix not in (".lock", checksums.SUFFIX)]
        entries.sort(key=os.path.getmtime)
        sizes = [sum(map(os.path.getsize, [entry, *entry.rglob("*")])) for entry in entries]
        total_bytes = sum(sizes)
        for entry, size in zip(entries[:-1], sizes[:-1], strict=True):
            if total_bytes <= max_bytes:
                break
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
            checksums.get_checksum_path(entry).unlink(missing_ok=True)
            total_bytes -= size


@contextlib.contextmanager
def lock_directory(directory: Path, busy_message: str) -> Generator[None]:
    """Holds an exclusive lock on `directory`, or raises an `SslrError` with `busy_message` if another process does.

    The lock is released when its process exits. A directory that this function created is removed if it stays empty.
    """
    is_new, lock_file = not directory.exists(), directory / ".lock"
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise SslrError(busy_message) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_file.unlink()
                if is_new:
                    directory.rmdir()


def create_path_lock(path: Path | epath.Path) -> filelock.BaseFileLock:
    """Creates a blocking lock for a read-modify-write of `path`. Its file is in the cache, not next to `path`."""
    return filelock.FileLock(get_cache_directory("locks") / f"{compute_fingerprint(os.path.realpath(path))}.lock")


def check_utf8_path(path: object) -> None:
    """Raises an `SslrError` unless `path` is valid UTF-8, which tables and `run.json` require."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        escaped_path = os.fsencode(str(path)).decode(errors="backslashreplace")
        raise SslrError(f"The name {escaped_path} is not UTF-8. Rename it, for example with convmv.") from None


def compute_fingerprint(*values: object) -> str:
    """Returns a hash of the `repr` of `values`, as 16 hexadecimal digits.

    The `repr` of a dataclass or named tuple contains its class and field names. For a fingerprint that is stored
    outside the cache, pass only built-in types, so that a rename cannot change it.
    """
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def get_file_stamps(paths: Iterable[Path]) -> list[object]:
    """Returns a stamp for each of `paths` that changes when its content does, or None if the path does not exist.

    A file's stamp is its size, modification time and inode. A directory's lists those of the files directly in it.
    """

    def get_stamp(path: str | Path) -> object:
        if os.path.isdir(path):
            return sorted((child.name, get_stamp(child.path)) for child in os.scandir(path) if child.is_file())
        if not os.path.exists(path):
            return None
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ino

    return [get_stamp(path) for path in paths]


@contextlib.contextmanager
def open_atomic_path(path: Path) -> Generator[Path]:
    """Yields a temporary path, which is renamed to `path` only if the block succeeds.

    As with a plain write, a symbolic link at `path` is followed, and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.partial")  # unique per writer
    try:
        temporary_path.touch(0o600 if target.exists() else 0o666)  # a private file's content is never exposed
        yield temporary_path
        with contextlib.suppress(FileNotFoundError, PermissionError):  # a new file, or a file system without modes
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path | epath.Path, content: bytes) -> None:
    """Writes `content` to `path`, so that a reader never sees a partial file."""
    if "://" in str(path):  # a write to an object store is atomic already
        path.write_bytes(content)
        return
    with open_atomic_path(Path(path)) as temporary_path:
        temporary_path.write_bytes(content)


def write_new_file(path: Path, content: bytes) -> Path:
    """Writes `content` to `path`, or to `STEM-2.SUFFIX` and so on if that exists. Returns the path that it wrote."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        with contextlib.suppress(FileExistsError):
            candidate.touch(exist_ok=False)  # atomic, so two processes never claim one name
            break
    try:
        write_atomically(candidate, content)
    except BaseException:
        candidate.unlink()
        raise
    return candidate


def download_file(url: str, directory: Path, remedy: str, sha256: str | None = None) -> Path:
    """Downloads a file, unless an intact copy exists already.

    Args:
      url: the file's address, whose last component becomes its name.
      directory: the output directory.
      remedy: the last sentence of an error message.
      sha256: the expected hash, if it is known.

    Returns:
      The file's local path.

    Raises:
      SslrError: if the download fails, or its hash differs from `sha256`.
    """
    import pooch

    pooch.get_logger().setLevel("WARNING")
    base_url, _, name = url.rpartition("/")
    path = directory / name
    downloader = pooch.create(directory, base_url, registry={name: sha256}, retry_if_failed=_DOWNLOAD_RETRY_COUNT)
    # Without `sha256`, pooch accepts any existing file.
    if checksums.get_checksum_path(path).exists() and not checksums.is_intact(path):
        path.unlink(missing_ok=True)
    try:
        downloader.fetch(name, progressbar=logging.getLogger(__name__).isEnabledFor(logging.INFO))
        if not sha256:
            checksums.write_checksum(path)
        return path
    except OSError as error:
        raise SslrError(f"Could not download {url}. {remedy}") from error
    except ValueError as error:
        raise SslrError(f"{url} returned a file with the wrong checksum. {remedy}") from error
