"""Renders the page and the tables of `sslr suggest`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from sslr_jax.active_learning.manifest_rows import find_video
from sslr_jax.active_learning.suggestions import LabelQuery, Suggestions
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import align_rows, format_row
from sslr_jax.data.tables import encode_csv, read_table
from sslr_jax.errors import SslrError
from sslr_jax.logs import create_progress_bar, get_logger
from sslr_jax.reports.pages import SKELETON_TOPOLOGY, encode_animation, render_template
from sslr_jax.reports.previews import encode_preview

_logger = get_logger(__name__)

PAGE_NAME = "label.html"
_UNLABELED_TABLE_NAME = "to_label.csv"
_SUSPECT_TABLE_NAME = "suspects.csv"
FILE_NAMES = (PAGE_NAME, _UNLABELED_TABLE_NAME, _SUSPECT_TABLE_NAME)

_TABLE_HEADER = ("path", "label", "likeliest", "probability")
_MAX_FRAMES_PER_ANIMATION = 64
_MAX_EXAMPLE_VIDEO_COUNT = 300  # further examples play as skeletons, which keeps the page small


def render_files(suggestions: Suggestions) -> dict[str, bytes]:
    """Renders `suggestions`, and returns the content of each of `FILE_NAMES`."""
    return {
        PAGE_NAME: _render_page(suggestions),
        _UNLABELED_TABLE_NAME: _encode_query_table(suggestions.unlabeled_queries, suggestions.entries),
        _SUSPECT_TABLE_NAME: _encode_query_table(suggestions.suspect_queries, suggestions.entries),
    }


def check_tables_are_unedited(output_directory: Path, suggestions: Suggestions) -> None:
    """Raises `SslrError` if a table in `output_directory` holds a label that the run of `suggestions` does not have."""
    run_labels = {(reference.name, normalize_label(reference.gloss)) for reference in suggestions.entries.values()}
    for table_path in (output_directory / _UNLABELED_TABLE_NAME, output_directory / _SUSPECT_TABLE_NAME):
        rows = (row for _, row in read_table(table_path, "path")) if table_path.exists() else ()
        if any(row.get("label") and (row["path"], normalize_label(row["label"])) not in run_labels for row in rows):
            raise SslrError(
                f"Writing to --out would overwrite the labels that were typed into {table_path}. Give another --out."
            )


def compute_storage_key(references: Mapping[int, ClipReference]) -> str:
    """Computes the key of a page's answers in the browser's localStorage, from the run's `references` by row.

    The key changes whenever a row's clip or label does, since answers are stored by row. The hashed text is a stored
    format: pages of the same run share their answers across releases only while it stays the same.
    """
    items = ", ".join(f"{row}: {_format_key_fields(reference)}" for row, reference in references.items())
    return "sslr-" + hashlib.sha256(f"({{{items}}},)".encode()).hexdigest()[:8]


def _format_key_fields(reference: ClipReference) -> str:
    video = _format_key_fields(reference.video) if reference.video else None
    return (
        f"Entry(path={reference.path!r}, gloss={reference.gloss!r}, split={reference.split!r}, "
        f"signer={reference.signer!r}, start={reference.start!r}, end={reference.end!r}, "
        f"item={reference.item_index!r}, video={video}, fps={reference.fps!r})"
    )


def _encode_query_table(queries: list[LabelQuery], references: Mapping[int, ClipReference]) -> bytes:
    rows = []
    for query in queries:
        reference, (gloss, probability) = references[query.row], query.predictions[0]
        rows.append((reference.name, reference.gloss, gloss, round(probability, 4)))
    return encode_csv(_TABLE_HEADER, rows)


def _render_page(suggestions: Suggestions) -> bytes:
    references = suggestions.entries
    queries = [*suggestions.unlabeled_queries, *suggestions.suspect_queries]
    offered_glosses = {prediction.gloss for query in queries for prediction in query.predictions}
    offered_glosses |= {references[query.row].gloss for query in queries}
    example_rows = {gloss: row for gloss, row in suggestions.example_rows.items() if gloss in offered_glosses}
    embedded_rows = [*(query.row for query in queries), *example_rows.values()]
    video_rows = set(embedded_rows[: len(queries) + _MAX_EXAMPLE_VIDEO_COUNT])
    media = {
        row: _encode_media(suggestions, row, prefer_video=row in video_rows)
        for row in create_progress_bar(embedded_rows, "Writing clips", unit="clip")
    }
    manifest_columns, manifest_rows = align_rows([format_row(reference) for reference in references.values()])
    return render_template(
        "labelling.html",
        storage_key=compute_storage_key(references),
        glosses=suggestions.glosses,
        queries=[_encode_query(query, references[query.row]) for query in queries],
        example_rows=list(example_rows.items()),
        media=media,
        manifest_columns=manifest_columns,
        manifest_rows=dict(zip(references, manifest_rows, strict=True)),
        topology=SKELETON_TOPOLOGY,
    )


def _encode_query(query: LabelQuery, reference: ClipReference) -> dict[str, object]:
    """Returns an element of `queries` in labelling.js."""
    predictions = [(prediction.gloss, prediction.probability) for prediction in query.predictions]
    return {"row": query.row, "name": reference.name, "label": reference.gloss, "predictions": predictions}


def _encode_media(suggestions: Suggestions, row: int, *, prefer_video: bool) -> dict[str, object]:
    """Returns a value of `media` in labelling.js: the clip's video if preferred and readable, else its skeleton."""
    if prefer_video and (video := find_video(suggestions.entries[row])):
        try:
            return {"video": encode_preview(video)}
        except SslrError as error:
            _logger.warning("Showing a skeleton: %s", error)
    return {"skeleton": encode_animation(suggestions.clips.get_clip(row), _MAX_FRAMES_PER_ANIMATION)}
