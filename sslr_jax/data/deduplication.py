"""Detects duplicate clips, so that no model is scored on a clip that it was trained on.

A clip is summarised by hashes of a sample of its frames, and of a sample of its recording's time steps. Another clip is
a duplicate if it contains two of those frames or time steps. This detects trimmed, overlapping and re-extracted copies,
but not adjacent clips that only share a boundary.

The hashes are stored in run directories and model files, so their values must not change.
"""

import collections
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sslr_jax import migrations
from sslr_jax.data import skeleton
from sslr_jax.data.clip import DEFAULT_FPS, compute_hash63
from sslr_jax.data.clip_names import split_time_range
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import SOURCE_SEPARATOR, Dataset

_MIN_SAMPLE_COUNT = 8  # per clip
_MAX_SAMPLE_STRIDE = 8  # in frames or time steps
_MIN_MATCH_COUNT = 2
_TIME_STEPS_PER_SECOND = 20
_MAX_START_SECONDS = 1e9
_MAX_DURATION_SECONDS = 4 * 3600
_QUANTIZATION_LEVELS = 256  # across a hand's width and height
_QUANTIZATION_OFFSET = np.float32(0.3183)  # keeps coordinates on a pixel grid away from the boundaries between levels
_CLIPS_PER_CHUNK = 256
_HASH_MULTIPLIERS = np.cumprod(np.full(4096, 0x9E3779B97F4A7C15, np.uint64))


class _RecordingRange(NamedTuple):
    """The part of a recording that a clip covers."""

    keys: list[str]  # alternative names of the recording
    time_steps: np.ndarray | None  # None for the entire recording

    def hash_time_steps(self) -> list[np.ndarray]:
        """Returns int64 [time steps] for each key, or no array for an entire recording."""
        return [] if self.time_steps is None else [_hash_strings(key) ^ self.time_steps for key in self.keys]


def compute_clip_hashes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns the distinct int64 hashes of the clips `rows` of `dataset`. No clip can be reconstructed from them."""
    return np.unique(np.concatenate([np.zeros(0, np.int64), *_sample_hashes(dataset, rows)]))


def compute_seen_mask(dataset: Dataset, rows: np.ndarray, seen_hashes: np.ndarray) -> np.ndarray:
    """Finds the clips that duplicate a clip of another set.

    Args:
      dataset: the dataset that `rows` index.
      rows: [rows], the clips to check.
      seen_hashes: the result of `compute_clip_hashes` for the other set.

    Returns:
      bool [rows], true for a duplicate.
    """
    return np.array([bool(matches) for matches in _match_hashes(dataset, rows, set(seen_hashes.tolist()))], bool)


def find_duplicates(dataset: Dataset, rows: np.ndarray, other_rows: np.ndarray) -> list[list[int]]:
    """Returns, for each of `rows` of `dataset`, those of `other_rows` that it duplicates by `compute_seen_mask`."""
    rows_by_hash = collections.defaultdict(list)
    for other_row, hashes in zip(other_rows.tolist(), _sample_hashes(dataset, other_rows), strict=True):
        for value in hashes.tolist():
            rows_by_hash[value].append(other_row)
    return [
        sorted({other_row for value in matches for other_row in rows_by_hash[value]})
        for matches in _match_hashes(dataset, rows, set(rows_by_hash))
    ]


def compute_overlap_mask(dataset: Dataset, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Returns bool [rows]: whether each clip of `dataset` shares even one frame or time step with `other_rows`."""

    def list_hashes(clip_rows: np.ndarray) -> Iterator[list[int]]:
        for _, frame_hashes, recording in _iterate_clips(dataset, clip_rows):
            yield np.concatenate([frame_hashes, *recording.hash_time_steps()]).tolist()

    other_hashes = {value for hashes in list_hashes(other_rows) for value in hashes}
    return np.array([not other_hashes.isdisjoint(hashes) for hashes in list_hashes(rows)], bool)


def _iterate_clips(dataset: Dataset, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, _RecordingRange]]:
    return zip(rows, _hash_frames(dataset.clips, rows), _get_recording_ranges(dataset, rows), strict=True)


