"""The text that describes a run to its user."""

from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath

from sslr_jax.config.resolved import Settings
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.evaluation.statistics import compute_wilson_interval
from sslr_jax.formatting import format_count, format_percent, format_table, format_truncated_list
from sslr_jax.models.architecture import create_architecture
from sslr_jax.settings import InitSettings
from sslr_jax.storage import base_model
from sslr_jax.storage.results import Calibration, CycleReport, Results, Scores, SplitScores, get_scored_splits
from sslr_jax.storage.run_directory import RunDirectory

# With fewer labels than both of these, a start from the base model usually pays.
_FEW_LABELS_PER_GLOSS = 10
_FEW_LABELS = 5000
_NEAR_CHANCE_ADVICE = """\
This is close to chance ({chance:.1%}). The likely causes:
  - Hands are seldom found, or the layout was misread: run `sslr inspect` and watch the skeletons.
  - Labels do not belong to their clips, as after sorting one column of the manifest.
  - A clip holds several signs, or a long pause: give start and end times.
  - Too few labels or steps for this model."""


def format_data_summary(partition: Partition) -> str:
    """Returns a line with the number of glosses, and of clips in each role of `partition`."""
    return (
        f"{len(partition.glosses):,} glosses. Clips: {len(partition.labeled_rows):,} labelled, "
        f"{len(partition.unlabeled_rows):,} unlabelled, {len(partition.val_rows):,} for validation, "
        f"{len(partition.test_rows):,} for testing."
    )


def list_data_warnings(dataset: Dataset, partition: Partition) -> list[str]:
    """Returns what `dataset` and `partition` left out or assumed, and which scored glosses training lacks."""
    held_out_rows = np.concatenate([partition.val_rows, partition.test_rows])
    return [*dataset.notes, *partition.notes, *dataset.describe_unseen_glosses(partition.glosses, held_out_rows)]


def format_terms(terms: Sequence[str]) -> list[str]:
    """Returns a line for each of a new model's `terms` of use."""
    return [f"The new model carries these terms: {text}" for text in terms]


def format_base_model_advice(settings: Settings, partition: Partition) -> list[str]:
    """Returns a line if a run from scratch has few labels and could start from the base model, or else none."""
    has_few_labels = len(partition.labeled_rows) < min(_FEW_LABELS_PER_GLOSS * len(partition.glosses), _FEW_LABELS)
    fits_base_model = create_architecture(settings.model).uses_fine_tuning(InitSettings(checkpoint=base_model.NAME))
    if settings.init.checkpoint or not has_few_labels or not fits_base_model:
        return []
    return [
        "With so few labels, --config.init.checkpoint=base is usually more accurate. "
        "Its terms allow academic, non-commercial use only."
    ]


def format_mirror_pairs(pairs: Sequence[tuple[int, int]], glosses: list[str]) -> str:
    """Returns a line that names the `pairs` of classes by their `glosses`."""
    names = format_truncated_list([f"{glosses[first]}/{glosses[second]}" for first, second in pairs], 12)
    return (
        f"These glosses mirror each other: {names}. Made with the other hand, each is read as its partner. "
        "If that is wrong, name the true pairs, or none, with --config.train.mirror_pairs."
    )


def format_cycle(report: CycleReport) -> str:
    """Returns a line on the cycle of `report`."""
    facts = [format_count(report["adopted"], "pseudo-label") if report["cycle"] else f"{report['steps']:,} steps"]
    if report["precision"] is not None:
        facts.append(f"{report['precision']:.0%} of them right")
    if report["cycle"] == 1 and report["trust"] < 0.5:
        facts.append("weighted down, as the pool seems uneven or full of other signs")
    if report["val"]:
        facts.append(f"validation top-1 {report['val']['top1']:.1%}")
    return (f"Cycle {report['cycle']}: " if report["cycle"] else "Supervised: ") + ", ".join(facts)


def format_score_table(scores_by_model: Mapping[str, SplitScores]) -> str:
    """Returns a table with a row for each split of each model."""
    rows = [
        (model_name, split, *_format_scores(scores))
        for split in ("val", "test")
        for model_name, split_scores in scores_by_model.items()
        if (scores := get_scored_splits(split_scores).get(split))
    ]
    if not rows:
        return "No clips were held out to score."
    return format_table(("model", "split", "top-1", "top-5", "macro F1", "clips", "95% interval of top-1"), rows)


def _format_scores(scores: Scores) -> tuple[object, ...]:
    interval = " to ".join(map(format_percent, compute_wilson_interval(scores["top1"], scores["clips"])))
    return *map(format_percent, (scores["top1"], scores["top5"], scores["macro_f1"])), scores["clips"], interval


def format_calibration(calibration: Calibration | None) -> str:
    """Returns a line on the effect of `calibration`, or on its absence."""
    if not calibration:
        return "Probabilities are not calibrated: that takes ten validation clips."
    before, after = calibration["error_before"], calibration["error_after"]
    return f"Calibration error on validation clips: {before:.1%} before calibrating, {after:.1%} after."


def format_results(results: Results, class_count: int) -> str:
    """Returns the scores in `results`, with likely causes if they are near chance for `class_count` classes."""
    scores_by_model = {"supervised": results["supervised"]}
    if results["cycles"]:
        scores_by_model["semi-supervised"] = results
    lines = ["", format_score_table(scores_by_model), "", format_calibration(results["calibration"])]
    if best := results["best_epochs"]:
        lines.append(
            f"Best validation top-1 {best['top1']:.1%} first at epoch {best['top1_epoch']}, "
            f"macro F1 {best['macro_f1']:.1%} at epoch {best['macro_f1_epoch']}, of {best['epochs']}."
        )
    if scores := results["val"] or results["test"]:
        chance = 1 / class_count
        standard_error = (chance * (1 - chance) / scores["clips"]) ** 0.5
        if scores["top1"] < chance + min(max(0.03, 2 * standard_error), 0.2):
            lines.append(_NEAR_CHANCE_ADVICE.format(chance=chance))
    return "\n".join(lines)


def format_run_result(workdir: epath.PathLike) -> str:
    """Returns the scores of the finished run in `workdir`, and where it is saved."""
    run = RunDirectory(workdir)
    if (results := run.read_results()) is None:
        raise SslrError(f"{run.path} has no results.json. Run its training command again to resume it.")
    return f"{format_results(results, len(run.read_info().glosses))}\nSaved in {run.path}"
