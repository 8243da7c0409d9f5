"""Sign spotting: classifies the signs in a recording's segments.

A segment between two rests is classified whole, as a clip is. Continuous signing is classified in sliding windows of
several lengths, and non-maximum suppression keeps the best-scoring of the windows that overlap.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sslr_jax.data.clip import Clip
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.errors import SslrError
from sslr_jax.inference.decoding import Decoder
from sslr_jax.inference.predictions import Sign
from sslr_jax.inference.runner import CompiledModel
from sslr_jax.inference.windows import Windows, build_sliding_windows, build_trimmed_windows, compute_window_outputs
from sslr_jax.network import ModelOutputs
from sslr_jax.segmentation.streaming import Segment
from sslr_jax.storage.model_file import ModelBundle

_SEGMENTS_PER_GROUP = 128
_COMPATIBILITY_SEGMENT_COUNT = 8
_MIN_SPLIT_SECONDS = 1.2  # of a segment that may contain two signs
_MIN_SPLIT_SIGN_SECONDS = 0.4  # a shorter window of an unknown sign often resembles another sign
_MAX_OVERLAP_SECONDS = 0.11  # of two signs
_EMISSION_DELAY_SECONDS = 0.4  # during which a better window may still suppress a sign
_SLIDING_THRESHOLD_INCREASE = 0.2  # the maximum familiarity of many windows exceeds that of a single one


class WindowOutputs(NamedTuple):
    """A model's outputs for the windows of one segment."""

    segment: Segment
    times: np.ndarray  # [windows, 2]: the start and the end in seconds
    outputs: ModelOutputs[np.ndarray] | None  # None if there is no window
    is_isolated: bool = False  # whether the only window is the whole segment, classified as one sign


