"""Plots accuracy against the number of labels per sign in three languages, for the README.

    python -m benchmarks.languages DATA [--workdir studies/languages]

It runs the study `labels` on each dataset. The source is the base model, which was trained on none of them. Finished
runs are reused.
"""

from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import create_parser, format_mean_std
from sslr_jax import Study, runtime
from sslr_jax.config import CONFIG_DIRECTORY, run_config_file
from sslr_jax.formatting import format_table
from sslr_jax.reports import plots
from sslr_jax.studies import gains, worker
from sslr_jax.studies.outcomes import SEMI_SUPERVISED, SUPERVISED, Outcome, collect_outcomes
from sslr_jax.studies.plan import Plan, create_plan

# The label, colour and line style of each initialisation and training stage.
_CURVE_STYLES = {
    ("scratch", SUPERVISED): ("supervised", "C0", "--"),
    ("scratch", SEMI_SUPERVISED): ("with pseudo-labels", "C0", "-"),
    ("a source", SUPERVISED): ("from the base model", "C1", "--"),
    ("a source", SEMI_SUPERVISED): ("from the base model, with pseudo-labels", "C1", "-"),
}


def run_labels_study(overrides: dict[str, Any], workdir: Path) -> Plan:
    """Trains the study `labels` in `workdir` with `overrides`, at 1, 2 and 4 labels per sign."""
    study = cast(Study, run_config_file("labels", CONFIG_DIRECTORY / "studies"))
    plan = create_plan(study.apply_flags(overrides, None, ["Labels per sign=1,2,4"]), workdir / "runs")
    worker.run_jobs(plan)
    return plan


def plot_curves(outcomes_by_dataset: dict[str, list[Outcome]]) -> bytes:
    """Returns a PNG with one panel for each entry of `outcomes_by_dataset`."""
    figure = Figure((10, 3.9), layout="constrained")
    panels = figure.subplots(1, len(outcomes_by_dataset))
    for axes, (name, outcomes) in zip(panels, outcomes_by_dataset.items(), strict=True):
        for key, (label, color, line_style) in _CURVE_STYLES.items():
            curve = [outcome for outcome in outcomes if (outcome.cell[1], outcome.stage) == key]
            label_counts = [int(outcome.cell[0]) for outcome in curve]
            scores = np.array([outcome.get_scores("test") for outcome in curve])
            mean, std = scores.mean(1), scores.std(1, ddof=1)
            marker_color = color if line_style == "-" else "w"
            axes.plot(label_counts, mean, line_style, color=color, label=label, marker="o", mfc=marker_color)
            axes.fill_between(label_counts, mean - std, (mean + std).clip(max=100), color=color, alpha=0.1, lw=0)
        gloss_count = len(outcomes[0].jobs[0].partition.glosses)
        axes.set_title(f"{name}\n{gloss_count} signs, {outcomes[0].count_clips('test')} test clips", fontsize=10)
        axes.set(xscale="log", xlabel="labelled clips per sign", ylabel="test top-1 (%)")
        axes.set_xticks(label_counts, map(str, label_counts))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    caption = "Mean and standard deviation over three seeds. The other training clips are the unlabelled ones."
    return plots.render_png(figure, caption)


def format_outcome_row(outcome: Outcome) -> tuple[object, ...]:
    """Returns the row of `outcome` in a dataset's table."""
    accuracy = format_mean_std(outcome.get_scores("test"))
    return *outcome.cell, outcome.stage, outcome.labeled_count, outcome.count_clips("test"), accuracy


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("studies/languages"))
    options = parser.parse_args()
    runtime.tune_process()
    data_directory, workdir = options.data.absolute(), options.workdir.absolute()
    datasets: dict[str, dict[str, Any]] = {
        "Peruvian (AEC)": {"data.path": data_directory / "aec/frequent.csv"},
        "Indian (INCLUDE-50)": {"data.path": data_directory / "include50"},
        "Arabic (KArSL), a new signer": {"data.path": data_directory / "karsl6", "data.test_signers": "03"},
    }
    plans = {name: run_labels_study(overrides, workdir) for name, overrides in datasets.items()}
    outcomes_by_dataset = {name: collect_outcomes(plan) for name, plan in plans.items()}
    header = ("per sign", "start", "training", "labelled", "clips", "test")
    for name, outcomes in outcomes_by_dataset.items():
        print(name, format_table(header, list(map(format_outcome_row, outcomes))), sep="\n")
        print(*gains.summarize_gains(gains.compute_gains(plans[name].study, outcomes, "test"), "test"), "", sep="\n")
    (workdir / "languages.png").write_bytes(plot_curves(outcomes_by_dataset))


if __name__ == "__main__":
    main()
