"""Reads and writes manifests: tables with the column `path` and, optionally, the rest of `COLUMNS`.

Common aliases of the column names are accepted, so a public dataset's index file is also a manifest.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sslr_jax.data import tables
from sslr_jax.data.clip_names import format_clip_name, split_item_index, split_time_range
from sslr_jax.data.formats.clip_handles import SPLIT_NAMES, coerce_to_fps, find_role_field, normalize_field_name
from sslr_jax.data.sources import provenance_columns, synthetic
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.data.sources.path_resolution import ClipFinder, resolve_path
from sslr_jax.errors import SslrError
from sslr_jax.files import write_atomically
from sslr_jax.formatting import format_truncated_list

FILE_NAME = "manifest.csv"  # a directory that contains this file is listed from it
COLUMNS = ("path", "label", "split", "signer", "start", "end", "video", "fps")
COLUMNS_FLAG = "--columns path=NAME,label=NAME"
_INDEX_DIRECTORY_NAMES = ("splits", "split", "metadata", "annotations", "labels")


def read_manifest(path: Path, columns: Sequence[str] = (), finder: ClipFinder | None = None) -> DatasetIndex:
    """Reads a manifest.

    Args:
      path: a delimited text file or an Excel workbook.
      columns: explicit column roles, each in the form `label=Word`. `split=` ignores that role.
      finder: locates the clips if none of the manifest's paths exists.

    Returns:
      One entry per row, with a note on the columns that were read under an alias or not read.

    Raises:
      SslrError: a required column is missing, there are no rows, or a cell is invalid.
    """
    overrides = _parse_column_overrides(columns)
    missing_header_message = f"has no column named 'path'. Add a header row that names it, or pass {COLUMNS_FLAG}."
    table = tables.read_rows(path, lambda cells: "path" in find_column_roles(cells, columns), missing_header_message)
    role_indices = find_column_roles(table.header, columns)
    for role, name in overrides.items():
        if name and name != role and role not in role_indices:
            raise SslrError(
                f"{path} has no column {name!r}. Pass --columns {role}=NAME with one of "
                f"{format_truncated_list(table.header, 12)}."
            )
    if not table.rows:
        raise SslrError(f"{path} lists no clips. Add one row per clip under the header.")
    entries = _parse_rows(path, table, role_indices, None)
    if finder and not any(os.path.exists(entry.path) or entry.item_index is not None for entry in entries):
        entries = _parse_rows(path, table, role_indices, finder)
    return DatasetIndex(entries, notes=_describe_columns(path, table.header, role_indices))


def get_dataset_root(index_path: Path) -> Path:
    """Returns the root directory of the dataset that the index file at `index_path` belongs to."""
    return index_path.parents[1] if index_path.parent.name.lower() in _INDEX_DIRECTORY_NAMES else index_path.parent


def list_index_directories(root: Path) -> list[Path]:
    """Returns `root` and those of its subdirectories that conventionally contain index files."""
    children = sorted(root.iterdir())
    return [root, *(child for child in children if child.name.lower() in _INDEX_DIRECTORY_NAMES and child.is_dir())]


def find_column_roles(header: Sequence[str], columns: Sequence[str] = ()) -> dict[str, int]:
    """Returns the index in `header` of each of `COLUMNS` that it has. Explicit roles in `columns` take precedence."""
    overrides = _parse_column_overrides(columns)
    role_indices: dict[str, int] = {}
    for role in sorted(COLUMNS, key=lambda role: role not in overrides):
        unassigned = {name: index for index, name in enumerate(header) if index not in role_indices.values()}
        if role not in overrides:
            name = find_role_field(role, unassigned)
        elif overrides[role]:
            key = normalize_field_name(overrides[role])
            name = next((name for name in unassigned if normalize_field_name(name) == key), None)
        else:
            name = None
        if name is not None:
            role_indices[role] = unassigned[name]
    return role_indices


def _parse_column_overrides(columns: Sequence[str]) -> dict[str, str]:
    """Parses `ROLE=NAME` strings into column names by role."""
    overrides = {}
    for text in columns:
        role, separator, name = text.partition("=")
        role = role.strip().lower()
        if not separator or role not in COLUMNS:
            raise SslrError(f"--columns has {text!r}, expected ROLE=NAME. Use a role among {', '.join(COLUMNS)}.")
        overrides[role] = name.strip()
    return overrides


def _name_extra_columns(table: tables.Table, role_indices: dict[str, int]) -> dict[int, str]:
    """Returns, by index, a name outside `COLUMNS` for each provenance column and each column without a role."""
    provenance_names = {index: name for name, index in provenance_columns.find_columns(table.header).items()}
    names = {}
    for index, name in enumerate(table.header):
        is_provenance = index in provenance_names and index != role_indices.get("label")
        is_extra = is_provenance or index not in role_indices.values()
        if is_extra and (name or any(cells[index] for _, cells in table.rows)):
            unique_name = f"original {name}" if normalize_field_name(name) in COLUMNS else name or f"column {index + 1}"
            names[index] = provenance_names.get(index, unique_name)
    return names


def _describe_columns(path: Path, header: Sequence[str], role_indices: dict[str, int]) -> list[str]:
    """Returns a note on the columns that were read under an alias or not read, if there are any."""
    aliases = [
        f"{header[index]!r} as {role}" for role, index in role_indices.items() if header[index].casefold() != role
    ]
    read_indices = {*role_indices.values(), *provenance_columns.find_columns(header).values()}
    unread_names = [repr(name) for index, name in enumerate(header) if name and index not in read_indices]
    clauses = [f"read {', '.join(aliases)}"] if aliases else []
    if unread_names:
        clauses.append(f"did not read {format_truncated_list(unread_names, 8)}")
    return [f"Of {path.name}'s columns, we {' and '.join(clauses)}. To choose, pass {COLUMNS_FLAG}."] if clauses else []


def _parse_rows(
    path: Path, table: tables.Table, role_indices: dict[str, int], finder: ClipFinder | None
) -> list[ClipReference]:
    extra_columns = _name_extra_columns(table, role_indices)
    default_author = provenance_columns.get_default_author(table.header)
    entries = []
    for line_number, cells in table.rows:
        row = {role: cells[index] for role, index in role_indices.items()}
        extra_cells = {name: cells[index] for index, name in extra_columns.items()}
        if default_author and not extra_cells.get(provenance_columns.AUTHOR_COLUMN):
            extra_cells[provenance_columns.AUTHOR_COLUMN] = default_author
        try:
            entries.append(_parse_row(row, extra_cells, path.parent, finder))
        except ValueError as error:
            raise SslrError(f"{path}, line {line_number}: {error}") from error
    return entries


def _parse_row(
    row: dict[str, str], extra_cells: dict[str, str], directory: Path, finder: ClipFinder | None
) -> ClipReference:
    """Parses `row`, whose keys are roles and whose paths are relative to `directory`, or raises `ValueError`."""
    if not row["path"] or "\0" in row["path"]:
        raise ValueError("the path is empty or contains a NUL. Correct it, or delete the row.")
    split = row.get("split", "").casefold()
    if split and split not in SPLIT_NAMES:
        raise ValueError(
            f"the split is {row['split']!r}, expected train, val, test or an empty cell. "
            "If that column is not a split, pass --columns split= to ignore it."
        )
    start, end = _parse_seconds(row.get("start", "")), _parse_seconds(row.get("end", ""))
    if end is not None and end <= (start or 0):
        raise ValueError(f"the end ({row['end']}) is not after the start ({row.get('start') or 0}). Correct either.")
    path, item_index = _parse_path_cell(row["path"], directory, finder)
    reference = ClipReference(
        path,
        split=SPLIT_NAMES.get(split, ""),
        signer=row.get("signer", ""),
        start=start,
        end=end,
        item_index=item_index,
        video=_parse_video_cell(row.get("video", ""), directory),
        fps=coerce_to_fps(row.get("fps", "").replace(",", ".")),
        extra_cells=tuple(extra_cells.items()),
    )
    label = row.get("label", "")
    return reference.with_label(label, provenance_columns.read_provenance(label, extra_cells))


def _parse_path_cell(text: str, directory: Path, finder: ClipFinder | None) -> tuple[Path, int | None]:
    """Parses `FILE` or `FILE#NUMBER` into a path and an item index. A file that is named `text` takes precedence."""
    path = (finder.find_clip(text) if finder else None) or resolve_path(text, directory)
    source, item_index = split_item_index(text)
    if item_index is None or os.path.exists(path):
        return path, None
    return Path(source) if synthetic.is_synthetic(source) else resolve_path(source, directory), item_index


def _parse_video_cell(text: str, directory: Path) -> ClipReference | None:
    """Parses `FILE` or `FILE#t=START,END`. Returns None for an empty cell."""
    if not text:
        return None
    file_name, time_range = split_time_range(text)
    start, end = time_range or (None, None)
    return ClipReference(Path(os.path.normpath(resolve_path(file_name, directory))), start=start, end=end)


def _parse_seconds(text: str) -> float | None:
    """Parses `[[HOURS:]MINUTES:]SECONDS`, with a decimal point or comma. Returns None for an empty cell."""
    if not text:
        return None
    if not re.fullmatch(r"(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d\d?)?", text):
        raise ValueError(f"{text!r} is not a time. Write seconds (12.5) or minutes:seconds (1:02.5).")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.replace(",", ".").split(":"))))


def format_row(entry: ClipReference, directory: Path | None = None) -> dict[str, str]:
    """Formats a clip as a manifest row.

    Args:
      entry: the clip.
      directory: if given, paths are written relative to it.

    Returns:
      The cells by column name: `COLUMNS`, then the entry's extra cells and its provenance.
    """
    row = {
        "path": _format_path_cell(entry._replace(start=None, end=None), directory),
        "label": entry.label,
        "split": entry.split,
        "signer": entry.signer,
        "start": "" if entry.start is None else repr(entry.start),
        "end": "" if entry.end is None else repr(entry.end),
        "video": _format_path_cell(entry.video, directory) if entry.video else "",
        "fps": repr(entry.fps) if entry.fps else "",
    } | dict(entry.extra_cells)
    return row | provenance_columns.format_provenance(entry.label, entry.provenance, row)


def _format_path_cell(reference: ClipReference, directory: Path | None) -> str:
    path = reference.path
    # A path on another drive has no relative form.
    if directory and path.is_absolute() and path.anchor == directory.absolute().anchor:
        path = Path(os.path.relpath(path, directory))
    return format_clip_name(path.as_posix(), reference.item_index, reference.start, reference.end)


def align_rows(rows: Sequence[Mapping[str, str]]) -> tuple[list[str], list[list[str]]]:
    """Returns the case-insensitive union of the columns of `rows` as a header, and each row's cells in that order."""
    header = {name.casefold(): name for row in rows for name in row}
    folded_rows = ({name.casefold(): cell for name, cell in row.items()} for row in rows)
    return list(header.values()), [[row.get(key, "") for key in header] for row in folded_rows]


def write_manifest(path: Path, entries: list[ClipReference]) -> None:
    """Writes `entries` atomically to the CSV file `path`, with clip paths relative to its directory."""
    write_atomically(path, tables.encode_csv(*align_rows([format_row(entry, path.parent) for entry in entries])))
