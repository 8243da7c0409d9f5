"""A loaded dataset: clips with their glosses, splits and signers."""

import dataclasses

import numpy as np

from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.labels import normalize_label
from sslr_jax.formatting import format_count, format_truncated_list

# The per-clip text columns of a `Dataset`, in the order of its fields.
TEXT_FIELDS = ("name", "gloss", "split", "signer")
# Separates a source's number from a gloss or signer, when joined sources keep separate vocabularies.
SOURCE_SEPARATOR = "»"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Clips and their metadata.

    Attributes:
      clips: the keypoints.
      name, gloss, split, signer: object arrays [clips] of strings, empty where not given. A gloss is a person's label.
      glosses: the vocabulary, in the source's order.
      notes: messages for the user on how the source was read.
      problems: one error message for each listed clip that could not be read.
      corpus: the name of the known corpus that this is, or empty.
      videos: maps a clip's name to the video and time range that it was extracted from, where known.
      model_glosses: maps a clip's name to a model's label that no person has confirmed. Its `gloss` is empty.
    """

    clips: ClipSet
    name: np.ndarray
    gloss: np.ndarray
    split: np.ndarray
    signer: np.ndarray
    glosses: list[str]
    notes: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)
    corpus: str = ""
    videos: dict[str, str] = dataclasses.field(default_factory=dict)
    model_glosses: dict[str, str] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clips)

    def encode_labels(self, glosses: list[str]) -> np.ndarray:
        """Returns int32 [clips]: the index of each clip's gloss in `glosses`, or -1 if it is not among them."""
        index_by_key = {normalize_label(gloss): index for index, gloss in enumerate(glosses)}
        index_by_gloss = {gloss: index_by_key.get(normalize_label(gloss), -1) for gloss in set(self.gloss)}
        return np.array([index_by_gloss[gloss] for gloss in self.gloss], np.int32)

    def describe_unseen_glosses(self, glosses: list[str], rows: np.ndarray) -> list[str]:
        """Returns one message if any of `rows` has a gloss outside a model's `glosses`, and otherwise none."""
        unseen_glosses = self.gloss[rows][self.encode_labels(glosses)[rows] < 0]
        if not len(unseen_glosses):
            return []
        examples = format_truncated_list(sorted(set(unseen_glosses)), 5)
        clip_count = format_count(len(unseen_glosses), "scored clip")
        return [f"Training never saw the gloss of {clip_count} ({examples}). Such clips count as wrong."]
