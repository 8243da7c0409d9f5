"""Compares training speed with PyTorch's on the same batches, on a GPU if there is one and otherwise on the CPU.

    python -m benchmarks.training_speed DATA/wlasl100/manifest.csv [--compile] [--only TEXT]

Each implementation has a separate process and the same allocator settings. After a warm-up round, which includes
compilation, five timed rounds are interleaved. Each ratio is computed within one round. Use an idle machine.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import create_parser, format_ratio_range, measure_seconds
from sslr_jax import load_settings, runtime
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.formatting import format_table
from sslr_jax.loading.datasets import open_dataset

_SSLR_JAX = "sslr_jax"
_CLASS_COUNT = 100
_ROUND_COUNT = 5
_REFERENCE_EPOCH_COUNT = 60  # after which SPOTER's reference plateaus, at 59.5% pooled on wlasl100
_SHORT_RUN_STEP_COUNT = 150


class Workload(NamedTuple):
    """A config to train, at a batch size."""

    name: str
    config: str
    batch_size: int
    epochs_per_round: int


WORKLOADS = (
    Workload("our recipe, batch 64", "wlasl", 64, 32),
    Workload("transformer, batch 1", "wlasl:paper", 1, 1),
    Workload("transformer, batch 32", "wlasl:paper", 32, 1),
    Workload("MLP-GRU 512 / 1024, batch 32", "iconicity:paper", 32, 1),
)


class RoundResult(NamedTuple):
    """The measurements of one round of one implementation."""

    seconds: float
    clip_count: int
    flop_count: float  # of the model's matrix products, without padding frames
    peak_gigabytes: float  # of host memory


def count_multiply_adds(model_kind: str, frame_counts: np.ndarray) -> float:
    """Counts the multiply-adds of `model_kind` in a forward pass over clips of `frame_counts` frames.

    A training step has three times as many.
    """
    if model_kind == "spoter":
        encoder_counts = frame_counts * (4 * 108**2 + 2 * 108 * 2048 + 2 * frame_counts * 108)
        return float(6 * (encoder_counts + 6 * 108**2 + 2 * 108 * 2048 + 2 * 9 * frame_counts * 108).sum())
    if model_kind == "signnet":
        return len(frame_counts) * (32 * (107 * 128 + 128 * 64 + 47 * 64) + 2 * (8 * 4 + 1) * 128 * 256)
    return float((frame_counts * (138 * 512 + 3 * 1024 * (512 + 1024))).sum())


@functools.cache
def _prepare_round(
    manifest_path: str, workload: Workload, implementation: str
) -> tuple[Callable[[], object], int, float]:
    """Returns a function that trains for one round, and that round's clip count and FLOP count."""
    runtime.configure_allocator()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the implementations share a GPU
    batch_size = workload.batch_size
    settings = load_settings(workload.config, {"train.batch_size": batch_size})
    dataset = open_dataset(manifest_path)
    clips = ClipSet(dataset.clips.frames, dataset.clips.rows[dataset.split == "train"])
    batcher = settings.create_preprocessor().create_batcher(clips)
    rng = np.random.default_rng(0)
    batches = [
        rows
        for _ in range(workload.epochs_per_round)
        for rows in batcher.shuffle_into_batches(np.arange(len(clips)), batch_size, rng)
        if len(rows) == batch_size
    ]

    if implementation == _SSLR_JAX:
        from sslr_jax.training.devices import DeviceSteps, StepSpec, copy_to_host

        steps = DeviceSteps(settings.create_network(_CLASS_COUNT), batcher, settings.train)
        state = steps.create_train_state(steps.init_params(0))
        seeds = np.arange(batch_size, dtype=np.uint32)
        step_specs = [StepSpec(rows, rows % _CLASS_COUNT, seeds, settings.train.learning_rate) for rows in batches]

        def train_round() -> object:
            nonlocal state
            metrics = None
            for start in range(0, len(step_specs), steps.steps_per_dispatch):
                state, metrics = steps.run_steps(state, step_specs[start : start + steps.steps_per_dispatch])
            return copy_to_host(metrics)

    else:
        from benchmarks.pytorch_baselines import PaperTrainer
        from benchmarks.pytorch_recipe import RecipeTrainer

        trainer: PaperTrainer | RecipeTrainer
        if settings.model.kind == "signnet":
            trainer = RecipeTrainer(_CLASS_COUNT, batch_size, implementation)
        else:
            trainer = PaperTrainer(settings.model.kind, _CLASS_COUNT, use_compile=implementation == "torch.compile")
        clip_list = [clips.get_clip(row) for row in range(len(clips))]

        def train_round() -> object:
            losses = [trainer.run_step([clip_list[row] for row in rows], rows % _CLASS_COUNT) for rows in batches]
            return losses[-1].item()

    frame_counts = batcher.frame_counts[np.concatenate(batches)].astype(float)
    return train_round, len(frame_counts), 6 * count_multiply_adds(settings.model.kind, frame_counts)


