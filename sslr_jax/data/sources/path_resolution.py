"""Resolves the paths in tables and ELAN links to files."""

import collections
import functools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sslr_jax.data.formats import file_kinds
from sslr_jax.data.sources.directory_scan import DirectoryScan, scan_directory


def resolve_path(text: str, directory: Path) -> Path:
    """Resolves the path `text` relative to `directory`, in the Unicode form that the file system uses.

    macOS stores file names decomposed (NFD), whereas spreadsheets write them composed (NFC).
    """
    path = directory / os.path.expanduser(text.replace("\\", "/"))
    return path if str(path).isascii() else _match_unicode_form(path)


def _match_unicode_form(path: Path) -> Path:
    if os.path.exists(path) or path == path.parent:
        return path
    parent = _match_unicode_form(path.parent)
    candidates = (parent / unicodedata.normalize(form, path.name) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, candidates), parent / path.name)


class ClipFinder:
    """Finds a clip anywhere under `root` by its trailing path components, which is all that many index files list."""

    def __init__(self, root: Path, prefer_video: bool) -> None:
        self._root = root
        self._prefer_video = prefer_video

    @functools.cached_property
    def scan(self) -> DirectoryScan:
        """The scan of the root directory, made on first use."""
        return scan_directory(self._root, self._prefer_video)

    @functools.cached_property
    def _clips_by_stem(self) -> dict[str, list[Path]]:
        clips_by_stem = collections.defaultdict(list)
        for clip in self.scan.clips:
            clips_by_stem[_normalize_parts(clip.parts)[-1]].append(clip)
        return clips_by_stem

    def find_clip(self, text: str) -> Path | None:
        """Returns the clip whose path ends in `text`, or None unless exactly one does.

        The file extension only breaks ties, so a video's name also finds its keypoints.
        """
        parts = _normalize_parts(PurePosixPath(text.replace("\\", "/")).parts or ("",))
        candidates = self._clips_by_stem.get(parts[-1], ())
        matches = [clip for clip in candidates if _normalize_parts(clip.parts)[-len(parts) :] == parts]
        matches = [clip for clip in matches if text.lower().endswith(clip.suffix.lower())] or matches
        return matches[0] if len(matches) == 1 else None


def _normalize_parts(parts: Sequence[str]) -> list[str]:
    """Returns the path components `parts` in NFC, without the extension of a clip format."""
    stem, suffix = os.path.splitext(parts[-1])
    is_clip_suffix = suffix.lower() in (*file_kinds.KEYPOINT_SUFFIXES, *file_kinds.VIDEO_SUFFIXES, ".csv")
    return [unicodedata.normalize("NFC", part) for part in (*parts[:-1], stem if is_clip_suffix else parts[-1])]
