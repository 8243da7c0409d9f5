"""Runs several workers on one machine's CPU. A small run gains little from a second core, so cores are partitioned."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from pathlib import Path

import jax
import psutil

from sslr_jax import registry, runtime
from sslr_jax.errors import InterruptedRunError
from sslr_jax.logs import TerminalHandler, get_logger, redirect_logs
from sslr_jax.studies import worker
from sslr_jax.studies.plan import Plan, create_plan
from sslr_jax.studies.study import Study

_logger = get_logger(__name__)

_BYTES_PER_WORKER = 4 << 30  # the papers' transformer uses most of this


def choose_worker_count(plan: Plan, requested_count: int | None) -> int:
    """Returns `requested_count`, or if None what the cores and memory allow, limited to the pending runs of `plan`.

    With an accelerator or several devices, the default is one worker.
    """
    if requested_count is None and (jax.default_backend() != "cpu" or jax.device_count() > 1):
        return 1
    default_count = min(os.process_cpu_count() or 1, psutil.virtual_memory().available // _BYTES_PER_WORKER)
    pending_count = sum(not job.is_finished for job in plan.list_jobs())
    return max(1, min(requested_count or default_count, pending_count))


def run_worker_processes(study: Study, runs_directory: Path, worker_count: int) -> None:
    """Trains the runs of `study` under `runs_directory` in `worker_count` processes, and waits until all have exited.

    A run that kills its worker stays marked as failed. The workers log to stderr, at this process's level.
    """
    context = multiprocessing.get_context("spawn")
    log_level = _logger.getEffectiveLevel()
    shared_arguments = registry.get_plugin_files(), study, runs_directory, worker_count, log_level
    processes = [context.Process(target=_run_worker, args=(*shared_arguments, index)) for index in range(worker_count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def _run_worker(
    plugin_paths: list[str], study: Study, runs_directory: Path, worker_count: int, log_level: int, worker_index: int
) -> None:
    """Configures a spawned process, and trains runs in it."""
    if hasattr(os, "sched_setaffinity"):  # before JAX starts, since it creates one thread per available core
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[worker_index % len(cores) :: worker_count])
    threading.Thread(target=_terminate_with_parent, daemon=True).start()
    runtime.tune_process()
    for path in plugin_paths:
        registry.load_plugin_file(path)
    with redirect_logs(TerminalHandler(), log_level), contextlib.suppress(InterruptedRunError, KeyboardInterrupt):
        with redirect_logs(logging.NullHandler(), logging.ERROR):  # the parent has logged the datasets' warnings
            plan = create_plan(study, runs_directory)
        worker.run_jobs(plan, show_progress=False)


def _terminate_with_parent() -> None:
    """Raises SIGTERM when the parent process exits, so that the current run saves a checkpoint and stops."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
