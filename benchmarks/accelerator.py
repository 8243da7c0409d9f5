"""Checks a GPU or TPU on synthetic clips: agreement with the CPU, exact resuming, bfloat16 accuracy, and speed.

    python -m benchmarks.accelerator

The exit status is 1 if a check fails. The speeds are compared with PyTorch's, if that is installed and has a GPU.
"""

import dataclasses
import functools
import importlib.util
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import training_speed
from benchmarks.training_speed import run_in_subprocess
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import compute_max_difference, load_run_params, write_clip, write_table

_CONFIGS = {"our recipe": "wlasl", "transformer": "wlasl:paper", "MLP-GRU": "iconicity:paper"}
_RUN_OVERRIDES = {"data.path": "synthetic", "data.labeled_fraction": 0.1}
_MAX_RELATIVE_LOGIT_ERROR = 1e-4
_MAX_BFLOAT16_TOP1_DROP = 0.03
_TIMED_CLIP_COUNT = 576  # the size of wlasl100's training split


class CheckResult(NamedTuple):
    """Whether a check passed, and what it measured."""

    passed: bool
    message: str


def describe_devices() -> tuple[str, str]:
    """Returns JAX's default backend, and a description of its devices."""
    import jax

    return jax.default_backend(), f"{jax.device_count()} × {jax.devices()[0].device_kind}, JAX {jax.__version__}"


