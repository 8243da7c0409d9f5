"""Tracking validation scores epoch by epoch, as both papers do. Our own recipe never looks at them."""

import dataclasses

import numpy as np

from sslr_jax.evaluation import metrics
from sslr_jax.storage.results import BestEpochs


def _create_initial_record() -> BestEpochs:
    return {
        "top1": -1.0,
        "top1_epoch": 0,
        "macro_f1": -1.0,
        "macro_f1_epoch": 0,
        "loss": None,
        "loss_epoch": 0,
        "epochs": 0,
    }


@dataclasses.dataclass
class EarlyStopping:
    """The `best` validation scores of a cycle so far, in the form that checkpoints and `results.json` store."""

    best: BestEpochs = dataclasses.field(default_factory=_create_initial_record)

    def record_epoch(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        """Scores one more epoch from `logits` [clips, classes] and `labels` [clips].

        Returns:
          Whether its accuracy is the best so far. A tie goes to the earlier epoch.
        """
        best, predictions = self.best, logits.argmax(1)
        best["epochs"] = epoch = best["epochs"] + 1
        if (top1 := float((predictions == labels).mean())) > best["top1"]:
            best["top1"], best["top1_epoch"] = top1, epoch
        if (macro_f1 := metrics.compute_macro_f1(predictions, labels)) > best["macro_f1"]:
            best["macro_f1"], best["macro_f1_epoch"] = macro_f1, epoch
        loss = metrics.compute_cross_entropy(logits, labels)
        if best["loss"] is None or loss < best["loss"]:
            best["loss"], best["loss_epoch"] = loss, epoch
        return best["top1_epoch"] == epoch

    def should_stop(self, patience: int) -> bool:
        """Returns whether `patience` epochs have passed without a lower loss. A `patience` of 0 never stops."""
        return 0 < patience <= self.best["epochs"] - self.best["loss_epoch"]
