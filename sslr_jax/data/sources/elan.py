"""Lists ELAN files as a dataset: each annotation on the selected tiers is a clip, and each participant a signer."""

import collections
import fnmatch
import itertools
import os
from pathlib import Path

from sslr_jax.data.elan import document, media
from sslr_jax.data.elan.document import Annotation, Tier
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.labels import Provenance, describe_model_labels, normalize_label
from sslr_jax.data.sources import manifest
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex, LabelOptions
from sslr_jax.data.sources.directory_scan import describe_skipped_files, scan_directory
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.formatting import format_truncated_list

_TIER_FLAG = "--tier NAME"
_CONFIRMATION_REMEDY = (
    "To confirm a whole tier, set its Annotator to your name in ELAN. If it has a dependent tier named 'unconfirmed', "
    "you can also confirm one label by deleting the annotation under it, or by changing it."
)
# A directory with more recordings per ELAN file is a directory of clips.
_MAX_RECORDINGS_PER_FILE = 4
# Two hands' annotations are one sign if they overlap by this fraction of the shorter one.
_MIN_HAND_OVERLAP_FRACTION = 0.5
# If a larger fraction of the annotations overlap another signer's, the two sign simultaneously.
_MAX_SIGNER_OVERLAP_FRACTION = 0.1


