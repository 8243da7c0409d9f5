"""Retrieves each gloss's best-scoring windows from any number of recordings, for `spot --candidates`."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from sslr_jax.errors import check_number
from sslr_jax.inference.decoding import Decoder
from sslr_jax.inference.predictions import Sign
from sslr_jax.inference.spotting import WindowOutputs
from sslr_jax.network import ModelOutputs
from sslr_jax.numerics import l2_normalize
from sslr_jax.storage.model_file import ModelBundle, TaughtExamples

_MAX_TOTAL_CANDIDATES = 1_000_000  # over all glosses
_BIN_SECONDS = 0.4  # of the windows that end within one bin, each gloss keeps only its best
_BINS_PER_CANDIDATE = 5  # the number of bins that one candidate can overlap
_MAX_UNPRUNED_SEGMENTS = 512
_CANDIDATE_DTYPE = np.dtype(
    [("score", np.float32), ("recording", np.int32), ("times", np.float64, 2), ("is_known", np.bool_)]
)


class CandidateSearch:
    """A top-k search whose memory is a few times `candidate_count` windows per gloss, for recordings of any length."""

    def __init__(self, model: ModelBundle, decoder: Decoder, candidate_count: int) -> None:
        max_count = _MAX_TOTAL_CANDIDATES // len(decoder.glosses)
        remedy = f"Ask for 1 to {max_count:,} candidates per gloss."
        check_number("candidates", candidate_count, 1, max_count, remedy, require_integer=True)
        self._decoder = decoder
        self._candidate_count = candidate_count
        self._whitening = _fit_whitening(model.examples) if model.examples and not model.network.class_count else None
        self._paths: list[str | None] = []
        self._candidates = [np.zeros((0, len(decoder.glosses)), _CANDIDATE_DTYPE)]

    def add_recording(self, path: str | None, segment_outputs: Iterable[WindowOutputs]) -> None:
        """Adds the windows in `segment_outputs`, which are those of the recording at `path`."""
        self._paths.append(path)
        for window_outputs in segment_outputs:
            if window_outputs.outputs is not None:
                self._candidates.append(self._select_best_per_bin(window_outputs.times, window_outputs.outputs))
            if len(self._candidates) > _MAX_UNPRUNED_SEGMENTS:
                self._prune_candidates()

    def iterate_candidates(self) -> Iterator[tuple[int, Sign]]:
        """Yields each candidate with its recording's index: by gloss, then by decreasing score.

        Two candidates of one gloss never overlap.
        """
        self._prune_candidates()
        for gloss, candidates in zip(self._decoder.glosses, self._candidates[0].T, strict=True):
            remaining = candidates[np.argsort(-candidates["score"], kind="stable")]
            for _ in range(self._candidate_count):
                if not len(remaining):
                    break
                score, recording, (start, end), is_known = cast(tuple[Any, ...], remaining[0].tolist())
                path, score = self._paths[recording], round(score, 4)
                yield recording, Sign(path, float(start), float(end), "ok" if is_known else "unknown", gloss, score)
                is_disjoint = (remaining["times"][:, 1] <= start) | (remaining["times"][:, 0] >= end)
                remaining = remaining[is_disjoint | (remaining["recording"] != recording)]

    def _select_best_per_bin(self, times: np.ndarray, outputs: ModelOutputs[np.ndarray]) -> np.ndarray:
        """Returns `_CANDIDATE_DTYPE` [bins, glosses] for windows with `times` [windows, 2]."""
        decoder, logits = self._decoder, np.nan_to_num(outputs.logits)
        if self._whitening:
            whitening_matrix, class_directions = self._whitening
            class_scores = np.nan_to_num(l2_normalize(outputs.embeddings @ whitening_matrix)) @ class_directions.T
        else:
            class_scores = logits - logits.mean(1, keepdims=True)
        scores = decoder.select_gloss_columns(class_scores)
        is_known = decoder.compute_scores(logits) >= decoder.threshold
        predicted_glosses = np.where(is_known, decoder.select_gloss_columns(logits).argmax(1), -1)

        bins, gloss_indices = (times[:, 1] - times[:, 1].min()) // _BIN_SECONDS, np.arange(scores.shape[1])
        windows_by_bin = (np.flatnonzero(bins == bin_index) for bin_index in np.unique(bins))
        best_windows = np.array([windows[scores[windows].argmax(0)] for windows in windows_by_bin])
        candidates = np.empty(best_windows.shape, _CANDIDATE_DTYPE)
        candidates["score"] = scores[best_windows, gloss_indices]
        candidates["recording"] = len(self._paths) - 1
        candidates["times"] = times[best_windows]
        candidates["is_known"] = predicted_glosses[best_windows] == gloss_indices
        return candidates

    def _prune_candidates(self) -> None:
        candidates, max_count = np.concatenate(self._candidates), _BINS_PER_CANDIDATE * self._candidate_count
        if len(candidates) > max_count:
            best_rows = np.argpartition(-candidates["score"], max_count, 0)[:max_count]
            candidates = np.take_along_axis(candidates, best_rows, 0)
        self._candidates = [candidates]


def _fit_whitening(examples: TaughtExamples) -> tuple[np.ndarray, np.ndarray]:
    """Returns a regularised within-class whitening matrix [width, width], and the whitened unit class means."""
    counts, width = np.bincount(examples.classes), examples.embeddings.shape[1]
    means = np.zeros((len(counts), width), np.float32)
    np.add.at(means, examples.classes, examples.embeddings / counts[examples.classes, None])
    residuals = examples.embeddings - means[examples.classes]
    variances, eigenvectors = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening_matrix = (eigenvectors / np.sqrt(variances.clip(0) + variances.mean() + 1e-9)).astype(np.float32)
    return whitening_matrix, l2_normalize(means @ whitening_matrix)
