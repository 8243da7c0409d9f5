import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

from sslr_jax import SslrError
from sslr_jax.export.translator.interpreter import translate_to_onnx

INDEX_PAIRS = np.array([[2, 0], [1, 1]])
CONVOLUTION = nn.Conv(4, (2,), strides=2, padding=[(2, 1)], kernel_dilation=2, feature_group_count=2)
KERNEL = np.arange(8, dtype=np.float32).reshape(2, 1, 4)
FUNCTIONS = {
    "cumulative extrema": lambda x: jax.lax.cummax(x) + jax.lax.cummin(x, reverse=True),
    "negative slices": lambda x: x[1:, ::-1, 0] - x[:-1, 1:2, 1] + x[-1, :, 1][None],
    "out-of-bounds indices": lambda x: x[(9 * x[:, 0]).astype(int)],
    "two indexed axes": lambda x: x[:, INDEX_PAIRS, 1].sum(1) + x[:, [0, 2], [1, 0]],
    "indices per row": lambda x: jnp.take_along_axis(x, (x > 0).astype(int), 1),
    "broadcasts": lambda x: jnp.where(x[..., :1] > 0, x, x[:, :1]) * jnp.ones_like(x) + x.shape[0],
    "booleans": lambda x: jnp.where(x > 0, x > 1, x < -1).any(1),
    "reverse scan": lambda x: jax.lax.scan(lambda carry, row: (carry / 2 + row, carry), x[0], x, reverse=True)[1],
    "cond": lambda x: jax.lax.cond(x[0, 0, 0] > 0, jnp.tanh, jnp.abs, x),
    "scatter-add": lambda x: jnp.zeros(4).at[(x[:, 0, 0] > 0).astype(int)].add(x[:, 1, 1]),
    "convolution": lambda x: CONVOLUTION.apply({"params": {"kernel": KERNEL, "bias": KERNEL[0, 0]}}, x),
    "einsum": lambda x: jnp.einsum("abc,dac->da", jnp.stack([x[0], x[1]]), jnp.stack([x[0, :2], x[1, 1:]])),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_translate_to_onnx_matches_jax_at_any_frame_count(function):
    shape = jax.export.symbolic_shape("frames, 3, 2")

    def pad_and_apply(x):
        return function(jnp.pad(x, ((0, 2), (0, 0), (0, 0)), constant_values=0.5))

    model = translate_to_onnx(pad_and_apply, {"x": jax.ShapeDtypeStruct(shape, np.float32)}, ["y"])
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for frame_count in (1, 700):
        x = np.random.default_rng(frame_count).normal(size=(frame_count, 3, 2)).astype(np.float32)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], jax.jit(pad_and_apply)(x), rtol=1e-4, atol=1e-4)


def test_translate_to_onnx_names_an_unsupported_operation():
    with pytest.raises(SslrError, match="JAX operation 'lgamma'"):
        translate_to_onnx(jax.lax.lgamma, {"x": jax.ShapeDtypeStruct((2,), np.float32)}, ["y"])