def find_elan_files(path: Path) -> list[Path]:
    """Returns the visible ELAN files under the directory `path`, or `path` itself if it is an ELAN file."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == document.SUFFIX else []
    elan_files = []
    for directory, subdirectory_names, file_names in os.walk(path):
        subdirectory_names[:] = file_kinds.sort_visible_names(subdirectory_names)
        elan_names = (name for name in file_names if name.lower().endswith(document.SUFFIX))
        elan_files += [Path(directory, name) for name in file_kinds.sort_visible_names(elan_names)]
    return elan_files


def find_dataset_files(source: Path, label_options: LabelOptions) -> list[Path]:
    """Returns the ELAN files that define the dataset at `source`, or an empty list if it is of another kind.

    Unless `label_options` selects a tier, a few ELAN files among many clips are ignored.
    """
    if label_options.tier or not source.is_dir():
        return find_elan_files(source)
    if label_options.pattern or (source / manifest.FILE_NAME).exists() or not (elan_files := find_elan_files(source)):
        return []
    recordings = {clip.with_suffix("") for clip in scan_directory(source, None).clips}
    return elan_files if len(recordings) <= _MAX_RECORDINGS_PER_FILE * len(elan_files) else []


def list_elan(elan_files: list[Path], source: Path, prefer_video: bool, label_options: LabelOptions) -> DatasetIndex:
    """Lists the annotations of ELAN files as clips.

    Args:
      elan_files: the files to read.
      source: the file or directory that the user passed.
      prefer_video: where a recording exists both as a video and as keypoints, list the video.
      label_options: `tier` selects the tiers, and `media` the recording.

    Returns:
      The index, with notes on the annotations, files and recordings that were skipped.

    Raises:
      SslrError: a file is malformed, the tier or the recording is ambiguous, or no clip remains.
    """
    entries: list[ClipReference] = []
    selected_tiers: list[Tier] = []
    missing_media_errors: list[str] = []
    files_without_tier: list[Path] = []
    annotation_counts: collections.Counter[str] = collections.Counter()  # by tier name
    for path in elan_files:
        root = document.parse_document(path)
        with wrap_read_errors(path):
            tiers, recordings = document.read_tiers(root), media.find_media(root, path)
        annotation_counts.update({tier.name: len(tier.annotations) for tier in tiers})
        if not label_options.tier and len(annotation_counts) > 1:
            raise SslrError(f"{source} has several tiers. {_format_tier_remedy(annotation_counts)}")
        if not (file_tiers := _select_tiers(tiers, label_options.tier)):
            files_without_tier.append(path)
        selected_tiers += file_tiers
        all_participants = {tier.participant for tier in tiers}
        file_entries = []
        for participant in dict.fromkeys(tier.participant for tier in file_tiers):
            try:
                recording = media.select_media(recordings, path, label_options.media, participant, all_participants)
            except media.MissingMediaError as error:
                missing_media_errors.append(str(error))
                continue
            file_entries += [
                _build_reference(sign, participant, recording, prefer_video)
                for sign in _merge_hand_tiers([tier for tier in file_tiers if tier.participant == participant])
                if sign.end + recording.origin_seconds > 0
            ]
        _check_signer_overlap(file_entries, path)
        entries += file_entries
    if not annotation_counts:
        raise SslrError(f"{source} has no annotations. Add some in ELAN.")
    if not selected_tiers:
        problem = f"no tier {label_options.tier!r} with annotations" if label_options.tier else "no annotations"
        raise SslrError(f"{source} has {problem}. {_format_tier_remedy(annotation_counts)}")
    if not entries:
        raise SslrError([*missing_media_errors, f"No annotation of {source} has a time. Align them in ELAN."][0])

    notes = _describe_annotations(entries, selected_tiers)
    if missing_media_errors:
        notes.append(
            f"{len(missing_media_errors):,} videos are missing, and their annotations were left out. "
            f"{missing_media_errors[0]}"
        )
    if files_without_tier:
        notes.append(describe_skipped_files("ELAN files with no annotation on such a tier", files_without_tier))
    if source.is_dir() and (unannotated_recordings := _find_unannotated_recordings(source, entries)):
        notes.append(describe_skipped_files("recordings with no annotations", unannotated_recordings))
    return DatasetIndex(entries, notes=notes)


def _describe_annotations(entries: list[ClipReference], tiers: list[Tier]) -> list[str]:
    """Returns notes on the origin of `entries`, and on the annotations of `tiers` that lack exact times."""
    tier_names = format_truncated_list(list(dict.fromkeys(tier.name for tier in tiers)), 8)
    recording_names = format_truncated_list(list(dict.fromkeys(entry.path.name for entry in entries)), 3)
    notes = [f"The clips are those of the tiers {tier_names}, in {recording_names}."]
    notes += describe_model_labels(sum(entry.provenance is Provenance.MODEL for entry in entries), _CONFIRMATION_REMEDY)
    if interpolated_count := sum(not annotation.has_exact_times for tier in tiers for annotation in tier.annotations):
        notes.append(
            f"{interpolated_count:,} annotations have no times of their own, and share a longer one evenly, "
            "as ELAN shows them."
        )
    if untimed_count := sum(tier.untimed_count for tier in tiers):
        notes.append(f"{untimed_count:,} annotations have no time at all, and were left out.")
    return notes


def _find_unannotated_recordings(directory: Path, entries: list[ClipReference]) -> list[Path]:
    annotated_stems = {entry.path.with_suffix("") for entry in entries}
    return [clip for clip in scan_directory(directory, None).clips if clip.with_suffix("") not in annotated_stems]


def _format_tier_remedy(annotation_counts: collections.Counter[str]) -> str:
    tier_list = format_truncated_list([f"{name!r} ({count:,})" for name, count in annotation_counts.items()], 40)
    return f"Select the gloss tiers with {_TIER_FLAG}, separated by commas or as in 'Gloss*'. Its tiers: {tier_list}."


def _select_tiers(tiers: list[Tier], selector: str) -> list[Tier]:
    """Returns the tiers that match `selector` or, if none does, its comma-separated terms. An empty one matches all.

    A term is tried as a tier name, then as a linguistic type, then as a glob pattern.
    """

    def match_tiers(term: str) -> list[Tier]:
        key = normalize_label(term)
        return (
            [tier for tier in tiers if tier.name == term]
            or [tier for tier in tiers if normalize_label(tier.name) == key]
            or [tier for tier in tiers if normalize_label(tier.linguistic_type) == key]
            or [tier for tier in tiers if fnmatch.fnmatchcase(normalize_label(tier.name), key)]
        )

    matches = match_tiers(selector or "*") or [tier for term in selector.split(",") for tier in match_tiers(term)]
    return list({tier.name: tier for tier in matches}.values())


def _merge_hand_tiers(tiers: list[Tier]) -> list[Annotation]:
    """Returns one signer's annotations in time order, merging those of a two-handed sign on each hand's tier."""
    signs: list[Annotation] = []
    # By gloss and provenance: the index of the last such sign, and the names of that sign's tiers.
    last_signs: dict[tuple[str, Provenance], tuple[int, set[str]]] = {}
    for annotation, tier_name in sorted((annotation, tier.name) for tier in tiers for annotation in tier.annotations):
        key = normalize_label(annotation.text), annotation.provenance
        index, merged_tier_names = last_signs.get(key, (0, {tier_name}))
        if tier_name not in merged_tier_names:
            sign = signs[index]
            shorter_seconds = min(annotation.end - annotation.start, sign.end - sign.start)
            overlap_seconds = min(annotation.end, sign.end) - annotation.start
            if overlap_seconds >= _MIN_HAND_OVERLAP_FRACTION * shorter_seconds:
                signs[index] = sign._replace(end=max(annotation.end, sign.end))
                merged_tier_names.add(tier_name)
                continue
        last_signs[key] = len(signs), {tier_name}
        signs.append(annotation)
    return signs


def _build_reference(sign: Annotation, signer: str, recording: media.Media, prefer_video: bool) -> ClipReference:
    start, end = (round(max(0, time + recording.origin_seconds), 4) for time in (sign.start, sign.end))
    path = recording.video if recording.video and prefer_video else recording.file
    assert path
    video = ClipReference(recording.video) if recording.video and recording.video != path else None
    return ClipReference(path, signer=signer, start=start, end=end, video=video).with_label(sign.text, sign.provenance)


def _check_signer_overlap(entries: list[ClipReference], elan_path: Path) -> None:
    """Rejects simultaneous signers in one recording, whose keypoints are one person's. They may take turns."""
    adjacent_pairs = itertools.pairwise(sorted(entries, key=lambda entry: (entry.path, entry.start)))
    overlapping_pairs = [
        (first, second)
        for first, second in adjacent_pairs
        if first.path == second.path and first.signer != second.signer and (second.start or 0) < (first.end or 0)
    ]
    if len(overlapping_pairs) > _MAX_SIGNER_OVERLAP_FRACTION * len(entries):
        first, second = overlapping_pairs[0]
        raise SslrError(
            f"In {elan_path}, {first.signer!r} and {second.signer!r} sign at the same time, and both would be read "
            f"from {first.path.name}. Select one person's tiers with {_TIER_FLAG}, and their video with "
            f"{media.MEDIA_FLAG}; if both are in one video, run `sslr extract` with --crop for each."
        )
