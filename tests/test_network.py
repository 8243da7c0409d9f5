import functools

import jax
import numpy as np
import pytest

from sslr_jax import Clip, load_settings
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.sources import synthetic
from sslr_jax.models.layers import Linear
from tests.helpers import TINY_SETTINGS

RECIPES = {
    "ours": TINY_SETTINGS,
    "sslr": load_settings("wlasl:paper", {"model.depth": 1, "model.hidden": 16}),
    "mlp-gru": load_settings("iconicity:paper", {"model.width": 16, "model.hidden": 16}),
}
CLIP = synthetic.generate_clip(1, 0)


def build_batch(recipe, clips, padded_length):
    batcher = RECIPES[recipe].create_preprocessor().create_batcher(ClipSet.from_clips(clips))
    return batcher.gather_batch(np.arange(len(clips)), padded_length)


@functools.cache
def init_params(recipe):
    network = RECIPES[recipe].create_network(5)
    return jax.jit(network.init_params)(jax.random.key(0, impl="rbg"), build_batch(recipe, [CLIP], 32))


def compute_logits(recipe, precision, clips, padded_length):
    network = RECIPES[recipe].updated({"model.precision": precision}).create_network(5)
    return np.asarray(jax.jit(network.predict)(init_params(recipe), build_batch(recipe, clips, padded_length)).logits)


@pytest.mark.parametrize("recipe", RECIPES)
def test_predict_ignores_padding_but_not_frame_order(recipe):
    reversed_clip = Clip(CLIP.points[::-1], CLIP.mask[::-1], CLIP.size)
    unpadded = compute_logits(recipe, "float32", [CLIP], len(CLIP))
    padded = compute_logits(recipe, "float32", [CLIP, reversed_clip], 48)
    np.testing.assert_allclose(padded[0], unpadded[0], atol=2e-5)
    assert np.abs(padded[1] - padded[0]).max() > 2e-4


@pytest.mark.parametrize("recipe", RECIPES)
def test_predict_in_bfloat16_stays_close_and_returns_float32(recipe):
    full, reduced = (compute_logits(recipe, precision, [CLIP], len(CLIP)) for precision in ("float32", "bfloat16"))
    assert reduced.dtype == np.float32
    assert 0 < np.abs(full - reduced).max() < 0.05 * np.abs(full).max()


def test_paper_model_has_the_parameter_count_of_the_reference():
    network = load_settings("wlasl:paper").create_network(100)
    shapes = jax.eval_shape(network.init_params, jax.random.key(0), build_batch("sslr", [CLIP], 32))
    unused_table_and_one_position, key_biases = 5_400 + 108, 6 * 108
    positions, value_projections = 256 * 108, 6 * 2 * (108 * 108 + 108)  # which the text has and the reference lacks
    expected = 5_922_772 - unused_table_and_one_position - key_biases + positions + value_projections
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == expected


@pytest.mark.parametrize("row_count", [1, 3])
@pytest.mark.parametrize("output_width", [4, 6, 9])
def test_linear_has_the_values_and_gradients_of_a_plain_product(row_count, output_width):
    layer, rng = Linear(output_width, np.float32, use_bias=False), np.random.default_rng(0)
    x = rng.random((row_count, 6), np.float32)
    kernel = rng.random(jax.eval_shape(layer.init, jax.random.key(0), x)["params"]["kernel"].shape, np.float32) - 0.5

    def compute_value_and_gradients(multiply):
        return jax.jit(jax.value_and_grad(lambda *operands: jax.numpy.sin(multiply(*operands)).sum(), (0, 1)))(
            x, kernel
        )

    actual = compute_value_and_gradients(lambda x, kernel: layer.apply({"params": {"kernel": kernel}}, x))
    expected = compute_value_and_gradients(lambda x, kernel: x @ (kernel.T if output_width < 6 else kernel))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), actual, expected)
