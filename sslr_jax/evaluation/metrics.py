"""Classification metrics. The label -1 is a gloss outside the model's vocabulary, and is never predicted correctly."""

import numpy as np

from sslr_jax.inference.predictions import softmax
from sslr_jax.storage.results import Scores

NO_PREDICTION = -2  # the predicted class of a clip that the model cannot classify, such as one with no hand


def compute_cross_entropy(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean cross-entropy of `logits` [clips, classes] over the clips whose entry in `labels` is not -1."""
    is_known = labels >= 0
    likelihoods = softmax(logits[is_known].astype(np.float64))[np.arange(is_known.sum()), labels[is_known]]
    return float(-np.log(likelihoods + 1e-300).sum() / max(is_known.sum(), 1))


def get_top_k_classes(logits: np.ndarray, has_prediction: np.ndarray, k: int = 5) -> np.ndarray:
    """Ranks the classes of each clip.

    Args:
      logits: [clips, classes].
      has_prediction: bool [clips]. The row of a clip with False is filled with `NO_PREDICTION`.
      k: the maximum number of classes per clip.

    Returns:
      int [clips, min(k, classes)], in descending order of logit.
    """
    return np.where(has_prediction[:, None], np.argsort(-logits, 1, kind="stable")[:, :k], NO_PREDICTION)


def compute_macro_f1(predicted_classes: np.ndarray, true_classes: np.ndarray) -> float:
    """Returns the mean F1 over the classes in `predicted_classes` or `true_classes` [clips], as scikit-learn does."""
    classes, class_indices = np.unique(np.concatenate([predicted_classes, true_classes]), return_inverse=True)
    true_positives = np.bincount(class_indices[: len(true_classes)], predicted_classes == true_classes, len(classes))
    return float((2 * true_positives / np.bincount(class_indices))[classes != NO_PREDICTION].mean())


def compute_scores(top_k_classes: np.ndarray, labels: np.ndarray, glosses: np.ndarray) -> Scores | None:
    """Computes top-1 accuracy, top-5 accuracy and macro F1.

    Args:
      top_k_classes: int [clips, 5 or fewer], from `get_top_k_classes`.
      labels: int [clips], the true classes; -1 for a gloss outside the model's vocabulary.
      glosses: str [clips], the true glosses. Each distinct gloss with the label -1 is a separate class for macro F1.

    Returns:
      The scores, or None if there are no clips.
    """
    if not len(labels):
        return None
    gloss_indices = np.unique(glosses.astype(str), return_inverse=True)[1]
    true_classes = np.where(labels >= 0, labels, NO_PREDICTION - 1 - gloss_indices)
    return {
        "top1": float((top_k_classes[:, 0] == true_classes).mean()),
        "top5": float((top_k_classes == true_classes[:, None]).any(1).mean()),
        "macro_f1": compute_macro_f1(top_k_classes[:, 0], true_classes),
        "clips": len(labels),
    }
