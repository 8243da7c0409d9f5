"""Expands a study into runs. A run's directory is named by a hash of its settings and data, so equal runs are shared.

For a run named NAME, the runs directory contains:

    NAME/         the run directory
    NAME.lock     locked by the worker that is training the run
    NAME.log      the run's log records
    NAME.failed   text that says why the last attempt did not finish

The names must not change between releases, or a study would repeat its finished runs.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import jax

from sslr_jax.config.resolved import Settings
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.files import compute_fingerprint
from sslr_jax.options import SettingValue
from sslr_jax.papers import comparison
from sslr_jax.preprocessing import Preprocessor
from sslr_jax.settings import DataSettings
from sslr_jax.storage import run_data
from sslr_jax.storage.run_directory import RunDirectory, load_model
from sslr_jax.storage.run_names import compute_run_name
from sslr_jax.studies.study import Cell, Study

type _DatasetOpener = Callable[[Preprocessor, DataSettings], Dataset]

# A name depends on the partition instead of these settings, since 1% and 5% of the labels may be the same clips.
_PARTITION_SETTINGS: dict[str, SettingValue] = {
    "data.labeled_fraction": 1.0,
    "data.labels_per_class": 0,
    "data.num_classes": 0,
    "data.split_seed": 0,
}
# The constants that replace these settings when a run's name is computed.
_NAME_SUBSTITUTIONS: dict[str, SettingValue] = _PARTITION_SETTINGS | {
    "init.checkpoint": "",
    "train.checkpoint_seconds": 0.0,
    "data.release": "",
}


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of a study."""

    settings: Settings
    run_directory: Path
    dataset: Dataset
    partition: Partition
    source: Job | None  # the run that gives the initial parameters, and so must finish first

    @property
    def is_finished(self) -> bool:
        return (self.run_directory / "results.json").exists()

    @property
    def lock_path(self) -> Path:
        return self.run_directory.with_suffix(".lock")

    @property
    def log_path(self) -> Path:
        return self.run_directory.with_suffix(".log")

    @property
    def failure_path(self) -> Path:
        return self.run_directory.with_suffix(".failed")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The runs that a study needs."""

    study: Study
    cells: dict[Cell, list[Job]]  # one job per seed
    rejected_cells: dict[Cell, str]  # the error message of each cell that cannot be run on this data

    def list_jobs(self) -> list[Job]:
        """Returns the distinct jobs: sources first, then by seed, so that an interrupted study has every cell."""
        cell_jobs = [job for seed_jobs in zip(*self.cells.values(), strict=True) for job in seed_jobs]
        source_jobs = [job.source for job in cell_jobs if job.source]
        job_by_directory: dict[Path, Job] = {}
        for job in source_jobs + cell_jobs:
            job_by_directory.setdefault(job.run_directory, job)
        return list(job_by_directory.values())


def create_plan(study: Study, runs_directory: Path) -> Plan:
    """Opens the datasets of a study, and names its runs.

    Args:
      study: the grid.
      runs_directory: the parent of the run directories. Nothing is written to it.

    Returns:
      The jobs of the cells that the data supports, and an error message for each other cell.

    Raises:
      SslrError: if a cell's settings are invalid, or the data supports no cell.
    """
    settings_by_cell = {
        cell: [study.load_cell_settings(cell, seed) for seed in range(study.seeds)] for cell in study.list_cells()
    }
    open_dataset = functools.cache(lambda preprocessor, data_settings: preprocessor.open_dataset(data_settings))
    cells, rejected_cells = {}, {}
    for cell, seed_settings in settings_by_cell.items():
        try:
            cells[cell] = [_create_cell_job(settings, runs_directory, open_dataset) for settings in seed_settings]
        except SslrError as error:
            rejected_cells[cell] = str(error)
    if not cells:
        raise SslrError(next(iter(rejected_cells.values())))
    return Plan(study, cells, rejected_cells)


def _create_cell_job(settings: Settings, runs_directory: Path, open_dataset: _DatasetOpener) -> Job:
    create_job = functools.partial(_create_job, runs_directory=runs_directory, open_dataset=open_dataset)
    if not settings.compare.enabled:
        return create_job(settings.reset("compare"), None)
    target_settings, _ = comparison.resolve_target_settings(settings)
    if not comparison.has_source(settings):
        return create_job(comparison.get_scratch_settings(target_settings), None)
    source_settings, _ = comparison.resolve_source_settings(settings)
    source = create_job(source_settings, None)
    return create_job(target_settings.updated({"init.checkpoint": source.run_directory}), source)


def _create_job(settings: Settings, source: Job | None, runs_directory: Path, open_dataset: _DatasetOpener) -> Job:
    settings = run_data.resolve_paths(settings)
    dataset = open_dataset(settings.create_preprocessor(), settings.reset(*_PARTITION_SETTINGS).data)
    partition = run_data.partition_dataset(dataset, settings)
    source_key = source.run_directory.name if source else _compute_source_key(settings.init.checkpoint)
    data_fingerprint = partition.compute_fingerprint(dataset)
    name = compute_run_name(settings, data_fingerprint, source_key, substitutions=_NAME_SUBSTITUTIONS)
    return Job(settings, runs_directory / name, dataset, partition, source)


def _compute_source_key(checkpoint: str) -> object:
    """Returns a value of built-in types that identifies the model `checkpoint`, independently of its path."""
    if not checkpoint:
        return None
    run = RunDirectory(checkpoint)
    if run.has_started:
        return run.read_info().data_fingerprint, run.read_results()
    return compute_fingerprint(*(leaf.tobytes() for leaf in jax.tree.leaves(load_model(checkpoint).params)))
