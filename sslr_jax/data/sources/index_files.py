"""Finds and reads the index files in a dataset's root, such as Kaggle's `train.csv` or ASL Citizen's `splits/`."""

import os
from collections.abc import Sequence
from pathlib import Path

from sslr_jax.data import tables
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.clip_handles import infer_split_from_name
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.sources import manifest
from sslr_jax.data.sources.dataset_index import DatasetIndex
from sslr_jax.data.sources.directory_scan import DirectoryScan, describe_skipped_files
from sslr_jax.data.sources.path_resolution import ClipFinder
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_truncated_list

_MAX_TABLES_PER_DIRECTORY = 20  # a directory with more tables stores clips in them


def list_from_index_files(root: Path, prefer_video: bool, columns: Sequence[str]) -> DatasetIndex | None:
    """Lists the clips that the index files of a dataset label.

    Args:
      root: the dataset's root directory.
      prefer_video: where it has both, list the videos rather than the keypoints.
      columns: the roles of the tables' columns, each in the form `label=Word`.

    Returns:
      The index, or None if no table labels existing files, or if the gloss directories label many more.

    Raises:
      SslrError: there are several index files, and they are not one per split.
    """
    finder = ClipFinder(root, prefer_video)
    if not (indexes_by_path := _read_index_files(root, columns, finder)):
        return None
    indexes_by_path = _select_index_files(root, indexes_by_path)
    listed_entries = []
    for path, dataset_index in indexes_by_path.items():
        file_split = infer_split_from_name(path.stem) if len(indexes_by_path) > 1 else ""
        for entry in dataset_index.entries:
            # An index of videos also applies to keypoint files with the same stems.
            clip_path = finder.find_clip(os.path.relpath(entry.path, root)) or entry.path
            listed_entries.append(entry._replace(path=clip_path, split=entry.split or file_split))
    entries = [entry for entry in listed_entries if os.path.exists(entry.path)]

    notes = [f"The labels are from {', '.join(path.name for path in indexes_by_path)}."]
    notes += next(iter(indexes_by_path.values())).notes
    if missing_count := len(listed_entries) - len(entries):
        notes.append(f"{missing_count:,} of the {len(listed_entries):,} clips listed there are missing.")
    used_paths = {Path(os.path.normpath(entry.path)) for entry in entries}
    if unlisted_clips := [clip for clip in finder.scan.clips if clip not in used_paths]:
        has_gloss_directories = all(
            normalize_label(entry.gloss) == normalize_label(entry.path.parent.name) for entry in entries
        )
        if has_gloss_directories and len(unlisted_clips) > len(entries):
            return None  # the table is about a subset of the clips, as some of this package's reports are
        notes.append(describe_skipped_files("files that are not listed there", unlisted_clips))
    used_paths.update(indexes_by_path)
    skipped_by_reason = {
        reason: [path for path in paths if path not in used_paths]
        for reason, paths in finder.scan.skipped_by_reason.items()
    }
    notes += DirectoryScan(finder.scan.clips, skipped_by_reason).describe_skipped()
    return DatasetIndex(entries, notes=notes)


def _read_index_files(root: Path, columns: Sequence[str], finder: ClipFinder) -> dict[Path, DatasetIndex]:
    """Reads each table in the index directories of `root` that labels at least one existing file."""
    indexes_by_path = {}
    for directory in manifest.list_index_directories(root):
        names = file_kinds.sort_visible_names(os.listdir(directory))
        table_paths = [directory / name for name in names if name.lower().endswith(file_kinds.TABLE_SUFFIXES)]
        for path in table_paths[:_MAX_TABLES_PER_DIRECTORY]:
            if _is_index_file(path, columns):
                dataset_index = manifest.read_manifest(path, columns, finder)
                has_clips = any(os.path.exists(entry.path) for entry in dataset_index.entries)
                if has_clips and not _is_hiding_directory_labels(dataset_index):
                    indexes_by_path[path] = dataset_index
    return indexes_by_path


def _select_index_files(root: Path, indexes_by_path: dict[Path, DatasetIndex]) -> dict[Path, DatasetIndex]:
    """Returns the only index file, or those that are named after distinct splits."""
    split_indexes = {path: index for path, index in indexes_by_path.items() if infer_split_from_name(path.stem)}
    selected = split_indexes if len(split_indexes) > 1 else indexes_by_path
    splits = {infer_split_from_name(path.stem) for path in selected}
    if len(splits) < len(selected) or len(split_indexes) == 1 < len(selected):
        names = format_truncated_list([path.name for path in selected], 6)
        raise SslrError(f"{root} has several indexes ({names}). Pass one of them as the path.")
    return selected


def _is_hiding_directory_labels(dataset_index: DatasetIndex) -> bool:
    """Returns whether it is a command's output with no person's label, for clips whose directories may be glosses."""
    entries = dataset_index.entries
    is_command_output = all(entry.has_time_range for entry in entries) or any(entry.model_gloss for entry in entries)
    return is_command_output and not dataset_index.glosses and len({entry.path.parent for entry in entries}) > 1


def _is_index_file(path: Path, columns: Sequence[str]) -> bool:
    def is_header(cells: list[str]) -> bool:
        return {"path", "label"} <= manifest.find_column_roles(cells, columns).keys()

    if not path.is_file() or file_kinds.is_keypoint_file(path):
        return False
    if path.suffix.lower() != ".xlsx":
        return any(map(is_header, tables.read_header_candidates(path)))
    try:
        tables.read_rows(path, is_header, "is not an index file.")
    except SslrError:
        return False
    return True