def compute_trained_logits(config: str, platform: str) -> np.ndarray:
    """Returns the float32 logits of `config` after three SGD steps on `platform`, from parameters drawn on the CPU."""
    import jax

    jax.config.update("jax_platforms", f"{platform},cpu" if platform != "cpu" else platform)
    from sslr_jax import load_settings
    from sslr_jax.loading.datasets import open_dataset
    from sslr_jax.training.devices import DeviceSteps, StepSpec

    settings = load_settings(config, {"model.precision": "float32", "train.optimizer": "sgd", "train.batch_size": 8})
    batcher = settings.create_preprocessor().create_batcher(open_dataset("synthetic:4x2").clips)
    steps = DeviceSteps(settings.create_network(4), batcher, settings.train)
    with jax.default_device(jax.devices("cpu")[0]):
        params = steps.init_params(0)
    state = steps.create_train_state(params)
    rows = np.arange(8)
    for step in range(3):
        state, _ = steps.run_steps(state, [StepSpec(rows, rows // 2, (rows + 8 * step).astype(np.uint32), 1e-3)])
    return steps.predict(state.params, rows).logits


def train_run(run_directory: Path, precision: str, preempt: bool = False) -> Any:
    """Trains with no cache of compiled programs, so that each process autotunes its kernels again.

    Args:
      run_directory: where to train or resume.
      precision: the value of `model.precision`.
      preempt: whether to send this process SIGTERM during training, as a scheduler would.

    Returns:
      The run's results, or None if it was preempted.
    """
    from sslr_jax import Callback, load_settings, train
    from sslr_jax.errors import InterruptedRunError

    class Preemptor(Callback):
        def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
            signal.raise_signal(signal.SIGTERM)

    settings = load_settings("custom", _RUN_OVERRIDES | {"model.precision": precision})
    try:
        return train(settings, run_directory, [Preemptor()] if preempt else [])
    except InterruptedRunError:
        if not preempt:
            raise
        return None


def check_cpu_agreement(platform: str, model_name: str) -> CheckResult:
    """Compares the logits of the model `model_name` after training on `platform` and on the CPU."""
    logits = run_in_subprocess(compute_trained_logits, _CONFIGS[model_name], platform)
    cpu_logits = run_in_subprocess(compute_trained_logits, _CONFIGS[model_name], "cpu")
    error = float(np.linalg.norm(logits - cpu_logits) / np.linalg.norm(cpu_logits))
    message = f"{model_name}: float32 logits differ from the CPU's by {error:.0e}"
    return CheckResult(error < _MAX_RELATIVE_LOGIT_ERROR, message)


def preempt_and_resume(run_directory: Path) -> bool:
    """Trains in `run_directory` with one preemption, and returns whether that stopped the run at a checkpoint."""
    results = run_in_subprocess(train_run, run_directory, "bfloat16", True)
    was_preempted = results is None and (run_directory / "checkpoints").exists()
    run_in_subprocess(train_run, run_directory, "bfloat16")
    return was_preempted


def run_checks(platform: str, scratch_directory: Path) -> list[CheckResult]:
    """Runs every check on `platform`, with the runs in `scratch_directory`."""
    with ThreadPoolExecutor(8 if platform == "cuda" else 1) as executor:  # a TPU serves one process at a time
        preemption = executor.submit(preempt_and_resume, scratch_directory / "resumed")
        runs = [
            executor.submit(run_in_subprocess, train_run, scratch_directory / precision, precision)
            for precision in ("bfloat16", "float32")
        ]
        checks = list(executor.map(functools.partial(check_cpu_agreement, platform), _CONFIGS))
        bfloat16_top1, float32_top1 = (run.result()["test"]["top1"] for run in runs)
    difference = compute_max_difference(
        load_run_params(scratch_directory / "resumed"), load_run_params(scratch_directory / "bfloat16")
    )
    return [
        *checks,
        CheckResult(
            preemption.result() and difference == 0,
            f"a resumed run's parameters differ from an uninterrupted one's by {difference:g}",
        ),
        CheckResult(
            bfloat16_top1 > float32_top1 - _MAX_BFLOAT16_TOP1_DROP,
            f"synthetic test accuracy: bfloat16 {bfloat16_top1:.1%}, float32 {float32_top1:.1%}",
        ),
    ]


def write_timed_dataset(directory: Path) -> str:
    """Writes synthetic clips with about wlasl100's count and lengths into `directory`, and returns their manifest."""
    rng = np.random.default_rng(0)
    rows = [("path", "label", "split")]
    for index in range(_TIMED_CLIP_COUNT):
        take, gloss_index = divmod(index, 100)
        clip = synthetic.generate_clip(gloss_index, take)
        frame_indices = np.linspace(0, len(clip) - 1, min(int(rng.lognormal(4.15, 0.35)), 190)).round().astype(int)
        resampled = dataclasses.replace(clip, points=clip.points[frame_indices], mask=clip.mask[frame_indices])
        rows.append((write_clip(resampled, directory / str(index)).name, f"sign-{gloss_index}", "train"))
    return str(write_table(directory / "manifest.csv", rows))


def has_torch_gpu() -> bool:
    """Returns whether PyTorch is installed and can use a GPU."""
    return bool(importlib.util.find_spec("torch")) and importlib.import_module("torch").cuda.is_available()


def run_benchmark(scratch_directory: Path) -> bool:
    """Prints the checks and the speeds, using `scratch_directory`, and returns whether every check passed."""
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", SSLR_CACHE=str(scratch_directory / "cache"))
    start_time = time.monotonic()
    backend, description = run_in_subprocess(describe_devices)
    print(description if backend != "cpu" else f"JAX finds no accelerator, so this checks the CPU: {description}")
    checks = run_checks("cuda" if backend == "gpu" else backend, scratch_directory)
    print(*(f"{'ok' if check.passed else 'FAILED':7}{check.message}" for check in checks), sep="\n", flush=True)
    manifest_path = write_timed_dataset(scratch_directory / "clips")
    baselines = ["PyTorch", "CUDA graph"] if run_in_subprocess(has_torch_gpu) else []
    results = {
        # Only the default recipe has a CUDA graph baseline.
        workload.name: training_speed.compare_implementations(
            manifest_path, workload, baselines if workload.config == "wlasl" else baselines[:1], parallel_warm_up=True
        )
        for workload in training_speed.WORKLOADS
    }
    print(training_speed.format_report(results), f"Done in {time.monotonic() - start_time:.0f} s.", sep="\n")
    return all(check.passed for check in checks)


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        return 0 if run_benchmark(Path(directory)) else 1


if __name__ == "__main__":
    sys.exit(main())
