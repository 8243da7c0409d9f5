"""Reads the labelled examples from which a model is taught."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from sslr_jax.data import prepared, sources
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.data.sources import directory_scan, patterns
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex, LabelOptions
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_count, format_truncated_list
from sslr_jax.loading.clip_sources import ClipSource, is_single_clip, to_clip_reference
from sslr_jax.loading.datasets import open_dataset, open_indexed_dataset
from sslr_jax.loading.readers import ClipReader
from sslr_jax.logs import get_logger
from sslr_jax.video.keypoint_cache import track_clips

_logger = get_logger(__name__)

type ExampleSource = str | os.PathLike[str] | Mapping[str, ClipSource | Iterable[ClipSource]]

MAX_GLOSSES = 10_000
_MAX_NAME_COMPONENTS = 3  # as in signer/gloss/take
# Matches `book2` and `book (2)`.
_NUMBERED_STEM_PATTERN = re.compile(r"(?P<gloss>.*[^\d _.(-])(?P<separator>[ _.-]*\(?)(?P<number>\d{1,3})\)?")


def read_examples(
    examples: ExampleSource,
    reader: ClipReader[Any],
    options: ReadOptions,
    label_options: LabelOptions,
    kept_glosses: Sequence[str],
) -> Dataset:
    """Reads examples, and tracks those that are videos.

    Args:
      examples: the path of any dataset, or a mapping from each gloss to one clip or several.
      reader: reads the clips of a mapping.
      options, label_options: how to read the clips and the labels of a dataset.
      kept_glosses: those that the model retains, which count towards `MAX_GLOSSES`.

    Returns:
      The examples. The clips of a dataset that cannot be read are listed in `problems`.

    Raises:
      SslrError: if there is no labelled example, there are too many glosses, or a clip of a mapping cannot be read.
    """
    if isinstance(examples, Mapping):
        return _read_mapping(examples, reader, kept_glosses)
    if not isinstance(examples, str | os.PathLike):
        raise SslrError(f"`examples` is of type {type(examples).__name__}. Give a path, or a dict from gloss to clips.")
    return _read_dataset(os.fspath(examples), options, label_options, kept_glosses)


def infer_glosses_from_names(entries: Sequence[ClipReference], directory: Path) -> dict[str, str]:
    """Infers a gloss from the file name of each unlabelled, whole file that is directly in `directory`.

    Beside `book.mp4`, `book_2.mp4` has the same gloss. If some clips are labelled, any other name with a digit gives no
    gloss.

    Args:
      entries: all the clips of a dataset.
      directory: the dataset's root.

    Returns:
      The inferred glosses by clip name.
    """
    top_level_entries = [
        entry
        for entry in entries
        if not entry.label and not entry.has_time_range and entry.item_index is None and entry.path.parent == directory
    ]
    stems = [entry.path.name if entry.path.is_dir() else entry.path.stem for entry in top_level_entries]
    labels = {entry.gloss for entry in entries} - {""}
    gloss_by_key = {normalize_label(name): name for name in [*stems, *labels]}
    key_by_take = _find_takes(stems, gloss_by_key.keys())

    def infer_gloss(stem: str) -> str:
        if stem in key_by_take:
            return gloss_by_key[key_by_take[stem]]
        return "" if labels and any(map(str.isdigit, stem)) else gloss_by_key[normalize_label(stem)]

    index = DatasetIndex(
        [entry._replace(gloss=infer_gloss(stem)) for entry, stem in zip(top_level_entries, stems, strict=True)]
    )
    return {entry.name: entry.gloss for entry in index.entries if entry.gloss}


def select_usable_rows(
    dataset: Dataset, incompatibilities: Sequence[str], has_sign: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Selects the examples to teach, and logs a warning for each reason to skip some.

    Args:
      dataset: the examples.
      incompatibilities: for each clip, why the model cannot read it, or an empty string.
      has_sign: bool [clips].

    Returns:
      The rows to teach, and the usable validation rows.

    Raises:
      SslrError: if no row can be taught.
    """
    is_held_out, is_labeled = np.isin(dataset.split, ("val", "test")), dataset.gloss != ""
    is_usable = np.ones(len(dataset), bool)
    messages = [f"Skipped: {problem}" for problem in dataset.problems]
    for is_excluded, reason in (
        (~is_labeled, "with no gloss"),
        (~has_sign, "with no sign"),
        (np.array(incompatibilities) != "", "without joints that the model needs"),
    ):
        if (excluded_rows := np.flatnonzero(is_usable & is_excluded)).size:
            names = shorten_clip_names(dataset, excluded_rows)
            messages.append(f"Skipped {format_count(len(names), 'clip')} {reason}: {format_truncated_list(names, 5)}")
        is_usable &= ~is_excluded
    if held_out_count := (is_held_out & is_labeled).sum():
        messages.append(
            f"{held_out_count:,} validation and test clips are not taught, so that they can score the model."
        )
    rows = np.flatnonzero(is_usable & ~is_held_out)
    if not len(rows):
        raise SslrError(" ".join(["No example can be taught.", *messages[-5:], "Check them with `sslr inspect`."]))
    if missing_glosses := sorted(set(dataset.gloss[is_labeled]) - set(dataset.gloss[rows])):
        gloss_count = format_count(len(missing_glosses), "gloss")
        messages.append(f"No example is left for {gloss_count}: {format_truncated_list(missing_glosses, 12)}")
    for message in messages:
        _logger.warning("%s", message)
    return rows, np.flatnonzero(is_usable & (dataset.split == "val"))


