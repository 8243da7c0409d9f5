"""Trains a study's runs. Any number of workers may share a directory, since each run has a lock."""

import contextlib
import logging
import sys
import time
from collections.abc import Generator

import jax
from filelock import FileLock, Timeout

from sslr_jax.errors import InterruptedRunError
from sslr_jax.logs import get_logger, redirect_logs
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.studies.plan import Job, Plan
from sslr_jax.studies.study import format_cell
from sslr_jax.training.run import train

_logger = get_logger(__name__)


def run_jobs(plan: Plan, *, show_progress: bool = True) -> None:
    """Trains every run that is neither finished nor locked by another worker. A failed run does not stop the others.

    Args:
      plan: the runs.
      show_progress: whether progress bars go to stderr. A run's log records go to its `.log` file in either case.
    """
    # In reverse, so that a shared run is named after its first cell.
    cell_names = {job.run_directory: format_cell(cell) for cell, jobs in reversed(plan.cells.items()) for job in jobs}
    # A run that failed before goes last: if it kills the process, it must not block the others on every attempt.
    for job in sorted(plan.list_jobs(), key=_has_failed):
        job.run_directory.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(Timeout), _create_lock(job, blocking=False):
            if job.is_finished:
                continue
            start_time = time.monotonic()
            error_message = _run_job(job, show_progress)
            seconds = time.monotonic() - start_time
            name = f"{cell_names.get(job.run_directory, 'source')}, seed {job.settings.seed}"
            if error_message is None:
                _logger.info("%s: done (%.0f s)", name, seconds)
            else:
                _logger.warning("%s: failed: %s (%.0f s)", name, error_message, seconds)


def is_running(job: Job) -> bool:
    """Returns whether a worker holds the lock of `job`."""
    with contextlib.suppress(Timeout), _create_lock(job, blocking=False):
        return False
    return True


def _has_failed(job: Job) -> bool:
    return job.failure_path.exists() or (job.source is not None and job.source.failure_path.exists())


def _create_lock(job: Job, *, blocking: bool) -> FileLock:
    return FileLock(job.lock_path, timeout=-1 if blocking else 0)


@contextlib.contextmanager
def _redirect_output(job: Job, show_progress: bool) -> Generator[None]:
    """Appends the log records and stdout to the job's log file, and stderr too unless progress bars are shown."""
    level = _logger.getEffectiveLevel()
    keeps_stderr = show_progress and level <= logging.INFO
    with (
        job.log_path.open("a", encoding="utf-8") as log_file,
        redirect_logs(logging.StreamHandler(log_file), min(level, logging.INFO)),
        contextlib.redirect_stdout(log_file),
        contextlib.redirect_stderr(sys.stderr if keeps_stderr else log_file),
    ):
        yield


def _run_job(job: Job, show_progress: bool) -> str | None:
    """Trains `job`, and returns None on success. Otherwise it writes the failure file and returns the error message."""
    # Written in advance, since a killed process cannot write it.
    job.failure_path.write_text("Its process was killed, perhaps because memory ran out.")
    try:
        if job.source:
            with _create_lock(job.source, blocking=True):  # another worker may be training it
                if not job.source.is_finished:
                    raise RuntimeError("its source run did not finish")
        run = RunDirectory(job.run_directory)
        # An equivalent cell, or another study, may have started this run with other settings.
        settings = run.read_info().settings if run.has_started else job.settings
        with _redirect_output(job, show_progress):
            train(settings, job.run_directory)
    except InterruptedRunError, KeyboardInterrupt:
        job.failure_path.unlink()
        raise
    except Exception as error:
        job.failure_path.write_text(f"{type(error).__name__}: {error}", encoding="utf-8")
        return str(error)
    finally:
        jax.clear_caches()  # otherwise every run's compiled programs would stay in memory
    job.failure_path.unlink()
    return None
