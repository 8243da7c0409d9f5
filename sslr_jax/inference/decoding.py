"""Decodes a model's outputs for the segments of one clip into a status and a ranking of glosses.

The functions that take an `Array` run in NumPy for `predict` and in JAX for the exported graph.
"""

from typing import NamedTuple, cast

import jax
import numpy as np

from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import check_number
from sslr_jax.inference.open_set import BACKGROUND_LABEL, compute_familiarity
from sslr_jax.inference.predictions import STATUSES, GlossProbability, Prediction, softmax
from sslr_jax.segmentation.activity import STILL_WEIGHT
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.storage.results import UnknownRule

# Segment weights, which are seconds of signing.
_MIN_SIGN_WEIGHT = 0.35
_LONG_SIGN_WEIGHT = 0.7

# Offsets of the familiarity threshold.
_STILL_THRESHOLD_INCREASE = 0.25  # hands that never move rest more often than they sign
_LONG_THRESHOLD_DECREASE = 0.2

_OK = STATUSES.index("ok")
_UNKNOWN = STATUSES.index("unknown")
_SEVERAL_SIGNS = STATUSES.index("several_signs")
_NO_SIGN = STATUSES.index("no_sign")


class ClipOutputs(NamedTuple):
    """A model's outputs for the segments of one clip."""

    frame_ranges: np.ndarray  # int [segments, 2]: the first and the last frame
    weight: np.ndarray  # [segments], as in `SegmentTable`
    logits: np.ndarray  # [segments, classes]
    embeddings: np.ndarray  # [segments, width]
    selected: int  # the index of the segment that is the clip's sign


def is_clip_rejected[Array: (np.ndarray, jax.Array)](
    logits: Array, weight: Array, is_compatible: Array | bool
) -> Array:
    """Decides whether a clip gets the status `error`. A clip with no sign never does.

    Args:
      logits: [classes], of the selected segment.
      weight: of that segment.
      is_compatible: whether the clip has the joints and the coordinates that the model requires.

    Returns:
      A boolean scalar.
    """
    return cast(Array, (weight > 0) & ~(logits.__array_namespace__().isfinite(logits).all() & is_compatible))


def has_predictions[Array: (np.ndarray, jax.Array)](status_index: Array) -> Array:
    """Returns whether a clip whose status is `STATUSES[status_index]` gets a ranking of glosses."""
    return cast(Array, (status_index == _OK) | (status_index == _UNKNOWN))


