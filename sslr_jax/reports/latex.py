"""Formats tables as LaTeX that fits the page of the `article` class. The output needs only the package booktabs."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from tabulate import LATEX_ESCAPE_RULES

_ESCAPE_RULES = LATEX_ESCAPE_RULES | {"[": "{[}", "*": "{*}", "|": r"\textbar{}", "→": r"$\to$", "−": "$-$"}
_TEXT_WIDTH_POINTS = 345
_COLUMN_GAP_POINTS = 6
_DIGIT_WIDTH_POINTS = 4.6  # at \footnotesize
_MAX_KEY_COLUMNS_WIDTH_POINTS = 200  # of all key columns together
_WIDE_CHARACTERS = "mwMW%&@†±→"
_MAX_LINES_PER_PAGE = 48
_MAX_LINE_CHARACTERS = 70
_MIN_WRAP_CHARACTERS = 8

type _Cell = list[str]  # the lines of a wrapped cell


def format_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], key_column_count: int) -> str:
    """Formats a table as one or more `table` floats, each of which fits a page.

    Args:
      caption: the caption, to which each float adds its part number if there are several.
      header: the column names, which each float repeats.
      rows: the cells, as unescaped text. A column with only empty cells is omitted, unless it is a key column.
      key_column_count: the number of leading columns that identify a row, which each float repeats.

    Returns:
      The LaTeX source.
    """
    columns = list(zip(header, *rows, strict=True))
    key_columns = _fit_columns(columns[:key_column_count], _MAX_KEY_COLUMNS_WIDTH_POINTS)
    available_width = _TEXT_WIDTH_POINTS - sum(map(_estimate_column_width, key_columns))
    value_columns = [
        _fit_columns([column], available_width)[0] for column in columns[key_column_count:] if any(column[1:])
    ]
    value_widths = list(map(_estimate_column_width, value_columns))
    caption_line_count = 1.3 * len(caption) / _MAX_LINE_CHARACTERS
    parts = []
    for column_group in _split_by_capacity(value_columns, value_widths, available_width):
        header_cells, *body = zip(*key_columns, *column_group, strict=True)
        available_line_count = _MAX_LINES_PER_PAGE - max(map(len, header_cells)) - caption_line_count
        line_counts = [max(map(len, row)) for row in body]
        for row_group in _split_by_capacity(body, line_counts, available_line_count):
            parts.append((header_cells, row_group))
    floats = []
    for part_number, (header_cells, row_group) in enumerate(parts, 1):
        part_caption = f"{caption} (Part {part_number} of {len(parts)}.)" if len(parts) > 1 else caption
        floats.append(_format_float(part_caption, header_cells, row_group, key_column_count))
    return "\n".join(floats)


def _fit_columns(columns: Sequence[Sequence[str]], max_width_points: float) -> list[list[_Cell]]:
    """Wraps the cells at the greatest line length with which `columns` together fit `max_width_points`."""
    for line_length in range(_MAX_LINE_CHARACTERS, _MIN_WRAP_CHARACTERS - 1, -2):
        wrapped_columns = [_wrap_column(column, line_length) for column in columns]
        if sum(map(_estimate_column_width, wrapped_columns)) <= max_width_points:
            break
    return wrapped_columns


def _wrap_column(column: Sequence[str], line_length: int) -> list[_Cell]:
    """Wraps the cells of `column` at `line_length` characters, and its header at the width of those cells."""
    name, *texts = column
    cells = [textwrap.wrap(text, line_length) or [""] for text in texts]
    max_length = max(map(len, itertools.chain(name.split(), *cells)), default=1)
    return [textwrap.wrap(name, min(max(max_length, 1), line_length)) or [""], *cells]


def _estimate_column_width(column: list[_Cell]) -> float:
    """Returns the width in points, with the gap to the next column."""

    def count_digit_widths(line: str) -> float:
        return sum(2 if character in _WIDE_CHARACTERS else 1.5 if character.isupper() else 1 for character in line)

    return _COLUMN_GAP_POINTS + _DIGIT_WIDTH_POINTS * max(map(count_digit_widths, itertools.chain(*column)))


def _split_by_capacity[Item](
    items: Sequence[Item], sizes: Sequence[float], capacity: float
) -> Iterator[Sequence[Item]]:
    """Yields consecutive groups of `items` whose `sizes` sum to at most `capacity`. A larger item is its own group."""
    start = 0
    for end in range(1, len(items)):
        if sum(sizes[start : end + 1]) > capacity:
            yield items[start:end]
            start = end
    yield items[start:]


def _escape_latex(text: str) -> str:
    return "".join(_ESCAPE_RULES.get(character, character) for character in text)


def _format_cell(lines: _Cell, alignment: str) -> str:
    text = r"\\".join(map(_escape_latex, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _format_float(caption: str, header: Sequence[_Cell], rows: Sequence[Sequence[_Cell]], key_column_count: int) -> str:
    alignments = "l" * key_column_count + "r" * (len(header) - key_column_count)
    header_line, *body_lines = (
        " & ".join(map(_format_cell, row, alignments, strict=True)) + r" \\" for row in [header, *rows]
    )
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(caption)}}}",
        rf"\footnotesize\setlength{{\tabcolsep}}{{{_COLUMN_GAP_POINTS // 2}pt}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *body_lines,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
