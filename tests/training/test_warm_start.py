import logging

import jax
import pytest

from sslr_jax import Recognizer, SslrError, train
from sslr_jax.data.sources import synthetic
from sslr_jax.storage.run_directory import load_model
from sslr_jax.testing import compute_max_difference, load_run_params, write_table
from sslr_jax.training.warm_start import transfer_params
from tests.helpers import NO_AUGMENTATION, TINY_SETTINGS, write_dataset

GLOSSES = [f"sign-{index}" for index in range(4)]


@pytest.mark.parametrize(
    ("parts", "expected_parts"), [("", {"shape", "place"}), ("place", {"place"}), ("head,shape", {"head", "shape"})]
)
def test_transfer_params_takes_only_the_named_parts(tiny_run, parts, expected_parts):
    source = load_model(tiny_run)
    random_params = jax.tree.map(lambda leaf: leaf + 1, source.params)
    init = TINY_SETTINGS.updated({"init.checkpoint": tiny_run, "init.parts": parts}).init
    initial = transfer_params(random_params, TINY_SETTINGS.create_network(4), GLOSSES, init, source)
    for part, params in initial.params.items():
        assert compute_max_difference(params, (source.params if part in expected_parts else random_params)[part]) == 0


@pytest.mark.slow
def test_frozen_part_stays_fixed_in_every_cycle_and_seen_clips_are_not_scored(tiny_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "sslr_jax")
    overrides = {
        "init": {"checkpoint": tiny_run, "frozen": "shape"},
        "data": {"path": "synthetic:5x15", "split": "random"},
    }
    results = train(TINY_SETTINGS.updated(overrides | NO_AUGMENTATION), tmp_path)
    source_params, params = load_run_params(tiny_run), load_run_params(tmp_path)
    assert results["cycles"]
    assert compute_max_difference(source_params["shape"], params["shape"]) == 0
    assert compute_max_difference(source_params["place"], params["place"]) > 0
    assert "transferred: place, shape; new: head; frozen: shape" in caplog.text
    assert f"source run trained on {20 - results['val']['clips'] - results['test']['clips']} held-out" in caplog.text


@pytest.mark.slow
def test_contrast_trains_a_source_without_any_label(tmp_path):
    manifest = write_table(tmp_path / "m.csv", [row[:1] for row in write_dataset(tmp_path, "abcdef", take_count=3)])
    settings = TINY_SETTINGS.updated({"data.path": manifest, "data.split": "none", "ssl.rule": "contrast"})

    def compute_similarity_between_signs(step_count):
        assert train(settings.updated({"train.steps": step_count}), tmp_path / str(step_count))["cycles"] == []
        clips = [synthetic.generate_clip(sign, 0) for sign in range(6)]
        embeddings = Recognizer.load(tmp_path / str(step_count)).embed(clips)
        return (embeddings @ embeddings.T).mean()

    assert compute_similarity_between_signs(60) < compute_similarity_between_signs(1) - 0.3
    with pytest.raises(SslrError, match="saw no label"):
        Recognizer.load(tmp_path / "60").predict(synthetic.generate_clip(0, 0))
    target_settings = TINY_SETTINGS.updated({"init.checkpoint": tmp_path / "60", "init.gentle": False})
    assert train(target_settings, tmp_path / "target")["test"]["top1"] > 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.width": 30}, r"its model\.width is 24, not 30"),
        ({"model.kind": "mlp_gru", "input.kind": "raw"}, r"its model\.kind is signnet, and this run's is mlp_gru"),
        ({"init.parts": "head", "data.num_classes": 3}, "its head is for other glosses"),
        ({"init.frozen": "encoder"}, "this model's parts: head, place, shape"),
        ({"init.checkpoint": "nowhere"}, "nowhere is not a run directory"),
    ],
)
def test_incompatible_checkpoint_is_refused_with_the_difference(tiny_run, tmp_path, overrides, message):
    with pytest.raises(SslrError, match=message):
        train(TINY_SETTINGS.updated({"init.checkpoint": tiny_run, "train.mirror_pairs": ""} | overrides), tmp_path)
    assert not list(tmp_path.iterdir())
