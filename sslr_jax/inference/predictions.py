"""The results of `predict` and `spot`, and their JSON schemas."""

import dataclasses
import itertools
from typing import Literal, NamedTuple, Self, get_args

import jax
import numpy as np

Status = Literal["ok", "unknown", "several_signs", "no_sign", "error"]
# The ONNX output `status` is an index into this tuple, so its order cannot change.
STATUSES: tuple[Status, ...] = get_args(Status)


def softmax[Array: (np.ndarray, jax.Array)](logits: Array) -> Array:
    """Returns the softmax of `logits` over the last axis, in NumPy or JAX."""
    exponentials = logits.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


class GlossProbability(NamedTuple):
    """One entry of a ranking of glosses."""

    gloss: str
    probability: float

    @classmethod
    def select_top_k(cls, probabilities: np.ndarray, glosses: list[str], top: int) -> tuple[Self, ...]:
        """Returns the `top` most probable of `glosses`, in order, given their `probabilities` [glosses]."""
        indices = np.argsort(-probabilities, kind="stable")[:top]
        return tuple(cls(glosses[index], float(probabilities[index])) for index in indices)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The result for one clip.

    Attributes:
      path: the clip's file, or None if it came from memory.
      status: `ok`; `unknown` if it resembles no gloss; `several_signs` if it clearly contains more than one sign;
        `no_sign` if no hand signs in it; `error` if it cannot be read.
      predictions: the most probable glosses in order, for `ok` and `unknown`.
      message: the cause and the remedy, for `several_signs` and `error`.
      familiarity: about 1 for a training clip, and about 0 for a movement that is none of the model's signs.
      span: the first and the last frame, from 0, of the segment that was classified.
      examples: for a taught model, the nearest example of each of `predictions`; None for a gloss that has none.
    """

    path: str | None
    status: Status
    predictions: tuple[GlossProbability, ...] = ()
    message: str = ""
    familiarity: float | None = None
    span: tuple[int, int] | None = None
    examples: tuple[str | None, ...] = ()

    @property
    def gloss(self) -> str | None:
        """The most probable gloss if `status` is `ok`, and otherwise None."""
        return self.predictions[0].gloss if self.status == "ok" else None

    @property
    def example(self) -> str | None:
        """The nearest example of the most probable gloss, or None."""
        return self.examples[0] if self.examples else None

    def to_json(self) -> dict[str, object]:
        """Returns the record that `sslr predict --json` prints. Optional fields without a value are omitted."""
        predictions = [
            {"gloss": gloss, "probability": probability} | ({"example": example} if example else {})
            for (gloss, probability), example in itertools.zip_longest(self.predictions, self.examples)
        ]
        record: dict[str, object] = {"path": self.path, "status": self.status, "predictions": predictions}
        optional_fields = {
            "message": self.message or None,
            "familiarity": self.familiarity,
            "span": self.span and [*self.span],
            "example": self.example,
        }
        return record | {key: value for key, value in optional_fields.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Sign:
    """One sign in a recording.

    Attributes:
      path: the recording's file, or None if it came from memory.
      start, end: in seconds.
      status: `ok`, or `unknown` if it resembles no gloss closely enough.
      gloss: the nearest gloss, also for an unknown sign.
      score: higher for a more confident detection.
    """

    path: str | None
    start: float
    end: float
    status: Literal["ok", "unknown"]
    gloss: str
    score: float

    def to_json(self) -> dict[str, object]:
        """Returns the record that `sslr spot --json` and `sslr live --json` print."""
        return {
            "path": self.path,
            "start": self.start,
            "end": self.end,
            "status": self.status,
            "gloss": self.gloss,
            "score": self.score,
        }
