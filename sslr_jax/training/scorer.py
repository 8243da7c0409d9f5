"""The record of a run: its scores, calibration and tables."""

import functools

import numpy as np

from sslr_jax.data.dataset import Dataset
from sslr_jax.data.splits import Partition
from sslr_jax.data.tables import encode_csv
from sslr_jax.evaluation import metrics
from sslr_jax.inference import open_set
from sslr_jax.inference.calibration import fit_calibration
from sslr_jax.inference.segment_selection import compute_segment_outputs
from sslr_jax.network import Params
from sslr_jax.ssl.base import PseudoLabelState
from sslr_jax.storage.results import Calibration, CycleReport, UnknownRule
from sslr_jax.training.devices import DeviceSteps, replicate_tree
from sslr_jax.training.trainer import Progress


class Scorer:
    """Holds the true labels, hidden ones included, and uses them for the record alone.

    Attributes:
      labels: int [clips], the class of each row of the dataset.
    """

    def __init__(self, steps: DeviceSteps, dataset: Dataset, partition: Partition) -> None:
        self._steps, self._dataset, self._partition = steps, dataset, partition
        self.labels = dataset.encode_labels(partition.glosses)
        self._held_out_rows = np.concatenate([partition.val_rows, partition.test_rows])

    def calibrate_model(self, params: Params) -> tuple[Calibration | None, UnknownRule | None]:
        """Fits the temperature and the rule for unknown signs of the model with `params`."""
        partition = self._partition
        if not partition.glosses:
            return None, None
        val_logits, val_labels = self._compute_logits(params, partition.val_rows), self.labels[partition.val_rows]
        labeled_logits = self._compute_logits(params, open_set.subsample_rows(partition.labeled_rows))
        unknown_rule = open_set.tune_threshold(open_set.fit_unknown_rule(labeled_logits), val_logits, val_labels)
        return fit_calibration(val_logits, val_labels), unknown_rule

    def build_report(self, params: Params, pseudo_labels: PseudoLabelState, finished: Progress) -> CycleReport:
        """Scores the `params` and the `pseudo_labels` of the cycle that ended at `finished`."""
        partition, glosses, rows = self._partition, self._dataset.gloss, self._held_out_rows
        is_checkable = pseudo_labels.is_selected & (glosses[partition.unlabeled_rows] != "")
        is_correct = (pseudo_labels.labels == self.labels[partition.unlabeled_rows])[is_checkable]
        top_k = metrics.get_top_k_classes(self._compute_logits(params, rows), self._dataset.clips.has_hands[rows])
        val_top_k, test_top_k = np.split(top_k, [len(partition.val_rows)])
        report: CycleReport = {
            "cycle": finished.cycle,
            "steps": finished.step,
            "adopted": int(pseudo_labels.is_selected.sum()),
            "trust": pseudo_labels.averaging_weight,
            "precision": float(is_correct.mean()) if len(is_correct) else None,
            "val": metrics.compute_scores(val_top_k, self.labels[partition.val_rows], glosses[partition.val_rows]),
            "test": metrics.compute_scores(test_top_k, self.labels[partition.test_rows], glosses[partition.test_rows]),
            "answers": top_k[:, 0].tolist(),
        }
        if finished.early_stopping.best["epochs"]:
            report["best_epochs"] = finished.early_stopping.best
        return report

    def encode_answer_table(self, supervised_classes: list[int], final_classes: list[int]) -> bytes:
        """Returns `answers.csv`: each held-out clip's gloss and two reports' `answers`, for paired comparisons."""
        rows, gloss_by_class = self._held_out_rows, dict(enumerate(self._partition.glosses))
        splits = ["val"] * len(self._partition.val_rows) + ["test"] * len(self._partition.test_rows)
        true_glosses = (gloss_by_class.get(self.labels[row], self._dataset.gloss[row]) for row in rows)
        predicted_glosses = (
            [gloss_by_class.get(label, "") for label in classes] for classes in (supervised_classes, final_classes)
        )
        table = zip(self._dataset.name[rows], splits, true_glosses, *predicted_glosses, strict=True)
        return encode_csv(("path", "split", "gloss", "supervised", "final"), table)

    def encode_pseudo_label_table(self, state: PseudoLabelState) -> bytes:
        """Returns `pseudo_labels.csv`, with a row for each clip that has a pseudo-label in `state`."""
        names, glosses = self._dataset.name[self._partition.unlabeled_rows], self._partition.glosses
        table = (
            (names[index], glosses[state.labels[index]], round(float(state.confidences[index]), 4), state.cycles[index])
            for index in np.flatnonzero(state.is_selected)
        )
        return encode_csv(("path", "gloss", "confidence", "cycle"), table)

    def _compute_logits(self, params: Params, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, len(self._partition.glosses) or 1))
        predict_rows = functools.partial(self._steps.predict, replicate_tree(params))
        return compute_segment_outputs(self._steps.batcher.segments, rows, predict_rows).get_selected_outputs().logits