def _run_round(manifest_path: str, workload: Workload, implementation: str) -> RoundResult:
    train_round, clip_count, flop_count = _prepare_round(manifest_path, workload, implementation)
    seconds = measure_seconds(train_round)
    return RoundResult(seconds, clip_count, flop_count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def compare_implementations(
    manifest_path: str, workload: Workload, baselines: list[str], *, parallel_warm_up: bool
) -> dict[str, list[RoundResult]]:
    """Times sslr_jax and its baselines in interleaved rounds.

    Args:
      manifest_path: the dataset whose training clips are used.
      workload: what to train.
      baselines: any of `PyTorch`, `torch.compile` and `CUDA graph`.
      parallel_warm_up: whether the warm-up rounds run concurrently, which needs spare cores.

    Returns:
      The rounds of each implementation. The first is the warm-up, which includes compilation.
    """
    with contextlib.ExitStack() as stack:
        executors = {name: stack.enter_context(_create_executor()) for name in (_SSLR_JAX, *baselines)}
        results: dict[str, list[RoundResult]] = {name: [] for name in executors}
        run_round = functools.partial(_run_round, manifest_path, workload)
        if parallel_warm_up:
            futures = {name: executor.submit(run_round, name) for name, executor in executors.items()}
            results = {name: [future.result()] for name, future in futures.items()}
        for _ in range(_ROUND_COUNT if parallel_warm_up else _ROUND_COUNT + 1):
            for name, executor in executors.items():
                results[name].append(executor.submit(run_round, name).result())
    return results


def format_report(results_by_workload: dict[str, dict[str, list[RoundResult]]]) -> str:
    """Formats `results_by_workload` from `compare_implementations`, with the device's matrix product throughput."""
    peak_gflops = run_in_subprocess(measure_matmul_gflops)
    rows = []
    for workload_name, results in results_by_workload.items():
        reference_seconds = np.array([result.seconds for result in results[_SSLR_JAX][1:]])
        for implementation, (warm_up, *timed_rounds) in results.items():
            seconds = np.array([result.seconds for result in timed_rounds])
            median_seconds = float(np.median(seconds))
            rows.append(
                (
                    workload_name,
                    implementation,
                    f"{warm_up.clip_count / median_seconds:,.0f}",
                    "" if implementation == _SSLR_JAX else format_ratio_range(seconds / reference_seconds),
                    f"{warm_up.flop_count / median_seconds / 1e9 / peak_gflops:.0%}",
                    f"{max(0, warm_up.seconds - median_seconds):.0f}",
                    f"{timed_rounds[-1].peak_gigabytes:.1f}",
                )
            )
    header = ("work", "by", "clips/s", "ours is", "of that rate", "compile s", "peak GB")
    return f"Float32 matrix products: {peak_gflops:,.0f} GFLOP/s\n{format_table(header, rows)}"


def measure_time_to_accuracy(manifest_path: str, baseline_clips_per_second: float) -> None:
    """Times a command that reaches the reference's accuracy on `manifest_path`, with empty and with filled caches.

    The reference's time is extrapolated from `baseline_clips_per_second`.
    """
    with tempfile.TemporaryDirectory() as scratch_directory:
        environment = os.environ | {"SSLR_CACHE": scratch_directory}
        for cache_state in ("empty", "filled"):
            run_directory = Path(scratch_directory, cache_state)
            command = [sys.executable, "-m", "sslr_jax.main", "--config=wlasl", f"--workdir={run_directory}"]
            command += [f"--config.data.path={manifest_path}", f"--config.train.steps={_SHORT_RUN_STEP_COUNT}"]
            seconds = measure_seconds(subprocess.run, command, env=environment, check=True, capture_output=True)
            results = json.loads((run_directory / "results.json").read_text())
            splits = [results["val"], results["test"]]
            top1 = np.average([split["top1"] for split in splits], weights=[split["clips"] for split in splits])
            baseline_seconds = _REFERENCE_EPOCH_COUNT * results["labeled_clips"] / baseline_clips_per_second
            comparison = f"{baseline_seconds / seconds:.0f}× sooner than {baseline_seconds:.0f} s"
            print(f"{cache_state} caches: {top1:.1%} in {seconds:.1f} s, {comparison}")


def measure_matmul_gflops() -> float:
    """Returns the best throughput of ten large float32 matrix products, in GFLOP/s."""
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    square = jax.jit(lambda x: jax.numpy.matmul(x, x, precision="highest"))
    return 2 * size**3 / min(measure_seconds(lambda: square(matrix).block_until_ready()) for _ in range(10)) / 1e9


def _create_executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)` from a new process, so that this one holds no accelerator."""
    with _create_executor() as executor:
        return executor.submit(function, *arguments).result()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, except at batch size 1")
    parser.add_argument("--only", default="", help="run only the workloads whose name contains this text")
    parser.add_argument("--epochs", type=int, default=8, help="the maximum number of epochs per round; a GPU needs 32")
    options = parser.parse_args()
    for workload in WORKLOADS:
        if options.only not in workload.name:
            continue
        workload = workload._replace(epochs_per_round=min(workload.epochs_per_round, options.epochs))
        baselines = ["PyTorch", "torch.compile"] if options.compile and workload.batch_size > 1 else ["PyTorch"]
        results = compare_implementations(options.manifest, workload, baselines, parallel_warm_up=False)
        print(format_report({workload.name: results}), flush=True)
        if workload.batch_size == 1:
            throughputs = [result.clip_count / result.seconds for result in results["PyTorch"][1:]]
            measure_time_to_accuracy(options.manifest, float(np.median(throughputs)))


if __name__ == "__main__":
    main()
