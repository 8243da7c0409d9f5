"""Reads tables in the forms that spreadsheets save, and writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sslr_jax.data import limits
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors

type _Rows = Iterator[tuple[int, list[str]]]  # each row's first line number, and its cells

_HEADER_SEARCH_LINE_COUNT = 50
_HEADER_SEARCH_BYTES = 1 << 16
_DELIMITERS = ",;\t|"
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")


class Table(NamedTuple):
    """A table of text cells.

    Attributes:
      preamble: the rows above the header, such as a title.
      header: the column names.
      rows: each non-empty row's line number, and one cell per column.
    """

    preamble: list[list[str]]
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def to_records(self) -> list[tuple[int, dict[str, str]]]:
        """Returns each row's line number, and its cells by case-folded column name."""
        names = [name.casefold() for name in self.header]
        return [(line_number, dict(zip(names, cells, strict=True))) for line_number, cells in self.rows]


def read_text(path: Path, max_bytes: int = limits.MAX_TABLE_BYTES) -> str:
    """Reads the file at `path`, of at most `max_bytes`, as UTF-8 or in the encoding of its byte-order mark."""
    limits.check_file_size(path, max_bytes)
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise SslrError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error


def read_json(path: Path, max_bytes: int = limits.MAX_TABLE_BYTES) -> Any:
    """Parses the JSON file at `path`, of at most `max_bytes`."""
    limits.check_file_size(path, max_bytes)
    with wrap_parser_errors(path):
        return json.loads(path.read_bytes())


def read_header_candidates(path: Path) -> Iterator[list[str]]:
    """Yields the first lines of the text file at `path`, split at each delimiter in turn. Only its start is read."""
    with path.open("rb") as file:
        prefix = file.read(_HEADER_SEARCH_BYTES)
    lines = prefix.decode(json.detect_encoding(prefix), "replace").splitlines()[:_HEADER_SEARCH_LINE_COUNT]
    for delimiter, line in itertools.product(_DELIMITERS, lines):
        yield [cell.strip('" ') for cell in line.split(delimiter)]


def read_table(path: Path, required_column: str) -> list[tuple[int, dict[str, str]]]:
    """Reads the table at `path` as `Table.to_records`. Its header is the row with the lower-case `required_column`."""
    message = f"has no column named '{required_column}'. Add a header row that names it."
    return read_rows(path, lambda cells: required_column in map(str.casefold, cells), message).to_records()


def read_rows(
    path: Path,
    is_header: Callable[[list[str]], bool],
    missing_header_message: str,
    max_bytes: int = limits.MAX_TABLE_BYTES,
) -> Table:
    """Reads a delimited text file or an Excel workbook.

    Args:
      path: the file. It is a workbook if its extension is `.xlsx`.
      is_header: tests a row's cells. The first row that passes also determines the delimiter or the sheet.
      missing_header_message: the error if no row passes, which is prefixed with `path`.
      max_bytes: the limit on the file's size, and on a workbook's uncompressed size.

    Returns:
      The table, with whitespace stripped from its cells.

    Raises:
      SslrError: the file is too large or malformed, or has no header.
    """
    read_candidates = _read_sheets if path.suffix.lower() == ".xlsx" else _parse_with_each_delimiter
    with wrap_read_errors(path):
        for rows in read_candidates(path, max_bytes):
            preamble: list[list[str]] = []
            for _, raw_cells in itertools.islice(rows, _HEADER_SEARCH_LINE_COUNT):
                if is_header(cells := [cell.strip() for cell in raw_cells]):
                    return Table(preamble, cells, list(_normalize_rows(path, cells, rows)))
                preamble.append(cells)
    raise SslrError(f"{path} {missing_header_message}")


