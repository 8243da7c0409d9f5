"""Records earlier extractions, so that the next one tracks only changed videos and can detect the user's edits.

The log has one JSON object per line. A clip's line is appended as soon as its file is written, so an interruption loses
nothing. A later line overrides an earlier one for the same clip. In format 2, a line is

    {"format_version": 2, "clips": {PATH: {"name": …, "stamp": …, "claims": …, "row": …}}}

where PATH is a `.pose` file's path in the manifest. `_encode_record` maps the fields of `ClipRecord` to these keys.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sslr_jax import migrations
from sslr_jax.data.formats import file_kinds
from sslr_jax.errors import SslrError
from sslr_jax.files import write_atomically

FORMAT_VERSION = 2
_FILE_NAME = "extraction-log"
_HASH_SAMPLE_BYTES = 1 << 15
_HASH_LENGTH = 32  # hexadecimal digits


def hash_video_content(video: Path) -> str:
    """Hashes the size, start, middle and end of the file `video`, or of each image in that directory.

    Unlike a modification time, the hash survives copying and follows a renamed video. It is stored in extraction logs,
    so its value cannot change.
    """
    digest = hashlib.sha256()
    for file in file_kinds.list_frame_files(video) if video.is_dir() else [video]:
        size = file.stat().st_size
        digest.update(str(size).encode())
        with file.open("rb") as stream:
            for offset in (0, size // 2, max(0, size - _HASH_SAMPLE_BYTES)):
                stream.seek(offset)
                digest.update(stream.read(_HASH_SAMPLE_BYTES))
    return digest.hexdigest()[:_HASH_LENGTH]


class ClipRecord(NamedTuple):
    """The log's record of one `.pose` file.

    Attributes:
      default_path: the path that follows from its video, time range and crop. Its own path differs if that was taken.
      content_hash: the `hash_video_content` of the video that it was extracted from; empty if unknown.
      claims: the manifest cells that each source gives it, by source key.
      row: its manifest row as extraction last wrote it, without the user's later edits; None if it has none.
    """

    default_path: str
    content_hash: str
    claims: Mapping[str, Mapping[str, str]]
    row: Mapping[str, str] | None = None


class ExtractionLog:
    """The log in an output `directory`. The constructor reads it, including the files of all shards.

    Several machines cannot safely append to one file, so a process with a `shard_number` appends to a separate file.

    Attributes:
      records: the current record of each `.pose` file, by its path in the manifest.

    Raises:
      SslrError: if the log has a newer format than `FORMAT_VERSION`.
    """

    def __init__(self, directory: Path, shard_number: int | None = None) -> None:
        self._main_file = directory / _FILE_NAME
        self._shard_files = sorted(directory.glob(f"{_FILE_NAME}-[0-9]*"))
        self._append_file = self._main_file if shard_number is None else directory / f"{_FILE_NAME}-{shard_number}"
        self.records = _read_records([file for file in (self._main_file, *self._shard_files) if file.exists()])

    def append_records(self, records: Mapping[str, ClipRecord]) -> None:
        """Adds or replaces `records`, in memory and on disk."""
        if records:
            with self._append_file.open("a") as stream:
                self.records |= records
                stream.write(_format_line(records))

    def compact_files(self) -> None:
        """Rewrites the main file as one line that holds all records, and deletes the files of the shards."""
        write_atomically(self._main_file, _format_line(self.records).encode())
        for file in self._shard_files:
            file.unlink(missing_ok=True)


def _read_records(files: list[Path]) -> dict[str, ClipRecord]:
    records, stored_clips = {}, {}
    for file in files:
        for line in file.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):  # an interruption truncated it
                entry = json.loads(line)
                if (version := entry["format_version"]) > FORMAT_VERSION:
                    raise SslrError(
                        f"{file} is from a newer release: its format is {version}, expected at most {FORMAT_VERSION}. "
                        "Upgrade sslr_jax, or extract into another directory."
                    )
                for path, fields in migrations.upgrade_extraction_entry(entry, stored_clips)["clips"].items():
                    records[path] = _decode_record(fields)
                    stored_clips[path] = fields
    return records


def _format_line(records: Mapping[str, ClipRecord]) -> str:
    """Formats `records` as one line. It starts with a line break, since the previous line may be truncated."""
    clips = {path: _encode_record(record) for path, record in records.items()}
    return "\n" + json.dumps({"format_version": FORMAT_VERSION, "clips": clips})


def _encode_record(record: ClipRecord) -> dict[str, Any]:
    return {"name": record.default_path, "stamp": record.content_hash, "claims": record.claims, "row": record.row}


def _decode_record(fields: Mapping[str, Any]) -> ClipRecord:
    return ClipRecord(
        default_path=fields["name"], content_hash=fields["stamp"], claims=fields["claims"], row=fields["row"]
    )
