"""Lists clips that have no index file. Labels come from directory names, a path pattern, or the files' metadata."""

import collections
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from sslr_jax.data import formats
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.clip_handles import SPLIT_NAMES, ClipHandle, infer_split_from_name
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.data.sources.directory_scan import deduplicate_clip_formats, describe_skipped_files, scan_directory
from sslr_jax.data.sources.patterns import UNLABELED_DIRECTORY_NAMES, PathPattern
from sslr_jax.errors import SslrError

type _Parents = tuple[str, ...]  # the names of a clip's parent directories below the root, outermost first

SOURCE_REMEDY = "Pass a manifest, a directory with one subdirectory per gloss, or a known dataset's root."
_METADATA_SAMPLE_FILE_COUNT = 6


def list_directory(directory: Path, prefer_video: bool | None, pattern: PathPattern | None) -> DatasetIndex:
    """Lists a tree of the form `[<split>/]<gloss>/[<split>/]<clip>`.

    Args:
      directory: the root of the tree.
      prefer_video: as in `list_source`.
      pattern: if given, reads glosses, signers and splits from the paths, and skips clips that do not match.

    Returns:
      The index. A clip outside any gloss directory, or under `unlabelled`, has no label.

    Raises:
      SslrError: there is no clip, no clip matches `pattern`, or a clip's gloss is ambiguous.
    """
    clips, notes = _find_clips(directory, prefer_video, pattern)
    splits, parents_by_file = _separate_splits([clip.relative_to(directory).parts[:-1] for clip in clips])
    file_references = [ClipReference(clip, split=split) for clip, split in zip(clips, splits, strict=True)]
    entries_by_file = _read_embedded_metadata(file_references)
    has_label_field = pattern is not None and "label" in pattern.roles
    use_directory_labels = not has_label_field and not _has_conflicting_labels(entries_by_file, parents_by_file)

    entries, unmatched_paths = [], []
    for file_entries, parents in zip(entries_by_file, parents_by_file, strict=True):
        is_unlabeled = bool(parents) and parents[0].casefold() in UNLABELED_DIRECTORY_NAMES
        for entry in file_entries:
            if use_directory_labels and parents and not is_unlabeled:
                entry = entry._replace(gloss=_get_directory_gloss(entry.path, parents))
            matched_entry = pattern.apply_to_reference(entry, directory) if pattern else entry
            if is_unlabeled:
                entries.append((matched_entry or entry)._replace(gloss=""))
            elif matched_entry:
                entries.append(matched_entry)
            else:
                unmatched_paths.append(entry.path)
    if pattern and unmatched_paths:
        if not entries:
            example = unmatched_paths[0].relative_to(directory).as_posix()
            raise SslrError(
                f"The pattern {pattern.text!r} matches no clip of {directory}. Write one that matches {example}."
            )
        notes.append(describe_skipped_files("clips whose names do not match the pattern", unmatched_paths))
    return _build_index(entries, notes)


def list_files(paths: list[Path]) -> DatasetIndex:
    """Lists the clips of the multi-clip files at `paths`. If there are several, each file's name sets its split."""
    entries = []
    for path in paths:
        split = infer_split_from_name(path.stem) if len(paths) > 1 else ""
        entries += _build_references(path, split, formats.list_clips(path), has_item_indices=True)
    if not entries:
        raise SslrError(f"{paths[0]} has a header but no clips. Pass a file with at least one clip.")
    return _build_index(entries, [])


def _find_clips(
    directory: Path, prefer_video: bool | None, pattern: PathPattern | None
) -> tuple[list[Path], list[str]]:
    """Returns the paths of the clips under `directory`, and notes on the files that were skipped."""
    scan = scan_directory(directory, prefer_video)
    if prefer_video is None:
        scan = deduplicate_clip_formats(
            scan, lambda clip: _get_clip_key(clip.relative_to(directory), has_pattern=bool(pattern))
        )
    clips, notes = scan.clips, scan.describe_skipped()
    if not clips:
        raise SslrError(" ".join([f"{directory} holds no clips. {SOURCE_REMEDY}", *notes]))
    if pattern and not any(pattern.apply_to_reference(ClipReference(clip), directory) for clip in clips):
        # The pattern may match the frame files instead, each of which is then a single-frame clip.
        clips = [path for clip in clips for path in (clip.is_dir() and file_kinds.list_frame_files(clip)) or [clip]]
    return clips, notes


def _get_clip_key(relative_path: Path, *, has_pattern: bool) -> tuple[str, ...]:
    """Returns a key that is equal for a clip's video and keypoints.

    Without a pattern, their top directories may differ, as in `videos/go/1.mp4` and `poses/go/1.pose`.
    """
    parts = relative_path.with_suffix("").parts if relative_path.name else ()
    has_wrapper = (
        not has_pattern and not all(map(infer_split_from_name, parts[1:-1])) and not infer_split_from_name(parts[0])
    )
    return ("", *parts[1:]) if has_wrapper else parts