def _read_sheets(path: Path, max_bytes: int) -> Iterator[_Rows]:
    """Yields the rows of each sheet of the workbook at `path`."""
    import openpyxl

    limits.check_file_size(path, max_bytes)
    content = io.BytesIO(path.read_bytes())
    with wrap_parser_errors(path):
        members = zipfile.ZipFile(content).infolist() if zipfile.is_zipfile(content) else []
    if not any(member.filename.startswith("xl/") for member in members):
        raise SslrError(f"{path} is not an Excel workbook. Save it again as .xlsx, or as 'CSV UTF-8'.")
    if sum(member.file_size for member in members) > max_bytes:
        raise SslrError(f"{path} decompresses to more than the limit of {max_bytes >> 20:,} MB. Split it.")

    def read_values(sheet: Any) -> Iterator[Sequence[object]]:
        with wrap_parser_errors(path):  # a sheet is parsed as its rows are read
            sheet.reset_dimensions()  # the stored dimensions may be stale, or include a distant formatted cell
            yield from sheet.values

    with wrap_parser_errors(path):
        sheets = list(openpyxl.load_workbook(content, read_only=True, data_only=True))
    for sheet in sheets:
        yield enumerate(map(_format_sheet_row, read_values(sheet)), 1)


def _format_sheet_row(values: Sequence[object]) -> list[str]:
    """Returns `values` as text, without trailing empty cells."""
    if values.count(None) == len(values):
        return []
    last_index = next(index for index in reversed(range(len(values))) if values[index] is not None)
    return ["" if value is None else str(value) for value in values[: last_index + 1]]


def _parse_with_each_delimiter(path: Path, max_bytes: int) -> Iterator[_Rows]:
    """Returns, for each of `_DELIMITERS`, a lazy iterator over the rows of the text file at `path`."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", read_text(path, max_bytes))
    # The sentinel line is parsed as a separate row unless a quoted cell is still open.
    sentinel = "\0"
    lines += ["\n", sentinel]

    def parse_rows(delimiter: str) -> _Rows:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        line_number = 1
        try:
            for cells in reader:
                if reader.line_num == len(lines):
                    if cells == [sentinel]:
                        return
                    raise csv.Error
                yield line_number, cells
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise SslrError(
                f"{path}, line {line_number}: a quotation mark is never closed. Close or remove it."
            ) from error

    return map(parse_rows, _DELIMITERS)


def _normalize_rows(path: Path, header: list[str], rows: _Rows) -> _Rows:
    """Yields the non-empty `rows`, stripped, unescaped and padded to the length of `header`."""
    names = [name.casefold() for name in header]
    # Otherwise `header` is the first row of a numeric table.
    has_names = any(re.search(r"[^\W\d_e]", name) for name in names if name != "nan")
    if has_names and len(set(filter(None, names))) < sum(map(bool, names)):
        duplicate_name = next(name for name in names if name and names.count(name) > 1)
        raise SslrError(f"{path} has two columns named '{duplicate_name}'. Rename or remove one.")
    for line_number, raw_cells in rows:
        cells = [
            cell[1:] if cell[:1] == "'" and _FORMULA_PATTERN.match(cell, 1) else cell
            for cell in map(str.strip, raw_cells)
        ]
        if any(cells[len(header) :]):
            raise SslrError(
                f"{path}, line {line_number}: more cells than columns. Quote cells that contain the delimiter."
            )
        if not any(cells):
            continue
        # Concatenated files repeat their header.
        is_repeated_header = has_names and cells[0].casefold() == names[0] and [*map(str.casefold, cells)] == names
        if not is_repeated_header:
            yield line_number, cells[: len(header)] + [""] * (len(header) - len(cells))


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Encodes `header` and `rows` as UTF-8 CSV, with the byte-order mark that Excel needs to detect the encoding.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe, which `read_rows` removes.
    """

    def format_line(row: Sequence[object]) -> str:
        buffer = io.StringIO()
        cells = (f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell for cell in row)
        csv.writer(buffer).writerow(cells)  # only with the default line terminator does it quote a carriage return
        return buffer.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(format_line, itertools.chain([header], rows))).encode("utf-8-sig")
