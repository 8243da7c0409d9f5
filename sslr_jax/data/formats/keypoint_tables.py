"""Reads keypoints from a CSV or Parquet table: wide, with a column per value, or long, with a row per point."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sslr_jax.data import limits, tables
from sslr_jax.data.assembly import NO_FRAMES_MESSAGE
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import arrays, named_points
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.formats.clip_handles import (
    MIN_VALUES_PER_FRAME,
    ClipHandle,
    coerce_to_fps,
    find_field,
    find_role_field,
    normalize_field_name,
)
from sslr_jax.data.formats.named_points import AXES, MAX_POINTS_PER_PART, SCORE_AXIS, parse_coordinate_name
from sslr_jax.errors import SslrError, wrap_parser_errors

type _Columns = Mapping[str, np.ndarray]

_FRAME_INDEX_ALIASES = ("frame", "frameid", "frameindex", "frameidx", "framenumber", "framenum", "frameno")
_FRAME_ALIASES = (*_FRAME_INDEX_ALIASES, "timestamp", "time", "t")
_CLIP_ALIASES = ("sequenceid", "sequence", "sampleid", "sample", "take")
_PART_ALIASES = ("type", "part", "component", "landmarktype", "bodypart", "hand")
_POINT_ALIASES = (
    "landmarkindex", "landmarkid", "landmark", "point", "pointid", "keypoint", "joint", "name", "index", "id",
)  # fmt: skip
_MISSING_CELLS = ("", "na", "n/a", "#n/a", "null", "none")
_MAX_CELL_COUNT = 100_000_000
_MAX_POINTS_PER_FRAME = 4000
_MIN_COORDINATE_COLUMN_FRACTION = 0.6  # a body's visibility values take a quarter of the columns


def is_keypoint_table(path: Path) -> bool:
    """Returns whether the CSV file `path` holds keypoints, from its first lines."""
    return any(map(_is_header, tables.read_header_candidates(path)))


def list_clips(path: Path) -> list[ClipHandle]:
    """Returns a handle for each clip in the table `path`.

    Raises:
      SslrError: if the table is damaged, too large or empty, or has no header of keypoints.
    """
    table = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_csv(path)
    role_fields = {role: find_role_field(role, table) for role in ("label", "split", "signer", "fps", "path")}
    row_count = len(next(iter(table.values()), ()))
    start_rows = _find_start_rows(table, role_fields, row_count)
    if not len(start_rows):
        raise SslrError(NO_FRAMES_MESSAGE)

    def create_handle(start: int, end: int) -> ClipHandle:
        def get_metadata(role: str) -> object:
            return table[name][start] if (name := role_fields[role]) else None

        read = functools.partial(_convert_rows, table, slice(start, end), coerce_to_fps(get_metadata("fps")))
        return ClipHandle.from_metadata(read, get_metadata)

    return [create_handle(start, end) for start, end in itertools.pairwise([*start_rows.tolist(), row_count])]


def _find_start_rows(table: _Columns, role_fields: Mapping[str, str | None], row_count: int) -> np.ndarray:
    """Returns the index of each clip's first row: where an identifying column changes, or the frames restart."""
    label_column = role_fields["label"]
    frame_column = find_field(_FRAME_ALIASES, table)
    key_columns = [
        name
        for name in (role_fields["path"], find_field(_CLIP_ALIASES, table), label_column, role_fields["signer"])
        if name
    ]
    if label_column and key_columns[0] == label_column and not frame_column and len(set(table[label_column])) > 1:
        return np.arange(row_count)  # labelled rows with no clip or frame column are clips of one frame
    changes = [table[name][1:].astype(str) != table[name][:-1].astype(str) for name in key_columns]
    if label_column and frame_column and not _is_long_table(table):
        changes.append(np.diff(_parse_numbers(table, frame_column)) < 0)
    return np.flatnonzero([row_count > 0, *np.any(changes, 0)] if changes else [row_count > 0])


def _is_header(cells: Sequence[str]) -> bool:
    """Returns whether `cells` is the first row of a keypoint table. Without a header, that is the first frame."""
    names = set(map(normalize_field_name, cells))
    if {"x", "y"} <= names and names & set(_POINT_ALIASES) and names & set(_FRAME_ALIASES):
        return "path" not in names
    min_count = max(MIN_VALUES_PER_FRAME, _MIN_COORDINATE_COLUMN_FRACTION * len(cells))
    if len(cells) < min_count:
        return False
    return sum(bool(parse_coordinate_name(cell)) or _is_number(cell) for cell in cells) >= min_count


def _read_parquet(path: Path) -> _Columns:
    from pyarrow import parquet

    with wrap_parser_errors(path):
        file = parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > _MAX_CELL_COUNT:
            raise SslrError(f"it has more than {_MAX_CELL_COUNT:,} cells, the limit for a table. Split it.")
        # Kaggle's `row_id` column is unused, and slow to read.
        table = file.read([name for name in file.schema_arrow.names if name != "row_id"])
        return {name: column.to_numpy() for name, column in zip(table.column_names, table.columns, strict=True)}


