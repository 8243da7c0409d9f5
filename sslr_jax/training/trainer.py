"""The training loop: a supervised cycle, then cycles that select pseudo-labels and continue training."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.network import ModelOutputs, Params
from sslr_jax.registry import SSL_ALGORITHMS
from sslr_jax.settings import SslSettings, TrainSettings
from sslr_jax.ssl.base import NO_LABEL, CycleContext, PseudoLabelState
from sslr_jax.training.devices import DeviceSteps, StepMetrics, StepSpec, TrainState, copy_to_host, replicate_tree
from sslr_jax.training.early_stopping import EarlyStopping
from sslr_jax.training.optimizers import compute_learning_rate
from sslr_jax.training.sampling import LabeledRows, Sampler, count_cycle_steps

_DISPATCHES_PER_REPORT = 20


@dataclasses.dataclass
class Progress:
    """How far a run has come. At `step` 0, the pseudo-labels of `cycle` are yet to be selected."""

    cycle: int = 0
    step: int = 0
    total_steps: int = 0
    early_stopping: EarlyStopping = dataclasses.field(default_factory=EarlyStopping)


class Snapshot(NamedTuple):
    """The arrays, beside the model so far, that training needs to continue. They are on the host."""

    train_state: TrainState
    pseudo_labels: PseudoLabelState
    best_params: Params | None


class TrainerHooks:
    """Lets the trainer's owner report and save. These defaults do nothing."""

    def on_cycle_begin(self, remaining_step_count: int) -> None:
        """Receives an estimate of the steps that are left in the whole run."""

    def on_metrics(self, metrics: StepMetrics) -> None:
        """Receives the latest step's metrics now and then, since reading them waits for the device."""

    def on_cycle_end(self, finished: Progress) -> None:
        """Receives the progress of the cycle that ended. The trainer's own is already that of the next cycle."""


