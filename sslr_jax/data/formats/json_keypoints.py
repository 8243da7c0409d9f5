"""Reads JSON with a file per clip or per frame: nested lists, or the output of MediaPipe, OpenPose or MMPose."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import arrays, named_points
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import (
    ClipHandle,
    coerce_to_fps,
    find_field,
    find_role_field,
    normalize_field_name,
)
from sslr_jax.data.formats.named_points import parse_coordinate_name
from sslr_jax.data.signer_selection import MAX_PERSON_COUNT, find_signer
from sslr_jax.data.tables import read_json
from sslr_jax.errors import SslrError

type _Person = dict[str, np.ndarray]  # one person in one frame: each part as [points, values] or [values]

_PEOPLE_KEYS = ("people", "instances", "predictions")
_FRAME_LIST_ALIASES = ("frames", "instanceinfo", "keypoints", "landmarks", "sequence", "data", "results", "poses")
_PART_WORDS = ("keypoint", "landmark", "pose", "hand", "face", "body")
_SCORED_SUFFIX = " scored"  # appended to the name of a part whose last value per point is a score
_MAX_FRAME_BYTES = 1 << 20
_MAX_VALUES_PER_FRAME = 5000
_UNKNOWN_STRUCTURE_MESSAGE = (
    "it is JSON with an unknown structure. Save a list of frames, each a list of points or the result of "
    "MediaPipe, OpenPose or MMPose."
)


def list_clips(path: Path) -> list[ClipHandle]:
    """Returns a handle for each clip in the JSON file `path`.

    Raises:
      SslrError: if the file is damaged or too large, or is one frame of OpenPose output.
    """
    record = read_json(path)
    if isinstance(record, dict) and "people" in record:
        raise SslrError("it is one frame of OpenPose output. Give the directory that holds all the frames.")
    is_dataset = isinstance(record, list) and record and isinstance(record[0], dict) and _is_clip_record(record[0])
    return [_create_handle(clip_record) for clip_record in (record if is_dataset else [record])]


def is_frame_file(path: Path) -> bool:
    """Returns whether the JSON file `path` holds exactly one frame."""
    if path.name.lower().endswith("_keypoints.json") and any(map(str.isdigit, path.name[-20:])):
        return True  # OpenPose's file name
    try:
        record = read_json(path, _MAX_FRAME_BYTES)
        with _wrap_structure_errors():
            if isinstance(record, dict):
                return not _is_clip_record(record) and any(map(_parse_person, _list_person_records(record)))
            return bool(record and (shape := _parse_points(record).shape) != arrays.normalize_clip_shape(shape))
    except SslrError:
        return False  # it is then listed as a clip, and the error is reported when that is read


def read_frame_files(files: Sequence[Path], context: ReadContext) -> Clip:
    """Reads JSON `files`, one per frame, as a clip, with the layout and frame limit of `context`."""
    return convert_record([read_json(file) for file in files], context)


def convert_record(record: Any, context: ReadContext) -> Clip:
    """Converts decoded JSON to a clip.

    Args:
      record: a list of frames, or an object that holds them.
      context: the layout and the frame limit.

    Raises:
      SslrError: if the structure is unknown, or two people sign.
    """
    with _wrap_structure_errors():
        build_clip = _parse_clip(record, context)
    return build_clip()


@contextlib.contextmanager
def _wrap_structure_errors() -> Generator[None]:
    """Converts the exceptions that traversing decoded JSON raises on an unexpected structure to `SslrError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise SslrError(_UNKNOWN_STRUCTURE_MESSAGE) from error


def _create_handle(record: Any) -> ClipHandle:
    metadata = record if isinstance(record, dict) else {}
    return ClipHandle.from_metadata(
        functools.partial(convert_record, record), lambda role: metadata.get(find_role_field(role, metadata))
    )


def _compute_nesting_depth(value: object) -> int:
    """Returns the number of lists and objects that enclose the first number in `value`."""
    if isinstance(value, dict):
        return 1 + max(map(_compute_nesting_depth, value.values()), default=0)
    if isinstance(value, list | tuple):
        return 1 + _compute_nesting_depth(next((item for item in value if item), 0))
    return 0


def _is_keyed_by_frame(record: Any) -> bool:
    return isinstance(record, dict) and bool(record) and all(name.isdecimal() for name in record)


def _is_clip_record(record: Mapping[str, Any]) -> bool:
    """Returns whether `record` holds all the frames of a clip, and not a single frame."""
    if _is_keyed_by_frame(record):
        return True
    for name, value in record.items():
        if isinstance(value, list) and value and normalize_field_name(name) not in _PEOPLE_KEYS:
            first = next((item for item in value if item), None)
            if isinstance(first, dict) and "x" not in first and normalize_field_name(name) in _FRAME_LIST_ALIASES:
                return True
            if isinstance(first, list) and (len(first) > 4 or parse_coordinate_name(name)) and len(value) > 2:
                return True
    return False


def _parse_clip(record: Any, context: ReadContext) -> Callable[[], Clip]:
    """Converts `record` to arrays, and returns a function that builds the clip from them.

    The caller runs that function outside `_wrap_structure_errors`, so that a bug in it is not reported as bad JSON.
    """
    fps = 0.0
    frames = record
    if _is_keyed_by_frame(record):
        frames = [record[key] for key in sorted(record, key=int)]
    elif isinstance(record, dict):
        fps = coerce_to_fps(record.get(find_role_field("fps", record)))
        lists = {name: value for name, value in record.items() if isinstance(value, list) and value}
        if coordinates := {name: _stack_rows(lists[name]) for name in lists if parse_coordinate_name(name)}:
            return functools.partial(named_points.convert_coordinates, coordinates, context, fps)
        part_names = [name for name in lists if _is_part_name(name)]
        if len(part_names) > 1:  # each part has a separate list of frames
            part_lists = [lists[name] for name in part_names]
            frames = [dict(zip(part_names, parts, strict=True)) for parts in zip(*part_lists, strict=True)]
        else:
            frames = lists[name] if (name := find_field(_FRAME_LIST_ALIASES, lists)) else [record]
    limits.check_frame_count(len(frames), "it", min(context.max_frame_count, limits.MAX_TEXT_RECORDING_FRAMES))
    if _compute_nesting_depth(frames) == 1:
        frames = [frames]
    tracks = _track_people([list(filter(None, map(_parse_person, _list_person_records(frame)))) for frame in frames])
    if not any(map(any, tracks)) and _has_estimator_keys(frames[0]):  # the estimator detected nobody
        return functools.partial(assemble_clip, (), np.zeros((len(frames), 0, 2)), fps=fps)
    return functools.partial(_build_signer_clip, [_stack_parts(track) for track in tracks], context, fps)


def _build_signer_clip(tracks: list[dict[str, np.ndarray]], context: ReadContext, fps: float) -> Clip:
    people = [
        named_points.convert_parts(parts, context, fps, has_scores=all(name.endswith(_SCORED_SUFFIX) for name in parts))
        for parts in tracks
    ]
    return people[find_signer(people, "Crop the video to one of them, and estimate its keypoints again.")]


def _has_estimator_keys(frame: Any) -> bool:
    return isinstance(frame, dict) and any(name in _PEOPLE_KEYS or _is_part_name(name) for name in frame)


def _is_part_name(name: str) -> bool:
    return any(word in name.lower() for word in _PART_WORDS) and "handedness" not in name.lower()


def _list_person_records(frame: Any) -> list[Any]:
    if isinstance(frame, dict):
        people = next((frame[key] for key in _PEOPLE_KEYS if key in frame), frame)
        people = people if isinstance(people, list) else [people]
        return people[0] if people and isinstance(people[0], list) else people  # MMPose adds a batch axis of size 1
    is_person_list = frame and isinstance(frame[0], dict) and "x" not in frame[0]
    return frame if is_person_list else [{"keypoints": frame}]


def _parse_person(record: Mapping[str, Any]) -> _Person:
    """Returns the parts in `record`. A separate list of scores becomes the last value of each point."""
    person = dict(_iterate_parts(record))
    scores_name = next((name for name in person if "score" in name), None)
    if scores_name and len(person) == 2:
        scores = person.pop(scores_name)
        return {f"{name}{_SCORED_SUFFIX}": np.column_stack([part, scores]) for name, part in person.items()}
    return person


def _iterate_parts(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and the points of each part in `record`. A nested part's name begins with its parents' keys."""
    for name, value in record.items():
        full_name = f"{prefix}{name}"
        if isinstance(value, dict) and "x" in value:  # one named point
            yield full_name, _parse_points([value])
        elif isinstance(value, dict):
            yield from _iterate_parts(value, f"{full_name}_")
        elif value and isinstance(value, list) and _is_part_name(prefix + name) and not name.endswith("visible"):
            if name.endswith("_keypoints_2d"):  # OpenPose
                yield f"{name}{_SCORED_SUFFIX}", _parse_points(value).reshape(-1, 3)
            elif isinstance(value[0], dict) and "x" not in value[0]:  # an object per hand
                for index, hand in enumerate(value[:2]):
                    yield from _iterate_parts(hand, f"{full_name}_{index}_")
            elif _compute_nesting_depth(value) == 3:  # MediaPipe Tasks has a list per detected hand or body
                for index, detection in enumerate(value[:2]):
                    if detection:
                        yield f"{full_name}_{index}", _parse_points(detection)
            else:
                yield full_name, _parse_points(value)


def _parse_points(points: Sequence[Any]) -> np.ndarray:
    if isinstance(next((point for point in points if point is not None), None), dict):
        return np.array([[point["x"], point["y"], point.get("z", 0)] if point else [0] * 3 for point in points], float)
    return _stack_rows(points)


def _stack_rows(rows: Sequence[Any]) -> np.ndarray:
    """Returns `rows` as a float array, with NaN for a row that is empty or null."""
    first_row = next((row for row in rows if row), 0)
    missing_row = np.full(np.shape(first_row), np.nan).tolist()
    return np.array([missing_row if row is None or row == [] else row for row in rows], float)


def _track_people(frames: list[list[_Person]]) -> list[list[_Person]]:
    """Regroups detections from [frame][person] to [person][frame], with the most prominent person first.

    Estimators list people in a different order in each frame, so detections are matched by position.
    """
    if max(map(len, frames), default=0) <= 1:
        return [[people[0] if people else {} for people in frames]]
    frames = [sorted(people, key=_compute_prominence, reverse=True) for people in frames]
    positions = np.array([_compute_position(person) for person in max(frames, key=len)[:MAX_PERSON_COUNT]])
    tracks: list[list[_Person]] = [[{} for _ in frames] for _ in positions]
    for frame_index, people in enumerate(frames):
        for person in reversed(people):  # of two detections that match one track, the more prominent is written last
            tracks[np.linalg.norm(positions - _compute_position(person), axis=1).argmin()][frame_index] = person
    return sorted(tracks, key=lambda track: -sum(_compute_prominence(person) for person in track if person))


def _get_upper_body(person: _Person) -> np.ndarray:
    """Returns the visible points [n, 2] among the first eight. Every estimator starts with the head and shoulders."""
    body = next((part for name, part in person.items() if name.startswith("pose")), next(iter(person.values())))
    points = np.nan_to_num(body[:8, :2])
    return points[points.any(1)] if points.any() else points


def _compute_position(person: _Person) -> np.ndarray:
    return np.median(_get_upper_body(person), 0)


def _compute_prominence(person: _Person) -> float:
    """Returns the width of the upper body times its number of visible points."""
    upper_body = _get_upper_body(person)
    return float(np.ptp(upper_body[:, 0]) * len(upper_body))


def _stack_parts(track: list[_Person]) -> dict[str, np.ndarray]:
    """Returns each part of one person with a leading frame axis, and zeros in the frames that lack it."""
    shapes = {name: part.shape for person in track for name, part in person.items()}
    if any(name.endswith(f"_2d{_SCORED_SUFFIX}") for name in shapes):
        # OpenPose: drop the other parts, so that scores are not read as depth, nor 3D points as 2D ones.
        shapes = {name: shape for name, shape in shapes.items() if name.endswith(_SCORED_SUFFIX)}
    if not shapes or sum(map(np.prod, shapes.values())) > _MAX_VALUES_PER_FRAME:
        raise SslrError(_UNKNOWN_STRUCTURE_MESSAGE)
    return {name: np.stack([person.get(name, np.zeros(shape)) for person in track]) for name, shape in shapes.items()}
