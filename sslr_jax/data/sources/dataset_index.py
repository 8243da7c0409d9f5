"""The index of a dataset: what is known about its clips before any is read."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sslr_jax.data.clip_names import format_clip_name
from sslr_jax.data.formats import read_recording_file
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.labels import Provenance, unify_spellings
from sslr_jax.data.recording import Recording
from sslr_jax.files import check_utf8_path


class LabelOptions(NamedTuple):
    """How to read each clip's gloss, signer, split and frame rate from a source, where the defaults do not apply.

    Each field has the name of its command-line flag and of its setting in the section `data`.

    Attributes:
      pattern: a template for file and directory names, such as `{label}_{take}`.
      columns: the roles of a table's columns, each in the form `label=Word`.
      tier: the ELAN tiers that contain the glosses.
      media: the video to use, of those that an ELAN file links.
      fps: the frame rate of clips whose file states none; 0 if unknown.
    """

    pattern: str = ""
    columns: tuple[str, ...] = ()
    tier: str = ""
    media: str = ""
    fps: float = 0.0


class ClipReference(NamedTuple):
    """The location and labels of one clip. An empty string is a missing value.

    Attributes:
      path: the clip's file, or its directory of frames.
      gloss: a person's label, never a model's.
      split: `train`, `val` or `test`.
      signer: the signer's name or id.
      start: the start in seconds; None for the start of the file.
      end: the end in seconds; None for the end of the file.
      item_index: the clip's index in a multi-clip file, from 0.
      video: the video from which the keypoints were extracted.
      fps: the frame rate to use if the file states none; 0 if unknown.
      model_gloss: a model's label that no person has confirmed. If it is set, `gloss` is empty.
      extra_cells: the other cells of the clip's manifest row, as (column, value) pairs.
    """

    path: Path
    gloss: str = ""
    split: str = ""
    signer: str = ""
    start: float | None = None
    end: float | None = None
    item_index: int | None = None
    video: ClipReference | None = None
    fps: float = 0.0
    model_gloss: str = ""
    extra_cells: tuple[tuple[str, str], ...] = ()

    @property
    def label(self) -> str:
        """The label's text, whatever its provenance."""
        return self.gloss or self.model_gloss

    @property
    def provenance(self) -> Provenance:
        """Who made `label`."""
        return Provenance.MODEL if self.model_gloss and not self.gloss else Provenance.PERSON

    def with_label(self, label: str, provenance: Provenance) -> ClipReference:
        """Returns a copy with `label` in `gloss` or in `model_gloss`, according to its `provenance`."""
        is_model_label = provenance is Provenance.MODEL
        return self._replace(gloss="" if is_model_label else label, model_gloss=label if is_model_label else "")

    @property
    def has_time_range(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def name(self) -> str:
        """The clip's name, in the syntax of `clip_names`."""
        return format_clip_name(str(self.path), self.item_index, self.start, self.end)

    @property
    def video_segment(self) -> ClipReference | None:
        """`video`, narrowed to this clip's time range."""
        if not (self.video and self.has_time_range):
            return self.video
        offset_seconds = self.video.start or 0
        return self.video._replace(
            start=offset_seconds + (self.start or 0), end=offset_seconds + self.end if self.end else self.video.end
        )


def read_reference(reference: ClipReference, context: ReadContext) -> Recording:
    """Reads the whole recording of `reference`, ignoring its time range, with the layout and limits of `context`."""
    return read_recording_file(reference.path, context, reference.item_index)


@dataclasses.dataclass
class DatasetIndex:
    """A dataset's clips. Construction unifies the spellings of each gloss and each signer.

    Attributes:
      entries: one reference per clip.
      glosses: the vocabulary in the dataset's order. Glosses missing from the argument follow in order of appearance.
      notes: messages for the user, such as the number of missing videos.
      corpus: the name of the known dataset, or an empty string.
      read_recording: reads an entry's whole recording, before `start` and `end` apply.
    """

    entries: list[ClipReference]
    glosses: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    corpus: str = ""
    read_recording: Callable[[ClipReference, ReadContext], Recording] = read_reference

    def __post_init__(self) -> None:
        for entry in self.entries:
            check_utf8_path(entry.path)
        gloss_spellings = unify_spellings([*self.glosses, *(entry.gloss for entry in self.entries)])
        signer_spellings = unify_spellings(entry.signer for entry in self.entries)
        self.entries = [
            entry._replace(gloss=gloss_spellings[entry.gloss], signer=signer_spellings[entry.signer])
            for entry in self.entries
        ]
        self.glosses = [gloss for gloss in dict.fromkeys(gloss_spellings.values()) if gloss]
