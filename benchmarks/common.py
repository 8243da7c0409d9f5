"""Helpers that several benchmarks share. Timed processes import this module, so it imports nothing of `sslr_jax`."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

if TYPE_CHECKING:
    from sslr_jax import Clip, Prediction, Recognizer

SSLR_EXECUTABLE = Path(sys.executable).with_name("sslr")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def measure_seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    """Returns the wall-clock duration of `function(*arguments, **options)`."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def format_mean_std(values: Any, digits: int = 1) -> str:
    """Formats the mean and the sample standard deviation of `values` with `digits` decimals."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def format_ratio_range(ratios: Any) -> str:
    """Formats the median of `ratios`, with their minimum and maximum."""
    return f"{np.median(ratios):.2f}× ({np.min(ratios):.2f} to {np.max(ratios):.2f})"


def predict_clips(model: Recognizer, clips: list[Clip] | list[Path]) -> list[Prediction]:
    """Returns `model.predict(clips)`. Type checkers match a list to the overload for one clip of nested lists."""
    return cast("list[Prediction]", model.predict(clips))


def get_top1_glosses(predictions: Iterable[Prediction]) -> np.ndarray:
    """Returns the most probable gloss of each of `predictions`, whatever its status, or "" if it has none."""
    return np.array([prediction.predictions[0].gloss if prediction.predictions else "" for prediction in predictions])


def get_top1_probabilities(predictions: Iterable[Prediction]) -> list[float]:
    """Returns the highest probability of each of `predictions`, or 0 if it has none."""
    return [prediction.predictions[0].probability if prediction.predictions else 0 for prediction in predictions]


def compute_top1_percent(predictions: Iterable[Prediction], glosses: Any) -> float:
    """Returns the top-1 accuracy of `predictions` against the true `glosses`, in percent."""
    return 100 * float((get_top1_glosses(predictions) == glosses).mean())


def compute_status_percent(predictions: Iterable[Prediction], status: str) -> float:
    """Returns the percentage of `predictions` that have `status`."""
    return 100 * float(np.mean([prediction.status == status for prediction in predictions]))