class Trainer:
    """Trains one model. It is given no hidden or test label, and validation labels only by recipes that select on them.

    Attributes:
      params: the model so far. With `ssl.average` it differs from the parameters in training: each cycle makes
        different errors, and their mean keeps fewer of them than the last cycle does.
      pseudo_labels: of the current cycle.
      progress: of the run.
    """

    def __init__(
        self,
        steps: DeviceSteps,
        partition: Partition,
        params: Params,
        *,
        seed: int,
        train: TrainSettings,
        ssl: SslSettings = SslSettings(enabled=False),
        val_labels: np.ndarray | None = None,
    ) -> None:
        self._steps, self._partition, self._val_labels = steps, partition, val_labels
        self._seed, self._train, self._ssl = seed, train, ssl
        self._algorithm = SSL_ALGORITHMS.get_class(ssl.rule)(ssl)
        pool_size = len(partition.unlabeled_rows)
        self._last_cycle = ssl.cycles if ssl.enabled and pool_size and self._algorithm.selects_pseudo_labels() else 0
        self.params, self.progress = params, Progress()
        self.pseudo_labels = PseudoLabelState.create_empty(pool_size, self._algorithm.create_extras(pool_size))
        self._state, self._dispatch_count = steps.create_train_state(params), 0
        self._best_params = params if val_labels is not None and train.keep_best else None

    def run(self, hooks: TrainerHooks = TrainerHooks()) -> Params:
        """Trains to the end, from wherever `restore_snapshot` left it, and returns the model's parameters."""
        if self._last_cycle:
            self._compile_every_bucket()
        while self.progress.cycle <= self._last_cycle:
            if self.progress.cycle > 0 and self.progress.step == 0:
                if (pseudo_labels := self._select_pseudo_labels()) is None:
                    break
                self.pseudo_labels, self._state = pseudo_labels, self._create_fresh_state()
            self._train_cycle(hooks)
            self.params = self._average_params(copy_to_host(self._state.params))
            finished = self.progress
            self.progress = Progress(cycle=finished.cycle + 1, total_steps=finished.total_steps)
            hooks.on_cycle_end(finished)
        return self.params

    def create_snapshot(self) -> Snapshot:
        """Copies the state of training to the host."""
        return Snapshot(copy_to_host(self._state), self.pseudo_labels, self._best_params)

    def restore_snapshot(self, params: Params, snapshot: Snapshot, progress: Progress) -> None:
        """Continues from a checkpoint's `params`, `snapshot` and `progress`."""
        self.params, self.progress, self.pseudo_labels = params, progress, snapshot.pseudo_labels
        self._state, self._best_params = replicate_tree(snapshot.train_state), snapshot.best_params

    def _select_pseudo_labels(self) -> PseudoLabelState | None:
        partition = self._partition
        context = CycleContext(
            cycle=self.progress.cycle,
            outputs=self._predict(partition.unlabeled_rows),
            labels=partition.labels,
            predict_labeled=lambda indices: self._predict(partition.labeled_rows[indices]),
        )
        state = self._algorithm.select_pseudo_labels(self.pseudo_labels, context)
        if state is None:
            return None
        self._check_pseudo_labels(state)
        # Rounded as a checkpoint rounds it, so that a resumed run is the same.
        return dataclasses.replace(state, averaging_weight=float(np.float32(state.averaging_weight)))

    def _check_pseudo_labels(self, state: PseudoLabelState) -> None:
        def describe_arrays(state: PseudoLabelState) -> dict[str, str]:
            arrays = {"labels": state.labels, "confidences": state.confidences, "cycles": state.cycles} | state.extras
            return {name: f"{np.asarray(array).dtype}{list(np.shape(array))}" for name, array in arrays.items()}

        prefix, class_count = f"select_pseudo_labels of ssl.rule={self._ssl.rule!r}", len(self._partition.glosses)
        if not isinstance(state, PseudoLabelState):
            raise SslrError(
                f"{prefix} returned a {type(state).__name__}, expected a PseudoLabelState or None. "
                "Return state.replace_labels(labels, confidences, context.cycle)."
            )
        actual, expected = describe_arrays(state), describe_arrays(self.pseudo_labels)
        for name in sorted(actual.keys() | expected.keys()):
            if actual.get(name) != expected.get(name):
                raise SslrError(
                    f"{prefix} returned {name} as {actual.get(name, 'absent')}, expected "
                    f"{expected.get(name, 'absent')}. Keep each array's shape and type, or the run cannot resume."
                )
        if len(invalid_labels := state.labels[(state.labels < NO_LABEL) | (state.labels >= class_count)]):
            raise SslrError(
                f"{prefix} returned the label {invalid_labels[0]}, expected a class below {class_count}, or NO_LABEL."
            )

    def _train_cycle(self, hooks: TrainerHooks) -> None:
        progress, sampler = self.progress, self._create_sampler()
        hooks.on_cycle_begin(sampler.step_count - progress.step + self._estimate_later_steps())
        val_labels = self._val_labels if sampler.uses_epochs else None
        while progress.step < sampler.step_count and not progress.early_stopping.should_stop(self._train.patience):
            end_step = min(progress.step + self._steps.steps_per_dispatch, sampler.step_count)
            if val_labels is not None:
                end_step = min(end_step, (progress.step // sampler.steps_per_epoch + 1) * sampler.steps_per_epoch)
            steps = [
                StepSpec(*sampler.sample_batch(step), compute_learning_rate(self._train, step, sampler.step_count))
                for step in range(progress.step, end_step)
            ]
            self._dispatch_count += 1
            is_report_due = self._dispatch_count % _DISPATCHES_PER_REPORT == 0
            self._state, metrics = self._steps.run_steps(self._state, steps, compute_gradient_norm=is_report_due)
            progress.step += len(steps)
            progress.total_steps += len(steps)
            if val_labels is not None and progress.step % sampler.steps_per_epoch == 0:
                val_logits = self._predict(self._partition.val_rows).logits
                if progress.early_stopping.record_epoch(val_logits, val_labels) and self._best_params is not None:
                    self._best_params = copy_to_host(self._state.params)
            if is_report_due:
                hooks.on_metrics(metrics)
        if self._best_params is not None and progress.early_stopping.best["epochs"]:
            self._state = self._steps.create_train_state(self._best_params)

    def _average_params(self, latest_params: Params) -> Params:
        """Returns the model after a cycle that ended with `latest_params`."""
        if self.progress.cycle == 0 or not self._ssl.average:
            return latest_params
        weight = self.pseudo_labels.averaging_weight / (self.progress.cycle + 1)
        return jax.tree.map(lambda mean, latest: mean + weight * (latest - mean), self.params, latest_params)

    def _create_sampler(self) -> Sampler:
        # An algorithm's loss also needs the clips that have no pseudo-label.
        is_used = self.pseudo_labels.is_selected | (self._steps.loss_algorithm is not None)
        return Sampler(
            self._steps.batcher,
            labeled=LabeledRows(self._partition.labeled_rows, self._partition.labels),
            pool=LabeledRows(self._partition.unlabeled_rows[is_used], self.pseudo_labels.labels[is_used]),
            seed=self._seed,
            cycle=self.progress.cycle,
            train=self._train,
            ssl=self._ssl,
        )

    def _estimate_later_steps(self) -> int:
        partition = self._partition
        mean_selected_count = (int(self.pseudo_labels.is_selected.sum()) + len(partition.unlabeled_rows)) // 2
        clip_count = len(partition.labeled_rows) + mean_selected_count
        steps_per_cycle = count_cycle_steps(self._train, self._ssl, 1, clip_count, len(partition.glosses))
        return (self._last_cycle - self.progress.cycle) * steps_per_cycle

    def _predict(self, rows: np.ndarray) -> ModelOutputs[np.ndarray]:
        return self._steps.predict(self._state.params, rows)

    def _create_fresh_state(self) -> TrainState:
        """Returns a state with the parameters in training and a new optimiser state."""
        return self._steps.create_train_state(copy_to_host(self._state.params))

    def _compile_every_bucket(self) -> None:
        """Compiles for clips of the pool that are longer than any labelled one, on a state that is then discarded."""
        batcher = self._steps.batcher
        rows = np.concatenate([self._partition.labeled_rows, self._partition.unlabeled_rows])
        _, first_indices = np.unique(np.searchsorted(batcher.buckets, batcher.frame_counts[rows]), return_index=True)
        seeds = np.zeros(self._train.batch_size, np.uint32)
        for row in rows[first_indices, None]:
            self._steps.run_steps(self._create_fresh_state(), [StepSpec(row, np.zeros(1), seeds, 0.0)])
            self._predict(row)
