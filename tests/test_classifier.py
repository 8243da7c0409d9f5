import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)

import sslr_jax
from sslr_jax import Clip, Recognizer, SignClassifier, SslrError, classifier, load_settings, train
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import compute_max_difference, convert_to_array, write_table
from tests.helpers import NO_AUGMENTATION, TINY_OVERRIDES, TINY_SETTINGS

SMALL_OVERRIDES = {name: value for name, value in TINY_OVERRIDES.items() if not name.startswith("data.")}
SMALL_OVERRIDES |= NO_AUGMENTATION | {"augment.operations": "noise", "train.mirror_pairs": ""}
X = [convert_to_array(synthetic.generate_clip(index % 3, index), "75") for index in range(24)]
Y = np.array([2, 10, 1] * 8)  # as text, these would sort in another order
Y_PARTLY_LABELED = np.where(np.arange(24) < 12, Y, -1)
Y_WITH_NONE = [None if label < 0 else str(label) for label in Y_PARTLY_LABELED]


@pytest.fixture(scope="module")
def fitted_model():
    return SignClassifier(settings=SMALL_OVERRIDES).fit(X, Y_PARTLY_LABELED)


def test_fit_gives_same_params_as_train_on_files(fitted_model, tmp_path):
    for index, clip in enumerate(X):
        np.save(tmp_path / f"{index}.npy", clip)
    rows = [(f"{index}.npy", label if index < 12 else "", "train") for index, label in enumerate(Y)]
    write_table(tmp_path / "manifest.csv", [("path", "label", "split"), *rows])
    train(load_settings("custom", SMALL_OVERRIDES | {"data.path": tmp_path / "manifest.csv"}), tmp_path / "run")
    fitted_model.save(tmp_path / "fitted.safetensors")
    classifier_model, trained_model = (Recognizer.load(tmp_path / name).model for name in ("fitted.safetensors", "run"))
    assert compute_max_difference(classifier_model.params, trained_model.params) == 0
    assert classifier_model.glosses == trained_model.glosses
    assert classifier_model.unknown_rule == trained_model.unknown_rule


def test_predictions_use_given_labels_in_sorted_order(fitted_model):
    probabilities = fitted_model.predict_proba([*X[:6], np.zeros((9, 75, 3))])
    assert fitted_model.classes_.tolist() == [1, 2, 10]
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(probabilities[-1], 1 / 3)
    assert fitted_model.predict(X[:6]).tolist() == fitted_model.classes_[probabilities[:6].argmax(1)].tolist()
    accuracy = np.mean(fitted_model.predict(X[:12]) == Y[:12])
    assert accuracy > 0.6
    assert fitted_model.score(X, [*Y[:12], *[None] * 12]) == accuracy
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted_model)).predict(X[:2]), fitted_model.predict(X[:2]))


@pytest.mark.slow
def test_cross_val_score_works_and_writes_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = SignClassifier().set_params(settings=SMALL_OVERRIDES)
    assert is_classifier(model)
    assert clone(model).get_params() == model.get_params()
    clip_array = np.stack([clip[np.linspace(0, len(clip) - 1, 30).astype(int)].reshape(30, -1) for clip in X])
    labels, signers = np.array(["b", "a", "c"] * 8), np.arange(24) // 12
    scores = cross_val_score(model, clip_array, labels, groups=signers, cv=LeaveOneGroupOut(), error_score="raise")
    assert scores.shape == (2,)
    assert scores.mean() > 0.5
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: cross_val_predict(model, X, Y_PARTLY_LABELED, method="predict_proba"), "one more class"),
        (lambda model: CalibratedClassifierCV(model, cv=2).fit(X, Y_PARTLY_LABELED), "one more class"),
        (lambda model: cross_val_score(model, X, Y_PARTLY_LABELED, scoring="accuracy"), "count them as mistakes"),
        (lambda model: cross_validate(model, X, Y_PARTLY_LABELED, scoring={"a": make_scorer(f1_score)}), "as mistakes"),
        (lambda model: cross_val_score(model, X, Y_PARTLY_LABELED, scoring="f1", cv=KFold(2).split(X)), "as mistakes"),
        (lambda model: cross_val_score(model, X, Y_WITH_NONE), "cannot sort"),
        (lambda model: GridSearchCV(model, {}).fit(X, Y_WITH_NONE), "cannot sort"),
    ],
)
def test_sklearn_call_raises_when_it_would_misread_unlabeled_clips(call, message):
    with pytest.raises(SslrError, match=message):
        call(SignClassifier())


