"""Builds a study's report: its data, significant differences, tables and plots."""

import dataclasses

from sslr_jax.data.sources import format_source_names
from sslr_jax.reports import plots
from sslr_jax.reports.document import Document
from sslr_jax.studies import tables
from sslr_jax.studies.gains import compute_gains, summarize_gains
from sslr_jax.studies.outcomes import Outcome, has_pseudo_labels
from sslr_jax.studies.study import Study

# Captions describe the data and the source separately, so the list of changed settings omits them.
_DESCRIBED_SETTINGS = ("data.path", "init.checkpoint")
# The other settings that are paths. They are shortened, so that a report shows no directory of the machine.
_PATH_SETTING_SUFFIXES = ("prepared_dir", ".source", "_concepts", "_videos")


def build_report(study: Study, outcomes: list[Outcome], problems: list[str]) -> Document:
    """Builds the report on the test clips, or on the validation clips if no cell has test clips.

    Args:
      study: the study, with the command's flags applied.
      outcomes: the result of `collect_outcomes`.
      problems: messages on rejected cells and unfinished runs.

    Returns:
      The report, which has only notes if `outcomes` is empty.
    """
    overrides = _format_overrides(study)
    title = f"{study.title} (settings changed)" if overrides else study.title
    override_notes = [f"Changed settings: {overrides}."] if overrides else []
    notes = [*override_notes, *problems, *study.notes]
    if not outcomes:
        return Document(title, notes, [], {})

    split = "test" if any(outcome.count_clips("test") for outcome in outcomes) else "val"
    data_caption = " ".join([_describe_data(outcomes, split), *override_notes])
    notes_by_run = [results["notes"] for outcome in outcomes for results in outcome.results.values()]
    common_notes = [note for note in notes_by_run[0] if all(note in run_notes for run_notes in notes_by_run)]
    if any(outcome.published_top1 is not None for outcome in outcomes):
        notes.append(f"Published figures are single runs on {study.published_on}. Ours compare only on that data.")
    gains = compute_gains(study, outcomes, split)
    cycles_table = tables.build_cycles_table(outcomes if study.by_cycle else [], split)
    all_tables = [
        tables.build_top1_table(study, outcomes, split),
        tables.build_folds_table(study, outcomes, split),
        tables.build_differences_table(study, gains, split),
        tables.build_cells_table(study, outcomes, split),
        cycles_table,
        tables.build_notes_table(study, outcomes, common_notes),
        tables.build_runs_table(study, outcomes),
    ]
    captioned_tables = [
        dataclasses.replace(table, caption=f"{table.caption} {data_caption}") for table in all_tables if table.rows
    ]
    images = {"top1": _plot_top1(study, outcomes, split, data_caption)}
    if cycles_table.rows:
        images["cycles"] = plots.plot_scores_by_cycle(cycles_table.rows, f"{split} top-1 (%)", data_caption)
    findings = [] if study.over_folds else summarize_gains(gains, split)
    return Document(title, notes + common_notes, captioned_tables, images, findings)


def _format_overrides(study: Study) -> str:
    return ", ".join(
        f"{name}={format_source_names(str(value)) if name.endswith(_PATH_SETTING_SUFFIXES) else value}"
        for name, value in study.overrides.items()
        if name not in _DESCRIBED_SETTINGS
    )


def _format_range(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _describe_data(outcomes: list[Outcome], split: str) -> str:
    datasets = "; ".join(dict.fromkeys(outcome.data_description for outcome in outcomes))
    labeled_range = _format_range([outcome.labeled_count for outcome in outcomes])
    scored_range = _format_range([outcome.count_clips(split) for outcome in outcomes])
    seed_range = _format_range([len(outcome.jobs) for outcome in outcomes])
    return f"Run on {datasets}: {labeled_range} labelled and {scored_range} {split} clips; seeds: {seed_range}."


def _plot_top1(study: Study, outcomes: list[Outcome], split: str, caption: str) -> bytes:
    first_axis, *other_axes = study.axes
    has_stages = has_pseudo_labels(outcomes)
    points = [
        plots.ScorePoint(
            level=outcome.cell[0],
            group=", ".join(f"{axis}: {level}" for axis, level in zip(other_axes, outcome.cell[1:], strict=True)),
            stage=outcome.stage if has_stages else "",
            scores=outcome.get_scores(split),
            published_score=outcome.published_top1,
        )
        for outcome in outcomes
        if outcome.count_clips(split)
    ]
    is_ordinal = not study.over_folds and all(point.level[:1].isdigit() for point in points)
    if any(len(point.scores) > 1 for point in points):
        caption += " Bars: standard deviation over seeds."
    return plots.plot_scores_by_level(points, first_axis, f"{split} top-1 (%)", caption, is_ordinal=is_ordinal)
