"""Classifies a file or directory as keypoints, a video, or the frames of one clip."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from sslr_jax.data.formats import array_files, json_keypoints, keypoint_tables

KEYPOINT_SUFFIXES = (".pose", ".parquet", ".json", *array_files.SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
# A file with one of these counts as a video without being opened, so a damaged one is reported. FFmpeg probes others.
VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".gif")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
# A JSON file next to a video or an image seldom holds keypoints.
_BINARY_KEYPOINT_SUFFIXES = tuple(suffix for suffix in KEYPOINT_SUFFIXES if suffix != ".json")


def get_natural_sort_key(name: str) -> list[str | int]:
    """Returns a sort key that compares the numbers in `name` by value, so that `10.npy` follows `9.npy`."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", name))]


def sort_visible_names(names: Iterable[str]) -> list[str]:
    """Returns the file `names` in natural order, without the hidden files that editors and macOS create."""
    return sorted((name for name in names if not name.startswith((".", "__MACOSX"))), key=get_natural_sort_key)


def list_frame_files(directory: Path) -> list[Path]:
    """Returns the files of `directory` in order if it stores one clip as a file per frame, else an empty list."""
    entries = {entry.name: entry for entry in os.scandir(directory)}
    names = sort_visible_names(entries)

    def list_files(*suffixes: str) -> list[Path]:
        return [directory / name for name in names if name.lower().endswith(suffixes)]

    frame_files: list[Path] = []
    json_files = list_files("_keypoints.json") or list_files(".json")
    if json_files and json_keypoints.is_frame_file(json_files[len(json_files) // 2]):
        frame_files = json_files
    npy_files = list_files(".npy")
    if npy_files and all(map(array_files.is_frame_file, {npy_files[0], npy_files[-1]})):
        frame_files = [] if array_files.find_labels_file(npy_files[0]) else npy_files
    # Images next to videos or keypoint files are thumbnails.
    if not frame_files and not list_files(*VIDEO_SUFFIXES, *_BINARY_KEYPOINT_SUFFIXES):
        frame_files = list_files(*IMAGE_SUFFIXES)
    # A stray frame next to directories of clips does not make their parent a clip.
    return [] if frame_files and any(entries[name].is_dir() for name in names) else frame_files


def is_keypoint_file(path: Path) -> bool:
    """Returns whether `path` holds keypoints, from its suffix or, for a CSV file, its first lines."""
    suffix = path.suffix.lower()
    return suffix in KEYPOINT_SUFFIXES or (suffix in (".csv", ".tsv") and keypoint_tables.is_keypoint_table(path))


def is_video(path: Path) -> bool:
    """Returns whether `path` is a video file or a directory with an image per frame."""
    if (suffix := path.suffix.lower()) in KEYPOINT_SUFFIXES:
        return False
    if path.is_dir():
        return any(file.suffix.lower() in IMAGE_SUFFIXES for file in list_frame_files(path)[:1])
    if suffix in VIDEO_SUFFIXES + TABLE_SUFFIXES + IMAGE_SUFFIXES or not path.is_file():
        return suffix in VIDEO_SUFFIXES
    from sslr_jax.video.containers import has_video_frames  # imported late, since it loads FFmpeg

    return has_video_frames(path)


def find_sibling_video(path: Path) -> Path | None:
    """Returns `path` if it is a video file, else a video with the same directory and stem, or None."""
    return path if os.path.isfile(path) and is_video(path) else _find_sibling(path, VIDEO_SUFFIXES)


def find_sibling_keypoints(path: Path) -> Path | None:
    """Returns `path` if it holds keypoints, else a binary keypoint file with the same directory and stem, or None."""
    return path if os.path.isfile(path) and is_keypoint_file(path) else _find_sibling(path, _BINARY_KEYPOINT_SUFFIXES)


def _find_sibling(path: Path, suffixes: Iterable[str]) -> Path | None:
    candidates = (path.parent / f"{path.stem}{variant}" for suffix in suffixes for variant in (suffix, suffix.upper()))
    return next(filter(os.path.isfile, candidates), None)
