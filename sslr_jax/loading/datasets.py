"""Opens datasets. A source's clips are read once, then memory-mapped from the cache until the source changes."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from etils import epath

from sslr_jax.data import cache, prepared, sources
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import SOURCE_SEPARATOR, Dataset
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.recording import Recording
from sslr_jax.data.records import RecordingSegmenter, RecordStream, read_indexed_clips
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex, LabelOptions, read_reference
from sslr_jax.data.sources.patterns import NO_LABEL_MESSAGE
from sslr_jax.data.sources.tfds import check_shards
from sslr_jax.errors import SslrError
from sslr_jax.files import compute_fingerprint, get_file_stamps
from sslr_jax.logs import get_logger
from sslr_jax.settings import DataSettings
from sslr_jax.video.keypoint_cache import TrackedVideos

_logger = get_logger(__name__)

# Increment it when a reader's results change, to invalidate every cached dataset and prepared copy.
_CACHE_VERSION = 5

# The schema of a clip in a source's fingerprint, which hashes this tuple's `repr`. The fingerprint names a directory in
# the user's `prepared_dir`, so the type name and the field names cannot change.
_HashedReference = collections.namedtuple(
    "Entry", ("path", "gloss", "split", "signer", "start", "end", "item", "video", "fps", "model_gloss", "extra_cells")
)


def open_dataset(
    source: str,
    layout: str = "",
    prepared_dir: str = "",
    *,
    label_options: LabelOptions = LabelOptions(),
    separate_glosses: bool = False,
    segmenter: RecordingSegmenter | None = None,
    strict: bool = True,
    log_notes: bool = True,
) -> Dataset:
    """Opens one source, or several that are joined by commas, as one dataset.

    Args:
      source: anything that `sources.list_source` accepts, or the directory of a prepared dataset.
      layout: the layout of arrays whose points leave it ambiguous.
      prepared_dir: the directory in which to write a portable TFDS copy; empty for no copy.
      label_options: how the source's names or columns give glosses, signers and splits.
      separate_glosses: whether the same gloss in two sources is two classes, as it is in two languages.
      segmenter: splits long unlabelled recordings into clips; None keeps them whole.
      strict: whether an unreadable clip raises an error, instead of being listed in `Dataset.problems`.
      log_notes: whether to log `Dataset.notes` as warnings, where possible before the clips are read.

    Returns:
      The clips of all sources, in the order of the sources.

    Raises:
      SslrError: if a source cannot be listed, or if `strict` is set and a clip cannot be read.
    """
    datasets = [
        _open_source(single_source, layout, prepared_dir, label_options, segmenter, strict, log_notes)
        for single_source in sources.split_sources(source)
    ]
    dataset = datasets[0] if len(datasets) == 1 else _concatenate_datasets(datasets, separate_glosses)
    if strict:
        _raise_first_error(dataset.problems)
    return dataset


def open_dataset_from_settings(data: DataSettings, segmenter: RecordingSegmenter | None) -> Dataset:
    """Opens the dataset that `data` names, as `open_dataset` does. The caller reports its `notes`."""
    return open_dataset(
        sources.resolve_source(data),
        data.layout,
        data.prepared_dir,
        label_options=sources.get_label_options(data),
        separate_glosses=data.separate_glosses,
        segmenter=segmenter,
        log_notes=False,
    )


def open_indexed_dataset(
    source: str,
    index: DatasetIndex,
    layout: str,
    variant: object,
    *,
    segmenter: RecordingSegmenter | None = None,
    strict: bool,
) -> tuple[Dataset, str]:
    """Reads the clips of `index`, or loads them from the cache.

    Args:
      source: the source that `index` lists. The cache holds one dataset per `source`, `layout` and `variant`.
      index: the clips to read.
      layout: the layout of arrays whose points leave it ambiguous.
      variant: a value whose `repr` distinguishes the indexes of one source.
      segmenter: splits long unlabelled recordings into clips; None keeps them whole.
      strict: whether a missing file raises an error before any clip is read.

    Returns:
      The dataset, and a fingerprint that changes when `index` or one of its files does.
    """
    if all(reference.label for reference in index.entries):
        segmenter = None
    min_recording_seconds = segmenter.min_recording_seconds if segmenter else 0.0
    fingerprint = compute_fingerprint(_compute_index_fingerprint(index, layout, strict), min_recording_seconds)
    cache_key = compute_fingerprint(source, layout, variant, min_recording_seconds)
    dataset = cache.load_cached_dataset(cache_key, fingerprint, lambda: _read_records(source, index, layout, segmenter))
    return dataset, fingerprint


def _open_source(
    source: str,
    layout: str,
    prepared_dir: str,
    label_options: LabelOptions,
    segmenter: RecordingSegmenter | None,
    strict: bool,
    log_notes: bool,
) -> Dataset:
    def log_warnings(notes: Iterable[str]) -> None:
        for note in notes if log_notes else ():
            _logger.warning(note)

    if prepared.is_prepared(source):
        dataset, fingerprint = _open_prepared_dataset(source, label_options)
        log_warnings(dataset.notes)
    else:
        index = sources.list_source(source, label_options=label_options)
        log_warnings(index.notes)
        dataset, fingerprint = open_indexed_dataset(
            source, index, layout, label_options, segmenter=segmenter, strict=strict
        )
        log_warnings(dataset.notes[len(index.notes) :])
    if prepared_dir and not dataset.problems:
        prepared.write_prepared_dataset(dataset, sources.make_path_absolute(prepared_dir), fingerprint)
    return dataset


def _open_prepared_dataset(source: str, label_options: LabelOptions) -> tuple[Dataset, str]:
    """Returns the prepared dataset in the directory `source`, and its fingerprint."""
    directory = epath.Path(source)
    check_shards(directory)
    modification_time = (directory / "dataset_info.json").stat().mtime
    fingerprint = compute_fingerprint(_CACHE_VERSION, source, modification_time, label_options.fps)
    cache_key = compute_fingerprint(source, label_options)
    open_records = functools.partial(prepared.open_record_stream, directory, label_options.fps)
    return cache.load_cached_dataset(cache_key, fingerprint, open_records), fingerprint


def _raise_first_error(errors: list[str]) -> None:
    if len(errors) > 1:
        raise SslrError(f"{errors[0]} {len(errors) - 1:,} more clips cannot be read; `sslr inspect` lists them.")
    if errors:
        raise SslrError(errors[0])


def _read_records(source: str, index: DatasetIndex, layout: str, segmenter: RecordingSegmenter | None) -> RecordStream:
    if index.read_recording is read_reference:
        open_other_dataset = functools.cache(functools.partial(open_dataset, log_notes=False))
        index.read_recording = functools.partial(
            _read_recording, open_other_dataset, source, _track_segmented_videos(index)
        )
    return read_indexed_clips(index, layout, segmenter)


def _track_segmented_videos(index: DatasetIndex) -> TrackedVideos:
    """Tracks the videos of `index` if each has a clip with a time range.

    So signs that are timed in videos, as ELAN and `sslr cut` give them, need no `sslr extract` first.
    """
    is_video = functools.cache(file_kinds.is_video)
    if not any(reference.has_time_range and is_video(reference.path) for reference in index.entries):
        return TrackedVideos([])
    segmented_paths = {reference.path for reference in index.entries if reference.has_time_range}
    videos = [path for path in dict.fromkeys(reference.path for reference in index.entries) if is_video(path)]
    return TrackedVideos(videos if segmented_paths.issuperset(videos) else [])


def _read_recording(
    open_other_dataset: Callable[[str, str], Dataset],
    source: str,
    tracked_videos: TrackedVideos,
    reference: ClipReference,
    context: ReadContext,
) -> Recording:
    """Reads a file, or a clip that a manifest names by its number in another dataset."""
    if reference.item_index is None or reference.path.is_file():
        return tracked_videos.read_recording(reference, context)
    if Path(source).resolve() in (reference.path.resolve(), reference.path.resolve() / "manifest.csv"):
        raise SslrError("a manifest cannot take clips from itself. Name their files in its 'path' column.")
    clips = open_other_dataset(str(reference.path), context.layout).clips
    if reference.item_index >= len(clips):
        raise SslrError(
            f"it has {len(clips):,} clips, and no clip {reference.item_index + 1:,}. Correct the manifest's row."
        )
    return clips.get_clip(reference.item_index)


def _compute_index_fingerprint(index: DatasetIndex, layout: str, require_files: bool) -> str:
    paths = list(dict.fromkeys(reference.path for reference in index.entries))
    paths = [path for path in paths if not synthetic.is_synthetic(str(path))]
    stamps = get_file_stamps(paths)
    if require_files:
        missing_paths = [path for path, stamp in zip(paths, stamps, strict=True) if stamp is None]
        _raise_first_error(
            [f"{path} does not exist. Correct or remove its row in the manifest." for path in missing_paths]
        )
    references = [_to_hashed_reference(reference) for reference in index.entries]
    return compute_fingerprint(_CACHE_VERSION, layout, references, index.glosses, index.notes, stamps)


def _to_hashed_reference(reference: ClipReference) -> _HashedReference:
    return _HashedReference(
        path=reference.path,
        gloss=reference.gloss,
        split=reference.split,
        signer=reference.signer,
        start=reference.start,
        end=reference.end,
        item=reference.item_index,
        video=reference.video and _to_hashed_reference(reference.video),
        fps=reference.fps,
        model_gloss=reference.model_gloss,
        extra_cells=(),  # they change no clip
    )


def _concatenate_datasets(datasets: list[Dataset], separate_glosses: bool) -> Dataset:
    """Concatenates `datasets`. Each gloss and signer keeps the first of its spellings."""
    spellings: dict[str, str] = {}

    def unify_spelling(source_number: int, name: str) -> str:
        name = f"{source_number}{SOURCE_SEPARATOR}{name}" if name and separate_glosses else name
        return spellings.setdefault(normalize_label(name), name)

    renamed, rows, frame_offset = [], [], 0
    for source_number, dataset in enumerate(datasets, 1):
        rename = np.vectorize(lambda name, number=source_number: unify_spelling(number, name), otypes=[object])
        glosses = list(rename(dataset.glosses))
        renamed.append(
            dataclasses.replace(dataset, gloss=rename(dataset.gloss), signer=rename(dataset.signer), glosses=glosses)
        )
        rows.append(dataset.clips.rows.copy())
        rows[-1]["start"] += frame_offset
        frame_offset += len(dataset.clips.frames)
    clip_glosses = np.concatenate([dataset.gloss for dataset in renamed])
    has_labels = any(clip_glosses)
    notes = [note for dataset in datasets for note in dataset.notes]
    return Dataset(
        clips=ClipSet(np.concatenate([dataset.clips.frames for dataset in datasets]), np.concatenate(rows)),
        name=np.concatenate([dataset.name for dataset in renamed]),
        gloss=clip_glosses,
        split=np.concatenate([dataset.split for dataset in renamed]),
        signer=np.concatenate([dataset.signer for dataset in renamed]),
        glosses=list(dict.fromkeys(gloss for dataset in renamed for gloss in dataset.glosses)),
        notes=[note for note in notes if not (has_labels and note.startswith(NO_LABEL_MESSAGE))],
        problems=[problem for dataset in datasets for problem in dataset.problems],
        videos={name: video for dataset in datasets for name, video in dataset.videos.items()},
        model_glosses={name: gloss for dataset in datasets for name, gloss in dataset.model_glosses.items()},
    )
