"""Reads and formats the manifest columns that record who made each label."""

from collections.abc import Mapping, Sequence

from sslr_jax.data.formats.clip_handles import normalize_field_name
from sslr_jax.data.labels import Provenance, normalize_label, resolve_provenance

AUTHOR_COLUMN = "labelled_by"
MODEL_LABEL_COLUMN = "nearest"
STATUS_COLUMN = "status"  # where it is `unknown`, the model left the label empty
SCORE_COLUMN = "score"
COLUMNS = (STATUS_COLUMN, MODEL_LABEL_COLUMN, SCORE_COLUMN, AUTHOR_COLUMN)
CONFIRMATION_REMEDY = (
    f"To confirm a label, replace 'model' with your name in the column {AUTHOR_COLUMN}. Changing it confirms it too."
)
# A run's pseudo_labels.csv is also a manifest. These columns identify it, and all its labels are a model's.
_PSEUDO_LABEL_COLUMNS = {"path", "gloss", "confidence", "cycle"}


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """Returns the index in `header` of each of `COLUMNS` that it has.

    Without `AUTHOR_COLUMN` the result is empty, since a user's table may use the other names for other data.
    """
    indices_by_key = {
        normalize_field_name(name).replace("labeled", "labelled"): index for index, name in enumerate(header)
    }
    indices = {name: indices_by_key[key] for name in COLUMNS if (key := normalize_field_name(name)) in indices_by_key}
    return indices if AUTHOR_COLUMN in indices else {}


def get_default_author(header: Sequence[str]) -> str:
    """Returns the value of a missing or empty `AUTHOR_COLUMN` cell in a table with this `header`."""
    return Provenance.MODEL.value if _PSEUDO_LABEL_COLUMNS.issubset(map(normalize_field_name, header)) else ""


def read_provenance(label: str, cells: Mapping[str, str]) -> Provenance:
    """Returns the provenance of `label` in a row with these `cells`, which are keyed by column name."""
    model_label = cells.get(MODEL_LABEL_COLUMN) or None
    if model_label and _has_unknown_status(cells):
        model_label = ""
    return resolve_provenance(label, is_marked=_has_model_author(cells), model_label=model_label)


def format_provenance(label: str, provenance: Provenance, cells: Mapping[str, str]) -> dict[str, str]:
    """Returns the updates to `cells` after which `read_provenance` returns `provenance` for `label`."""
    if provenance is Provenance.MODEL:
        status_update = {STATUS_COLUMN: ""} if _has_unknown_status(cells) else {}
        return status_update | {MODEL_LABEL_COLUMN: label, AUTHOR_COLUMN: provenance.value}
    return {AUTHOR_COLUMN: provenance.value} if label and _has_model_author(cells) else {}


def _has_model_author(cells: Mapping[str, str]) -> bool:
    return normalize_label(cells.get(AUTHOR_COLUMN, "")) == Provenance.MODEL


def _has_unknown_status(cells: Mapping[str, str]) -> bool:
    return cells.get(STATUS_COLUMN, "").casefold() == "unknown"
