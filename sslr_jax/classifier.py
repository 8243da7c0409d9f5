"""An estimator with scikit-learn's interface, for clips in memory. It does not need scikit-learn to be installed."""

import contextlib
import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from sslr_jax.config import load_settings
from sslr_jax.config.resolved import Settings
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.errors import SslrError, check_type
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.loading.clip_sources import ClipSource, is_single_clip
from sslr_jax.loading.memory_dataset import build_memory_dataset
from sslr_jax.segmentation.cutting import create_recording_segmenter
from sslr_jax.sklearn_support import build_not_fitted_error, check_sklearn_callers, is_missing_label
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.training.run import train_in_memory

_CLIPS_HINT = "Give a list of clips, or an array [clips, frames, points, 2 to 4] or [clips, frames, values]."
_LABELS_HINT = "Give one label per clip, as text or a number. None or -1 marks a clip with no label."


@dataclasses.dataclass(eq=False)
class SignClassifier:
    """A classifier of isolated signs, which also learns from unlabelled clips.

    In every method, `X` is a list of clips, or one array [clips, frames, points, 2 to 4] or [clips, frames, values].
    `y` has one label per clip, as text or a number, where None or -1 marks a clip with no label.

    Attributes:
      init: the model to start from: the word `base`, a model file or a run directory.
      config: the recipe, as `--config` takes it.
      settings: overrides of the recipe by dotted name, such as `{"train.effort": 2}`.
      layout: the layout of arrays for which it cannot be detected.
      fps: the frame rate of clips that do not state one. By default 25 is assumed.
      landmarker: MediaPipe's model file, for videos. By default it is downloaded on first use.
      random_state: the seed. By default it is the config's.
      classes_: after `fit`, the sorted labels.
    """

    _: dataclasses.KW_ONLY
    init: str | os.PathLike[str] | None = None
    config: str = "custom"
    settings: Mapping[str, object] | None = None
    layout: str = ""
    fps: float | None = None
    landmarker: str | None = None
    random_state: int | None = None

    _fitted_fps = 0.0  # `data.fps` as `fit` resolved it; an annotation would make it a parameter

    def fit(self, X: Iterable[ClipSource], y: Iterable[Any]) -> Self:
        """Trains on every clip of `X`, and returns `self`. The clips with no label in `y` receive pseudo-labels.

        Raises:
          SslrError: if a clip cannot be read, or if `y` has the wrong length or fewer than two distinct labels.
        """
        check_sklearn_callers()
        sources, settings = _parse_clips(X), self._resolve_settings()
        labels, glosses = _parse_labels(y, len(sources))
        label_by_gloss = _map_glosses_to_labels(glosses, labels)
        self._fitted_fps = settings.data.fps
        read_options = self._build_read_options(settings.data.layout)
        segmenter = create_recording_segmenter(settings.data.cut_seconds)
        dataset = build_memory_dataset(sources, glosses, read_options, segmenter)
        self.model_: ModelBundle = train_in_memory(settings, dataset)
        vars(self).pop("recognizer_", None)
        column_labels = [label_by_gloss[normalize_label(gloss)] for gloss in self.recognizer_.glosses]
        self.classes_, self._columns = np.unique(column_labels, return_index=True)
        return self

    def predict_proba(self, X: Iterable[ClipSource]) -> np.ndarray:
        """Returns probabilities [clips, classes], ordered as `classes_`. They are uniform for a clip with no hand.

        Raises:
          SslrError: if a clip of `X` cannot be read, or is incompatible with the training clips.
        """
        recognizer, sources = self.recognizer_, _parse_clips(X)
        dataset = build_memory_dataset(sources, [""] * len(sources), self._build_read_options(self.model_.layout), None)
        clips = dataset.clips
        problems = self.model_.network.preprocessor.find_incompatibilities(self.model_.training_profile, clips)
        for name, problem, has_hands in zip(dataset.name, problems, clips.has_hands, strict=True):
            if problem and has_hands:
                raise SslrError(f"{name}: {problem}")
        logits = recognizer.compute_outputs(clips, np.arange(len(clips))).logits.astype(np.float64)
        return recognizer.decoder.compute_probabilities(np.where(clips.has_hands[:, None], logits, 0))[:, self._columns]

    def predict(self, X: Iterable[ClipSource]) -> np.ndarray:
        """Returns one of `classes_` for each clip of `X`. `recognizer_.predict` can also report an unknown sign."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def score(self, X: Iterable[ClipSource], y: Iterable[Any], sample_weight: Iterable[float] | None = None) -> float:
        """Returns the accuracy on the clips of `X` that have a label in `y`, weighted by `sample_weight` [clips].

        Raises:
          SslrError: if no clip has both a label and a positive weight.
        """
        sources = _parse_clips(X)
        _, glosses = _parse_labels(y, len(sources))
        weights = _parse_weights(sample_weight, len(sources))
        if not (rows := [row for row, gloss in enumerate(glosses) if gloss and weights[row]]):
            raise SslrError(f"`y` holds no label to score, or none with a `sample_weight` above 0. {_LABELS_HINT}")
        predicted_glosses = [normalize_label(str(label)) for label in self.predict([sources[row] for row in rows])]
        true_glosses = [normalize_label(glosses[row]) for row in rows]
        return float(np.average(np.equal(predicted_glosses, true_glosses), weights=weights[rows]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file `path`, such as `mine.safetensors`, which every command and `Recognizer.load` take."""
        self.recognizer_.save(path)

    @functools.cached_property
    def recognizer_(self) -> Recognizer:
        """The fitted model as a `Recognizer`."""
        if not self.__sklearn_is_fitted__():
            raise build_not_fitted_error("This SignClassifier has not been trained. Call fit(X, y) first.")
        return Recognizer(self.model_, self._build_read_options(self.model_.layout))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the constructor's parameters by name. `deep` has no effect, since none of them is an estimator."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Sets the constructor's parameters that `params` names, and returns `self`."""
        if unknown_names := params.keys() - self.get_params().keys():
            raise SslrError(
                f"SignClassifier has no parameter {min(unknown_names)}, expected one of {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # only scikit-learn calls this method

        check_sklearn_callers()
        input_tags = utils.InputTags(two_d_array=False, three_d_array=True, allow_nan=True)
        return utils.Tags(
            "classifier", utils.TargetTags(required=True), None, utils.ClassifierTags(), input_tags=input_tags
        )

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state to pickle for scikit-learn's worker processes, without the compiled programs."""
        return {name: value for name, value in vars(self).items() if name != "recognizer_"}

    def _build_read_options(self, layout: str) -> ReadOptions:
        return ReadOptions(layout, self.landmarker).with_fps(self._fitted_fps or None)

    def _resolve_settings(self) -> Settings:
        """Loads `config`, with the overrides of `settings` and then those of the other parameters."""
        check_type("settings", self.settings, (Mapping, type(None)), "Give a dict such as {'train.effort': 2}.")
        check_type("init", self.init, (str, os.PathLike, type(None)), "Give 'base', a model file or a run directory.")
        parameter_overrides = {
            "init.checkpoint": self.init and os.fspath(self.init),
            "data.layout": self.layout,
            "data.fps": self.fps,
            "seed": self.random_state,
        }
        overrides = {"data.split": "none", **(self.settings or {}), "data.path": "X"}
        overrides |= {name: value for name, value in parameter_overrides.items() if value not in (None, "")}
        settings = load_settings(self.config, overrides)
        if settings.create_preprocessor().reads_pixels:
            raise SslrError(
                f"`config` is {self.config!r}, which reads pixels, and SignClassifier needs keypoints. "
                "Train it with `sslr train`."
            )
        return settings


