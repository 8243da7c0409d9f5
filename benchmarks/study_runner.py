"""Training for the benchmarks that measure accuracy. Runs are jobs of a study, so finished ones are reused."""

import dataclasses
from pathlib import Path
from typing import Any

from sslr_jax import Recognizer, Study
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import write_manifest
from sslr_jax.studies import worker
from sslr_jax.studies.plan import Plan, create_plan

type Overrides = dict[str, Any]
type Axis = dict[str, Overrides]  # by the level's name


@dataclasses.dataclass(frozen=True)
class StudyRunner:
    """Trains studies named `title` in `workdir`, with `seed_count` seeds by default."""

    title: str
    workdir: Path
    seed_count: int = 3

    def plan_study(self, seed_count: int | None = None, **axes: Axis) -> Plan:
        """Returns the plan of the grid `axes`, without training it."""
        return create_plan(Study(self.title, axes, seeds=seed_count or self.seed_count), self.workdir / "runs")

    def run_study(self, seed_count: int | None = None, **axes: Axis) -> Plan:
        """Trains the grid `axes`, and returns its plan."""
        plan = self.plan_study(seed_count, **axes)
        worker.run_jobs(plan)
        return plan

    def train_models(self, **levels: Overrides) -> list[Recognizer]:
        """Returns one trained model for each of `levels` and each seed."""
        return [Recognizer.load(job.run_directory) for job in self.run_study(Data=levels).list_jobs()]

    def write_manifest(self, name: str, references: list[ClipReference]) -> Overrides:
        """Writes `references` to the manifest `name`.csv, and returns the override that trains on it."""
        path = self.workdir / f"{name}.csv"
        write_manifest(path, references)
        return {"data.path": path}
