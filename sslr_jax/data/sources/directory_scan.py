"""Finds the clips in a directory tree, and records why every other file is skipped."""

import collections
import os
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from sslr_jax.data.formats import array_files, file_kinds
from sslr_jax.formatting import format_truncated_list

_VIDEO = "video"
_KEYPOINTS = "keypoints"
_SKIP_REASONS_BY_KIND = {
    _VIDEO: "videos, since there are keypoints too",
    _KEYPOINTS: "keypoint files, since videos are wanted",
}
_MTIME_TOLERANCE_SECONDS = 60  # the modification times of files that were copied together may differ by this much


class DirectoryScan(NamedTuple):
    """The clips in a directory tree, and the other files, keyed by the reason for skipping them."""

    clips: list[Path]
    skipped_by_reason: dict[str, list[Path]]

    def describe_skipped(self) -> list[str]:
        """Returns one note per reason for which files were skipped."""
        return [describe_skipped_files(reason, paths) for reason, paths in self.skipped_by_reason.items() if paths]


def describe_skipped_files(reason: str, paths: list[Path]) -> str:
    """Returns a note with the count and the first names of `paths`. `reason` is a plural noun phrase for them."""
    return f"Left out {len(paths):,} {reason}: {format_truncated_list([path.name for path in paths[:4]], 3)}"


def scan_directory(directory: Path, prefer_video: bool | None) -> DirectoryScan:
    """Finds the clips under `directory`, in natural sort order.

    Args:
      directory: the root of the tree.
      prefer_video: True for videos, False for keypoints, and None for both. If the tree has only the other kind,
        those clips are returned, so that reading them reports the mismatch.

    Returns:
      The clips, and the skipped files.
    """
    classified_paths = list(_classify_paths(directory, ()))
    selected_kinds = {kind for _, kind in classified_paths} & {_VIDEO, _KEYPOINTS}
    if prefer_video is not None and len(selected_kinds) == 2:
        selected_kinds = {_VIDEO if prefer_video else _KEYPOINTS}
    skipped_by_reason = collections.defaultdict(list)
    for path, kind in classified_paths:
        if kind not in selected_kinds:
            skipped_by_reason[_SKIP_REASONS_BY_KIND.get(kind, kind)].append(path)
    return DirectoryScan([path for path, kind in classified_paths if kind in selected_kinds], skipped_by_reason)


def deduplicate_clip_formats(scan: DirectoryScan, get_key: Callable[[Path], Hashable]) -> DirectoryScan:
    """Keeps the keypoints of a clip that also has a video, unless the video is newer.

    Args:
      scan: clips of both kinds.
      get_key: maps a clip's video and its keypoints to the same key.

    Returns:
      `scan`, with the redundant files moved to `skipped_by_reason`.
    """
    groups: dict[Hashable, tuple[list[Path], list[Path]]] = collections.defaultdict(lambda: ([], []))
    for clip in scan.clips:
        keypoints, videos = groups[get_key(clip)]
        (videos if file_kinds.is_video(clip) else keypoints).append(clip)
    stale_keypoints, tracked_videos = [], []
    for keypoints, videos in groups.values():
        if keypoints and videos:
            if max(map(os.path.getmtime, videos)) > max(map(os.path.getmtime, keypoints)) + _MTIME_TOLERANCE_SECONDS:
                stale_keypoints += keypoints
            else:
                tracked_videos += videos
    skipped_by_reason = scan.skipped_by_reason | {
        "keypoint files that are older than their video": stale_keypoints,
        "videos that have keypoints of the same name": tracked_videos,
    }
    redundant_paths = {*stale_keypoints, *tracked_videos}
    return DirectoryScan([clip for clip in scan.clips if clip not in redundant_paths], skipped_by_reason)


def _classify_paths(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[Path, str]]:
    """Yields each clip with its kind, and each other file with the reason for skipping it.

    `ancestors` has the resolved paths of the enclosing directories, to detect symlink cycles.
    """
    if (real_path := directory.resolve()) in ancestors:
        yield directory, "links to a folder above themselves"
        return
    children = {child.name: child for child in os.scandir(directory)}
    names = file_kinds.sort_visible_names(children)
    yield from ((directory / name, "hidden files or folders") for name in sorted(children.keys() - names))
    if frame_files := file_kinds.list_frame_files(directory):
        yield directory, _VIDEO if frame_files[0].suffix.lower() in file_kinds.IMAGE_SUFFIXES else _KEYPOINTS
        other_names = sorted(set(names) - {path.name for path in frame_files})
        yield from ((directory / name, "files among the frames of a clip") for name in other_names)
        return
    label_files = {array_files.find_labels_file(directory / name) for name in names if name.endswith(".npy")} - {None}
    has_subdirectories = any(children[name].is_dir() for name in names)
    for name in names:
        path = directory / name
        if children[name].is_dir():
            yield from _classify_paths(path, (*ancestors, real_path))
        elif path in label_files:
            continue  # it is read with its keypoints
        elif not children[name].is_file():
            yield path, "broken links or special files"
        elif has_subdirectories and name.endswith(".npy") and array_files.is_frame_file(path):
            yield path, "single frames outside a clip's folder"
        elif label_files and name.endswith(".npy") and array_files.is_text_array(path):
            yield path, "arrays of text"
        elif file_kinds.is_keypoint_file(path):
            yield path, _KEYPOINTS
        else:
            yield path, _VIDEO if file_kinds.is_video(path) else "files that are neither video nor keypoints"
