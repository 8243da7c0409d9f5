import numpy as np
import pytest

from sslr_jax import Recognizer, SslrError, train
from sslr_jax.data.sources import synthetic
from sslr_jax.synthesis.corruptions import corrupt_clips, mirror_clip
from sslr_jax.testing import write_clip
from sslr_jax.training.job import TrainingJob
from tests.helpers import TINY_SETTINGS

GLOSSES = {1: "right", 2: "other", 3: "another"}  # by synthetic sign; the first is one-handed


def generate_takes(sign, takes, *, mirrored=False):
    clips = [synthetic.generate_clip(sign, take) for take in takes]
    return corrupt_clips(clips, mirror_clip) if mirrored else clips


def write_data_and_get_settings(directory, clips_by_gloss):
    for gloss, clips in clips_by_gloss.items():
        for index, clip in enumerate(clips):
            write_clip(clip, directory / gloss / str(index))
    overrides = {"data.path": directory, "data.labeled_fraction": 1, "data.split": "none", "train.steps": 200}
    return TINY_SETTINGS.updated(overrides)


@pytest.mark.slow
def test_mirror_pair_is_found_and_distinguished_while_other_signs_stay_either_handed(tmp_path, caplog):
    clips_by_gloss = {gloss: generate_takes(sign, range(12)) for sign, gloss in GLOSSES.items()}
    clips_by_gloss["left"] = generate_takes(1, range(12, 24), mirrored=True)
    train(write_data_and_get_settings(tmp_path / "data", clips_by_gloss), tmp_path / "run")
    assert "mirror each other: left/right." in caplog.text
    recognizer = Recognizer.load(tmp_path / "run/model.safetensors")

    def compute_accuracy(sign, gloss, *, mirrored):
        predictions = recognizer.predict(generate_takes(sign, range(30, 50), mirrored=mirrored))
        return np.mean([prediction.predictions[0].gloss == gloss for prediction in predictions])

    assert compute_accuracy(1, "right", mirrored=False) >= 0.9
    assert compute_accuracy(1, "left", mirrored=True) >= 0.9
    assert compute_accuracy(2, "other", mirrored=True) >= 0.9


def test_left_handed_takes_make_no_pair_and_pairs_can_be_named(tmp_path):
    clips_by_gloss = {
        gloss: generate_takes(sign, range(8)) + generate_takes(sign, range(8, 11), mirrored=True)
        for sign, gloss in GLOSSES.items()
    }
    settings = write_data_and_get_settings(tmp_path, clips_by_gloss)

    def resolve_pairs(setting):
        return TrainingJob(settings.updated({"train.mirror_pairs": setting})).steps.network.mirror_pairs

    assert resolve_pairs("auto") == ()
    assert resolve_pairs("Other/right") == ((1, 2),)
    with pytest.raises(SslrError, match="holds 'other/wrong'"):
        resolve_pairs("other/wrong")
