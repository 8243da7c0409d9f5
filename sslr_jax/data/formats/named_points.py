"""Converts points that a file names by part, as in `left_hand`, or by coordinate, as in `left_hand_0_x`."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import arrays
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.estimators import BODIES, FACES, PARTS, find_side, parse_joint_name, split_words
from sslr_jax.data.formats.layouts import Layout
from sslr_jax.errors import SslrError

SCORE_AXIS = 3
AXES = {"x": 0, "y": 1, "z": 2} | dict.fromkeys(("score", "confidence", "conf", "c"), SCORE_AXIS)
MAX_POINTS_PER_PART = 1000

type _PartColumns = dict[tuple[int, int], np.ndarray]  # [frames] for each point index and axis


class CoordinateName(NamedTuple):
    """The components of a name such as `left_hand_0_x` or `x_nose`."""

    part: str
    point_index: int | None  # None if the name is that of one joint, or of all the points of a part
    axis: int  # a value of `AXES`


def parse_coordinate_name(name: str) -> CoordinateName | None:
    """Splits `name` into its components. Returns None unless exactly one of its words is an axis."""
    words = split_words(name)
    axis_words = [word for word in words if word in AXES]
    if len(axis_words) != 1:
        return None
    words.remove(axis_words[0])
    axis = AXES[axis_words[0]]
    number_positions = [position for position, word in enumerate(words) if word.isdigit()]
    if not number_positions or parse_joint_name("_".join(words)) or len(words[number_positions[-1]]) > 3:
        return CoordinateName("_".join(words), None, axis)
    point_index = int(words.pop(number_positions[-1]))
    return CoordinateName("_".join(words), point_index, axis)


def convert_coordinates(coordinates: Mapping[str, np.ndarray], context: ReadContext, fps: float = 0.0) -> Clip:
    """Converts one array per coordinate name to a clip.

    Args:
      coordinates: for each name, [frames] for one axis of a point, or [frames, points] for one axis of a part.
      context: the layout and the frame limit, for parts that are not recognised by name.
      fps: frames per second, or 0 if unknown.

    Raises:
      SslrError: if the arrays differ in length, or do not describe a person.
    """
    if len({len(array) for array in coordinates.values()}) > 1 or any(array.ndim > 2 for array in coordinates.values()):
        raise SslrError("its lists of coordinates differ in length or nesting. Give each one item per frame.")
    parts: dict[str, _PartColumns] = collections.defaultdict(dict)
    for name, array in coordinates.items():
        if parsed := parse_coordinate_name(name):
            if array.ndim == 1:
                parts[parsed.part][parsed.point_index or 0, parsed.axis] = array
            else:  # a number in the name then identifies the part, as in `hand1_x`
                columns = {(index, parsed.axis): column for index, column in enumerate(array.T[:MAX_POINTS_PER_PART])}
                parts[f"{parsed.part}_{parsed.point_index}"].update(columns)
    parts = {name: part for name, part in parts.items() if {AXES["x"], AXES["y"]} <= {axis for _, axis in part}}
    has_scores = all(any(axis == SCORE_AXIS for _, axis in part) for part in parts.values())
    stacked_parts = {name: _stack_columns(part)[..., : 3 + has_scores] for name, part in parts.items()}
    return convert_parts(stacked_parts, context, fps, has_scores=has_scores)


def convert_parts(
    parts: Mapping[str, np.ndarray], context: ReadContext, fps: float = 0.0, *, has_scores: bool = False
) -> Clip:
    """Converts one array per part or per joint to a clip.

    Args:
      parts: for each name, [frames, points, values] or [frames, values].
      context: the layout and the frame limit, for parts that are not recognised by name.
      fps: frames per second, or 0 if unknown.
      has_scores: whether each point's last value is its score.

    Raises:
      SslrError: if the arrays differ in length, or do not describe a person.
    """
    parts = {name: part for name, part in parts.items() if _has_image_coordinates(name)}
    if not parts:
        raise SslrError("it names no points. Name them as in pose_0_x, left_hand_0_x and right_hand_0_x.")
    if len({len(part) for part in parts.values()}) > 1:
        raise SslrError(f"its parts ({', '.join(parts)}) differ in their number of frames. Give each part every frame.")
    flat_parts = [part.reshape(len(part), int(np.prod(part.shape[1:]))) for part in parts.values()]
    if any(part.ndim != 3 or not 2 <= part.shape[2] <= 4 for part in parts.values()):
        return arrays.convert_array(np.concatenate(flat_parts, 1), context, fps)
    if all(part.shape[1] == 1 for part in parts.values()):
        return _convert_joints(parts, fps, has_scores)
    if layouts := _list_candidate_layouts(parts):
        frames = np.concatenate(flat_parts, 1)
        layout = arrays.select_best_layout(frames, layouts)
        return arrays.apply_layout(frames, layout, has_scores=has_scores or None, fps=fps)
    if len({part.shape[2] for part in parts.values()}) > 1:
        return arrays.convert_array(np.concatenate(flat_parts, 1), context, fps)
    points = np.concatenate(list(parts.values()), 1)
    # Layout detection expects x and y, followed by either z or a score.
    if has_scores or not np.nan_to_num(points[..., 2:]).any():
        points = points[..., [0, 1, -1] if has_scores else [0, 1]]
    return arrays.convert_array(points, context, fps)


def _stack_columns(columns: _PartColumns) -> np.ndarray:
    """Returns float32 [frames, points, 4], with 0 for an absent column. Point indices may start at 0 or 1."""
    point_indices = {index for index, _ in columns}
    first_index = int(min(point_indices) == 1 and max(point_indices) == len(point_indices))
    frame_count = len(next(iter(columns.values())))
    part = np.zeros((frame_count, max(point_indices) + 1 - first_index, 4), np.float32)
    for (index, axis), column in columns.items():
        part[:, index - first_index, axis] = column
    return part


def _has_image_coordinates(name: str) -> bool:
    """Returns false for the `name` of world coordinates or of OpenPose's `_3d` points."""
    words = split_words(name)
    return "world" not in words and words[-2:] != ["3", "d"]


