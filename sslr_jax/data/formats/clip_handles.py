"""`ClipHandle`, a clip whose points are not yet read, and the field names under which files store its metadata."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.recording import Recording

# For each role, the normalised names of a table's column or a file's field that has it, in order of precedence.
FIELD_ALIASES = {
    "path": (
        "path", "filepath", "file", "filename", "posepath", "posefile", "keypointpath", "keypointspath", "clippath",
        "videopath", "videofile", "videofilename", "clip", "video", "videoname", "videoid", "clipid", "attachmentid",
    ),
    "label": (
        "label", "gloss", "sign", "word", "classname", "class", "labels", "glosses", "text", "target", "glossid",
        "classid", "signid", "labelid",
    ),
    "split": ("split", "subset", "partition", "set"),
    "signer": (
        "signer", "signerid", "participant", "participantid", "subject", "subjectid", "user", "userid", "person",
        "speaker",
    ),
    "start": ("start", "starttime", "begintime", "startseconds", "startsec", "starts"),
    "end": ("end", "endtime", "stoptime", "endseconds", "endsec", "ends"),
    "video": ("video",),
    "fps": ("fps", "framerate", "videofps"),
}  # fmt: skip
MIN_VALUES_PER_FRAME = 42  # x and y of one hand
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class ClipHandle(NamedTuple):
    """A function that reads a clip, and the metadata that its file stores. An empty string means not stored."""

    read: Callable[[ReadContext], Recording]
    gloss: str = ""
    split: str = ""
    signer: str = ""

    @classmethod
    def from_metadata(
        cls, read: Callable[[ReadContext], Recording], get_metadata: Callable[[str], object]
    ) -> ClipHandle:
        """Builds a handle from a file's raw metadata. The label -1 means unlabelled.

        Args:
          read: reads the clip's points.
          get_metadata: returns the file's value for a role in `FIELD_ALIASES`, or None.
        """
        gloss, split, signer = (coerce_to_text(get_metadata(role)) for role in ("label", "split", "signer"))
        return cls(read, "" if gloss in ("-1", "-1.0") else gloss, SPLIT_NAMES.get(split.lower(), ""), signer)


def normalize_field_name(name: str) -> str:
    """Returns `name` case-folded and without separators, so that `Participant ID` equals `participant_id`."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_role_field(role: str, names: Iterable[str]) -> str | None:
    """Returns the one of `names` that is the preferred alias of `role`, a key of `FIELD_ALIASES`, or None."""
    return find_field(FIELD_ALIASES[role], names)


def find_field(aliases: Iterable[str], names: Iterable[str]) -> str | None:
    """Returns the one of `names` whose normalised form comes first in `aliases`, or None if none is an alias."""
    original_names = {normalize_field_name(name): name for name in names}
    return next((original_names[alias] for alias in aliases if alias in original_names), None)


def infer_split_from_name(name: str) -> str:
    """Returns the split in a `name` such as `X_train`, or an empty string unless it names exactly one."""
    splits = {SPLIT_NAMES[word] for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else ""


def coerce_to_text(value: object) -> str:
    """Returns a scalar `value` as text, and an empty string for None, NaN or a non-scalar."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).strip() if isinstance(value, str | int | float) and value == value else ""


def coerce_to_fps(value: object) -> float:
    """Returns `value` as a frame rate, or 0 unless it is a non-negative decimal number."""
    text = coerce_to_text(value)
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text) else 0.0
