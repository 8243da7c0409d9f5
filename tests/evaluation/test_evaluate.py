import json

import numpy as np

from sslr_jax.evaluation.evaluate import Evaluation, SplitPredictions

SCORE_KEYS = ["top1", "top5", "macro_f1", "clips"]


def make_predictions(predicted_glosses):
    glosses = np.array(list("abcd"))
    predicted_glosses = np.array(list(predicted_glosses))
    scores = {"top1": float((glosses == predicted_glosses).mean()), "top5": 1.0, "macro_f1": 0.5, "clips": 4}
    return SplitPredictions(scores, glosses, glosses, glosses, predicted_glosses)


def test_to_json_has_null_for_missing_split():
    record = Evaluation({"test": make_predictions("abcd")}, None, []).to_json()
    assert list(record) == ["val", "test"]
    assert record["val"] is None
    assert list(record["test"]) == [*SCORE_KEYS, "top1_interval"]


def test_to_json_adds_baseline_scores_and_difference():
    evaluation = Evaluation({"test": make_predictions("abcd")}, None, [], {"test": make_predictions("abca")})
    record = json.loads(json.dumps(evaluation.to_json()))["test"]
    assert list(record) == [*SCORE_KEYS, "top1_interval", "against", "difference"]
    assert record["against"]["top1"] == 0.75
    assert list(record["difference"]) == ["mean", "low", "high"]
    assert record["difference"]["mean"] == 0.25
