"""Defines the forms in which a user passes clips, and expands command-line paths into clips."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard, cast

import numpy as np
from pose_format import Pose

from sslr_jax.data import formats, prepared, sources
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import arrays, file_kinds, json_keypoints, pose
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.sources import directory_scan, elan, synthetic
from sslr_jax.data.sources.dataset_index import ClipReference, LabelOptions, read_reference
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.loading.datasets import open_dataset

_MAX_AXIS_COUNT = 4  # x, y, z and a score


class LazyClip(NamedTuple):
    """A clip of a dataset that does not store each clip in a separate file."""

    name: str
    load_clip: Callable[[], Clip]


type ClipSource = str | os.PathLike[str] | Clip | np.ndarray | Pose | list[Any] | ClipReference | LazyClip  # one clip


def get_source_name(source: ClipSource) -> str | None:
    """Returns the path or clip name of `source`, or None for a clip in memory."""
    if isinstance(source, ClipReference | LazyClip):
        return source.name
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def to_clip_reference(source: ClipSource) -> ClipReference | None:
    """Returns a reference to the file of `source`, or None if it has no file."""
    if isinstance(source, str | os.PathLike):
        return ClipReference(Path(os.path.expanduser(source)))
    return source if isinstance(source, ClipReference) else None


def is_single_clip(clips: object) -> TypeGuard[ClipSource]:
    """Returns whether `clips` is one clip rather than a collection.

    An array or nested list is a collection if its shape is [clips, frames, values] or [clips, frames, points, axes].
    """
    if isinstance(clips, str | os.PathLike | Clip | Pose | ClipReference | LazyClip):
        return True
    shape, element = [], clips
    while isinstance(element, list | tuple) and element and not isinstance(element, ClipReference | LazyClip):
        shape.append(len(element))
        element = element[0]
    if isinstance(element, dict):  # one of MediaPipe's points, or its result for one frame
        return len(shape) == (2 if "x" in element else 1)
    if not isinstance(element, np.ndarray | np.number | float | int) or np.asarray(element).dtype.kind in "OU":
        return not isinstance(clips, Iterable)  # `convert_to_clip` rejects such a value
    if shape and np.ndim(element) > 2:
        return False
    shape += np.shape(element)
    return len(shape) < 3 or (len(shape) == 3 and shape[2] <= _MAX_AXIS_COUNT) or (len(shape) == 4 and shape[1] == 1)


def convert_to_clip(source: ClipSource, context: ReadContext) -> Clip:
    """Converts a `source` that has no file to a `Clip`, with the layout and frame limit of `context`.

    Raises:
      SslrError: if `source` has an unsupported type, or holds no valid keypoints.
    """
    if isinstance(source, Clip):
        return source.validate()
    if isinstance(source, LazyClip):
        return source.load_clip()
    with wrap_read_errors("The clip"):
        if isinstance(source, Pose):
            return pose.convert_pose(source)
        if not isinstance(source, np.ndarray | list | tuple):
            raise SslrError(f"it is a {type(source).__name__}. Give a path, a Clip, a Pose, an array or nested lists.")
        if isinstance(source, np.ndarray):
            return arrays.convert_array(np.asarray(source), context)
        if not all(isinstance(frame, np.ndarray) for frame in source):
            return json_keypoints.convert_record(source, context)
        if len(shapes := sorted({frame.shape for frame in cast(list[np.ndarray], source)})) > 1:
            raise SslrError(
                f"its frames have several shapes, such as {shapes[0]} and {shapes[1]}. Give each frame the same points."
            )
        return arrays.convert_array(np.asarray(source), context)


def list_clip_sources(
    path: str, label_options: LabelOptions, layout: str, *, expand_annotations: bool = True
) -> tuple[Sequence[ClipSource], list[str]]:
    """Expands a command-line path into clips.

    Args:
      path: a clip, a file of several clips, a directory, or any dataset source.
      label_options: how a dataset's names or columns are interpreted.
      layout: the layout of arrays whose points leave it ambiguous.
      expand_annotations: whether an ELAN file expands to one clip per annotation.

    Returns:
      The clips, and warnings about skipped files. A `path` that expands to no clip is returned as one source, so that
      reading that source reports the cause.
    """
    local_path = Path(os.path.expanduser(path))
    is_elan = expand_annotations and bool(elan.find_dataset_files(local_path, label_options))
    if os.path.isdir(local_path) and not (is_elan or (local_path / "dataset_info.json").exists()):
        scan = directory_scan.scan_directory(local_path, None)
        return [clip for file in scan.clips for clip in _list_file_clips(file)] or [path], scan.describe_skipped()
    if os.path.isfile(local_path) and file_kinds.is_keypoint_file(local_path):
        clips = _list_file_clips(local_path)
        return clips if len(clips) > 1 else [path], []
    is_table = os.path.isfile(local_path) and local_path.suffix.lower() in file_kinds.TABLE_SUFFIXES
    if not (is_table or is_elan or os.path.isdir(local_path) or synthetic.is_synthetic(path)):
        return [path], []
    try:
        return _list_dataset_clips(sources.make_source_absolute(path), label_options, layout)
    except SslrError as error:
        return [LazyClip(path, functools.partial(_raise_error, error))], []


def _raise_error(error: SslrError) -> Clip:
    raise error


def _list_dataset_clips(
    source: str, label_options: LabelOptions, layout: str
) -> tuple[Sequence[ClipSource], list[str]]:
    if not prepared.is_prepared(source):
        index = sources.list_source(source, label_options=label_options)
        if index.read_recording is read_reference and all(
            reference.item_index is None or reference.path.is_file() for reference in index.entries
        ):
            return index.entries, []
    dataset = open_dataset(source, layout, label_options=label_options, strict=False, log_notes=False)
    clips = [LazyClip(name, functools.partial(dataset.clips.get_clip, row)) for row, name in enumerate(dataset.name)]
    return clips, dataset.problems


def _list_file_clips(file: Path) -> list[ClipSource]:
    with contextlib.suppress(SslrError):  # reading the returned source reports the cause
        if file.suffix.lower() != ".pose" and (clip_count := len(formats.list_clips(file))) > 1:
            return [ClipReference(file, item_index=item_index) for item_index in range(clip_count)]
    return [str(file)]