def _parse_weights(sample_weight: Iterable[float] | None, clip_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(clip_count)
    with contextlib.suppress(TypeError, ValueError):
        weights = np.array(list(sample_weight), float)
        if weights.shape == (clip_count,) and np.isfinite(weights).all() and weights.min() >= 0:
            return weights
    raise SslrError(f"`sample_weight` must hold {clip_count:,} finite numbers of 0 or more, one per clip of `X`.")


def _parse_clips(X: Any) -> list[ClipSource]:
    check_type("X", X, Iterable, _CLIPS_HINT)
    if isinstance(X, Mapping) or hasattr(X, "columns") or is_single_clip(X):
        raise SslrError(f"`X` is one clip, path or table, expected a collection of clips. {_CLIPS_HINT}")
    if not (sources := list(X)):
        raise SslrError(f"`X` is empty. {_CLIPS_HINT}")
    return sources


def _parse_labels(y: Any, clip_count: int) -> tuple[list[Any], list[str]]:
    """Returns the labels of `y` as given, and as glosses. The gloss of an unlabelled clip is empty."""
    check_type("y", y, Iterable, _LABELS_HINT)
    labels = list(np.ravel(y) if isinstance(y, np.ndarray) and y.shape[1:] == (1,) else y)
    if len(labels) != clip_count or isinstance(y, str):
        raise SslrError(f"`X` has {clip_count:,} clips, and `y` has {len(labels):,} labels. {_LABELS_HINT}")
    for label in labels:
        check_type("y", label, (str, numbers.Real, np.bool_, type(None)), _LABELS_HINT)
    return labels, ["" if is_missing_label(label) else str(label) for label in labels]


def _map_glosses_to_labels(glosses: list[str], labels: list[Any]) -> dict[str, Any]:
    """Returns the user's label for each gloss, keyed by `normalize_label(gloss)`."""
    label_by_gloss: dict[str, Any] = {}
    for gloss, label in zip(glosses, labels, strict=True):
        if gloss and (first_label := label_by_gloss.setdefault(normalize_label(gloss), label)) != label:
            raise SslrError(
                f"`y` has the labels {first_label!r} and {label!r}, which would be one gloss. "
                "Give them one spelling, or two names."
            )
    if len(label_by_gloss) < 2:
        raise SslrError(
            f"`y` has {len(label_by_gloss)} distinct labels, and training needs at least two. {_LABELS_HINT}"
        )
    return label_by_gloss
