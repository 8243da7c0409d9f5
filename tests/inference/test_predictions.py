import json

from sslr_jax import Prediction, Sign
from sslr_jax.inference.predictions import GlossProbability


def test_prediction_to_json_keeps_schema():
    ranking = (GlossProbability("book", 0.75), GlossProbability("go", 0.25))
    prediction = Prediction("a.pose", "ok", ranking, familiarity=0.5, span=(3, 9), examples=("book.mp4", None))
    assert json.dumps(prediction.to_json()) == (
        '{"path": "a.pose", "status": "ok", "predictions": [{"gloss": "book", "probability": 0.75, "example": '
        '"book.mp4"}, {"gloss": "go", "probability": 0.25}], "familiarity": 0.5, "span": [3, 9], "example": "book.mp4"}'
    )


def test_prediction_to_json_omits_empty_optional_fields():
    record = Prediction(None, "error", message="Bad clip.").to_json()
    assert record == {"path": None, "status": "error", "predictions": [], "message": "Bad clip."}


def test_sign_to_json_keeps_schema():
    assert json.dumps(Sign("a.mp4", 1.0, 1.5, "ok", "book", 0.75).to_json()) == (
        '{"path": "a.mp4", "start": 1.0, "end": 1.5, "status": "ok", "gloss": "book", "score": 0.75}'
    )