@pytest.mark.parametrize(
    ("labels", "splitter"), [(Y_PARTLY_LABELED, 2), (Y_WITH_NONE, KFold(2, shuffle=True, random_state=0))]
)
def test_cross_validation_keeps_unlabeled_clips_in_pool(labels, splitter, fitted_model, monkeypatch):
    glosses_by_fold = []

    def record_glosses(_, dataset):
        glosses_by_fold.append(set(dataset.gloss))
        return fitted_model.model_

    monkeypatch.setattr(classifier, "train_in_memory", record_glosses)
    assert len(cross_val_predict(SignClassifier(), X, labels, cv=splitter)) == len(X)
    assert np.isfinite(cross_val_score(SignClassifier(), X, labels, cv=splitter, error_score="raise")).all()
    assert glosses_by_fold == [{"", "1", "2", "10"}] * 4


def test_named_scorer_works_with_folds_that_test_on_labeled_clips(fitted_model, monkeypatch):
    monkeypatch.setattr(classifier, "train_in_memory", lambda *_: fitted_model.model_)
    search = GridSearchCV(SignClassifier(), {}, scoring="accuracy", cv=[(np.arange(6, 24), np.arange(6))])
    assert search.fit(X, Y_PARTLY_LABELED).best_score_ == fitted_model.score(X[:6], Y[:6])


def test_predict_raises_sklearn_not_fitted_error_before_fit():
    with pytest.raises(NotFittedError, match="Call fit"):
        SignClassifier().predict(X)


def test_score_weights_each_clip(fitted_model):
    first_prediction, second_prediction = fitted_model.predict(X[:2])
    labels = [first_prediction, 1 if second_prediction != 1 else 2, None]  # correct, wrong, unlabelled
    assert fitted_model.score(X[:3], labels, sample_weight=[3, 1, 100]) == 0.75


# Each key is a regular expression that the call's error message must match.
INVALID_CALLS = {
    "one per clip of `X`": lambda model: model.score(X, Y, sample_weight=[1]),
    "SignClassifier\\(\\).fit": lambda _: train(X, Y),
    "Give the directory": lambda _: train(TINY_SETTINGS, None),
    "config's name": lambda _: sslr_jax.load_settings({"seed": 1}),
    "dict such as {'data": lambda _: sslr_jax.load_settings("custom", "seed=1"),
    "dict such as {'seed": lambda _: TINY_SETTINGS.updated("seed"),
    "path of a keypoint file": lambda _: sslr_jax.read_clip(X[0]),
    "dict of its levels": lambda _: sslr_jax.Study("A", {"Seeds": [1, 2]}),
    "Recognizer.load": lambda _: Recognizer("base"),
    "path of a run directory": lambda _: Recognizer.load(None),
    "familiarity of 0": lambda _: Recognizer.load("base", threshold="high"),
    "glosses per clip": lambda model: model.recognizer_.predict(X[0], top=0),
    "array of points": lambda model: model.recognizer_.predict(Clip([[0]], [[True]])),
    "candidates per gloss": lambda model: model.recognizer_.spot(X[0], candidates="all"),
    "frames per second": lambda model: model.recognizer_.spot(X[0], fps="30"),
    "width and height": lambda model: model.recognizer_.stream(size="big"),
    "time in seconds": lambda model: model.recognizer_.stream().push(None, "now"),
    "name of a file": lambda model: model.save(None),
    "Call fit": lambda _: SignClassifier().predict(X),
    "is one clip": lambda model: model.predict(X[0]),
    "has 23 labels": lambda _: SignClassifier().fit(X, Y[1:]),
    "at least two": lambda _: SignClassifier().fit(X, [None] * 24),
    "one spelling": lambda _: SignClassifier().fit(X[:3], ["Book", "book", "hat"]),
    r"X\[1\].* fits no layout": lambda _: SignClassifier().fit([X[0], np.ones((9, 7))], ["a", "b"]),
    "no parameter seed": lambda _: SignClassifier().set_params(seed=1),
}


@pytest.mark.parametrize("message_pattern", INVALID_CALLS)
def test_public_function_names_remedy_for_invalid_argument(message_pattern, fitted_model):
    with pytest.raises(SslrError, match=message_pattern):
        INVALID_CALLS[message_pattern](fitted_model)
