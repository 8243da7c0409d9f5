"""Evaluation of a model on its run's held-out clips, or on another dataset."""

import dataclasses
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from sslr_jax.data import sources
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import compute_seen_mask
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.errors import SslrError
from sslr_jax.evaluation import metrics
from sslr_jax.evaluation.statistics import PairedDifference, compute_wilson_interval
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.settings import DataSettings
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.storage.results import Calibration, Scores, SplitScores
from sslr_jax.storage.run_data import load_run_data
from sslr_jax.storage.run_directory import RunDirectory, load_model


class DifferenceJson(TypedDict):
    """The model's top-1 minus the baseline's, and the bounds of its 95% interval."""

    mean: float
    low: float
    high: float


class SplitJson(Scores):
    """The scores of one split. `against` and `difference` are present only with a baseline model."""

    top1_interval: tuple[float, float]
    against: NotRequired[Scores | None]
    difference: NotRequired[DifferenceJson]


class EvaluationJson(TypedDict):
    """The schema of `sslr evaluate --json`. A split with no clips is None."""

    val: SplitJson | None
    test: SplitJson | None


@dataclasses.dataclass(frozen=True)
class SplitPredictions:
    """A model's predictions on one split. Each array holds one string per clip.

    Attributes:
      scores: the split's metrics.
      clip_names: the clips' names.
      glosses: the true glosses, in the model's spelling if it has them.
      signers: the clips' signers.
      predicted_glosses: the top-1 glosses; empty for a clip that the model cannot classify.
    """

    scores: Scores | None
    clip_names: np.ndarray
    glosses: np.ndarray
    signers: np.ndarray
    predicted_glosses: np.ndarray

    @property
    def is_correct(self) -> np.ndarray:
        """bool [clips]: whether the top-1 gloss is the true one."""
        return self.predicted_glosses == self.glosses


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_model`.

    Attributes:
      splits: the model's predictions on `val`, `test` or both.
      calibration: the calibration that is stored in the model.
      warnings: messages about what affects the scores, such as excluded clips.
      baseline_splits: the baseline model's predictions on the same clips; empty without a baseline.
    """

    splits: dict[str, SplitPredictions]
    calibration: Calibration | None
    warnings: list[str]
    baseline_splits: dict[str, SplitPredictions] = dataclasses.field(default_factory=dict)

    def get_scores(self) -> SplitScores:
        """Returns the model's scores by split."""
        return get_split_scores(self.splits)

    def compute_differences(self) -> dict[str, PairedDifference]:
        """Returns the model's top-1 minus the baseline's, by split."""
        return {split: self._compute_difference(split) for split in self.baseline_splits}

    def to_json(self) -> EvaluationJson:
        """Returns the output of `sslr evaluate --json`."""
        return {"val": self._encode_split("val"), "test": self._encode_split("test")}

    def _compute_difference(self, split: str) -> PairedDifference:
        differences = self.splits[split].is_correct.astype(float) - self.baseline_splits[split].is_correct
        return PairedDifference.from_clip_differences(differences[None])

    def _encode_split(self, split: str) -> SplitJson | None:
        if split not in self.splits or not (scores := self.splits[split].scores):
            return None
        record: SplitJson = {**scores, "top1_interval": compute_wilson_interval(scores["top1"], scores["clips"])}
        if self.baseline_splits:
            difference = self._compute_difference(split)
            record["against"] = self.baseline_splits[split].scores
            record["difference"] = {"mean": difference.mean, "low": difference.low, "high": difference.high}
        return record


def get_split_scores(splits: dict[str, SplitPredictions]) -> SplitScores:
    """Returns the scores of `splits`, with None for a missing split."""
    scores = {split: predictions.scores for split, predictions in splits.items()}
    return {"val": scores.get("val"), "test": scores.get("test")}


class _HeldOutData(NamedTuple):
    dataset: Dataset
    rows_by_split: dict[str, np.ndarray]
    warnings: list[str]


def evaluate_model(
    model_path: str,
    data_path: str | None = None,
    layout: str = "",
    label_options: LabelOptions = LabelOptions(),
    baseline_path: str | None = None,
) -> Evaluation:
    """Scores a model, and optionally a baseline model on the same clips. Clips that either trained on are excluded.

    Args:
      model_path: a model file, or a run directory, which is restored from its latest checkpoint.
      data_path: the dataset whose `val` and `test` rows are scored. If it has none, every labelled clip is a test
        clip. By default, the run's held-out clips are scored.
      layout: the array layout of `data_path`; by default, the model's.
      label_options: how the labels of `data_path` are read.
      baseline_path: the baseline's model file or run directory.

    Returns:
      The predictions and scores of each split that has clips.

    Raises:
      SslrError: there is no clip to score, a model cannot read most of the clips, or the two models need different
        image features.
    """
    paths = [model_path, baseline_path] if baseline_path else [model_path]
    models = [_load_latest_model(path) for path in paths]
    preprocessors = [model.network.preprocessor for model in models]
    reads_pixels = any(preprocessor.reads_pixels for preprocessor in preprocessors)
    if reads_pixels and preprocessors[0].settings != preprocessors[-1].settings:
        raise SslrError(
            f"Cannot compare {model_path} with {baseline_path}: one reads video frames, and their `input` settings "
            "differ. Evaluate each separately."
        )

    if data_path:
        dataset, rows_by_split, warnings = _load_dataset_splits(models[0], data_path, layout, label_options)
    else:
        dataset, rows_by_split, warnings = _load_run_splits(model_path)
    # A run's held-out splits already exclude its training clips.
    for path, model in list(zip(paths, models, strict=True))[0 if data_path else 1 :]:
        previous_count = sum(map(len, rows_by_split.values()))
        rows_by_split = {
            split: rows[~compute_seen_mask(dataset, rows, model.seen_clips)] for split, rows in rows_by_split.items()
        }
        if seen_count := previous_count - sum(map(len, rows_by_split.values())):
            subject = path if baseline_path else "The model"
            warnings.append(f"{subject} trained on {seen_count:,} of these clips; they are left out of the scores.")
    rows_by_split = {split: rows for split, rows in rows_by_split.items() if len(rows)}
    source = data_path or model_path
    if not rows_by_split:
        problem = f"{source} has no labelled held-out clip to score."
        raise SslrError(" ".join([problem, *dataset.notes, *warnings, "Pass another dataset with --data."]))

    predictions = []
    for path, model in zip(paths, models, strict=True):
        splits, model_warnings = _predict_splits(model, path, dataset, rows_by_split, source)
        predictions.append(splits)
        warnings += [f"{path}: {warning}" if baseline_path else warning for warning in model_warnings]
    return Evaluation(predictions[0], models[0].calibration, dataset.notes + warnings, *predictions[1:])


def _load_latest_model(path: str) -> ModelBundle:
    run = RunDirectory(path)
    return run.restore_model() if run.checkpoint_directory.exists() else load_model(path)


def _predict_splits(
    model: ModelBundle, model_path: str, dataset: Dataset, rows_by_split: dict[str, np.ndarray], source: str
) -> tuple[dict[str, SplitPredictions], list[str]]:
    """Returns the predictions by split, and warnings about them. `source` names the dataset in errors."""
    recognizer = Recognizer(model)
    recognizer.require_glosses()
    warnings = []
    run = RunDirectory(model_path)
    if run.has_started and run.read_results() is None:
        warnings.append("This run has not finished: these are the scores of its latest checkpoint.")
    scored_rows = np.concatenate(list(rows_by_split.values()))
    incompatibilities = np.array(
        model.network.preprocessor.find_incompatibilities(model.training_profile, dataset.clips)
    )
    if reasons := [reason for reason in incompatibilities[scored_rows] if reason]:
        if 2 * len(reasons) > len(scored_rows):
            raise SslrError(f"{model_path} cannot read a typical clip of {source}: {reasons[0]}")
        warnings.append(f"{len(reasons):,} clips count as wrong because, for example, {reasons[0]}")

    has_prediction = dataset.clips.has_hands & (incompatibilities == "")
    labels = dataset.encode_labels(model.glosses)
    vocabulary = np.array([*model.glosses, ""], object)  # the index -1 gives the empty string
    splits = {}
    for split, rows in rows_by_split.items():
        logits = recognizer.compute_outputs(dataset.clips, rows).logits
        top_k_classes = metrics.get_top_k_classes(logits, has_prediction[rows])
        true_glosses = np.where(labels[rows] >= 0, vocabulary[labels[rows]], dataset.gloss[rows])
        splits[split] = SplitPredictions(
            scores=metrics.compute_scores(top_k_classes, labels[rows], true_glosses),
            clip_names=dataset.name[rows],
            glosses=true_glosses,
            signers=dataset.signer[rows],
            predicted_glosses=vocabulary[np.where(has_prediction[rows], top_k_classes[:, 0], -1)],
        )
    return splits, warnings + dataset.describe_unseen_glosses(model.glosses, scored_rows)


def _load_run_splits(run_path: str) -> _HeldOutData:
    run = RunDirectory(run_path)
    remedy = "Name the clips to score with --data."
    if not run.has_started:
        raise SslrError(f"{run.path} is a model file, which holds no clips. {remedy}")
    dataset, partition = load_run_data(run, remedy)
    return _HeldOutData(dataset, {"val": partition.val_rows, "test": partition.test_rows}, list(partition.notes))


def _load_dataset_splits(model: ModelBundle, data_path: str, layout: str, label_options: LabelOptions) -> _HeldOutData:
    joined_sources = ",".join(sources.split_sources(data_path))
    settings = DataSettings(joined_sources, layout=layout or model.layout, **label_options._asdict())
    dataset = model.network.preprocessor.open_dataset(settings)
    is_labeled = dataset.gloss != ""
    has_held_out_rows = np.isin(dataset.split[is_labeled], ("val", "test")).any()
    row_splits = dataset.split if has_held_out_rows else np.full(len(dataset), "test")
    rows_by_split = {split: np.flatnonzero(is_labeled & (row_splits == split)) for split in ("val", "test")}
    return _HeldOutData(dataset, rows_by_split, [])
