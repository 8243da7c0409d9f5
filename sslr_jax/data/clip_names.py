"""The syntax of clip names: `FILE`, `FILE#NUMBER` for one of a file's clips, and `…#t=START,END` for a time range.

The time range follows W3C Media Fragments. Clip names are stored in manifests, prepared datasets and run directories,
so the syntax cannot change.
"""

import re
from typing import NamedTuple

_SECONDS = r"\d+\.?\d*(?:e[+-]?\d+)?"
_TIME_RANGE_PATTERN = re.compile(rf"(?s)(.+)#t=({_SECONDS}),({_SECONDS})?")
_ITEM_PATTERN = re.compile(r"(?s)(.+)#([1-9][0-9]{0,8})")


class TimeRange(NamedTuple):
    """A part of a recording, in seconds. An `end` of None is the end of the recording."""

    start: float
    end: float | None


def format_clip_name(path: str, item_index: int | None, start: float | None, end: float | None) -> str:
    """Formats the name of a clip.

    Args:
      path: the clip's file.
      item_index: the clip's index among those of the file, from 0; None if the file holds one clip.
      start: the start in seconds; None for the start of the file.
      end: the end in seconds; None for the end of the file.

    Returns:
      A name such as `story.mp4#t=1.5,2.25` or `clips.npz#3`.
    """
    name = path if item_index is None else f"{path}#{item_index + 1}"
    if start is None and end is None:
        return name
    return f"{name}#t={start or 0:.9g},{'' if end is None else f'{end:.9g}'}"


def split_time_range(name: str) -> tuple[str, TimeRange | None]:
    """Returns `name` without its `#t=START,END` suffix, and that suffix's time range or None."""
    if not (match := _TIME_RANGE_PATTERN.fullmatch(name)):
        return name, None
    return match[1], TimeRange(float(match[2]), float(match[3]) if match[3] else None)


def split_item_index(name: str) -> tuple[str, int | None]:
    """Returns `name` without its `#NUMBER` suffix, and the clip's index from 0 or None. `clips.csv#1` has index 0."""
    match = _ITEM_PATTERN.fullmatch(name)
    return (match[1], int(match[2]) - 1) if match else (name, None)
