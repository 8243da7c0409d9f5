import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax.settings import TrainSettings
from sslr_jax.testing import compute_max_difference
from sslr_jax.training.early_stopping import EarlyStopping
from sslr_jax.training.muon import create_muon
from sslr_jax.training.optimizers import compute_learning_rate


def test_learning_rate_equals_optax_warmup_cosine_at_step_midpoints():
    settings = TrainSettings(learning_rate=0.5, warm_up=0.1)
    expected = optax.warmup_cosine_decay_schedule(0, 0.5, warmup_steps=20, decay_steps=200)(np.arange(200) + 0.5)
    np.testing.assert_allclose([compute_learning_rate(settings, step, 200) for step in range(200)], expected, atol=1e-6)


@given(st.integers(1, 300), st.floats(0, 0.9))
def test_learning_rate_is_positive_and_has_one_peak(step_count, warm_up):
    settings = TrainSettings(learning_rate=1.0, warm_up=warm_up)
    rates = np.array([compute_learning_rate(settings, step, step_count) for step in range(step_count)])
    assert ((rates > 0) & (rates <= 1)).all()
    assert (np.diff(np.sign(np.diff(rates))) <= 0).all()


def test_learning_rate_is_constant_without_a_schedule():
    settings = TrainSettings(learning_rate=0.5, schedule="constant")
    assert {compute_learning_rate(settings, step, 10) for step in range(10)} == {0.5}


@pytest.mark.parametrize("one_stack", [False, True])
def test_muon_has_the_updates_and_state_of_optax(one_stack):
    rng, shapes = np.random.default_rng(0), {"a": (4, 9), "b": (9, 4), "c": (6, 6), "d": (7, 2), "bias": (5,)}
    params, *gradients = (
        {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()} for _ in range(3)
    )

    def compute_last_update(optimizer):
        state, update = optimizer.init(params), jax.jit(optimizer.update)
        for gradient in gradients:
            updates, state = update(gradient, state, params)
        return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path((updates, state))}

    expected = compute_last_update(optax.contrib.muon(1.0, weight_decay=0.1, adam_weight_decay=0.1, consistent_rms=0.2))
    assert compute_max_difference(compute_last_update(create_muon(0.2, 0.1, one_stack=one_stack)), expected) < 1e-4


def test_early_stopping_prefers_the_earlier_epoch_and_stops_by_the_loss():
    stopping, labels = EarlyStopping(), np.array([0, 1])
    improved = [stopping.record_epoch(margin * np.eye(2), labels) for margin in (-1.0, 1.0, 3.0, 2.0)]
    assert improved == [True, True, False, False]
    assert stopping.best["top1_epoch"] == stopping.best["macro_f1_epoch"] == 2
    assert stopping.best["loss_epoch"] == 3
    assert [stopping.should_stop(patience) for patience in (1, 2, 0)] == [True, False, False]