class Spotter:
    """Takes the segments of one recording in order, and emits its signs."""

    def __init__(self, model: ModelBundle, decoder: Decoder, compiled_model: CompiledModel, path: str | None) -> None:
        self._preprocessor = model.network.preprocessor
        self._training_profile = model.training_profile
        self._decoder = decoder
        self._compiled_model = compiled_model
        self._path = path
        self._pending_signs: list[Sign] = []
        self._last_sign: Sign | None = None
        self._is_checked = False

    def spot_signs(self, segments: Iterable[Segment]) -> Iterator[Sign]:
        """Yields the signs that become final with `segments`."""
        for window_outputs in self.run_segments(segments):
            signs, segment = self._decode_windows(window_outputs), window_outputs.segment
            if window_outputs.is_isolated:
                yield from signs
            else:
                self._pending_signs += signs
                yield from self._emit_final_signs(np.inf if segment.has_ended else segment.get_seconds(segment.end))

    def run_segments(self, segments: Iterable[Segment]) -> Iterator[WindowOutputs]:
        """Yields the model's outputs for each of `segments`.

        A long segment that is unknown as a whole is run again in sliding windows, whose outputs replace the first ones
        if they show several signs.

        Raises:
          SslrError: if the model cannot read the recording's layout.
        """
        for group in itertools.batched(segments, _SEGMENTS_PER_GROUP, strict=False):
            self._check_compatibility(group)
            window_sets = [
                build_sliding_windows(segment) if segment.is_continuous else build_trimmed_windows(segment)
                for segment in group
            ]
            results = [
                result if result.segment.is_continuous else _average_windows(result)
                for result in self._run_windows(window_sets)
            ]
            retry_indices = [index for index, result in enumerate(results) if self._is_long_and_unknown(result)]
            retries = self._run_windows([build_sliding_windows(group[index]) for index in retry_indices])
            for index, retry in zip(retry_indices, retries, strict=True):
                if self._has_several_signs(retry):
                    results[index] = retry
            yield from results

    def _check_compatibility(self, segments: tuple[Segment, ...]) -> None:
        """Checks the first segments, since a model of a paper's recipe reads only its training layout."""
        if self._is_checked:
            return
        clip = Clip.concatenate([segment.clip for segment in segments[:_COMPATIBILITY_SEGMENT_COUNT]])
        if cause := self._preprocessor.find_incompatibilities(self._training_profile, ClipSet.from_clips([clip]))[0]:
            raise SslrError(f"{self._path or 'The recording'}: {cause}")
        self._is_checked = True

    def _run_windows(self, window_sets: list[Windows]) -> list[WindowOutputs]:
        nonempty_sets = [windows for windows in window_sets if len(windows.starts)]
        outputs = iter(compute_window_outputs(self._preprocessor, self._compiled_model, nonempty_sets))
        return [
            WindowOutputs(windows.segment, windows.times, next(outputs) if len(windows.starts) else None)
            for windows in window_sets
        ]

    def _is_long_and_unknown(self, window_outputs: WindowOutputs) -> bool:
        is_long = window_outputs.is_isolated and np.ptp(window_outputs.times) >= _MIN_SPLIT_SECONDS
        return bool(is_long and self._decode_windows(window_outputs)[0].status == "unknown")

    def _has_several_signs(self, window_outputs: WindowOutputs) -> bool:
        signs = self._decode_windows(window_outputs)
        long_signs = [sign for sign in signs if sign.end - sign.start >= _MIN_SPLIT_SIGN_SECONDS]
        return len({sign.gloss for sign in _suppress_overlaps(long_signs) if sign.status == "ok"}) > 1

    def _decode_windows(self, window_outputs: WindowOutputs) -> list[Sign]:
        """Returns one sign per window."""
        if window_outputs.outputs is None:
            return []
        logits, threshold = np.nan_to_num(window_outputs.outputs.logits), self._decoder.threshold
        if threshold and not window_outputs.is_isolated:
            threshold += _SLIDING_THRESHOLD_INCREASE
        scores = self._decoder.compute_scores(logits).tolist()
        gloss_indices = self._decoder.select_gloss_columns(logits).argmax(1).tolist()
        return [
            Sign(
                path=self._path,
                start=start,
                end=end,
                status="ok" if score >= threshold and score else "unknown",
                gloss=self._decoder.glosses[gloss_index],
                score=round(score, 4),
            )
            for (start, end), score, gloss_index in zip(
                window_outputs.times.tolist(), scores, gloss_indices, strict=True
            )
        ]

    def _emit_final_signs(self, current_seconds: float) -> Iterator[Sign]:
        """Yields the pending signs that survive suppression and whose emission delay has passed."""
        if self._last_sign:
            min_start = self._last_sign.end - _MAX_OVERLAP_SECONDS
            self._pending_signs = [sign for sign in self._pending_signs if sign.start >= min_start]
        for sign in _suppress_overlaps(self._pending_signs):
            if sign.end > current_seconds - _EMISSION_DELAY_SECONDS:
                break
            previous, self._last_sign = self._last_sign, sign
            if previous is None or sign.start > previous.end + _MAX_OVERLAP_SECONDS:
                yield sign
            elif (sign.gloss, sign.status) != (previous.gloss, previous.status):  # otherwise it continues `previous`
                yield dataclasses.replace(sign, start=max(sign.start, previous.end))


def _average_windows(window_outputs: WindowOutputs) -> WindowOutputs:
    """Averages the outputs for the trimmed windows of a segment, and keeps the times of the untrimmed one."""
    assert window_outputs.outputs
    mean_outputs = ModelOutputs(*(array.mean(0)[None] for array in window_outputs.outputs))
    return WindowOutputs(window_outputs.segment, window_outputs.times[:1], mean_outputs, is_isolated=True)


def _suppress_overlaps(signs: list[Sign]) -> list[Sign]:
    """Applies greedy non-maximum suppression by score, and returns the remaining `signs` in order of time."""
    kept_signs: list[Sign] = []
    for sign in sorted(signs, key=lambda sign: -sign.score):
        overlaps = (min(sign.end, other.end) - max(sign.start, other.start) for other in kept_signs)
        if all(overlap <= _MAX_OVERLAP_SECONDS for overlap in overlaps):
            kept_signs.append(sign)
    return sorted(kept_signs, key=lambda sign: sign.start)
