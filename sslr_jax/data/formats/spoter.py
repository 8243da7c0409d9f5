"""Reads SPOTER's CSV format: a row per clip, a bracketed list of one coordinate in each cell, and y pointing up."""

import csv
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sslr_jax.data import limits, skeleton, tables
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import ClipHandle
from sslr_jax.errors import wrap_parser_errors

_FINGER_JOINTS = dict.fromkeys(skeleton.FINGERS, ("mcp", "pip", "dip", "tip")) | {"thumb": ("cmc", "mp", "ip", "tip")}
_HAND_COLUMNS = ("wrist", *(finger + joint for finger in skeleton.FINGERS for joint in _FINGER_JOINTS[finger]))
# The skeleton joint for each lower-case column name, without its `_x` or `_y` suffix.
_JOINTS_BY_COLUMN = {joint.replace("_", ""): joint for joint in skeleton.SPOTER_BODY} | {
    f"{column}_{side}": joint
    for sides, hand in ((("left", "0"), skeleton.LEFT_HAND), (("right", "1"), skeleton.RIGHT_HAND))
    for side in sides
    for column, joint in zip(_HAND_COLUMNS, hand, strict=True)
}
_MAX_CHARACTERS_PER_NUMBER = 32


def is_spoter_csv(path: Path) -> bool:
    """Returns whether the table `path` has SPOTER's header."""
    return any(map(_is_header, tables.read_header_candidates(path)))


def list_clips(path: Path) -> list[ClipHandle]:
    """Returns a handle for each row of the SPOTER CSV `path`. The gloss is the label's number, as text."""
    csv.field_size_limit(_MAX_CHARACTERS_PER_NUMBER * limits.MAX_CLIP_FRAMES)
    table = tables.read_rows(path, _is_header, "is not a SPOTER CSV. Check its header.", limits.MAX_KEYPOINT_BYTES)
    return [
        ClipHandle(functools.partial(_convert_row, path, row), re.sub(r"^(\d+)\.0$", r"\1", row.get("labels", "")))
        for _, row in table.to_records()
    ]


def _is_header(cells: Sequence[str]) -> bool:
    # Other tables have a column `nose_x` too, but not SPOTER's names for the fingers.
    names = {cell.casefold() for cell in cells}
    return "nose_x" in names and not names.isdisjoint(("indexdip_left_x", "indexdip_right_x", "indexdip_0_x"))


def _convert_row(path: Path, row: dict[str, str], _: ReadContext) -> Clip:
    columns = [column for column in _JOINTS_BY_COLUMN if f"{column}_x" in row]
    with wrap_parser_errors(path):
        values = np.array([[_parse_number_list(row[f"{column}_{axis}"]) for column in columns] for axis in "xy"]).T
        width, height, fps = (
            float(row.get(f"video_{name}", "").replace(",", ".") or 0) for name in ("size_width", "size_height", "fps")
        )
    values[..., 1] = np.where(values.any(-1), 1 - values[..., 1], 0)
    return assemble_clip([_JOINTS_BY_COLUMN[column] for column in columns], values, size=(width, height), fps=fps)


def _parse_number_list(cell: str) -> np.ndarray:
    return np.array(cell.strip("[] ").split(","), float)
