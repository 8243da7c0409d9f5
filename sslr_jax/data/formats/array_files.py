"""Reads NumPy and HDF5 files with one array or named arrays, for one clip or a dataset. Nothing is ever unpickled."""

import contextlib
import functools
import math
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.formats import arrays, named_points
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import (
    MIN_VALUES_PER_FRAME,
    SPLIT_NAMES,
    ClipHandle,
    coerce_to_fps,
    find_field,
    find_role_field,
    infer_split_from_name,
    normalize_field_name,
)
from sslr_jax.data.recording import Recording
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors
from sslr_jax.formatting import format_truncated_list

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
_KEYPOINT_ALIASES = ("keypoints", "landmarks", "x", "data", "sequences", "features", "poses", "pose")
_SCORE_ALIASES = ("scores", "keypointscores", "confidence", "confidences", "conf")
# A pattern for a word in the name of a keypoint file, and the word that replaces it in the name of its labels file.
_LABELS_FILE_SUBSTITUTIONS = (("[Xx]", "y"), ("X", "Y"), ("X|data|features|sequences|keypoints|landmarks", "labels"))
_SPLIT_WORD_PATTERN = re.compile(rf"(?i)(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")
_MIN_PART_VALUES_PER_FRAME = 8  # x and y of the shoulders and wrists
_MAX_VALUES_PER_FRAME = 4096
_PICKLE_MESSAGE = (
    "it is not a plain NumPy array. Pickled objects are refused, since loading them can run code. "
    "Save an array of numbers with numpy.save."
)