def _read_csv(path: Path) -> _Columns:
    table = tables.read_rows(path, _is_header, "has no columns of keypoints. Name them as in left_hand_0_x.")
    header = table.header
    rows = [cells for _, cells in table.rows]
    if sum(map(_is_number, header)) >= MIN_VALUES_PER_FRAME:
        names = [cell for cell in header if cell]
        if names != [str(index) for index in range(len(names))]:  # not pandas's default header, but the first frame
            header, rows = [str(index) for index in range(len(header))], [header, *rows]
    return dict(zip(header, np.array(rows, object).reshape(len(rows), len(header)).T, strict=True))


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _is_long_table(table: _Columns) -> bool:
    return all(find_field(aliases, table) for aliases in (["x"], ["y"], _POINT_ALIASES, _FRAME_ALIASES))


def _parse_numbers(table: _Columns, name: str) -> np.ndarray:
    """Returns the column `name` as floats, with NaN for a missing cell. A decimal comma is accepted."""
    column = table[name]
    if column.dtype.kind in "fiub":
        return column.astype(float)
    cells = ["nan" if cell.lower() in _MISSING_CELLS else cell.replace(",", ".") for cell in map(str, column)]
    try:
        return np.array(cells, float)
    except ValueError:
        invalid_cell = next(cell for cell in cells if not _is_number(cell))
        raise SslrError(
            f"its column {name!r} holds {invalid_cell[:30]!r}. Write one number per cell, or leave the cell empty."
        ) from None


def _convert_rows(table: _Columns, rows: slice, fps: float, context: ReadContext) -> Clip:
    table = {name: column[rows] for name, column in table.items()}
    if _is_long_table(table):
        return _convert_long_table(table, context, fps)
    limits.check_frame_count(rows.stop - rows.start, "it", context.max_frame_count)
    frame_column = find_field(_FRAME_INDEX_ALIASES, table)
    order = np.argsort(_parse_numbers(table, frame_column), kind="stable") if frame_column else slice(None)
    if coordinates := {name: _parse_numbers(table, name)[order] for name in table if parse_coordinate_name(name)}:
        return named_points.convert_coordinates(coordinates, context, fps)
    if numbered_columns := [_parse_numbers(table, name)[order] for name in table if name.isdigit()]:
        return arrays.convert_array(np.stack(numbered_columns, 1), context, fps)
    raise SslrError(
        f"none of its columns ({', '.join([*table][:6])}) names a point. Name them as in left_hand_0_x, or give a row "
        "per point with frame, type, landmark_index, x and y."
    )


def _convert_long_table(table: _Columns, context: ReadContext, fps: float) -> Clip:
    times, frame_indices = np.unique(_parse_numbers(table, str(find_field(_FRAME_ALIASES, table))), return_inverse=True)
    limits.check_frame_count(len(times), "it", min(context.max_frame_count, limits.MAX_TEXT_RECORDING_FRAMES))
    row_count = len(frame_indices)
    axes = {AXES[key]: _parse_numbers(table, name) for name in table if (key := normalize_field_name(name)) in AXES}
    has_scores = SCORE_AXIS in axes
    values = np.stack([axes.get(axis, np.zeros(row_count)) for axis in range(3 + has_scores)], -1)
    point_column = str(find_field(_POINT_ALIASES, table))
    part_column = find_field(_PART_ALIASES, table)
    row_parts = table[part_column] if part_column else np.full(row_count, "", object)
    if _is_number(str(table[point_column][0])):
        point_indices = _parse_numbers(table, point_column)
    else:  # the points have names, so each becomes a part with one point
        joint_names = [f"{part}_{point}" for part, point in zip(row_parts, table[point_column], strict=True)]
        row_parts, point_indices = np.array(joint_names, object), np.zeros_like(frame_indices)
    part_names = list(dict.fromkeys(row_parts))
    is_in_range = ((point_indices >= 0) & (point_indices < MAX_POINTS_PER_PART)).all()
    if not is_in_range or len(part_names) * (point_indices.max() + 1) > _MAX_POINTS_PER_FRAME:
        raise SslrError(
            f"its column {point_column!r} has indices out of range, expected at most {MAX_POINTS_PER_PART:,} points "
            f"per part and {_MAX_POINTS_PER_FRAME:,} per frame. Number the points of each part from 0."
        )
    parts = {}
    for name in part_names:
        row_mask = row_parts == name
        part = np.zeros((len(times), int(point_indices[row_mask].max()) + 1, values.shape[1]), np.float32)
        part[frame_indices[row_mask], point_indices[row_mask].astype(int)] = values[row_mask]
        parts[str(name)] = part
    return named_points.convert_parts(parts, context, fps, has_scores=has_scores)
