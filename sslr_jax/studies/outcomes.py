"""Reads the scores of a study's finished runs."""

import dataclasses
import functools
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from sslr_jax.data.sources import format_source_names
from sslr_jax.data.tables import read_table
from sslr_jax.storage.base_model import is_base_model
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.studies.plan import Job, Plan
from sslr_jax.studies.study import Cell

SUPERVISED = "supervised"
SEMI_SUPERVISED = "semi-supervised"

_DEFAULT_DATASET_NAME = "SPOTER's WLASL-100"


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The finished runs of one cell, before or after their pseudo-label cycles.

    Attributes:
      cell: the cell.
      stage: `SUPERVISED` or `SEMI_SUPERVISED`.
      jobs: the finished jobs, by seed.
      results: the content of each `results.json`, by seed, with the `val` and `test` scores of this stage.
      published_top1: a paper's figure in percent, if there is one.
      duplicate_cell: an earlier cell that has the same runs, if there is one.
    """

    cell: Cell
    stage: str
    jobs: dict[int, Job]
    results: dict[int, dict[str, Any]]
    published_top1: float | None
    duplicate_cell: Cell | None

    def get_scores(self, split: str, metric: str = "top1") -> np.ndarray:
        """Returns `metric` on `split` in percent, as [seeds], or empty if the runs have no such split.

        The split `pooled` is the union of the validation and test clips.
        """
        splits = ("val", "test") if split == "pooled" else (split,)
        scores = []
        for results in self.results.values():
            if parts := [results[name] for name in splits if results[name]]:
                values, clip_counts = [part[metric] for part in parts], [part["clips"] for part in parts]
                scores.append(100 * np.average(values, weights=clip_counts))
        return np.array(scores)

    def count_clips(self, split: str) -> int:
        """Returns the number of scored clips of `split`, as the minimum over seeds."""
        return min(results[split]["clips"] if results[split] else 0 for results in self.results.values())

    @property
    def labeled_count(self) -> int:
        """The number of labelled training clips, as the minimum over seeds."""
        return min(results["labeled_clips"] for results in self.results.values())

    @functools.cached_property
    def data_description(self) -> str:
        """The name of the dataset, followed by that of any source model's."""
        settings = next(iter(self.jobs.values())).settings
        name = format_source_names(settings.data.path) or _DEFAULT_DATASET_NAME
        return f"{name} after {_describe_source(settings.init.checkpoint)}" if settings.init.checkpoint else name

    def get_correctness(self, seed: int, splits: tuple[str, ...]) -> tuple[list[tuple[str, str]], np.ndarray]:
        """Returns sorted keys of the clips of `splits`, and float [clips]: 1 where the run of `seed` was correct."""
        rows = [row for row in self._answers_by_seed[seed] if row["split"] in splits]
        column = "supervised" if self.stage == SUPERVISED else "final"
        return list(map(_get_clip_key, rows)), np.array([row[column] == row["gloss"] for row in rows], float)

    @functools.cached_property
    def _answers_by_seed(self) -> dict[int, list[dict[str, str]]]:
        tables = {seed: read_table(job.run_directory / "answers.csv", "path") for seed, job in self.jobs.items()}
        return {seed: sorted((row for _, row in table), key=_get_clip_key) for seed, table in tables.items()}


def collect_outcomes(plan: Plan) -> list[Outcome]:
    """Returns an outcome for each stage of each cell of `plan` that has a finished run, in the study's order."""
    outcomes = []
    first_cell_by_runs: dict[tuple[Path, ...], Cell] = {}
    for cell, jobs in plan.cells.items():
        first_cell = first_cell_by_runs.setdefault(tuple(job.run_directory for job in jobs), cell)
        finished_jobs = {seed: job for seed, job in enumerate(jobs) if job.is_finished}
        if not finished_jobs:
            continue
        final_results: dict[int, dict[str, Any]] = {
            seed: dict(RunDirectory(job.run_directory).read_results() or {}) for seed, job in finished_jobs.items()
        }
        stages = {SUPERVISED: {seed: results | results["supervised"] for seed, results in final_results.items()}}
        if jobs[0].settings.ssl.enabled and len(jobs[0].partition.unlabeled_rows):
            stages[SEMI_SUPERVISED] = final_results
        published = plan.study.published.get(cell)
        # A pair has one figure per stage, and a single figure is that of the last stage.
        published_by_stage = (
            dict(zip(stages, published, strict=False)) if isinstance(published, tuple) else {[*stages][-1]: published}
        )
        duplicate_cell = first_cell if first_cell != cell else None
        outcomes += [
            Outcome(cell, stage, finished_jobs, results, published_by_stage.get(stage), duplicate_cell)
            for stage, results in stages.items()
        ]
    return outcomes


def has_pseudo_labels(outcomes: list[Outcome]) -> bool:
    """Returns whether any of `outcomes` is semi-supervised."""
    return any(outcome.stage == SEMI_SUPERVISED for outcome in outcomes)


def _describe_source(checkpoint: str) -> str:
    if is_base_model(checkpoint):
        return "the base model"
    run = RunDirectory(checkpoint)
    path = run.read_info().settings.data.path if run.has_started else checkpoint
    return format_source_names(path) or _DEFAULT_DATASET_NAME


def _get_clip_key(row: dict[str, str]) -> tuple[str, str]:
    """Returns a clip's file stem with any fragment, and its gloss. These match across its video and keypoint files."""
    path, _, fragment = row["path"].partition("#")
    return PurePath(path).stem + fragment, row["gloss"]
