"""Builds the tables of a study's report. A table has no rows if it does not apply to the study.

A table's name is that of its files, and its header gives the columns of its CSV file, so neither may change. Every
builder takes the result of `collect_outcomes`, and `split` is the reported split, `val` or `test`.
"""

import numpy as np

from sslr_jax.evaluation.statistics import PairedDifference, compute_wilson_interval
from sslr_jax.reports.document import Table
from sslr_jax.studies.gains import Gain
from sslr_jax.studies.outcomes import SUPERVISED, Outcome, has_pseudo_labels
from sslr_jax.studies.study import Study, format_cell

_DUPLICATE_MARKER = "†"


def build_top1_table(study: Study, outcomes: list[Outcome], split: str) -> Table:
    """Builds the top-1 of `outcomes` on `split`, with a row per level of the first axis of `study`."""
    texts_by_level: dict[str, dict[str, str]] = {}
    for outcome in outcomes:
        text = _format_mean_and_deviation(outcome.get_scores(split))
        if outcome.duplicate_cell:
            text += _DUPLICATE_MARKER
        if outcome.published_top1 is not None:
            text += f" ({outcome.published_top1})"
        texts_by_level.setdefault(outcome.cell[0], {})[_get_series_name(outcome, outcomes)] = text
    first_axis, *other_axes = study.axes
    caption = [f"Top-1 on {split} clips, in percent."]
    if any(len(outcome.jobs) > 1 for outcome in outcomes):
        caption.append("Each cell is the mean ± standard deviation over seeds.")
    if study.over_folds:
        caption.append("The last row is the mean ± standard deviation over folds.")
        texts_by_level["mean over folds"] = {
            series: _format_mean_and_deviation(_compute_fold_means(folds, split))
            for series, folds in _group_folds_by_series(outcomes, split).items()
        }
    if other_axes:
        caption.append(f"Columns: {', '.join(other_axes)}.")
    if any(outcome.published_top1 is not None for outcome in outcomes):
        caption.append("Published figures are in brackets.")
    if any(outcome.duplicate_cell for outcome in outcomes):
        caption.append(f"{_DUPLICATE_MARKER} The same runs as an earlier cell.")
    columns = list(dict.fromkeys(_get_series_name(outcome, outcomes) for outcome in outcomes))
    rows = [[level, *map(texts.get, columns)] for level, texts in texts_by_level.items()]
    return Table("top1", " ".join(caption), [first_axis, *columns], rows)


def build_folds_table(study: Study, outcomes: list[Outcome], split: str) -> Table:
    """Builds the statistics of `outcomes` on `split` over folds, if `study` is a cross-validation."""
    rows = []
    for series, folds in _group_folds_by_series(outcomes if study.over_folds else [], split).items():
        top1, macro_f1 = _compute_fold_means(folds, split), _compute_fold_means(folds, split, "macro_f1")
        clip_counts = [fold.count_clips(split) for fold in folds]
        rows.append(
            [
                series,
                len(folds),
                _compute_mean(top1),
                _compute_deviation(top1),
                _compute_mean(macro_f1),
                _compute_deviation(macro_f1),
                round(top1.min(), 1),
                round(np.average(top1, weights=clip_counts), 1),
            ]
        )
    header = ["score", "folds", "top-1", "sd", "macro F1", "F1 sd", "worst fold", "over all clips"]
    caption = "Mean and standard deviation (sd) over folds, in percent. The last column weights each fold by its clips."
    return Table("folds", caption, header, rows)


def build_cells_table(study: Study, outcomes: list[Outcome], split: str) -> Table:
    """Builds a row for each of `outcomes`, with its levels of `study` and its scores on `split` as numbers."""

    def build_row(outcome: Outcome) -> list[object]:
        top1, pooled_top1 = outcome.get_scores(split), outcome.get_scores("pooled")
        clip_count = outcome.count_clips(split)
        low, high = compute_wilson_interval(top1.mean() / 100, clip_count) if len(top1) else (None, None)
        return [
            *outcome.cell,
            outcome.stage,
            outcome.data_description,
            outcome.labeled_count,
            clip_count,
            len(outcome.jobs),
            _compute_mean(top1),
            _compute_deviation(top1),
            _convert_to_percent(low),
            _convert_to_percent(high),
            outcome.published_top1,
            _compute_mean(outcome.get_scores(split, "macro_f1")),
            _compute_mean(outcome.get_scores("val")),
            _compute_mean(pooled_top1),
            _compute_deviation(pooled_top1),
            format_cell(outcome.duplicate_cell or ()),
        ]

    header = [*study.axes, "training", "data", "labelled", f"{split} clips", "seeds", "top-1", "sd", "low", "high"]
    header += ["published", "macro F1", "val", "pooled", "pooled sd", "same runs as"]
    caption = f"Every cell. Low and high bound a 95% interval over the {split} clips; pooled joins val and test."
    return Table("cells", caption, header, list(map(build_row, outcomes)), key_column_count=len(study.axes) + 1)


