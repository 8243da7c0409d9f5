"""Writes predictions and the times of signs as a manifest, JSON lines, an ELAN tier or WebVTT subtitles."""

import html
import json
import os
from collections.abc import Sequence
from pathlib import Path

from sslr_jax.data.elan import document, writer
from sslr_jax.data.elan.document import Annotation
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.labels import Provenance
from sslr_jax.data.sources import provenance_columns
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import COLUMNS, align_rows, format_row
from sslr_jax.data.tables import encode_csv
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.files import write_new_file
from sslr_jax.inference.predictions import Prediction, Sign
from sslr_jax.logs import get_logger

_logger = get_logger(__name__)

_REQUIRED_COLUMNS = ("path", "label", "start", "end")
_SINGLE_RECORDING_SUFFIXES = (document.SUFFIX, ".vtt")


def check_output_path(output_path: Path, suffixes: Sequence[str], recording_count: int) -> None:
    """Checks `--out`, before the slow work. An existing file is never replaced, since people add labels to these files.

    Raises:
      SslrError: if `output_path` has none of `suffixes`, exists, or has a format for one recording while
        `recording_count` is not 1.
    """
    suffix = output_path.suffix.lower()
    if suffix not in suffixes:
        raise SslrError(f"--out is {output_path}. Give a name that ends in {' or '.join(suffixes)}.")
    if os.path.lexists(output_path):
        raise SslrError(f"{output_path} exists, and may hold your work. Give another name, or delete it first.")
    if suffix in _SINGLE_RECORDING_SUFFIXES and recording_count != 1:
        raise SslrError(
            f"A {output_path.suffix} file is for one recording, and {recording_count:,} were given. Write a .csv."
        )


def write_output_file(output_path: Path, content: bytes, description: str) -> None:
    """Writes `content` to an `output_path` that passed `check_output_path`, and logs `description`, such as `3 signs`.

    Raises:
      SslrError: if the file has been created since the check. `content` is then written under another name.
    """
    if (written_path := write_new_file(output_path, content)) != output_path:
        raise SslrError(
            f"{output_path} appeared while this command ran, and was kept. "
            f"Wrote {description} to {written_path} instead."
        )
    _logger.info("Wrote %s to %s", description, output_path)


def encode_manifest(references: Sequence[ClipReference], manifest_directory: Path) -> bytes:
    """Encodes `references` as a manifest in `manifest_directory`, without the optional columns that are empty."""
    header, rows = align_rows([format_row(reference, manifest_directory) for reference in references])
    if not rows:
        return encode_csv(_REQUIRED_COLUMNS, [])
    column_indices = [
        index
        for index, name in enumerate(header)
        if name in _REQUIRED_COLUMNS or name not in COLUMNS or any(row[index] for row in rows)
    ]
    header, *rows = ([row[index] for index in column_indices] for row in [header, *rows])
    return encode_csv(header, rows)


def build_sign_reference(recording: ClipReference, sign: Sign, *, is_classified: bool) -> ClipReference:
    """Builds the manifest row of `sign`, with the signer and split of its `recording`.

    If `is_classified`, a model predicted the gloss, and the row has the provenance columns.
    """
    cells = sign.status, sign.gloss, str(sign.score), Provenance.MODEL.value
    extra_cells = tuple(zip(provenance_columns.COLUMNS, cells, strict=True)) if is_classified else ()
    reference = recording._replace(start=sign.start, end=sign.end, extra_cells=extra_cells)
    return reference.with_label(sign.gloss if sign.status == "ok" else "", Provenance.MODEL)


def build_prediction_reference(reference: ClipReference, prediction: Prediction) -> ClipReference:
    """Returns `reference` with the provenance columns of `prediction`. A label that a person gave it is kept."""
    nearest_gloss = prediction.predictions[0].gloss if prediction.predictions else ""
    score = "" if prediction.familiarity is None else f"{prediction.familiarity:.4f}"
    extra_cells = dict(reference.extra_cells)
    # For a model's label, `format_row` fills in the author.
    author = extra_cells.get(provenance_columns.AUTHOR_COLUMN, "") if reference.gloss else ""
    extra_cells.update(zip(provenance_columns.COLUMNS, (prediction.status, nearest_gloss, score, author), strict=True))
    model_gloss = "" if reference.gloss else prediction.gloss or ""
    return reference._replace(model_gloss=model_gloss, extra_cells=tuple(extra_cells.items()))


def encode_json_lines(records: Sequence[Sign | Prediction]) -> bytes:
    """Encodes each of `records` as one line of JSON."""
    return "".join(json.dumps(record.to_json()) + "\n" for record in records).encode()


def encode_subtitles(annotations: Sequence[Annotation]) -> bytes:
    """Encodes the `annotations` that have text as WebVTT cues, in order of time."""
    cues = [
        f"{_format_timestamp(annotation.start)} --> {_format_timestamp(annotation.end)}\n{html.escape(text, False)}"
        for annotation in annotations
        if (text := " ".join(annotation.text.split()))  # a blank line would end the cue
    ]
    return "\n\n".join(["WEBVTT", "NOTE Model-labelled glosses, not a translation.", *sorted(cues)]).encode() + b"\n"


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def encode_new_elan_file(
    tier: str, annotations: Sequence[Annotation], recording_path: Path, output_path: Path
) -> bytes:
    """Encodes an ELAN file with one tier.

    Args:
      tier: the name of the tier.
      annotations: its annotations, in seconds of the recording.
      recording_path: the recording. The file links to its sibling video if there is one, and otherwise to it.
      output_path: where the file will be written, to which its link is relative.

    Returns:
      The file's content.
    """
    video_path = file_kinds.find_sibling_video(recording_path)
    with wrap_read_errors(recording_path):
        root = writer.create_document(video_path or recording_path, output_path.parent, is_video=bool(video_path))
    writer.add_tier(root, tier, annotations)
    return writer.serialize_document(root)


def encode_extended_elan_file(
    tier: str, annotations: Sequence[Annotation], original_path: Path, origin_seconds: float, output_path: Path
) -> bytes:
    """Encodes a copy of an ELAN file with one more tier.

    Args:
      tier: the name of the new tier.
      annotations: its annotations, in seconds of the recording.
      original_path: the ELAN file to copy.
      origin_seconds: the time in the recording at which the original's timeline starts.
      output_path: where the copy will be written, to which its links are relative.

    Returns:
      The copy's content.
    """
    root = document.parse_document(original_path)
    writer.rebase_links(root, original_path.parent, output_path.parent)
    shifted_annotations = [
        annotation._replace(start=annotation.start - origin_seconds, end=annotation.end - origin_seconds)
        for annotation in annotations
    ]
    with wrap_read_errors(original_path):
        writer.add_tier(root, tier, shifted_annotations)
    return writer.serialize_document(root)
