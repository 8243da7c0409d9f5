"""Implements `sslr study`: plans the runs, estimates their duration, trains them and writes the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from sslr_jax.config import CONFIG_DIRECTORY, get_config_name, run_config_file
from sslr_jax.config.resolved import Settings
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_count, format_table, sanitize_text
from sslr_jax.logs import get_logger
from sslr_jax.papers.concept_maps import ConceptStudy, build_concept_report
from sslr_jax.reports.document import Document
from sslr_jax.storage.run_data import resolve_paths
from sslr_jax.studies import cost, processes, worker
from sslr_jax.studies.outcomes import collect_outcomes
from sslr_jax.studies.plan import Plan, create_plan
from sslr_jax.studies.report import build_report
from sslr_jax.studies.signers import SignerStudy
from sslr_jax.studies.study import Study, format_cell

_logger = get_logger(__name__)


def run_study(
    spec: str,
    workdir: str,
    overrides: Mapping[str, str],
    seeds: int | None,
    only: Sequence[str],
    workers: int | None,
    dry_run: bool,
) -> bool:
    """Runs a study, and prints the command's result: the estimate, then the report's main table and findings.

    Args:
      spec: the study's name or config file, with any `:VARIANT`.
      workdir: the runs go to `workdir/runs`, and the report to `workdir/NAME`.
      overrides: settings for every run.
      seeds: the number of seeds, or None for the study's default.
      only: the levels to keep, each as `AXIS=LEVEL,LEVEL`.
      workers: the number of worker processes, or None to choose it from the cores and memory.
      dry_run: whether to stop after the estimate.

    Returns:
      False if a run is unfinished and no other worker is training it.

    Raises:
      SslrError: if the study or its data is invalid, or runs failed and none has finished.
    """
    study = run_config_file(spec, CONFIG_DIRECTORY / "studies")
    report_directory = Path(workdir).expanduser().absolute() / get_config_name(spec)
    runs_directory = report_directory.with_name("runs")
    if "://" in workdir:
        raise SslrError(
            f"--workdir is {workdir}, but a study needs a file system for its locks. Copy it to a bucket afterwards."
        )
    if isinstance(study, ConceptStudy):
        if dry_run:
            print("This study trains nothing.")
        else:
            settings = resolve_paths(Settings().updated(overrides))
            _write_report(build_concept_report(study, settings.data, settings.compare), report_directory)
        return True
    if isinstance(study, SignerStudy):
        study = study.create_study(overrides)
    if not isinstance(study, Study):
        raise SslrError(f"{spec} is not a study: its get_config must return a Study. `sslr train` takes a config.")

    plan = create_plan(study.apply_flags(overrides, seeds, only), runs_directory)
    for message in _describe_rejected_cells(plan):
        _logger.warning("%s", message)
    print(cost.format_estimate(plan), flush=True)
    if dry_run:
        return True
    if (worker_count := processes.choose_worker_count(plan, workers)) > 1:
        _logger.info("%d workers share the runs.", worker_count)
        processes.run_worker_processes(plan.study, runs_directory, worker_count)
    else:
        worker.run_jobs(plan)
    return _report_outcomes(plan, report_directory)


def _report_outcomes(plan: Plan, report_directory: Path) -> bool:
    """Writes the report of the finished runs, and returns whether every other run still has a worker."""
    report_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(report_directory / ".lock"):  # the last worker to finish sees every run, and writes last
        failures, running_count = _check_unfinished_jobs(plan)
        problems = [*_describe_rejected_cells(plan), *failures]
        if running_count:
            problems.append(f"Other workers have yet to finish {format_count(running_count, 'run')}.")
        outcomes = collect_outcomes(plan)
        if failures and not outcomes:  # an empty report would only replace an earlier one
            raise SslrError(" ".join(["No run has finished, so there is no report.", *failures[:3]]))
        _write_report(build_report(plan.study, outcomes, problems), report_directory)
    return not failures


def _describe_rejected_cells(plan: Plan) -> list[str]:
    return [f"Left out {format_cell(cell)}: {message}" for cell, message in plan.rejected_cells.items()]


def _check_unfinished_jobs(plan: Plan) -> tuple[list[str], int]:
    """Returns messages on the unfinished runs that have no worker, and the number of those that have one."""
    unfinished_jobs = [job for job in plan.list_jobs() if not job.is_finished]
    # A worker may finish a run between the first check and the attempt to lock it.
    idle_jobs = [job for job in unfinished_jobs if not worker.is_running(job) and not job.is_finished]
    failed_jobs = [job for job in idle_jobs if job.failure_path.exists()]
    messages = [
        f"Run {job.run_directory.name} failed. {job.failure_path.read_text(encoding='utf-8')}" for job in failed_jobs
    ]
    if abandoned_count := len(idle_jobs) - len(failed_jobs):
        messages.append(
            f"The workers were stopped or killed with {format_count(abandoned_count, 'run')} left. "
            "Run the same command to resume, with fewer --workers if memory ran out."
        )
    return messages, sum(not job.is_finished for job in unfinished_jobs) - len(idle_jobs)


def _write_report(document: Document, directory: Path) -> None:
    """Writes the files of `document`, and prints its first table, findings and notes."""
    document.write_files(directory)
    if document.tables:
        table = document.tables[0]
        print("", format_table(table.header, table.rows), "", sanitize_text(table.caption), sep="\n")
    print(sanitize_text("\n".join([*document.findings, *document.notes, f"Wrote {directory / 'report.html'}"])))