class Decoder:
    """Applies one model's calibration and open-set rule to its logits.

    Attributes:
      glosses: the model's classes, without the background class.
    """

    def __init__(self, model: ModelBundle, threshold: float | None) -> None:
        """Creates the decoder of `model`. A `threshold` other than None replaces its familiarity threshold."""
        if threshold is not None:
            check_number("threshold", threshold, 0, 1e9, "Give a familiarity of 0 or more, such as 0.5.")
        self._is_gloss = np.array([normalize_label(gloss) != BACKGROUND_LABEL for gloss in model.glosses], bool)
        self.glosses = [gloss for gloss, is_gloss in zip(model.glosses, self._is_gloss, strict=True) if is_gloss]
        self._temperature = model.calibration["temperature"] if model.calibration else 1
        self._unknown_rule: UnknownRule | None = model.unknown_rule
        if self._unknown_rule and threshold is not None:
            self._unknown_rule = {**self._unknown_rule, "threshold": threshold}
        self._examples = model.examples
        self._class_by_gloss = {gloss: index for index, gloss in enumerate(model.glosses)}

    @property
    def threshold(self) -> float:
        """The lowest score of a known sign."""
        return self._unknown_rule["threshold"] if self._unknown_rule else 0.0

    def select_gloss_columns[Array: (np.ndarray, jax.Array)](self, values: Array) -> Array:
        """Returns [..., glosses]: `values` [..., classes] without the background class."""
        return values if self._is_gloss.all() else cast(Array, values[..., np.flatnonzero(self._is_gloss)])

    def compute_probabilities[Array: (np.ndarray, jax.Array)](self, logits: Array) -> Array:
        """Returns the calibrated probabilities [..., glosses] for `logits` [..., classes]."""
        return softmax(self.select_gloss_columns(logits) / self._temperature)

    def rank_glosses(self, logits: np.ndarray, top: int) -> tuple[GlossProbability, ...]:
        """Returns the `top` most probable glosses for one clip's `logits` [classes]."""
        return GlossProbability.select_top_k(self.compute_probabilities(logits), self.glosses, top)

    def compute_scores[Array: (np.ndarray, jax.Array)](self, logits: Array) -> Array:
        """Returns the familiarity [...] for `logits` [..., classes], or 0 where the background class is the top one.

        A model whose run has not finished has no open-set rule, and gives its top probability instead.
        """
        rule = self._unknown_rule
        scores = compute_familiarity(logits, rule) if rule else softmax(logits).max(-1)
        return cast(Array, scores * self._is_top_class_gloss(logits))

    def compute_statuses[Array: (np.ndarray, jax.Array)](self, logits: Array, weight: Array) -> Array:
        """Computes, for each segment of one clip, the clip's status if that segment is selected.

        Segments count as several signs only if they are confidently different. A sign that is repeated, or that has an
        incidental movement beside it, is one sign.

        Args:
          logits: [segments, classes].
          weight: [segments], the seconds of signing.

        Returns:
          int [segments]: indices into `STATUSES`.
        """
        xp = logits.__array_namespace__()
        is_sign, top_classes = weight >= _MIN_SIGN_WEIGHT, logits.argmax(-1)
        is_known, is_nearly_known = self._apply_thresholds(logits, weight)
        has_distinct_classes = (is_sign[:, None] & is_sign[None] & (top_classes[:, None] != top_classes[None])).any()
        is_confident = is_sign & (is_known | (is_nearly_known & (weight >= _LONG_SIGN_WEIGHT)))
        has_several_signs = has_distinct_classes & ((is_confident.sum() > 1) | (is_sign.sum() > 2))
        statuses = xp.where(has_several_signs, _SEVERAL_SIGNS, xp.where(is_known, _OK, _UNKNOWN))
        return xp.where(weight == 0, _NO_SIGN, statuses)

    def decode_clip(self, path: str | None, outputs: ClipOutputs, top: int) -> Prediction:
        """Returns the prediction, with at most `top` glosses, for the `outputs` of the clip at `path`."""
        status_index = self.compute_statuses(outputs.logits, outputs.weight.astype(np.float32))[outputs.selected]
        status = STATUSES[status_index]
        if not has_predictions(status_index):
            message = _describe_several_signs(outputs) if status == "several_signs" else ""
            return Prediction(path, status, message=message)
        logits = outputs.logits[outputs.selected]
        ranking = self.rank_glosses(logits, top)
        first_frame, last_frame = outputs.frame_ranges[outputs.selected].tolist()
        return Prediction(
            path=path,
            status=status,
            predictions=ranking,
            familiarity=float(self.compute_scores(logits)) if self._unknown_rule else None,
            span=(first_frame, last_frame),
            examples=self._find_nearest_examples(outputs.embeddings[outputs.selected], ranking),
        )

    def _find_nearest_examples(
        self, embedding: np.ndarray, ranking: tuple[GlossProbability, ...]
    ) -> tuple[str | None, ...]:
        if self._examples is None:
            return ()
        names, classes, embeddings = self._examples
        rows_by_gloss = (np.flatnonzero(classes == self._class_by_gloss[entry.gloss]) for entry in ranking)
        return tuple(
            names[rows[np.argmax(embeddings[rows] @ embedding)]] if len(rows) else None for rows in rows_by_gloss
        )

    def _is_top_class_gloss[Array: (np.ndarray, jax.Array)](self, logits: Array) -> Array:
        return logits.__array_namespace__().asarray(self._is_gloss)[logits.argmax(-1)]

    def _apply_thresholds[Array: (np.ndarray, jax.Array)](self, logits: Array, weight: Array) -> tuple[Array, Array]:
        """Returns two bool [segments]: whether each segment passes the threshold, and the lower one for long signs."""
        if self._unknown_rule is None:
            return cast(tuple[Array, Array], (weight >= 0, weight >= 0))
        threshold = self._unknown_rule["threshold"] + _STILL_THRESHOLD_INCREASE * (weight < 2 * STILL_WEIGHT)
        excess, is_gloss = self.compute_scores(logits) - threshold, self._is_top_class_gloss(logits)
        return cast(tuple[Array, Array], (is_gloss & (excess >= 0), is_gloss & (excess >= -_LONG_THRESHOLD_DECREASE)))


def _describe_several_signs(outputs: ClipOutputs) -> str:
    frame_ranges = sorted(outputs.frame_ranges[outputs.weight >= _MIN_SIGN_WEIGHT].tolist())
    frames = ", ".join(f"{first} to {last}" for first, last in frame_ranges)
    return f"The clip contains several signs, at frames {frames}. Recognise them with `sslr spot`."