def _build_index(entries: list[ClipReference], notes: list[str]) -> DatasetIndex:
    embedded_glosses = {entry.gloss for entry in entries if entry.item_index is not None}
    return DatasetIndex(entries, sorted(embedded_glosses, key=file_kinds.get_natural_sort_key), notes)


def _read_embedded_metadata(file_references: list[ClipReference]) -> list[list[ClipReference]]:
    """Returns the clips of each file, with the metadata that the file stores.

    All files are opened only if a sampled one has metadata or several clips.
    """

    def expand_file(reference: ClipReference) -> list[ClipReference]:
        path, split = reference.path, reference.split
        with contextlib.suppress(SslrError):  # reading the clip reports the error later
            if path.is_file() and not file_kinds.is_video(path):
                handles = formats.list_clips(path)
                if not split and len(handles) > 1 and len(file_references) > 1:
                    split = infer_split_from_name(path.stem)
                return _build_references(path, split, handles, has_item_indices=len(handles) > 1)
        return [reference]

    stride = -(-len(file_references) // _METADATA_SAMPLE_FILE_COUNT)
    if all(expand_file(reference) == [reference] for reference in file_references[::stride]):
        return [[reference] for reference in file_references]
    return list(map(expand_file, file_references))


def _build_references(
    path: Path, split: str, handles: Sequence[ClipHandle], *, has_item_indices: bool
) -> list[ClipReference]:
    """Builds a reference for each clip of the file at `path`. A non-empty `split` overrides the stored one."""
    return [
        ClipReference(
            path, handle.gloss, split or handle.split, handle.signer, item_index=index if has_item_indices else None
        )
        for index, handle in enumerate(handles)
    ]


def _has_conflicting_labels(entries_by_file: list[list[ClipReference]], parents_by_file: list[_Parents]) -> bool:
    """Returns whether the labels stored in the files show that at least half of the directories are not glosses."""
    labels_by_parents: dict[_Parents, set[str]] = collections.defaultdict(set)
    for entries, parents in zip(entries_by_file, parents_by_file, strict=True):
        labels_by_parents[parents].update(entry.gloss for entry in entries if entry.gloss)
    conflicts = [
        len(labels) > 1 or (len(parents) > 1 and bool(labels))
        for parents, labels in labels_by_parents.items()
        if parents
    ]
    return 2 * sum(conflicts) >= max(len(conflicts), 1)


def _get_directory_gloss(clip: Path, parents: _Parents) -> str:
    if len(parents) > 1:
        raise SslrError(
            f"The gloss of {clip} could be {parents[0]!r} or {parents[-1]!r}. Select one with a pattern, as in "
            "--pattern '{signer}/{label}/{take}'."
        )
    return parents[0]


def _separate_splits(parents_by_file: list[_Parents]) -> tuple[list[str], list[_Parents]]:
    """Returns each file's split, and its parents without the split directory and any wrapper directories."""
    while _has_wrapper_directory(parents_by_file):
        parents_by_file = [parents[1:] for parents in parents_by_file]
    if (depth := _find_split_depth(parents_by_file)) is None:
        return [""] * len(parents_by_file), parents_by_file
    splits = [infer_split_from_name(parents[depth]) if len(parents) > depth else "" for parents in parents_by_file]
    other_parents = [
        parents[:depth] + parents[depth + 1 :] if split else parents
        for parents, split in zip(parents_by_file, splits, strict=True)
    ]
    return splits, other_parents


def _has_wrapper_directory(parents_by_file: list[_Parents]) -> bool:
    """Returns whether all files are under one top directory that is neither a split nor a gloss."""
    top_names = {parents[:1] for parents in parents_by_file}
    subpaths = {parents[1:] for parents in parents_by_file}
    if len(top_names) > 1 or len(subpaths) < 2 or () in subpaths:
        return False
    is_single_gloss = _find_split_depth(parents_by_file) == 1 and max(map(len, parents_by_file)) == 2
    return parents_by_file[0][0].casefold() not in (*SPLIT_NAMES, *UNLABELED_DIRECTORY_NAMES) and not is_single_gloss


def _find_split_depth(parents_by_file: list[_Parents]) -> int | None:
    """Returns the depth, 0 or 1, at which every directory is a split, or None.

    TRAIN and TEST are also glosses, so a single such directory is a split only if the tree has a second level.
    """
    is_nested = max(map(len, parents_by_file)) > 1
    split_regex = "|".join(sorted(SPLIT_NAMES, reverse=True))
    for depth in (0, 1):
        names = {parents[depth].casefold() for parents in parents_by_file if len(parents) > depth}
        names -= set(UNLABELED_DIRECTORY_NAMES)
        # The names may have common affixes, as include50_train_keypoints and include50_test_keypoints do.
        affixes = {re.sub(split_regex, "", name) for name in names}
        is_unambiguous = len(names) > 1 or (affixes == {""} and is_nested)
        if all(map(infer_split_from_name, names)) and len(affixes) == 1 and is_unambiguous:
            return depth
    return None
