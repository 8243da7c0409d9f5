"""Errors and checks for the use of `SignClassifier` inside scikit-learn, which is an optional dependency."""

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import SslrError

# The modules whose estimators number the labels from 0 before they fit an inner estimator.
_ENCODING_MODULES = ("sklearn.calibration", "sklearn.ensemble", "sklearn.multiclass")


class NotFittedError(SslrError, ValueError, AttributeError):
    """Raised on use before `fit`. Like scikit-learn's, it is an `AttributeError`, so that `hasattr` works."""


def build_not_fitted_error(message: str) -> NotFittedError:
    """Builds an error with `message`. If scikit-learn is imported, it is also scikit-learn's `NotFittedError`."""
    sklearn_exceptions = sys.modules.get("sklearn.exceptions")
    return (_derive_error_type(sklearn_exceptions.NotFittedError) if sklearn_exceptions else NotFittedError)(message)


@functools.cache
def _derive_error_type(sklearn_type: type[Exception]) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, sklearn_type), {})


def is_missing_label(label: object) -> bool:
    """Returns whether `label` marks a clip with no label, as None, NaN, -1 and empty text do."""
    return label is None or label != label or normalize_label(str(label)) in ("", "-1", "-1.0")


def check_sklearn_callers() -> None:
    """Raises `SslrError` if a scikit-learn function on the call stack would treat the unlabelled clips as a class.

    Such a function encodes -1 as an ordinary class number before `fit` sees it, so no argument of `fit` shows the
    mistake. Its local `y` is still the user's when it reads the estimator's tags or calls `fit`.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("sklearn.model_selection", *_ENCODING_MODULES)) and "y" in frame.f_locals:
            labels = np.ravel(np.asarray(frame.f_locals["y"], object))
            is_unlabeled = np.array([is_missing_label(label) for label in labels], bool)
            if frame.f_locals["y"] is not None and is_unlabeled.any():
                _check_caller(module, frame.f_locals, is_unlabeled)


def _has_sklearn_metric(scoring: object) -> bool:
    """Returns whether `scoring` has a metric's name or a result of `make_scorer`. A custom scorer may skip clips."""
    if isinstance(scoring, dict | list | tuple | set):
        return any(map(_has_sklearn_metric, scoring.values() if isinstance(scoring, dict) else scoring))
    return isinstance(scoring, str) or hasattr(scoring, "_score_func")


def _can_test_unlabeled_clips(splitter: Any, is_unlabeled: np.ndarray) -> bool:
    """Returns whether the `cv` argument `splitter` can put a clip of `is_unlabeled` [clips] into a test fold."""
    if hasattr(splitter, "test_fold"):  # a PredefinedSplit
        splitter = list(splitter.split())
    folds = getattr(splitter, "cv", splitter)  # scikit-learn wraps a list of folds
    if isinstance(folds, list | tuple):
        return any(is_unlabeled[test_indices].any() for _, test_indices in folds)
    return not isinstance(folds, Iterator)  # an iterator is checked after scikit-learn converts it to a list


def _check_caller(module: str, variables: Mapping[str, Any], is_unlabeled: np.ndarray) -> None:
    """Checks a function of `module` with the local `variables`, whose `y` has no label where `is_unlabeled` [clips]."""
    from sklearn.utils.multiclass import type_of_target

    def get_argument(name: str) -> Any:
        return variables.get(name, getattr(variables.get("self"), name, None))

    if module.startswith(_ENCODING_MODULES) or variables.get("method") not in (None, "predict"):
        raise SslrError(
            "`y` marks some clips as unlabelled, and scikit-learn would encode that mark as one more class here. Pass "
            "only labelled clips, or use cross_val_score, or cross_val_predict with method='predict'. For "
            "probabilities, loop over a splitter's folds and call fit and predict_proba yourself."
        )
    if "cv" not in variables and not hasattr(variables.get("self"), "cv"):  # a helper that gets one fold
        return
    splitter = get_argument("cv")
    if _has_sklearn_metric(get_argument("scoring")) and _can_test_unlabeled_clips(splitter, is_unlabeled):
        raise SslrError(
            "`y` marks some clips as unlabelled, and scikit-learn's `scoring` would count them as mistakes. Leave out "
            "`scoring`, since SignClassifier.score skips them, or give `cv` as a list of folds that test on labelled "
            "clips."
        )
    if splitter is None or isinstance(splitter, int) or "Stratified" in type(splitter).__name__:
        try:
            type_of_target(variables["y"])
        except (TypeError, ValueError) as error:
            raise SslrError(
                "scikit-learn's stratified splitter cannot sort a `y` that holds None or NaN. Mark unlabelled clips "
                "with -1, or with '-1' among text labels, or pass a splitter such as cv=KFold(shuffle=True)."
            ) from error
