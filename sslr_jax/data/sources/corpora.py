"""Detects and lists the papers' datasets in their published layouts."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import array_files, arrays
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import SPLIT_NAMES
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.data.sources.directory_scan import DirectoryScan, scan_directory
from sslr_jax.data.tables import read_json, read_table, read_text
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors

_SLR500_TRAIN_SIGNER_COUNT = 36  # P01 to P36; the other 14 are the test split
_LSFB_FPS = 50
_LSFB_PARTS = ("pose", "left_hand", "right_hand")


def list_corpus(path: Path, prefer_video: bool) -> DatasetIndex | None:
    """Lists a known dataset.

    Args:
      path: the dataset's root directory or index file.
      prefer_video: where it has both, list the videos rather than the keypoints.

    Returns:
      Its index, or None if `path` is not a known dataset.

    Raises:
      SslrError: the index file is malformed, or none of its clips exists.
    """
    files_by_name = {file.name.lower(): file for file in (path.iterdir() if path.is_dir() else [path])}
    for name, list_clips in _LISTERS_BY_INDEX_NAME.items():
        if index_path := files_by_name.get(name):
            with wrap_read_errors(index_path):
                dataset_index = list_clips(index_path, prefer_video)
            dataset_index.notes += _describe_unlisted_files(dataset_index, index_path.parent, prefer_video)
            return dataset_index
    return None


def _describe_unlisted_files(dataset_index: DatasetIndex, root: Path, prefer_video: bool) -> list[str]:
    """Returns notes on the files under `root` that are neither in `dataset_index` nor index files."""
    scan = scan_directory(root, prefer_video)
    listed_names = {entry.path.name for entry in dataset_index.entries}
    unlisted = {"files that the index does not list": [clip for clip in scan.clips if clip.name not in listed_names]}
    skipped_by_reason = {
        reason: [path for path in paths if path.name.lower() not in _LISTERS_BY_INDEX_NAME]
        for reason, paths in (scan.skipped_by_reason | unlisted).items()
    }
    return DirectoryScan(scan.clips, skipped_by_reason).describe_skipped()


def _build_index(
    corpus: str, root: Path, entries: list[ClipReference], expected_count: int, glosses: list[str]
) -> DatasetIndex:
    """Builds the index of `entries`, with a note if there are fewer than `expected_count`."""
    if not entries:
        raise SslrError(f"{root} has the index of {corpus} but none of its clips. Put them in or under that directory.")
    notes = []
    if len(entries) < expected_count:
        notes.append(
            f"{expected_count - len(entries):,} of the {expected_count:,} clips in {corpus}'s index are missing, "
            "so scores are not comparable with published ones."
        )
    return DatasetIndex(entries, glosses, notes, corpus.lower())


def _list_wlasl(index_path: Path, prefer_video: bool) -> DatasetIndex:
    # frame_start and frame_end refer to the untrimmed downloads. Most copies are trimmed, so they are not applied.
    records = read_json(index_path)
    with wrap_parser_errors(index_path):
        if isinstance(records, list):
            glosses = [str(record["gloss"]) for record in records]
            rows = [
                (str(instance["video_id"]), gloss, str(instance["split"]), str(instance["signer_id"]))
                for gloss, record in zip(glosses, records, strict=True)
                for instance in record["instances"]
            ]
        else:
            lines = read_text(index_path.with_name("wlasl_class_list.txt")).strip().splitlines()
            class_count = 1 + max(record["action"][0] for record in records.values())
            glosses = [line.split(maxsplit=1)[1] for line in lines][:class_count]
            rows = [(name, glosses[record["action"][0]], str(record["subset"]), "") for name, record in records.items()]
    clips = _find_clips_by_stem(index_path.parent, prefer_video)
    entries = [ClipReference(clips[name], gloss, split, signer) for name, gloss, split, signer in rows if name in clips]
    return _build_index("WLASL", index_path.parent, entries, len(rows), glosses)


def _find_clips_by_stem(root: Path, prefer_video: bool) -> dict[str, Path]:
    clips = scan_directory(root, prefer_video).clips
    # JSON files in the root are index files, which the scan takes for keypoints.
    if not prefer_video and all(clip.suffix == ".json" and clip.parent == root for clip in clips):
        clips = scan_directory(root, prefer_video=True).clips
    return {clip.stem: clip for clip in clips}


def _list_karsl(index_path: Path, prefer_video: bool) -> DatasetIndex:
    root, records = index_path.parent, read_table(index_path, "signid")
    with wrap_parser_errors(index_path):
        class_names = {int(row["signid"]): row["sign-arabic"] for _, row in records}
    class_names = _disambiguate_class_names(class_names)
    entries = []
    for clip in scan_directory(root, prefer_video).clips:
        if match := re.search(r"(?i)(\d+)/(train|test)/(\d+)/[^/]+$", clip.relative_to(root).as_posix()):
            signer, split, class_id = match.groups()
            entries.append(ClipReference(clip, _get_class_name(class_names, class_id, clip), split.lower(), signer))
    return _build_index("KArSL", root, entries, len(entries), _select_present_classes(class_names, entries))


def _list_slr500(index_path: Path, prefer_video: bool) -> DatasetIndex:
    root = index_path.parent
    class_names = _disambiguate_class_names(dict(enumerate(read_text(index_path).strip().splitlines())))
    entries = []
    for clip in scan_directory(root, prefer_video).clips:
        if clip.parent.name.isdecimal() and (match := re.match(r"P(\d+)_", clip.name)):
            signer = match[1]
            split = "train" if int(signer) <= _SLR500_TRAIN_SIGNER_COUNT else "test"
            entries.append(ClipReference(clip, _get_class_name(class_names, clip.parent.name, clip), split, signer))
    return _build_index("SLR500", root, entries, len(entries), _select_present_classes(class_names, entries))


def _get_class_name(class_names: dict[int, str], class_id: str, clip: Path) -> str:
    if int(class_id) not in class_names:
        raise SslrError(f"it has no class {int(class_id)}, which is the directory of {clip}. Use the complete index.")
    return class_names[int(class_id)]


def _disambiguate_class_names(class_names: dict[int, str]) -> dict[int, str]:
    """Appends the class id to each duplicate name, so that the classes are not merged."""
    names = [name.strip() for name in class_names.values()]
    return {
        class_id: name if names.count(name) == 1 else f"{name} ({class_id})"
        for class_id, name in zip(class_names, names, strict=True)
    }


def _select_present_classes(class_names: dict[int, str], entries: list[ClipReference]) -> list[str]:
    glosses = {entry.gloss for entry in entries}
    return [name for name in class_names.values() if name in glosses]


def _list_gsl(index_path: Path, prefer_video: bool) -> DatasetIndex:
    root = index_path.parent
    clips = {f"{clip.parent.name}/{clip.stem}": clip for clip in scan_directory(root, prefer_video).clips}
    rows = {}
    for split_path in sorted(root.glob("*greek_iso.csv")):
        split = SPLIT_NAMES.get(split_path.name.partition("_")[0].lower(), "")
        for line in filter(str.strip, read_text(split_path).splitlines()):
            with wrap_parser_errors(split_path):
                name, gloss = line.split("|")
            signer_match = re.search(r"signer(\d+)", name)
            rows[name] = (gloss, split, signer_match[1] if signer_match else "")
    entries = [ClipReference(clips[name], *row) for name, row in rows.items() if name in clips]
    return _build_index("GSL", root, entries, len(rows), [])


def _list_lsfb(index_path: Path, prefer_video: bool) -> DatasetIndex:
    root = index_path.parent
    splits_by_id: dict[str, str] = {}
    for split in ("train", "test"):
        if (split_path := root / "metadata" / "splits" / f"{split}.json").exists():
            with wrap_parser_errors(split_path):
                splits_by_id |= dict.fromkeys(read_json(split_path), split)
    # `poses` is smoothed, and has the hands interpolated where `poses_raw` lacks them.
    pose_directories = [name for name in ("poses", "poses_raw") if not prefer_video and (root / name).is_dir()]
    path_template = f"{pose_directories[0]}/pose/{{}}.npy" if pose_directories else "videos/{}.mp4"
    # The table's start and end refer to the dialogue that each clip was cut from, so they are not applied.
    records = read_table(index_path, "sign")
    with wrap_parser_errors(index_path):
        rows = [(row["id"], row["sign"], row["signer"]) for _, row in records]
    listed_entries = [
        ClipReference(root / path_template.format(clip_id), gloss, splits_by_id.get(clip_id, ""), signer)
        for clip_id, gloss, signer in rows
        if clip_id in splits_by_id or not splits_by_id
    ]
    entries = [entry for entry in listed_entries if entry.path.exists()]
    dataset_index = _build_index("LSFB", root, entries, len(listed_entries), [])
    if pose_directories:
        dataset_index.read_recording = _read_lsfb_poses
    return dataset_index


def _read_lsfb_poses(entry: ClipReference, context: ReadContext) -> Clip:
    parts = [array_files.load_npy(entry.path.parents[1] / part / entry.path.name) for part in _LSFB_PARTS]
    with wrap_parser_errors(entry.path):  # the parts may differ in shape
        points = np.concatenate(parts, 1)
    return arrays.convert_array(points, ReadContext("mediapipe75", context.max_frame_count), _LSFB_FPS)


# Keyed by the lower-case name of the index file that identifies a dataset's root. The first match takes precedence.
_LISTERS_BY_INDEX_NAME: dict[str, Callable[[Path, bool], DatasetIndex]] = {
    "wlasl_v0.3.json": _list_wlasl,
    **{f"nslt_{class_count}.json": _list_wlasl for class_count in (2000, 1000, 300, 100)},
    "karsl-502_labels.xlsx": _list_karsl,
    "gloss_label.txt": _list_slr500,
    **{f"{split}_greek_iso.csv": _list_gsl for split in ("train", "val", "dev", "test")},
    "instances.csv": _list_lsfb,
}
