"""Times the commands and the Python API as users call them.

    python -m benchmarks.interface_speed RUN DATASET [--large DATASET]

RUN is a finished run of the default recipe, and DATASET a manifest of keypoint files. Use an idle machine.
"""

import collections
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import SSLR_EXECUTABLE, create_parser, measure_seconds
from sslr_jax import Clip, Recognizer, SignClassifier, load_settings, read_clip, runtime, train
from sslr_jax.data.sources import list_source
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import LAYOUTS, write_clip
from sslr_jax.training.trainer import Trainer


def measure_command(*arguments: object) -> float:
    """Returns the seconds of `sslr` with `arguments` in a new process, after a first call has filled the caches."""
    command = [SSLR_EXECUTABLE, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return measure_seconds(subprocess.run, command, check=True, capture_output=True)


def measure_min_seconds(function: Callable[..., object], *arguments: Any) -> float:
    """Returns the shortest of three timings of `function(*arguments)`."""
    return min(measure_seconds(function, *arguments) for _ in range(3))


def measure_cycle_overhead(dataset_path: str, run_directory: Path) -> float:
    """Trains the default recipe in `run_directory` on a quarter of the labels of `dataset_path`.

    Returns:
      The fraction of the run that is spent predicting, selecting and saving between cycles, without compilation.
    """
    seconds: dict[str, float] = collections.defaultdict(float)

    def patch_with_timer(method_name: str) -> contextlib.AbstractContextManager[object]:
        method = getattr(Trainer, method_name)

        def call_timed(*arguments: Any, **options: Any) -> Any:
            start_time = time.perf_counter()
            result = method(*arguments, **options)
            seconds[method_name] += time.perf_counter() - start_time
            return result

        return mock.patch.object(Trainer, method_name, call_timed)

    settings = load_settings("custom", {"data.path": dataset_path, "data.labeled_fraction": 0.25})
    with patch_with_timer("run"), patch_with_timer("_train_cycle"), patch_with_timer("_compile_every_bucket"):
        results = train(settings, run_directory)
    return (seconds["run"] - seconds["_train_cycle"] - seconds["_compile_every_bucket"]) / results["seconds"]


def time_commands(run_path: str, dataset_path: str, large_dataset_path: str, scratch_directory: Path) -> None:
    """Prints the time of each command for the run `run_path` and both datasets. Outputs go to `scratch_directory`."""
    paths = [reference.path for reference in list_source(dataset_path).entries]
    datasets = {"small": dataset_path, "large": large_dataset_path}
    print(f"sslr --help: {measure_command('--help'):.2f} s")
    jax_command = [sys.executable, "-c", "import jax.numpy; jax.numpy.ones(1)"]
    print(f"a bare start of JAX: {min(measure_seconds(subprocess.check_call, jax_command) for _ in range(2)):.2f} s")
    print(f"sslr predict, one file: {measure_command('predict', run_path, paths[0]):.2f} s")
    evaluate_command = ("evaluate", run_path, "--out", scratch_directory)
    print(f"sslr evaluate: {measure_command(*evaluate_command):.1f} s")
    print(f"sslr evaluate --against: {measure_command(*evaluate_command, '--against', run_path):.1f} s")
    print(f"sslr predict, all {len(paths):,} files: {measure_command('predict', run_path, dataset_path):.1f} s")
    for name, path in datasets.items():
        seconds = measure_command("teach", "base", path, scratch_directory / "taught.safetensors")
        print(f"sslr teach, {name}: {seconds:.1f} s")
    print(f"sslr export: {measure_command('export', run_path, scratch_directory / 'model.onnx'):.1f} s")
    print(f"between cycles: {measure_cycle_overhead(dataset_path, scratch_directory / 'run'):.1%} of a run")
    print(f"sslr suggest, 100 clips: {measure_command('suggest', scratch_directory / 'run', '--count', 100):.1f} s")
    for name, path in datasets.items():
        print(
            f"sslr inspect, {name}: {measure_command('inspect', path, '--out', scratch_directory / 'page.html'):.1f} s"
        )
    print(f"opening the prepared large dataset: {measure_seconds(open_dataset, large_dataset_path):.1f} s")


def time_python_api(run_path: str, dataset_path: str) -> None:
    """Prints the speed of `Recognizer` with the run `run_path`, and of `SignClassifier`, on `dataset_path`."""
    references = list_source(dataset_path).entries
    paths = [reference.path for reference in references]
    clips = [read_clip(path) for path in paths]
    recognizer = Recognizer.load(run_path)
    median_seconds = np.median([measure_seconds(recognizer.predict, clip) for clip in clips[:200]])
    print(f"Recognizer.predict, one clip: {1e3 * median_seconds:.1f} ms")
    for name, method, sources in (
        ("predict, clips", recognizer.predict, clips),
        ("predict, files", recognizer.predict, paths),
        ("embed, clips", recognizer.embed, clips),
    ):
        print(f"Recognizer.{name}: {len(sources) / measure_min_seconds(method, sources):,.0f} per second")
    classifier = SignClassifier(init="base")
    glosses = [reference.gloss for reference in references]
    print(f"SignClassifier.fit, from base: {measure_seconds(classifier.fit, clips, glosses):.0f} s")
    print(f"SignClassifier.predict: {len(clips) / measure_min_seconds(classifier.predict, clips):,.0f} per second")


def time_readers(clip: Clip, scratch_directory: Path) -> None:
    """Writes `clip` into `scratch_directory` in each layout, and prints the time to read it."""

    def read_uncached(path: Path) -> Clip:
        path.touch()
        return read_clip(path)

    for layout in LAYOUTS:
        seconds = measure_min_seconds(read_uncached, write_clip(clip, scratch_directory / layout, layout))
        print(f"read_clip, {len(clip)} frames as {layout}: {1e3 * seconds:.1f} ms")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("dataset")
    parser.add_argument("--large", help="the dataset to open and inspect (default: DATASET)")
    options = parser.parse_args()
    runtime.tune_process()
    with tempfile.TemporaryDirectory() as directory:
        time_commands(options.run, options.dataset, options.large or options.dataset, Path(directory))
        time_python_api(options.run, options.dataset)
        time_readers(read_clip(list_source(options.dataset).entries[0].path), Path(directory))


if __name__ == "__main__":
    main()
