"""The schema of a checkpoint's state and progress. These keys are stored, so they follow no Python name."""

from typing import Any, NamedTuple

import jax
import numpy as np

from sslr_jax.errors import SslrError
from sslr_jax.ssl.base import PseudoLabelState
from sslr_jax.storage.checkpoints import Checkpoint, CheckpointStore
from sslr_jax.storage.results import CycleReport
from sslr_jax.training.devices import TrainState
from sslr_jax.training.early_stopping import EarlyStopping
from sslr_jax.training.trainer import Progress, Snapshot, Trainer


class RunHistory(NamedTuple):
    """The `reports` of the finished cycles, and the `seconds` that the run has taken, over all resumes."""

    reports: list[CycleReport]
    seconds: float


def save_trainer(store: CheckpointStore, trainer: Trainer, history: RunHistory) -> None:
    """Saves a checkpoint of `trainer` and `history` in `store`, unless a parameter is not finite."""
    progress, snapshot = trainer.progress, trainer.create_snapshot()
    check_finite(snapshot.train_state.params, progress)
    # Until the first cycle ends, the parameters in training are the only model.
    params = trainer.params if progress.cycle else snapshot.train_state.params
    record = {
        "cycle": progress.cycle,
        "step": progress.step,
        "total_steps": progress.total_steps,
        "best": dict(progress.early_stopping.best),
        "seconds": history.seconds,
        "reports": [dict(report) for report in history.reports],  # a copy, since it is written in the background
    }
    store.save(Checkpoint(params, _encode_snapshot(snapshot), record))


def restore_trainer(store: CheckpointStore, trainer: Trainer) -> RunHistory | None:
    """Puts `trainer` where the latest checkpoint in `store` left it. Returns None if there is no checkpoint."""
    checkpoint = store.restore(trainer.params, _encode_snapshot(trainer.create_snapshot()))
    if checkpoint is None:
        return None
    record = checkpoint.progress
    progress = Progress(record["cycle"], record["step"], record["total_steps"], EarlyStopping(record["best"]))
    trainer.restore_snapshot(checkpoint.params, _decode_snapshot(checkpoint.state), progress)
    return RunHistory(record["reports"], record["seconds"])


def check_finite(tree: object, progress: Progress) -> None:
    """Raises `SslrError`, which names the step of `progress`, if an array of `tree` holds NaN or infinity."""
    if not all(np.isfinite(np.sum(leaf)) for leaf in jax.tree.leaves(tree)):
        raise SslrError(
            f"The loss is not finite by step {progress.step} of cycle {progress.cycle}. The last good checkpoint is "
            "kept. Lower train.learning_rate, or look for extreme coordinates with `sslr inspect`."
        )


def _encode_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    train_state, pseudo_labels = snapshot.train_state, snapshot.pseudo_labels
    state = {
        "train.weights": train_state.params,
        "train.optimizer": train_state.optimizer_state,
        "train.step_state": train_state.step_state,
        "pool.label": pseudo_labels.labels,
        "pool.confidence": pseudo_labels.confidences,
        "pool.cycle": pseudo_labels.cycles,
        "pool.screening.trust": np.array(pseudo_labels.averaging_weight, np.float32),
        "best_weights": snapshot.best_params,
    }
    if conflicts := [name for name in pseudo_labels.extras if f"pool.{name}" in state]:
        raise SslrError(f"create_extras returned the key {conflicts[0]!r}, which checkpoints use. Rename it.")
    return state | {"pool": {name: np.asarray(array) for name, array in pseudo_labels.extras.items()}}


def _decode_snapshot(state: dict[str, Any]) -> Snapshot:
    return Snapshot(
        train_state=TrainState(state["train.weights"], state["train.optimizer"], state["train.step_state"]),
        pseudo_labels=PseudoLabelState(
            labels=state["pool.label"],
            confidences=state["pool.confidence"],
            cycles=state["pool.cycle"],
            averaging_weight=float(state["pool.screening.trust"]),
            extras=state["pool"],
        ),
        best_params=state["best_weights"],
    )
