"""The interface through which a caller of `train` follows a run, and the built-in callbacks that use it."""

import contextlib
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from etils import epath

from sslr_jax.logs import create_progress_bar, get_logger
from sslr_jax.storage.results import CycleReport, Results
from sslr_jax.training.summary import format_cycle

if TYPE_CHECKING:
    from tqdm import tqdm

_logger = get_logger(__name__)

# On gs://, each flush uploads the whole event file, and an object accepts one write per second.
_FLUSH_INTERVAL_SECONDS = 10.0
_LOG_FILE_BAR_INTERVAL_SECONDS = 30


class Callback:
    """Receives a run's events, on the first host only. Override the methods that you need.

    `step` counts from the start of the run, over all cycles. A resumed run reports only what happens after its
    checkpoint, and a finished one reports nothing. An exception stops the run, which can then be resumed.
    """

    def on_cycle_begin(self, step: int, cycle: int, remaining_step_count: int) -> None:
        """Runs when `cycle` starts or resumes. `remaining_step_count` is an estimate for the whole run."""

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        """Runs every 20 dispatches, which on a CPU is every 20 steps.

        The keys of `metrics` are `loss`, `gradient_norm`, `learning_rate` and `steps_per_second`.
        """

    def on_cycle_end(self, step: int, report: CycleReport) -> None:
        """Runs after each cycle, with its scores as an item of `cycles` in `results.json` has them."""

    def on_train_end(self, results: Results) -> None:
        """Runs once the model and `results.json`, which holds `results`, are written."""


class ProgressReporter(Callback, contextlib.ExitStack):
    """Shows a progress bar, and logs a line for each cycle. Exiting its context removes the bar."""

    _bar: tqdm[Any] | None = None

    def on_cycle_begin(self, step: int, cycle: int, remaining_step_count: int) -> None:
        if self._bar is None:
            bar = create_progress_bar(
                total=step + remaining_step_count, initial=step, unit="step", disable=False, smoothing=0.05
            )
            self._bar = self.enter_context(bar)
            if not sys.stderr.isatty():
                bar.mininterval = bar.maxinterval = _LOG_FILE_BAR_INTERVAL_SECONDS
        self._bar.total = step + remaining_step_count
        self._bar.set_description(f"Cycle {cycle}" if cycle else "Supervised", refresh=False)

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        if self._bar is not None:
            self._bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
            self._bar.update(step - self._bar.n)

    def on_cycle_end(self, step: int, report: CycleReport) -> None:
        _logger.info(format_cycle(report))


class TensorBoardWriter(Callback, contextlib.ExitStack):
    """Writes scalars to an event file in `directory`. Exiting its context flushes and closes the file."""

    def __init__(self, directory: epath.Path) -> None:
        # SummaryWriter writes from a thread, and on a full disk waits for that thread for ever.
        from tensorboardX.event_file_writer import EventsWriter

        super().__init__()
        directory.mkdir(parents=True, exist_ok=True)
        self._writer = self.enter_context(contextlib.closing(EventsWriter(str(directory / "events"))))
        self._last_flush_time = time.monotonic()

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._write_scalars(step, {f"train/{name}": value for name, value in metrics.items()})

    def on_cycle_end(self, step: int, report: CycleReport) -> None:
        scalars = {f"val/{name}": value for name, value in (report["val"] or {}).items() if name != "clips"}
        self._write_scalars(
            step,
            {"pseudo_labels/adopted": report["adopted"], "pseudo_labels/precision": report["precision"], **scalars},
        )

    def _write_scalars(self, step: int, scalars: Mapping[str, object]) -> None:
        from tensorboardX import summary
        from tensorboardX.proto.event_pb2 import Event

        for tag, value in scalars.items():
            if value is not None:
                self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary.scalar(tag, value)))
        if time.monotonic() - self._last_flush_time >= _FLUSH_INTERVAL_SECONDS:
            self._writer.flush()
            self._last_flush_time = time.monotonic()