def build_differences_table(study: Study, gains: list[Gain], split: str) -> Table:
    """Builds a row for each of `gains`, with its levels of `study` and its intervals on `split` and on pooled clips."""
    rows = [
        [
            *gain.outcome.cell,
            gain.reference,
            gain.seed_count,
            *_build_difference_cells(gain.split_difference),
            *_build_difference_cells(gain.pooled_difference),
            gain.split_difference.conclusion,
        ]
        for gain in gains
    ]
    header = [*study.axes, "against", "seeds", f"{split} gain", "low", "high"]
    header += ["pooled gain", "pooled low", "pooled high", f"{split} verdict"]
    caption = "Paired gains in points of top-1, with 95% intervals over seeds and clips (one seed: over clips alone)."
    return Table("differences", caption, header, rows, key_column_count=len(study.axes) + 1)


def build_notes_table(study: Study, outcomes: list[Outcome], common_notes: list[str]) -> Table:
    """Builds a row for each cell of `study` and each note of its `outcomes` that is not among `common_notes`."""
    rows = dict.fromkeys(
        (*outcome.cell, note)
        for outcome in outcomes
        for results in outcome.results.values()
        for note in results["notes"]
        if note not in common_notes
    )
    caption, header = "Notes that apply to only some runs.", [*study.axes, "note"]
    return Table("notes", caption, header, list(rows), key_column_count=len(study.axes), is_collapsed=True)


def build_runs_table(study: Study, outcomes: list[Outcome]) -> Table:
    """Builds a row for each seed of `outcomes`, with its levels of `study`, its top-1 and its run directory."""
    rows = [
        [
            *outcome.cell,
            outcome.stage,
            seed,
            *(_convert_to_percent(results[split]["top1"]) if results[split] else None for split in ("test", "val")),
            outcome.jobs[seed].run_directory.name,
        ]
        for outcome in outcomes
        for seed, results in outcome.results.items()
    ]
    header = [*study.axes, "training", "seed", "test", "val", "folder"]
    return Table("runs", "Top-1 of every run.", header, rows, key_column_count=len(study.axes) + 2, is_collapsed=True)


def build_cycles_table(outcomes: list[Outcome], split: str) -> Table:
    """Builds a row for each cycle of `outcomes`, scored on `split`. A run that stopped early keeps its last scores."""
    rows = []
    for outcome in outcomes:
        if outcome.stage == SUPERVISED or outcome.duplicate_cell or not outcome.count_clips(split):
            continue
        histories = [[results["supervised"], *results["cycles"]] for results in outcome.results.values()]
        for cycle in range(max(map(len, histories))):
            records = [history[min(cycle, len(history) - 1)] for history in histories]
            top1 = np.array([100 * record[split]["top1"] for record in records])
            precisions = [100 * record["precision"] for record in records if record.get("precision") is not None]
            pseudo_label_count = round(np.mean([record.get("adopted", 0) for record in records]))
            statistics = _compute_mean(top1), _compute_deviation(top1), _compute_mean(np.array(precisions))
            rows.append([format_cell(outcome.cell), cycle, *statistics, pseudo_label_count])
    header = ["cell", "cycle", "top-1", "sd", "precision", "pseudo-labels"]
    caption = "Each cycle, as a mean over seeds. Precision is the fraction of the pseudo-labels that are correct."
    return Table("cycles", caption, header, rows, key_column_count=2)


def _compute_mean(scores: np.ndarray) -> float | None:
    return round(scores.mean(), 1) if len(scores) else None


def _compute_deviation(scores: np.ndarray) -> float | None:
    return round(scores.std(ddof=1), 1) if len(scores) > 1 else None


def _format_mean_and_deviation(scores: np.ndarray) -> str:
    statistics = _compute_mean(scores), _compute_deviation(scores)
    return " ± ".join(f"{value:.1f}" for value in statistics if value is not None)


def _convert_to_percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 1) + 0.0  # the addition turns -0.0 into 0.0


def _build_difference_cells(difference: PairedDifference | None) -> list[float | None]:
    if difference is None:
        return [None, None, None]
    return [_convert_to_percent(value) for value in (difference.mean, difference.low, difference.high)]


def _get_series_name(outcome: Outcome, outcomes: list[Outcome]) -> str:
    """Returns the levels of all axes but the first, and the stage if `outcomes` have more than one."""
    names = [*outcome.cell[1:], outcome.stage] if has_pseudo_labels(outcomes) else outcome.cell[1:]
    return ", ".join(names) or "top-1"


def _group_folds_by_series(outcomes: list[Outcome], split: str) -> dict[str, list[Outcome]]:
    """Maps each series to those of its folds that have clips in `split`."""
    folds_by_series: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.count_clips(split):
            folds_by_series.setdefault(_get_series_name(outcome, outcomes), []).append(outcome)
    return folds_by_series


def _compute_fold_means(folds: list[Outcome], split: str, metric: str = "top1") -> np.ndarray:
    return np.array([fold.get_scores(split, metric).mean() for fold in folds])
