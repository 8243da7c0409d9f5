"""Updates a generated manifest with a three-way merge, which preserves the user's edits."""

import collections
import os
from collections.abc import Mapping
from pathlib import Path

from sslr_jax.data import tables
from sslr_jax.data.formats.clip_handles import normalize_field_name
from sslr_jax.data.sources.manifest import COLUMNS, find_column_roles
from sslr_jax.data.sources.path_resolution import resolve_path
from sslr_jax.data.sources.provenance_columns import AUTHOR_COLUMN, MODEL_LABEL_COLUMN, find_columns
from sslr_jax.files import write_atomically

type Row = Mapping[str, str]  # cells by standard column name

# These columns are updated together or not at all. Otherwise a person's confirmation could
# apply to a model's new label.
_LABEL_COLUMNS = ("label", MODEL_LABEL_COLUMN, AUTHOR_COLUMN)


class EditedManifest:
    """The manifest at `path`, which the user may have edited. A clip's key is its path relative to the manifest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Extracted keypoint files store their frame rate, so a new manifest has no `fps` column.
        self._table = tables.Table([], [name for name in COLUMNS if name != "fps"], [])
        if path.exists():
            message = "has no column named 'path'. Rename it."
            self._table = tables.read_rows(path, lambda cells: "path" in find_column_roles(cells), message)
        self._header = list(self._table.header)
        self._column_indices = find_column_roles(self._header) | find_columns(self._header)
        self._rows_by_clip = collections.defaultdict(list)
        for _, cells in self._table.rows:
            self._rows_by_clip[self._get_clip_key(cells)].append(cells)

    def __contains__(self, clip: str) -> bool:
        return clip in self._rows_by_clip

    def get_video(self, clip: str) -> str:
        """Returns the `video` cell of the first row of `clip`, or an empty string if it has no row."""
        return self._get_cell(self._rows_by_clip[clip][0], "video") if clip in self else ""

    def is_edited(self, clip: str, original: Row | None) -> bool:
        """Returns whether any row of `clip` differs from the generated row `original`."""
        return any(self._is_row_edited(cells, original or {}) for cells in self._rows_by_clip.get(clip, ()))

    def merge(self, before: Mapping[str, Row], after: Mapping[str, Row]) -> set[str]:
        """Applies the changes from `before` to `after` where the user made none, and writes the file if it changes.

        Args:
          before: the rows that were last generated, by clip.
          after: the rows that are generated now, by clip.

        Returns:
          The clips whose rows were removed, because `after` lacks them and the user had not edited them.
        """
        added_rows = [row for clip, row in after.items() if clip not in before and clip not in self]
        changed_rows = [row for clip, row in after.items() if clip in before and row != before[clip]]
        if any(row.get(AUTHOR_COLUMN) for row in (*added_rows, *changed_rows)):
            self._add_provenance_columns()
        rows, removed_clips = [], set()
        for _, stored_cells in self._table.rows:
            cells = stored_cells + [""] * (len(self._header) - len(stored_cells))
            if (clip := self._get_clip_key(cells)) in before and clip in after:
                rows.append(self._update_cells(cells, before[clip], after[clip]))
            elif clip in before and not self.is_edited(clip, before[clip]):
                removed_clips.add(clip)
            else:
                rows.append(cells)
        rows += map(self._format_cells, added_rows)
        if rows != [cells for _, cells in self._table.rows] or not self._path.exists():
            lines = [*self._table.preamble, self._header, *rows]
            write_atomically(self._path, tables.encode_csv(lines[0], lines[1:]))
        return removed_clips

    def _get_clip_key(self, cells: list[str]) -> str:
        directory = self._path.parent
        return Path(os.path.relpath(resolve_path(cells[self._column_indices["path"]], directory), directory)).as_posix()

    def _get_cell(self, cells: list[str], column: str) -> str:
        index = self._column_indices.get(column, len(cells))
        return cells[index] if index < len(cells) else ""

    def _format_cells(self, row: Row) -> list[str]:
        cells_by_index = {index: row.get(name, "") for name, index in self._column_indices.items()}
        return [cells_by_index.get(index, "") for index in range(len(self._header))]

    def _is_label_edited(self, cells: list[str], original: Row) -> bool:
        return any(self._get_cell(cells, name) != original.get(name, "") for name in _LABEL_COLUMNS)

    def _is_row_edited(self, cells: list[str], original: Row) -> bool:
        return cells != self._format_cells(original)[: len(cells)] or self._is_label_edited(cells, original)

    def _update_cells(self, cells: list[str], before: Row, after: Row) -> list[str]:
        is_label_edited = self._is_label_edited(cells, before)
        updated_cells = list(cells)
        for name, index in self._column_indices.items():
            if cells[index] == before.get(name, "") and not (is_label_edited and name in _LABEL_COLUMNS):
                updated_cells[index] = after.get(name, "")
        return updated_cells

    def _add_provenance_columns(self) -> None:
        header_keys = set(map(normalize_field_name, self._header))
        self._header += [
            name
            for name in (MODEL_LABEL_COLUMN, AUTHOR_COLUMN)
            if name not in self._column_indices and normalize_field_name(name) not in header_keys
        ]
        self._column_indices |= find_columns(self._header)
