"""Formats text and tables so that they are safe to print."""

import re
from collections.abc import Sequence


def sanitize_text(text: str) -> str:
    """Replaces the control characters in `text`, except tab and newline, since a terminal would interpret them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Formats `header` and `rows` as aligned plain text, without control characters."""
    from tabulate import tabulate

    return sanitize_text(tabulate(rows, header, disable_numparse=True))


def format_percent(fraction: float | None) -> str:
    """Formats `fraction` as in `12.5%`, or None as an empty string."""
    return "" if fraction is None else f"{fraction:.1%}"


def format_count(count: int, noun: str) -> str:
    """Formats `count` with the singular or plural of `noun`, as in `1 gloss` and `2,000 glosses`."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural_suffix}"


def format_truncated_list(names: Sequence[str], max_count: int) -> str:
    """Joins the first `max_count` of `names` with commas, and adds an ellipsis if there are more."""
    return ", ".join([*names[:max_count], "…"] if len(names) > max_count else names)
