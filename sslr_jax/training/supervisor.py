"""What a stored run does around its trainer: it scores each cycle, saves checkpoints, and stops on a signal."""

import contextlib
import copy
import signal
import threading
import time
from collections.abc import Generator, Sequence

from sslr_jax.errors import InterruptedRunError
from sslr_jax.storage.checkpoints import CheckpointStore
from sslr_jax.training.callbacks import Callback
from sslr_jax.training.checkpointing import RunHistory, check_finite, restore_trainer, save_trainer
from sslr_jax.training.devices import StepMetrics, copy_to_host, get_first_host_logger, reduce_flags
from sslr_jax.training.scorer import Scorer
from sslr_jax.training.trainer import Progress, Trainer, TrainerHooks

_logger = get_first_host_logger(__name__)


class RunSupervisor(TrainerHooks):
    """Runs `trainer`, saving to `store` after each cycle and every `checkpoint_seconds`, and notifies `callbacks`."""

    def __init__(
        self,
        trainer: Trainer,
        scorer: Scorer,
        store: CheckpointStore,
        callbacks: Sequence[Callback],
        checkpoint_seconds: float,
    ) -> None:
        self._trainer, self._scorer, self._store, self._callbacks = trainer, scorer, store, callbacks
        self._checkpoint_seconds, self._last_save_time = checkpoint_seconds, time.monotonic()
        self._history = RunHistory([], 0.0)
        self._is_stop_requested = False
        self._last_metrics_step, self._last_metrics_time = 0, 0.0

    def run_trainer(self, setup_seconds: float) -> RunHistory:
        """Trains from the latest checkpoint to the end. `setup_seconds` is added to the run's time.

        Raises:
          InterruptedRunError: on SIGTERM or SIGINT.
        """
        with self._handle_stop_signals():
            history = restore_trainer(self._store, self._trainer)
            if history:
                progress = self._trainer.progress
                _logger.info("Resuming at step %d of cycle %d.", progress.step, progress.cycle)
            reports, seconds = history or self._history
            self._history = RunHistory(reports, seconds + setup_seconds)
            self._trainer.run(self)
        return self._history

    def on_cycle_begin(self, remaining_step_count: int) -> None:
        progress = self._trainer.progress
        self._last_metrics_step, self._last_metrics_time = progress.total_steps, time.perf_counter()
        for callback in self._callbacks:
            callback.on_cycle_begin(progress.total_steps, progress.cycle, remaining_step_count)

    def on_metrics(self, metrics: StepMetrics) -> None:
        metrics, step, now = copy_to_host(metrics), self._trainer.progress.total_steps, time.perf_counter()
        check_finite(metrics.loss, self._trainer.progress)
        values = {
            "loss": float(metrics.loss),
            "gradient_norm": float(metrics.gradient_norm),
            "learning_rate": float(metrics.learning_rate),
            "steps_per_second": (step - self._last_metrics_step) / (now - self._last_metrics_time),
        }
        self._last_metrics_step, self._last_metrics_time = step, now
        for callback in self._callbacks:
            callback.on_metrics(step, dict(values))
        is_save_due = time.monotonic() - self._last_save_time >= self._checkpoint_seconds
        is_save_due, must_stop = reduce_flags(is_save_due, self._is_stop_requested)
        if is_save_due or must_stop:
            self._save_checkpoint()
        if must_stop:
            raise InterruptedRunError("Stopped, with a checkpoint saved. The same command resumes the run.")

    def on_cycle_end(self, finished: Progress) -> None:
        check_finite(self._trainer.params, finished)
        report = self._scorer.build_report(self._trainer.params, self._trainer.pseudo_labels, finished)
        self._history.reports.append(report)
        self._save_checkpoint()
        for callback in self._callbacks:
            public_report = copy.deepcopy(report)
            del public_report["answers"]
            callback.on_cycle_end(finished.total_steps, public_report)

    def _save_checkpoint(self) -> None:
        now = time.monotonic()
        self._history = self._history._replace(seconds=self._history.seconds + now - self._last_save_time)
        self._last_save_time = now
        save_trainer(self._store, self._trainer, self._history)

    @contextlib.contextmanager
    def _handle_stop_signals(self) -> Generator[None]:
        def request_stop(signal_number: int, frame: object) -> None:
            if self._is_stop_requested and signal_number == signal.SIGINT:  # a second Ctrl-C does not wait for a save
                raise KeyboardInterrupt
            self._is_stop_requested = True

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signal_number in (signal.SIGTERM, signal.SIGINT):
                    previous_handler = signal.signal(signal_number, request_stop) or signal.SIG_DFL
                    stack.callback(signal.signal, signal_number, previous_handler)
            yield