class _LazyArray(NamedTuple):
    """An array on disk, whose size can be checked before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]
    is_hdf5: bool = False  # HDF5's strings have the dtype object too, but are not pickled
    read_rows: Callable[[slice], np.ndarray] | None = None  # None if the format cannot read a slice

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_pickled(self) -> bool:
        return self.dtype.hasobject and not self.is_hdf5


type _ArrayGroup = Mapping[str, _LazyArray]


def list_clips(path: Path) -> list[ClipHandle]:
    """Returns a handle for each clip in `path`, a file with one of the `SUFFIXES`.

    Raises:
      SslrError: if the file is damaged, pickled or too large, or holds no keypoints.
    """
    groups = _open_groups(path)
    all_arrays = [array for group in groups for array in group.values()]
    non_scalars = [array for array in all_arrays if array.size > 1]
    byte_count = sum(array.size * array.dtype.itemsize for array in all_arrays)
    if byte_count > limits.MAX_KEYPOINT_BYTES and not (len(non_scalars) == 1 and _is_long_recording(non_scalars[0])):
        raise SslrError("its arrays unpack to more than the limit of 2 GB. Split it into smaller files.")
    handles = []
    for group in groups:
        for split in sorted(set(map(infer_split_from_name, group))):  # pairs X_train with y_train
            split_group = {
                _SPLIT_WORD_PATTERN.sub("", name): array
                for name, array in group.items()
                if infer_split_from_name(name) == split
            }
            handles += [handle._replace(split=handle.split or split) for handle in _list_group_clips(split_group)]
    if not handles:
        if any(array.is_pickled for array in all_arrays):
            raise SslrError(_PICKLE_MESSAGE)
        shapes = format_truncated_list([f"{array.dtype} {array.shape}" for array in all_arrays], 6)
        raise SslrError(f"none of its arrays ({shapes}) holds keypoints. Save them as [frames, points, 2 to 4].")
    return handles


def find_labels_file(path: Path) -> Path | None:
    """Returns the labels file of the `.npy` file `path`, such as `y_train.npy` for `X_train.npy`, or None."""
    for keypoints_pattern, labels_word in _LABELS_FILE_SUBSTITUTIONS:
        name = re.sub(rf"(?<![^\W_])(?:{keypoints_pattern})(?![^\W_])", labels_word, path.name, count=1)
        if name != path.name and (labels_path := path.with_name(name)).is_file():
            with contextlib.suppress(SslrError), wrap_read_errors(path):
                if _open_npy(path).shape[1:] == _open_npy(labels_path).shape[1:]:
                    continue  # both are clips: the letters X and Y are signs too
            return labels_path
    return None


def load_npy(path: Path) -> np.ndarray:
    """Returns the `.npy` file `path` as a memory-mapped array."""
    return _open_npy(path).load()


def is_text_array(path: Path) -> bool:
    """Returns whether the `.npy` file `path` holds strings, as a `classes.npy` does."""
    with contextlib.suppress(SslrError), wrap_read_errors(path):
        return _open_npy(path).dtype.kind in "US"
    return False


def is_frame_file(path: Path) -> bool:
    """Returns whether the `.npy` file `path` holds exactly one frame."""
    try:
        with wrap_read_errors(path):
            shape = _open_npy(path).shape
    except SslrError:
        return False  # it is then listed as a clip, and the error is reported when that is read
    return arrays.is_frame_shape(shape) and math.prod(shape) >= MIN_VALUES_PER_FRAME


def _is_long_recording(array: _LazyArray) -> bool:
    """Returns whether `array` is one recording that is too long for a sign and can be read in blocks."""
    has_clip_shape = len(array.shape) == 2 or (len(array.shape) == 3 and array.shape[2] <= 4)
    return (
        array.read_rows is not None
        and has_clip_shape
        and array.shape[0] > limits.MAX_CLIP_FRAMES
        and array.dtype.kind in "fiu"
        and MIN_VALUES_PER_FRAME <= math.prod(array.shape[1:]) <= _MAX_VALUES_PER_FRAME
    )


def _open_groups(path: Path) -> list[_ArrayGroup]:
    """Returns the named arrays of each HDF5 group. A NumPy file is one group."""
    match path.suffix.lower():
        case ".npy":
            labels_path = find_labels_file(path)
            return [{"x": _open_npy(path)} | ({"y": _open_npy(labels_path)} if labels_path else {})]
        case ".npz":
            return [_open_npz(path)]
    return _open_hdf5(path)


def _open_npy(path: Path) -> _LazyArray:
    @wrap_parser_errors(path)
    def map_file() -> np.ndarray:
        return np.load(path, mmap_mode="r", allow_pickle=False)

    with wrap_parser_errors(path), path.open("rb") as file:
        shape, dtype = _read_npy_header(file)
    return _LazyArray(shape, dtype, functools.cache(map_file), read_rows=lambda rows: np.array(map_file()[rows]))


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    if file.read(np.lib.format.MAGIC_LEN).startswith(b"\x80"):  # pickle's protocol opcode
        raise SslrError(_PICKLE_MESSAGE)
    file.seek(0)
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _open_npz(path: Path) -> _ArrayGroup:
    def load_member(member: str) -> np.ndarray:
        with wrap_parser_errors(path), zipfile.ZipFile(path) as archive:
            return np.lib.format.read_array(archive.open(member), allow_pickle=False)

    with wrap_parser_errors(path), zipfile.ZipFile(path) as archive:
        return {
            member.removesuffix(".npy"): _LazyArray(
                *_read_npy_header(archive.open(member)), functools.cache(functools.partial(load_member, member))
            )
            for member in archive.namelist()
            if member.endswith(".npy")
        }


def _open_hdf5(path: Path) -> list[_ArrayGroup]:
    """Returns the datasets and scalar attributes of each group. Links to other files are not followed."""
    import h5py

    groups: dict[str, dict[str, _LazyArray]] = {}

    def load_dataset(name: str, rows: slice | tuple[()] = ()) -> np.ndarray:
        with wrap_parser_errors(path), h5py.File(path, "r") as file:
            return np.asarray(file[name][rows])

    def visit_node(name: str, node: h5py.Group | h5py.Dataset) -> None:
        group_name, _, base_name = name.rpartition("/")
        if not isinstance(node, h5py.Dataset):
            group_name = name
        elif node.external or node.is_virtual:
            raise SslrError(f"its dataset {name} is stored in other files. Save it in this one.")
        elif node.shape is not None:
            if find_role_field("label", node.attrs):  # a dataset with a label attribute is a separate clip
                group_name = name
            load = functools.partial(load_dataset, name)
            groups.setdefault(group_name, {})[base_name] = _LazyArray(
                node.shape, node.dtype, functools.cache(load), is_hdf5=True, read_rows=load
            )
        for key, value in node.attrs.items():
            if np.size(value) == 1:
                groups.setdefault(group_name, {})[key] = _LazyArray(
                    (), np.dtype(object), functools.partial(np.asarray, value), is_hdf5=True
                )

    with wrap_parser_errors(path), h5py.File(path, "r") as file:
        visit_node("", file)
        file.visititems(visit_node)
    return list(groups.values())


def _list_group_clips(group: _ArrayGroup) -> list[ClipHandle]:
    """Returns the handles of a group, whose arrays either belong to one clip or have a leading axis of clips."""
    group = _stack_coordinate_axes(group)
    role_fields = {role: find_role_field(role, group) for role in ("label", "split", "signer", "fps")}
    role_fields["label"] = role_fields["label"] or find_field(["y"], group)
    scores = group[name] if (name := find_field(_SCORE_ALIASES, group)) else None
    parts = _select_keypoint_arrays(
        {name: array for name, array in group.items() if name not in role_fields.values() and array is not scores}
    )
    if not parts:
        return []
    first_part = next(iter(parts.values()))
    shape = first_part.shape
    is_batch = _has_clip_axis(shape, group[name] if (name := role_fields["label"]) else None)
    if is_batch and len({array.shape[0] for array in parts.values()}) > 1:
        names = format_truncated_list([*parts], 6)
        raise SslrError(f"its arrays ({names}) differ in their number of clips. Give each array every clip.")
    if is_batch and shape[0] > limits.MAX_CLIPS_PER_FILE:
        raise SslrError(f"it holds more than {limits.MAX_CLIPS_PER_FILE:,} clips. Split it into smaller files.")

    def get_metadata(item_index: int | None, role: str) -> object:
        if not (name := role_fields[role]):
            return None
        if group[name].is_pickled:
            raise SslrError(f"its {role}s are pickled objects, which are refused. Save them with .astype(str).")
        value = group[name].load()
        if value.size > 1 and value.shape[0] == shape[0]:
            value = value[item_index or 0]
        elif value.size > 1 and role == "label" and is_batch:
            raise SslrError(f"it has {shape[0]:,} clips and {len(value):,} labels. Give one label per clip.")
        is_one_hot = np.size(value) > 1 and role == "label"
        return value.argmax() if is_one_hot else value

    def read_item(item_index: int | None, context: ReadContext) -> Recording:
        def load_item(array: _LazyArray) -> np.ndarray:
            return array.load() if item_index is None else array.load()[item_index]

        fps = coerce_to_fps(get_metadata(item_index, "fps"))
        is_only_array = item_index is None and len(parts) == 1 and not scores
        if is_only_array and first_part.read_rows and _is_long_recording(first_part):
            return arrays.open_long_array(first_part.read_rows, shape[0], context, fps)
        clip_shape = arrays.normalize_clip_shape(shape if item_index is None else shape[1:])
        frame_rank = 2 if clip_shape[-1:] <= (4,) else 1
        limits.check_frame_count(math.prod(clip_shape[:-frame_rank]), "it", context.max_frame_count)
        if len(parts) > 1:
            return named_points.convert_parts({name: load_item(part) for name, part in parts.items()}, context, fps)
        points = load_item(first_part)
        if scores and scores.shape == shape[:-1] and shape[-1] == 2:
            points = np.concatenate([points, load_item(scores)[..., None]], -1)
        return arrays.convert_array(points, context, fps)

    return [
        ClipHandle.from_metadata(functools.partial(read_item, index), functools.partial(get_metadata, index))
        for index in (range(shape[0]) if is_batch else [None])
    ]


def _select_keypoint_arrays(group: _ArrayGroup) -> _ArrayGroup:
    """Returns the arrays of `group` that hold keypoints: one per body part, one for the whole body, or none."""
    numeric = {name: array for name, array in group.items() if array.dtype.kind in "fiu" and array.shape}
    parts = {name: array for name, array in numeric.items() if math.prod(array.shape[1:]) >= _MIN_PART_VALUES_PER_FRAME}
    parts = parts or {name: array for name, array in numeric.items() if array.size >= MIN_VALUES_PER_FRAME}
    if len(parts) <= 1 or any("hand" in name.lower() or normalize_field_name(name) in ("lh", "rh") for name in parts):
        return parts
    if (name := find_field(_KEYPOINT_ALIASES, parts)) is None:
        names = format_truncated_list([*parts], 6)
        raise SslrError(f"it holds several arrays ({names}). Name the one with the clip's points `keypoints`.")
    return {name: parts[name]}


def _stack_coordinate_axes(group: _ArrayGroup) -> _ArrayGroup:
    """Stacks `x`, `y` and `z` into `keypoints` if their shapes are equal, since `y` then holds no labels."""
    axes = [group[axis] for axis in "xyz" if axis in group]
    if "x" not in group or "y" not in group or len({axis.shape for axis in axes}) > 1:
        return group
    load_stacked = functools.cache(lambda: np.stack([axis.load() for axis in axes], -1))
    other_arrays = {name: array for name, array in group.items() if name not in ("x", "y", "z")}
    return other_arrays | {"keypoints": _LazyArray((*axes[0].shape, len(axes)), axes[0].dtype, load_stacked)}


def _has_clip_axis(shape: tuple[int, ...], labels: _LazyArray | None) -> bool:
    """Returns whether the first axis of keypoints of `shape` indexes clips and not frames.

    If the `labels` vary from frame to frame, each frame is a separate clip.
    """
    if labels and labels.shape[:1] == shape[:1] and len(shape) > 1 and _has_distinct_labels(labels):
        return True
    return len(arrays.normalize_clip_shape(shape)) > (3 if shape[-1] <= 4 else 2)


def _has_distinct_labels(labels: _LazyArray) -> bool:
    if labels.is_pickled:
        return True  # they cannot be compared, and are refused later
    return bool(labels.shape[0] <= limits.MAX_CLIPS_PER_FILE and (labels.load() != labels.load()[0]).any())
