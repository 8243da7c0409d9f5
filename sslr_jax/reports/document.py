"""Writes a report as CSV, Markdown, LaTeX and HTML. Users' text is escaped in each format."""

import base64
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from sslr_jax.data.tables import encode_csv
from sslr_jax.files import write_atomically
from sslr_jax.formatting import sanitize_text
from sslr_jax.reports import latex
from sslr_jax.reports.pages import render_template


@dataclasses.dataclass(frozen=True)
class Table:
    """A table of a report.

    Attributes:
      name: the stem of its CSV and LaTeX files.
      caption: what the table shows.
      header: the column names.
      rows: the cells, where None is an empty cell.
      key_column_count: the number of leading columns that identify a row.
      is_collapsed: whether the HTML page hides the table until the reader opens it.
    """

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    key_column_count: int = 1
    is_collapsed: bool = False

    def format_cells(self) -> list[list[str]]:
        """Returns the header and then the rows, with each cell as one line of text."""
        return [list(map(_format_single_line, row)) for row in [self.header, *self.rows]]


@dataclasses.dataclass(frozen=True)
class Document:
    """A report.

    Attributes:
      title: its heading.
      notes: sentences on what was run.
      tables: its tables.
      images: the content of each PNG file, by stem.
      findings: an introductory sentence, and then one sentence for each finding.
    """

    title: str
    notes: list[str]
    tables: list[Table]
    images: dict[str, bytes]
    findings: Sequence[str] = ()

    def write_files(self, output_directory: Path) -> None:
        """Writes `report.md`, `report.html`, the images, and each table's CSV and LaTeX to `output_directory`."""
        contents = {f"{name}.png": image for name, image in self.images.items()}
        for table in self.tables:
            captioned_rows = ([*row, table.caption] for row in table.rows)  # CSV has no other place for a caption
            contents[f"{table.name}.csv"] = encode_csv([*table.header, "about"], captioned_rows)
            header, *rows = table.format_cells()
            latex_source = latex.format_table(_format_single_line(table.caption), header, rows, table.key_column_count)
            contents[f"{table.name}.tex"] = latex_source.encode()
        encoded_images = {name: base64.b64encode(image).decode() for name, image in self.images.items()}
        contents["report.md"] = self._format_markdown().encode()
        contents["report.html"] = render_template("document.html", document=self, encoded_images=encoded_images)
        for file_name, content in contents.items():
            write_atomically(output_directory / file_name, content)

    def _format_markdown(self) -> str:
        blocks = [f"# {_escape_markdown(self.title)}", *map(_escape_markdown, [*self.notes, *self.findings[:1]])]
        blocks.append("\n".join(f"- {_escape_markdown(finding)}" for finding in self.findings[1:]))
        blocks += [f"![{name}]({name}.png)" for name in self.images]
        for table in self.tables:
            header, *rows = (list(map(_escape_markdown, row)) for row in table.format_cells())
            blocks += [
                f"## {table.name}",
                f"{_escape_markdown(table.caption)} [CSV]({table.name}.csv), [LaTeX]({table.name}.tex)",
                tabulate(rows, header, "github", disable_numparse=True),
            ]
        return "\n\n".join(filter(None, blocks)) + "\n"


def _format_single_line(value: object) -> str:
    return "" if value is None else sanitize_text(" ".join(str(value).split()))


def _escape_markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#$~]", r"\\\g<0>", _format_single_line(value))
