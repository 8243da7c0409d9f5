"""Readers of keypoint files, one module per format. `read_clip` dispatches on the file's suffix."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.clip import Clip
from sslr_jax.data.clip_names import split_item_index
from sslr_jax.data.formats import array_files, arrays, json_keypoints, keypoint_tables, pose, spoter
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import ClipHandle
from sslr_jax.data.formats.file_kinds import KEYPOINT_SUFFIXES, is_video, list_frame_files
from sslr_jax.data.recording import Recording
from sslr_jax.errors import SslrError, check_path, check_type, wrap_read_errors
from sslr_jax.formatting import format_count

# These formats can be read in blocks. Their readers check the size of whatever they must read whole.
_BLOCK_READABLE_SUFFIXES = (".pose", ".npy", ".h5", ".hdf5")
# The handles of the latest file with several clips, so that it is parsed once and not once per clip.
_handle_cache: dict[object, Sequence[ClipHandle]] = {}


def read_clip(path: str | os.PathLike[str], layout: str = "", item: int | None = None) -> Clip:
    """Reads a keypoint file, or a directory with a file per frame.

    Args:
      path: the file or directory.
      layout: for an array whose layout cannot be detected, a name in `layouts.LAYOUTS` or a list of parts.
      item: for a file of several clips, the index of one, from 0. The path `clips.csv#1` also names the first.

    Returns:
      The clip, on `skeleton.JOINTS`.

    Raises:
      SslrError: if the file is missing, damaged, too large or in an unknown format.
    """
    check_path("path", path, "Give the path of a keypoint file. Pass arrays directly to `predict`.")
    check_type("item", item, (int, np.integer, type(None)), "Give the index of a clip in the file, from 0.")
    recording = read_recording_file(path, ReadContext(layout), item)
    limits.check_frame_count(len(recording), path, limits.MAX_RECORDING_FRAMES)
    return recording.part(0, None)


def read_recording_file(path: str | os.PathLike[str], context: ReadContext, item_index: int | None = None) -> Recording:
    """Opens a keypoint file as `read_clip` does, but leaves a long recording on disk where the format allows that.

    Args:
      path: the file or directory. A `#NUMBER` suffix overrides `item_index`, unless a file has that whole name.
      context: the layout and the frame limit.
      item_index: for a file of several clips, the index of one, from 0.
    """
    path = os.path.expanduser(path)
    file_path, suffix_index = split_item_index(path)
    if suffix_index is not None and not os.path.exists(path):
        path, item_index = file_path, suffix_index
    handles = list_clips(Path(path))
    with wrap_read_errors(path), np.errstate(all="ignore"):  # values that overflow count as missing
        if len(handles) != 1 if item_index is None else not 0 <= item_index < len(handles):
            raise SslrError(
                f"it holds {format_count(len(handles), 'clip')}. Name one, such as {Path(path).name}#1 for the first."
            )
        return handles[item_index or 0].read(context)


def list_clips(path: Path) -> Sequence[ClipHandle]:
    """Returns a handle for each clip of the keypoint file `path`, or one handle for a directory of frames."""
    is_block_readable = path.suffix.lower() in _BLOCK_READABLE_SUFFIXES
    limits.check_file_size(path, sys.maxsize if is_block_readable else limits.MAX_KEYPOINT_BYTES)
    with wrap_read_errors(path):
        if is_video(path):
            raise SslrError("it is a video, not keypoints. Run `sslr extract` first, and use the manifest it writes.")
        if path.is_dir():
            return [ClipHandle(functools.partial(_read_frame_files, list_frame_files(path)))]
        labels_path = array_files.find_labels_file(path) if path.suffix == ".npy" else None
        files = [path, labels_path] if labels_path else [path]
        cache_key = (path, *((status.st_size, status.st_ctime_ns) for status in map(os.stat, files)))
        handles = _handle_cache.get(cache_key) or _parse_file(path)
        if len(handles) > 1:
            _handle_cache.clear()
            _handle_cache[cache_key] = handles
        return handles


def _parse_file(path: Path) -> Sequence[ClipHandle]:
    match path.suffix.lower():
        case ".pose":
            return pose.list_clips(path)
        case ".json":
            return json_keypoints.list_clips(path)
        case ".csv" | ".tsv" | ".txt" if spoter.is_spoter_csv(path):
            return spoter.list_clips(path)
        case ".csv" | ".tsv" | ".txt" | ".parquet":
            return keypoint_tables.list_clips(path)
        case suffix if suffix in array_files.SUFFIXES:
            return array_files.list_clips(path)
    raise SslrError(
        f"it is neither a video nor a keypoint file ({', '.join(KEYPOINT_SUFFIXES)} or .csv). Convert it to one."
    )


def _read_frame_files(files: list[Path], context: ReadContext) -> Clip:
    if not files:
        raise SslrError("the directory holds no frames, expected a .npy or .json file per frame. Check the path.")
    limits.check_frame_count(len(files), "it")
    for file in files:
        limits.check_file_size(file, limits.MAX_TABLE_BYTES // len(files))
    if files[0].suffix.lower() == ".json":
        return json_keypoints.read_frame_files(files, context)
    frames = [np.array(array_files.load_npy(file)) for file in files]
    for file, frame in zip(files, frames, strict=True):
        if frame.shape != frames[0].shape:
            raise SslrError(
                f"{file.name} has shape {frame.shape}, expected {frames[0].shape} as in {files[0].name}. "
                "Give every frame the same points."
            )
    return arrays.convert_array(np.stack(frames), context)