def _sample_hashes(dataset: Dataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the hashes that are stored for each clip."""
    for row, frame_hashes, recording in _iterate_clips(dataset, rows):
        extent = "whole" if recording.time_steps is None else "part"
        yield np.concatenate(
            [
                dataset.clips.rows["digest"][row, None],
                _sample_evenly(frame_hashes),
                [_hash_strings(key, extent) for key in recording.keys],
                *map(_sample_evenly, recording.hash_time_steps()),
            ]
        )


def _match_hashes(dataset: Dataset, rows: np.ndarray, stored_hashes: set[int]) -> Iterator[set[int]]:
    """Yields, for each clip, those of `stored_hashes` that show it to be a duplicate."""
    for row, frame_hashes, recording in _iterate_clips(dataset, rows):
        # An entire recording matches any part of it. Two parts match only through their time steps.
        extents = ("whole", "part") if recording.time_steps is None else ("whole",)
        gloss, signer = (column[row].rpartition(SOURCE_SEPARATOR)[2] for column in (dataset.gloss, dataset.signer))
        format_1_key = migrations.get_format_1_clip_key(dataset.name[row], gloss, signer)
        clip_hashes = [dataset.clips.rows["digest"][row], compute_hash63(format_1_key)]
        clip_hashes += [_hash_strings(key, extent) for key in recording.keys for extent in extents]
        matches = stored_hashes.intersection(clip_hashes)
        for hashes in (frame_hashes, *recording.hash_time_steps()):
            if len(sample_matches := stored_hashes.intersection(hashes.tolist())) >= _MIN_MATCH_COUNT:
                matches |= sample_matches
        yield matches


def _hash_strings(*strings: str) -> int:
    return compute_hash63(repr(strings).encode())


def _sample_evenly(values: np.ndarray) -> np.ndarray:
    count = min(len(values), max(_MIN_SAMPLE_COUNT, len(values) // _MAX_SAMPLE_STRIDE))
    return values[((np.arange(count) + 0.5) * len(values) / max(count, 1)).astype(int)]


def _hash_frames(clips: ClipSet, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields, for each clip, one hash per frame with a hand. It is invariant to unit, origin and hand slot."""
    for chunk_start in range(0, len(rows), _CLIPS_PER_CHUNK):
        chunk = clips.rows[rows[chunk_start : chunk_start + _CLIPS_PER_CHUNK]]
        frames = np.concatenate([clips.frames[start : start + length] for start, length in chunk[["start", "length"]]])
        # [joints, frames, hands, coordinates]
        if frames.ndim == 3:
            hands = frames[:, len(skeleton.BODY) :, :2].reshape(-1, *skeleton.HANDS.shape, 2)
            values = hands.transpose(2, 0, 1, 3).copy()
        else:  # image features
            values = frames.T[:, :, None, None]
        minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
        with np.errstate(all="ignore"):
            scaled = (values - minimum) * (_QUANTIZATION_LEVELS / (maximum - minimum))
            levels = np.fmax(scaled + _QUANTIZATION_OFFSET, 0).astype(np.uint64)
        multipliers = _HASH_MULTIPLIERS[: 2 * len(values)].reshape(-1, 2)[:, : values.shape[-1]]
        hashes = (np.einsum("jfhc,jc->f", levels, multipliers) >> np.uint64(1)).astype(np.int64)
        for clip_hashes in np.split(hashes, np.cumsum(chunk["length"])[:-1]):
            yield clip_hashes[clip_hashes != 0]


def _get_recording_ranges(dataset: Dataset, rows: np.ndarray) -> Iterator[_RecordingRange]:
    """Yields each clip's range. Its keys are the recording's path, and its gloss and stem if that is an identifier."""
    names = [split_time_range(str(dataset.videos.get(name, name))) for name in dataset.name]
    paths = [path for path, _ in names]
    stems = [os.path.splitext(re.split(r"[\\/]", path)[-1])[0] for path in paths]
    glosses = [gloss.rpartition(SOURCE_SEPARATOR)[2].casefold() for gloss in dataset.gloss]
    is_identifier = _detect_identifiers(stems, glosses, paths)
    for row in rows:
        path, time_range = names[row]
        keys = [path, f"{glosses[row]}\n{stems[row]}"] if is_identifier[row] else [path]
        if time_range is None:
            yield _RecordingRange(keys, None)
            continue
        frame_count, fps = dataset.clips.rows[["length", "fps"]][row]
        start = min(time_range.start, _MAX_START_SECONDS)
        end = start + frame_count / (fps or DEFAULT_FPS) if time_range.end is None else time_range.end
        end = min(end, start + _MAX_DURATION_SECONDS)
        time_steps = np.arange(round(start * _TIME_STEPS_PER_SECOND), round(end * _TIME_STEPS_PER_SECOND))
        yield _RecordingRange(keys, time_steps)


def _detect_identifiers(stems: list[str], glosses: list[str], paths: list[str]) -> list[bool]:
    """Returns whether each stem identifies its recording in any directory, as WLASL's `05741` does.

    A take number does not, since it restarts on another day. Take numbers recur, or stay below the number of clips.
    """
    stem_numbers = [tuple(re.findall(r"[0-9]{1,18}", stem)) for stem in stems]
    path_counts = collections.Counter(numbers for numbers, _ in set(zip(stem_numbers, paths, strict=True)))
    max_number = max((int(digits) for numbers in stem_numbers for digits in numbers), default=0)
    if max_number <= max(2 * len(stems), 999):
        return [False] * len(stems)
    return [
        bool(gloss and numbers) and path_counts[numbers] == 1 and "#" not in path
        for numbers, gloss, path in zip(stem_numbers, glosses, paths, strict=True)
    ]
