"""The path that a GPU or TPU takes, run on the CPU. `benchmarks/accelerator.py` checks a real one."""

import re

import jax
import numpy as np
import pytest

from sslr_jax import load_settings
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import compute_max_difference
from sslr_jax.training import devices
from sslr_jax.training.devices import DeviceSteps, StepSpec, copy_to_host
from tests.helpers import NO_AUGMENTATION, TINY_SETTINGS

SETTINGS = TINY_SETTINGS.updated(NO_AUGMENTATION | {"augment.operations": "noise"})  # which needs each clip's seed
STEPS = [
    StepSpec(np.arange(index, 60, 5), np.arange(index, 60, 5) // 15, np.uint32(np.arange(15) + index), 1e-3 * index)
    for index in range(1, 5)
]


def create_steps(settings):
    batcher = settings.create_preprocessor().create_batcher(open_dataset(TINY_SETTINGS.data.path).clips)
    return DeviceSteps(settings.create_network(4), batcher, settings.train)


@pytest.fixture(scope="module")
def single_step_results():
    """The initial parameters, and the parameters, metrics and logits after one dispatch for each of `STEPS`."""
    steps = create_steps(SETTINGS)
    initial_params = steps.init_params(0)
    state = steps.create_train_state(initial_params)
    for step in STEPS:
        state, metrics = steps.run_steps(state, [step], compute_gradient_norm=True)
    return initial_params, *copy_to_host((state.params, metrics)), steps.predict(state.params, STEPS[0].rows).logits


@pytest.mark.slow
@pytest.mark.parametrize("max_resident_bytes", [1 << 30, 0])
def test_dispatch_of_many_steps_equals_single_steps_with_no_transfer(
    single_step_results, monkeypatch, max_resident_bytes
):
    initial_params, expected_params, expected_metrics, expected_logits = single_step_results
    monkeypatch.setattr(devices, "is_accelerated", lambda: True)
    monkeypatch.setattr(devices, "_MAX_RESIDENT_BYTES", max_resident_bytes)
    steps = create_steps(SETTINGS)
    state, _ = steps.run_steps(steps.create_train_state(initial_params), STEPS[:1])
    dispatch = steps.build_dispatch(STEPS[1:], compute_gradient_norm=True)
    assert (dispatch.clips.rows is not None) == bool(max_resident_bytes)
    with jax.transfer_guard("disallow_explicit"):
        state, metrics = steps.run_dispatch(state, dispatch)
    assert compute_max_difference(copy_to_host(state.params), expected_params) < 1e-4
    np.testing.assert_allclose(copy_to_host(metrics), expected_metrics, rtol=1e-3)
    assert copy_to_host(metrics.gradient_norm) > 0
    np.testing.assert_allclose(steps.predict(state.params, STEPS[0].rows).logits, expected_logits, atol=1e-2)


@pytest.mark.parametrize("config", ["wlasl", "wlasl:paper", "iconicity:paper"])
def test_step_lowers_for_cuda_and_tpu_with_true_float32(config, monkeypatch):
    monkeypatch.setattr(devices, "is_accelerated", lambda: True)
    overrides = {"model.precision": "float32"} if config == "wlasl" else {}  # the papers' models have it by default
    overrides |= {"model.depth": 1, "model.hidden": 24, "train.batch_size": 15}
    steps = create_steps(load_settings(config, overrides))
    clips = steps.batcher.gather_batch(np.zeros(1, int), 8)
    shapes = jax.eval_shape(steps.network.init_params, jax.random.key(0), clips)
    state = steps.create_train_state(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
    dispatch = steps.build_dispatch(STEPS[:1], compute_gradient_norm=True)
    exported = jax.export.export(steps.run_dispatch, platforms=["cuda", "tpu"])(state, dispatch)
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
