"""Estimates how long a study will take on this machine."""

import time

import jax
import numpy as np
from tqdm import tqdm

from sslr_jax.studies.plan import Job, Plan
from sslr_jax.training.devices import StepSpec
from sslr_jax.training.job import create_device_steps
from sslr_jax.training.sampling import count_cycle_steps

_TIMED_DISPATCH_COUNT = 4


def format_estimate(plan: Plan) -> str:
    """Formats the number of runs and steps that remain in `plan`, and their duration.

    It times a few training steps of each distinct model.
    """
    jobs = plan.list_jobs()
    pending_jobs = [job for job in jobs if not job.is_finished]
    counts = (
        f"Cells: {len(plan.cells):,}. Seeds: {plan.study.seeds}. "
        f"Distinct runs: {len(jobs):,}, {len(pending_jobs):,} left."
    )
    if not pending_jobs:
        return counts
    timings: dict[object, tuple[float, float]] = {}
    total_steps, total_seconds = 0, 0.0
    for job in pending_jobs:
        model_key = job.settings.model, job.settings.input, job.settings.train.batch_size
        if model_key not in timings:
            timings[model_key] = _measure_step_time(job)
        startup_seconds, step_seconds = timings[model_key]
        step_count = _estimate_step_count(job)
        total_steps += step_count
        total_seconds += startup_seconds + step_seconds * step_count
    qualifier = "at most" if any(job.settings.train.patience for job in pending_jobs) else "about"
    duration = tqdm.format_interval(total_seconds)
    return f"{counts}\nThat is {qualifier} {total_steps:,} steps, or {duration} for one worker like this."


def _estimate_step_count(job: Job) -> int:
    """Estimates the steps of all cycles, assuming that the number of pseudo-labels grows linearly."""
    train, ssl = job.settings.train, job.settings.ssl
    class_count = len(job.partition.glosses)
    labeled_count = len(job.partition.labeled_rows)
    unlabeled_count = len(job.partition.unlabeled_rows) if ssl.enabled else 0
    algorithm = job.settings.create_ssl_algorithm()
    cycle_count = algorithm.estimate_cycle_count(unlabeled_count, class_count) if unlabeled_count else 0

    def count_clips(cycle: int) -> int:
        if algorithm.adds_loss():  # which trains on the whole pool from the start
            return labeled_count + unlabeled_count
        return labeled_count + unlabeled_count * cycle // max(cycle_count, 1)

    return sum(
        count_cycle_steps(train, ssl, cycle, count_clips(cycle), class_count) for cycle in range(cycle_count + 1)
    )


def _measure_step_time(job: Job) -> tuple[float, float]:
    """Returns the seconds until the first dispatch ends, and those of each later step, on a clip of median length."""
    start_time = time.perf_counter()
    steps = create_device_steps(job.settings, job.dataset, job.partition, pairs=())
    median_row = np.argsort(steps.batcher.frame_counts[: len(job.dataset)])[len(job.dataset) // 2]
    rows = np.full(job.settings.train.batch_size, median_row)
    dispatch = [StepSpec(rows, np.zeros_like(rows), rows.astype(np.uint32), 0.0)] * steps.steps_per_dispatch
    state, end_times = steps.create_train_state(steps.init_params(0)), []
    for _ in range(1 + _TIMED_DISPATCH_COUNT):
        state, _ = jax.block_until_ready(steps.run_steps(state, dispatch))
        end_times.append(time.perf_counter())
    return end_times[0] - start_time, float(np.median(np.diff(end_times))) / len(dispatch)
