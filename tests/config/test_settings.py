import json
import pickle

import pytest

from sslr_jax import Settings, SslrError, load_settings, train
from tests.helpers import TINY_SETTINGS

FROM_SOURCE = {"init.checkpoint": "source"}


def get_fine_tuning_values(settings):
    return settings.train.learning_rate, settings.train.label_smoothing, settings.model.logit_scale


def test_fine_tuning_defaults_apply_only_with_a_whole_source():
    settings = load_settings("custom", FROM_SOURCE)
    assert get_fine_tuning_values(settings) == (2e-3, 0, 10)
    for changes in ({"init.checkpoint": ""}, {"init.gentle": False}, {"init.parts": "shape"}):
        assert get_fine_tuning_values(settings.updated(changes)) == (6e-3, 0.2, 16)


@pytest.mark.parametrize("learning_rate", [6e-3, 0.02])
def test_explicit_value_overrides_automatic_default_even_if_it_is_the_fixed_one(tmp_path, learning_rate):
    (tmp_path / "mine.py").write_text(f"""
from sslr_jax.config import default_config

def get_config():
    config = default_config()
    config.train.learning_rate = {learning_rate}
    config.model.update(logit_scale=config.model.logit_scale)
    return config
""")
    assert get_fine_tuning_values(load_settings(tmp_path / "mine.py", FROM_SOURCE)) == (learning_rate, 0, 16)
    settings = Settings().updated({"train.learning_rate": learning_rate}).updated(FROM_SOURCE)
    assert get_fine_tuning_values(settings) == (learning_rate, 0, 10)


def test_run_records_resolved_values(tiny_run, tmp_path):
    overrides = {"init.checkpoint": tiny_run, "train.label_smoothing": 0.2, "model.logit_scale": 16, "ssl.cycles": 0}
    train(TINY_SETTINGS.updated(overrides), tmp_path)
    config = json.loads((tmp_path / "run.json").read_text())["config"]
    assert config["train"]["learning_rate"] == 2e-3
    assert config["train"]["label_smoothing"] == 0.2


def test_spoter_head_count_follows_the_input():
    settings = Settings().updated({"model.kind": "spoter", "input.kind": "spoter"})
    assert [settings.updated({"input.kind": kind}).model.heads for kind in ("spoter", "raw", "signing")] == [9, 6, 7]
    with pytest.raises(SslrError, match="expected a divisor of the input's width, 108"):
        settings.updated({"model.heads": 8})


def test_builtin_options_read_as_attributes_whichever_algorithm_is_selected():
    settings = Settings().updated({"ssl.rule": "algorithm1", "ssl.quota": "3"})
    assert settings.ssl.quota == 3
    assert settings.augment.noise == 0.01
    assert Settings() == Settings().updated({})
    assert pickle.loads(pickle.dumps(settings)) == settings


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("seed", "-1", "a whole number of 0 or more"),
        ("seed", str(2**63), "a whole number of at most 18 digits"),
        ("train.batch_size", "1.5", "a whole number above 0"),
        ("train.effort", "nan", "a number above 0"),
        ("augment.probability", "2", "a number from 0 to 1"),
        ("ssl.screen", "maybe", "True or False"),
        ("data.split", "all", "one of auto, given, random, signer, none"),
        ("data.glosses", 3, "a list, or items joined by commas"),
    ],
)
def test_invalid_value_is_named_with_what_was_expected(name, value, expected):
    with pytest.raises(SslrError) as error:
        Settings().updated({name: value})
    assert str(error.value) == f"{name} is {value!r}, expected {expected}."
