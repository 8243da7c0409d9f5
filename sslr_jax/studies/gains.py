"""Computes and summarises paired differences between a study's cells."""

from typing import NamedTuple

import numpy as np

from sslr_jax.evaluation.statistics import PairedDifference
from sslr_jax.studies.outcomes import SUPERVISED, Outcome
from sslr_jax.studies.study import Study, format_cell


class Gain(NamedTuple):
    """The difference in top-1 between an outcome and a reference, on the same clips and seeds."""

    outcome: Outcome
    reference: str  # `SUPERVISED`, or the baseline level
    seed_count: int
    split_difference: PairedDifference  # on the reported split
    pooled_difference: PairedDifference | None  # on the validation and test clips

    def format_sentence(self) -> str:
        """Formats the cell, the reference and the difference on the reported split."""
        subject = "pseudo-labels" if self.reference == SUPERVISED else f"against {self.reference}"
        return f"{format_cell(self.outcome.cell)}, {subject}: {self.split_difference.format_summary()}."


def compute_gains(study: Study, outcomes: list[Outcome], split: str) -> list[Gain]:
    """Compares each cell's last stage with its supervised stage, and with its baseline cell.

    Args:
      study: the study, which defines the baseline.
      outcomes: the result of `collect_outcomes`.
      split: `val` or `test`.

    Returns:
      A gain for each pair that was scored on the same clips.
    """
    final_outcomes = {outcome.cell: outcome for outcome in outcomes}
    pairs = [
        (final_outcomes[outcome.cell], outcome, SUPERVISED)
        for outcome in outcomes
        if final_outcomes[outcome.cell] is not outcome
    ]
    pairs += [
        (outcome, final_outcomes[baseline_cell], study.baseline)
        for outcome in final_outcomes.values()
        if (baseline_cell := study.get_baseline_cell(outcome.cell)) in final_outcomes
    ]
    gains = []
    for outcome, reference, reference_name in pairs:
        if (differences := _compute_clip_differences(outcome, reference, (split,))) is None:
            continue
        pooled_differences = _compute_clip_differences(outcome, reference, ("val", "test"))
        on_split = PairedDifference.from_clip_differences(differences)
        pooled = None if pooled_differences is None else PairedDifference.from_clip_differences(pooled_differences)
        gains.append(Gain(outcome, reference_name, len(differences), on_split, pooled))
    return gains


def summarize_gains(gains: list[Gain], split: str) -> list[str]:
    """Returns a paragraph that counts the significant `gains` on `split`, followed by a sentence for each of them."""
    distinct_gains = [gain for gain in gains if not gain.outcome.duplicate_cell]
    if not distinct_gains:
        return []
    significant_gains = [gain for gain in distinct_gains if gain.split_difference.is_significant]
    summary = (
        f"Clear differences on the {split} clips: {len(significant_gains)} of {len(distinct_gains)}. A difference is "
        "clear if its 95% interval excludes 0. Of 20 comparisons with no true difference, about one still does."
    )
    if min(gain.seed_count for gain in distinct_gains) == 1:
        summary += " With one seed, an interval does not cover the variance between training runs."
    return [summary, *(gain.format_sentence() for gain in significant_gains)]


def _compute_clip_differences(outcome: Outcome, reference: Outcome, splits: tuple[str, ...]) -> np.ndarray | None:
    """Returns [seeds, clips] of -1, 0 and 1 for the common seeds, or None unless all runs scored the same clips."""
    pairs = [
        (outcome.get_correctness(seed, splits), reference.get_correctness(seed, splits))
        for seed in outcome.jobs
        if seed in reference.jobs
    ]
    clip_keys = [keys for pair in pairs for keys, _ in pair]
    if not clip_keys or not clip_keys[0] or any(keys != clip_keys[0] for keys in clip_keys):
        return None
    return np.array([correctness - reference_correctness for (_, correctness), (_, reference_correctness) in pairs])
