"""Streams a dataset's clips from its source, as the input of the cache."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypedDict

from sslr_jax.data import limits
from sslr_jax.data.clip import DEFAULT_FPS, Clip
from sslr_jax.data.formats.arrays import AmbiguousLayoutError, ReadContext
from sslr_jax.data.labels import Provenance
from sslr_jax.data.recording import Recording, extract_clip, get_frame_range, iterate_blocks
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.formatting import format_count
from sslr_jax.logs import create_progress_bar


class ClipRecord(NamedTuple):
    """One clip of a stream. Records may arrive in any order."""

    row: int  # the index in the source, which is the same for all the segments of one recording
    text_fields: dict[str, str]  # keyed by `dataset.TEXT_FIELDS`
    clip: Clip


class DatasetMetadata(TypedDict):
    """The fields of a `Dataset` that are not per-clip columns."""

    glosses: list[str]
    notes: list[str]
    problems: list[str]
    corpus: str
    videos: dict[str, str]
    model_glosses: dict[str, str]


class RecordStream(NamedTuple):
    """A lazily read dataset. `metadata` is complete only once `records` is exhausted."""

    metadata: DatasetMetadata
    records: Iterator[ClipRecord]


class RecordingSegmenter(NamedTuple):
    """Splits long unlabelled recordings into clips. The caller supplies it, since segmentation needs JAX.

    Attributes:
      min_recording_seconds: only a longer recording is segmented.
      find_segments: takes blocks of frames and their start time, and returns each sign's start and end, in seconds.
    """

    min_recording_seconds: float
    find_segments: Callable[[Iterable[Clip], float], Iterable[tuple[float, float]]]


def read_indexed_clips(index: DatasetIndex, layout: str, segmenter: RecordingSegmenter | None = None) -> RecordStream:
    """Reads the clips of a dataset index lazily.

    Args:
      index: the clips to read.
      layout: the joint layout of arrays, or empty to detect it.
      segmenter: splits long unlabelled recordings, or None to read each as one clip.

    Returns:
      The stream. An unreadable clip adds a message to the metadata's `problems`. If there is no clip at all, iteration
      raises an `SslrError`.
    """
    metadata = DatasetMetadata(
        glosses=index.glosses,
        notes=list(index.notes),
        problems=[],
        corpus=index.corpus,
        videos={},
        model_glosses={entry.name: entry.label for entry in index.entries if entry.provenance is Provenance.MODEL},
    )
    return RecordStream(metadata, _read_records(index, layout, segmenter, metadata))


def map_clips_to_videos(references: Sequence[ClipReference]) -> dict[str, str]:
    """Maps the name of each of `references` that has a video to that video's name, with the clip's time range."""
    files_by_video = collections.defaultdict(set)
    for reference in references:
        files_by_video[reference.video].add((reference.path, reference.item_index))
    # If several files name one video without a time range, the part of it that each covers is unknown.
    return {
        reference.name: segment.name
        for reference in references
        if reference.video
        and (reference.video.has_time_range or len(files_by_video[reference.video]) == 1)
        and (segment := reference.video_segment)
    }


class ClipReferenceReader:
    """Reads the clips that references name. Consecutive segments of one recording open it once."""

    def __init__(self, read_recording: Callable[[ClipReference, ReadContext], Recording], context: ReadContext) -> None:
        self.context = context
        self._read_recording = read_recording
        self._cached_key: object = None
        self._cached_recording: Recording | None = None

    def __call__(self, reference: ClipReference) -> Clip:
        """Returns the clip that `reference` names, or raises an `SslrError` that names its file."""
        with wrap_read_errors(reference.path):
            recording, frame_range = self.open_recording(reference, may_be_long=reference.has_time_range)
            return extract_clip(recording, frame_range, reference.name, reference.fps)

    def open_recording(self, reference: ClipReference, *, may_be_long: bool = True) -> tuple[Recording, range]:
        """Returns the recording of `reference`, and the range of its frames that `reference` covers.

        Unless `may_be_long`, the recording must be within the frame limit of a clip.
        """
        key = reference.path, reference.item_index
        with wrap_read_errors(reference.path):
            recording = self._cached_recording
            if recording is None or self._cached_key != key or not reference.has_time_range:
                self.context.max_frame_count = limits.MAX_RECORDING_FRAMES if may_be_long else limits.MAX_CLIP_FRAMES
                recording = self._read_recording(reference, self.context)
                self._cached_key, self._cached_recording = key, recording
            return recording, get_frame_range(recording, reference.start, reference.end, reference.fps)


def _read_clips(
    reference: ClipReference, reader: ClipReferenceReader, segmenter: RecordingSegmenter | None
) -> Iterator[tuple[ClipReference, Clip]]:
    """Yields `reference` with its clip, or a new reference and clip for each segment of a long unlabelled recording."""
    if reference.label or not segmenter:
        yield reference, reader(reference)
        return
    recording, frame_range = reader.open_recording(reference)
    fps = recording.fps or reference.fps or DEFAULT_FPS
    if len(frame_range) <= segmenter.min_recording_seconds * fps:
        with wrap_read_errors(reference.path):
            yield reference, extract_clip(recording, frame_range, reference.name, reference.fps)
        return
    for start, end in segmenter.find_segments(iterate_blocks(recording, frame_range, fps), frame_range.start / fps):
        segment = reference._replace(start=start, end=end, fps=fps)
        yield segment, reader(segment)


def _get_text_fields(reference: ClipReference) -> dict[str, str]:
    return {"name": reference.name, "gloss": reference.gloss, "split": reference.split, "signer": reference.signer}


def _read_records(
    index: DatasetIndex, layout: str, segmenter: RecordingSegmenter | None, metadata: DatasetMetadata
) -> Iterator[ClipRecord]:
    """Yields the records and completes `metadata`.

    A clip with an ambiguous layout is deferred to a second pass, when the other clips have voted on the layout.
    """
    reader = ClipReferenceReader(index.read_recording, ReadContext(layout))
    read_references: list[ClipReference] = []
    unsegmented_count = 0
    queue = sorted(enumerate(index.entries), key=lambda pair: (str(pair[1].path), pair[1].item_index or 0))
    for is_second_pass in (False, True):
        pending, queue = queue, []
        reader.context.is_voting_complete = is_second_pass
        for row, entry in create_progress_bar(pending, "Reading", unit="clip"):
            try:
                for reference, clip in _read_clips(entry, reader, segmenter):
                    read_references.append(reference)
                    unsegmented_count += reference is entry
                    yield ClipRecord(row, _get_text_fields(reference), clip)
            except SslrError as error:
                if isinstance(error, AmbiguousLayoutError) and not is_second_pass:
                    queue.append((row, entry))
                else:
                    metadata["problems"].append(str(error))
    if not read_references:
        if metadata["problems"]:
            raise SslrError(metadata["problems"][0])
        raise SslrError(f"{index.entries[0].path} shows no sign. Check that the signer's hands are tracked in it.")
    metadata["videos"].update(map_clips_to_videos(read_references))
    if segmented_count := len(index.entries) - unsegmented_count - len(metadata["problems"]):
        recordings = format_count(segmented_count, "long recording")
        clips = format_count(len(read_references) - unsegmented_count, "clip")
        metadata["notes"].append(f"Cut {recordings} with no label into {clips}.")
