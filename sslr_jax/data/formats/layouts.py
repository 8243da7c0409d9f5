"""Array layouts: the order of the body, hands and face in a frame, and the number of values per point in each."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.assembly import get_joint_columns
from sslr_jax.data.formats.estimators import BODIES, FACES, PARTS, JointNames
from sslr_jax.errors import SslrError

LAYOUTS = {
    "mediapipe75": "body33,left,right",
    "mediapipe75-hands-first": "left,right,body33",
    "mediapipe543": "body33,face468,left,right",
    "kaggle543": "face468,left,body33,right",
    "iconicity138": "left,right,arms4",
    "coco133": "coco23,face68,left,right",
    "openpose135": "coco17,skip8,left20,right20,face70",
    "two-hands": "left,right",
    "one-hand": "right",
}


# Each part's name and its values per point, which is 0 if unspecified.
type _LayoutSpec = list[tuple[str, int]]


class Layout(NamedTuple):
    """The parts of a frame in order, and the number of values per point in each."""

    parts: tuple[str, ...]
    widths: tuple[int, ...]

    def __str__(self) -> str:
        return ",".join(f"{part}:{width}" for part, width in zip(self.parts, self.widths, strict=True))


@functools.lru_cache(maxsize=1024)
def get_joint_offsets(layout: Layout) -> np.ndarray:
    """Returns int [joints, 2]: the offsets of each joint's x and y in a flat frame, or -1 if `layout` lacks it."""
    names, point_offsets, _ = list_skeleton_points(layout)
    joints, columns = get_joint_columns(names)
    offsets = np.full((len(skeleton.JOINTS), 2), -1)
    offsets[joints] = point_offsets[columns, None] + np.arange(2)
    return offsets


@functools.lru_cache(maxsize=1024)
def list_skeleton_points(layout: Layout) -> tuple[JointNames, np.ndarray, np.ndarray]:
    """Returns the joint name, the offset in a flat frame and the width of each point of `layout` on the skeleton.

    The body's points come first, so that they take precedence over a face's points of the same name.
    """
    body_points: list[tuple[str, int, int]] = []
    other_points: list[tuple[str, int, int]] = []
    offset = 0
    for part, width in zip(layout.parts, layout.widths, strict=True):
        points = body_points if part in BODIES else other_points
        points.extend((name, offset + index * width, width) for index, name in enumerate(PARTS.get(part, ())) if name)
        offset += _count_points(part) * width
    names, offsets, widths = zip(*body_points, *other_points, strict=True)
    return names, np.array(offsets), np.array(widths)


@functools.lru_cache(maxsize=64)
def list_matching_layouts(value_count: int, width: int | None, description: str) -> list[Layout]:
    """Returns the layouts of a given size, with those in `LAYOUTS` first.

    Args:
      value_count: the number of values per frame.
      width: the number of values per point, or None if unknown.
      description: a name in `LAYOUTS` or a list of parts; empty to consider every order of parts.

    Raises:
      SslrError: if `description` is invalid.
    """
    layouts = []
    for spec in [_parse_layout(description)] if description else _enumerate_specs():
        parts = tuple(part for part, _ in spec)
        # Both hands have one width. Skipped points are world coordinates of the body, and have its width.
        groups = [0 if part in BODIES or "skip" in part else 1 if part in FACES else 2 for part in parts]
        specified_value_count = 0
        group_point_counts = [0, 0, 0]  # of the parts whose width is unspecified
        for (part, part_width), group in zip(spec, groups, strict=True):
            if part_width:
                specified_value_count += _count_points(part) * part_width
            else:
                group_point_counts[group] += _count_points(part)
        for group_widths in itertools.product([width] if width else (3, 2, 4), repeat=3):
            if specified_value_count + math.sumprod(group_point_counts, group_widths) == value_count:
                widths = (specified or group_widths[group] for (_, specified), group in zip(spec, groups, strict=True))
                layouts.append(Layout(parts, tuple(widths)))
    return list(dict.fromkeys(layouts))


def _count_points(part: str) -> int:
    return len(PARTS[part]) if part in PARTS else int(part.removeprefix("skip"))


def _enumerate_specs() -> Iterator[_LayoutSpec]:
    """Yields the named layouts, and then every order of a body, a face and hands."""
    yield from map(_parse_layout, LAYOUTS.values())
    for body, face, hands in itertools.product([*BODIES, ""], ["", *FACES], (["left", "right"], ["right"])):
        if face and (body in ("arms4", "") or ("4" in face) != body.startswith("body")):
            continue  # no estimator outputs this face with this body
        for order in itertools.permutations(part for part in (body, face, *hands) if part):
            if "left" not in order[order.index("right") :]:  # one order suffices, since hands are assigned later
                yield [(part, 0) for part in order]
                if body == "body33" and len(hands) == 2:
                    yield [(part, 0) for part in (*order, "skip33")]


def _parse_layout(description: str) -> _LayoutSpec:
    matches = [
        re.fullmatch(rf"({'|'.join(PARTS)}|skip[0-9]{{1,5}})(?::([1-4]))?", part.strip().lower())
        for part in LAYOUTS.get(description, description).split(",")
    ]
    spec = [(match[1], int(match[2] or 0)) for match in matches if match]
    used_widths = [width for part, width in spec if part in PARTS]
    if len(spec) < len(matches) or not used_widths or 1 in used_widths:
        raise SslrError(
            f"there is no layout {description!r}. Name one of {', '.join(LAYOUTS)}, or join parts by commas: "
            f"{', '.join(PARTS)}, and skipN for N other points. `:4` after a part gives its values per point."
        )
    return spec