def shorten_clip_names(dataset: Dataset, rows: np.ndarray) -> list[str]:
    """Returns names for `rows` of `dataset` that disclose no path of the machine, since a model file stores them.

    A name is the path of the clip's file or video without the prefix that all clips share. If that prefix is too short,
    a name is only the file name, preceded by its directory if that is named after the gloss.
    """
    paths = [Path(dataset.videos.get(name, name)) for name in dataset.name]
    levels = zip(*{path.parent.parts for path in paths if path.is_absolute()}, strict=False)
    prefix = [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]
    name_parts = [path.parts[len(prefix) :] if path.is_absolute() else path.parts for path in paths]
    is_above_home = len(prefix) < 2 or Path(*prefix) in Path(os.path.expanduser("~")).parents
    if is_above_home or max(map(len, name_parts)) > _MAX_NAME_COMPONENTS:
        name_parts = [_get_minimal_parts(path, gloss) for path, gloss in zip(paths, dataset.gloss, strict=True)]
    return ["/".join(name_parts[row]) for row in rows]


def _get_minimal_parts(path: Path, gloss: str) -> tuple[str, ...]:
    if not path.is_absolute():
        return path.parts
    is_in_gloss_directory = gloss and normalize_label(path.parent.name) == normalize_label(gloss)
    return path.parts[-2 if is_in_gloss_directory else -1 :]


def _check_gloss_count(glosses: Sequence[str], kept_glosses: Sequence[str], source_name: str) -> None:
    gloss_count = len(set(map(normalize_label, [*glosses, *kept_glosses])))
    if gloss_count > MAX_GLOSSES:
        subject = f"{source_name} and the kept model have" if kept_glosses else f"{source_name} has"
        raise SslrError(
            f"{subject} {gloss_count:,} glosses, and the limit is {MAX_GLOSSES:,}. Split them among several models."
        )


def _read_mapping(
    examples: Mapping[str, ClipSource | Iterable[ClipSource]], reader: ClipReader[Any], kept_glosses: Sequence[str]
) -> Dataset:
    """Reads one or several clips per gloss. A clip in memory is named by its gloss and number, such as `book#1`."""
    items = [
        (str(gloss), number, clip)
        for gloss, clips in examples.items()
        for number, clip in enumerate([clips] if is_single_clip(clips) else cast(Iterable[ClipSource], clips), 1)
    ]
    index = DatasetIndex([ClipReference(Path(), gloss) for gloss, _, _ in items])  # unifies each gloss's spellings
    glosses = [entry.gloss for entry in index.entries]
    if not items or not all(glosses):
        raise SslrError(
            "`examples` has no clip, or an empty gloss. Give each gloss at least one clip, as in {'book': 'book.mp4'}."
        )
    _check_gloss_count(index.glosses, kept_glosses, "The mapping of examples")
    clip_set = reader.build_clip_set([reader.read_clip(clip) for _, _, clip in items])
    names = [
        os.path.abspath(reference.name) if (reference := to_clip_reference(clip)) else f"{gloss}#{number}"
        for gloss, number, clip in items
    ]
    empty_column = np.full(len(items), "", object)
    return Dataset(
        clip_set, np.array(names, object), np.array(glosses, object), empty_column, empty_column, index.glosses
    )