def _convert_joints(joints: Mapping[str, np.ndarray], fps: float, has_scores: bool) -> Clip:
    names = [parse_joint_name(name) for name in joints]
    values = np.concatenate(list(joints.values()), 1)
    if not any(name and "hand" in name for name in names):
        raise SslrError("none of its points belongs to a hand. Name them as in left_hand_0 or right_index_finger_tip.")
    coordinates = values[..., : min(3, values.shape[2] - has_scores)]
    return assemble_clip(names, coordinates, confidence=values[..., -1] if has_scores else None, fps=fps)


def _list_candidate_layouts(parts: Mapping[str, np.ndarray]) -> list[Layout]:
    """Returns a layout for each known body with a matching point count, or none if no part is a body or a hand."""
    sides = [find_side(split_words(name)) for name in parts]
    unused_sides = [side for side in ("right", "left") if side not in sides]
    kinds = []
    bodies = [""]
    for (name, part), side in zip(parts.items(), sides, strict=True):
        point_count = part.shape[1]
        is_face = "face" in name.lower()
        matching_kinds = [kind for kind, joint_names in PARTS.items() if len(joint_names) == point_count]
        matching_bodies = [kind for kind in matching_kinds if kind in BODIES]
        if "left" in matching_kinds and not is_face and (side or unused_sides):
            kinds.append(side or unused_sides.pop())
        elif matching_bodies and not is_face and "body" not in kinds:
            kinds.append("body")
            bodies = matching_bodies
        else:
            kinds.append(next((kind for kind in matching_kinds if kind in FACES), f"skip{point_count}"))
    if not {"left", "right", "body"} & set(kinds):
        return []
    widths = tuple(part.shape[2] for part in parts.values())
    return [Layout(tuple(body if kind == "body" else kind for kind in kinds), widths) for body in bodies]
