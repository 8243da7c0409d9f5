"""Normalises the spelling of labels, and resolves their provenance: whether a person or a model made them.

Only a person's label is scored against, taught, or trained on as true. Each reader decides a label's provenance with
`resolve_provenance`. `ClipReference.with_label` then stores a model's label outside the field `gloss`, so all later
code treats its clip as unlabelled.
"""

import enum
import re
import unicodedata
from collections.abc import Iterable

from sslr_jax.formatting import format_count


class Provenance(enum.StrEnum):
    """Who made a label. The values are stored in a manifest's column `labelled_by`."""

    PERSON = "person"  # a person entered, confirmed or changed it
    MODEL = "model"


def resolve_provenance(label: str, *, is_marked: bool, model_label: str | None) -> Provenance:
    """Returns the provenance of a label in a file that a person may have edited.

    Args:
      label: the current text.
      is_marked: whether the file still marks the label as a model's. A person confirms it by removing that mark.
      model_label: the text that the model wrote, or None if the file does not record it.
    """
    is_unchanged = model_label is None or normalize_label(label) == normalize_label(model_label)
    return Provenance.MODEL if is_marked and is_unchanged else Provenance.PERSON


def describe_model_labels(count: int, remedy: str) -> list[str]:
    """Returns a note on `count` model labels, or an empty list for 0. `remedy` explains how to confirm them."""
    message = (
        f"Found {format_count(count, 'label')} that a model made and no person has confirmed. Such clips count as "
        f"unlabelled: they join the pool in training, and are never taught or scored. {remedy}"
    )
    return [message] if count else []


def _clean_text(text: str) -> str:
    """Returns `text` in NFC, stripped, with each run of whitespace and control characters replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split()))


def normalize_label(text: str) -> str:
    """Returns a comparison key for `text` that ignores case, spacing and Unicode form, and equates 7 and 7.0."""
    text = re.sub(r"^([0-9]+)[.,]0+$", r"\1", _clean_text(text))
    # Full case folding expands some letters, which would equate Maße and Masse.
    return "".join(folded if len(folded := letter.casefold()) == 1 else letter.lower() for letter in text)


def unify_spellings(names: Iterable[str]) -> dict[str, str]:
    """Maps each of `names` to the first one with the same `normalize_label` key, with its whitespace cleaned."""
    spellings_by_key: dict[str, str] = {}
    return {
        name: spellings_by_key.setdefault(normalize_label(name), _clean_text(name)) for name in dict.fromkeys(names)
    }