def _read_dataset(path: str, options: ReadOptions, label_options: LabelOptions, kept_glosses: Sequence[str]) -> Dataset:
    """Reads any dataset of keypoints, videos or both."""
    source = sources.make_source_absolute(path)
    if prepared.is_prepared(source):
        dataset = open_dataset(source, options.layout, label_options=label_options, strict=False)
        _check_gloss_count(dataset.glosses, kept_glosses, path)
        return dataset
    index = sources.list_source(source, prefer_video=None, label_options=label_options)
    gloss_by_name = infer_glosses_from_names(index.entries, Path(source))
    messages = [message for message in index.notes if not message.startswith(patterns.NO_LABEL_MESSAGE)]
    entries = [entry._replace(gloss=gloss_by_name.get(entry.name, entry.gloss)) for entry in index.entries]
    index = dataclasses.replace(index, entries=entries)
    _check_gloss_count(index.glosses, kept_glosses, path)
    for message in messages:
        _logger.warning("%s", message)
    _log_inferred_glosses(gloss_by_name)
    _log_unlisted_videos(Path(source), entries)
    if not index.glosses:
        raise SslrError(
            f"{path} has no example with a gloss that a person gave. Name each file after its gloss, or fill in a "
            "'label' column."
        )
    index.entries, problems = track_clips(index.entries, options.landmarker, options.crop)
    if not index.entries:
        raise SslrError(f"No example could be tracked. The first error of {len(entries):,}: {problems[0]}")
    dataset, _ = open_indexed_dataset(source, index, options.layout, ("examples", label_options), strict=False)
    return dataclasses.replace(dataset, problems=problems + dataset.problems)


def _find_takes(stems: Sequence[str], gloss_keys: Container[str]) -> dict[str, str]:
    """Maps each stem that consists of a known gloss and a take number to that gloss, normalised.

    Takes count up from 1 or 2, so `B12` beside `B` is a separate gloss. `book (12)` and `book_7` are always takes.
    """
    matches = [match for stem in stems if (match := _NUMBERED_STEM_PATTERN.fullmatch(stem))]
    key_by_take, last_numbers = {}, collections.defaultdict(lambda: 1)
    for match in sorted(matches, key=lambda match: int(match["number"])):
        key, number = normalize_label(match["gloss"]), int(match["number"])
        is_marked_as_take = "(" in match["separator"] or (match["separator"] == "_" and number < 10)
        if key in gloss_keys and (is_marked_as_take or number <= last_numbers[key] + 1):
            key_by_take[match.string] = key
            last_numbers[key] = max(number, last_numbers[key])
    return key_by_take


def _log_inferred_glosses(gloss_by_name: dict[str, str]) -> None:
    """Logs how many glosses came from file names, and how the numbered names were interpreted."""
    is_numbered = _NUMBERED_STEM_PATTERN.fullmatch
    gloss_by_file = {os.path.basename(name): gloss for name, gloss in gloss_by_name.items()}
    numbered_files = {file: gloss for file, gloss in gloss_by_file.items() if is_numbered(Path(file).stem)}
    if gloss_by_file:
        _logger.info("The glosses of %s are their names.", format_count(len(gloss_by_file), "file"))
    if takes := [f"{file} of {gloss!r}" for file, gloss in numbered_files.items() if not is_numbered(gloss)]:
        _logger.warning(
            "These are further takes: %s. If they are other signs, pass --pattern '{label}'.",
            format_truncated_list(takes, 5),
        )
    if numbered_glosses := [repr(gloss) for gloss in numbered_files.values() if is_numbered(gloss)]:
        _logger.warning(
            "These are separate glosses: %s. If the numbers count takes, pass a pattern such as "
            "--pattern '{label}_{take}'.",
            format_truncated_list(numbered_glosses, 5),
        )


def _log_unlisted_videos(source: Path, entries: Sequence[ClipReference]) -> None:
    """Warns of videos that are not taught because `source` has a manifest that does not list them."""
    if not (source / "manifest.csv").is_file():
        return
    listed_paths = {clip.path.with_suffix("") for entry in entries for clip in (entry, entry.video) if clip}
    paths = directory_scan.scan_directory(source, prefer_video=True).clips
    if videos := [path for path in paths if path.with_suffix("") not in listed_paths and file_kinds.is_video(path)]:
        _logger.warning("%s", directory_scan.describe_skipped_files("videos that manifest.csv does not list", videos))
