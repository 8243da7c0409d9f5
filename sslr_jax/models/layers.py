"""Layers that several models share, including those of plug-ins. `rng` is None outside training."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from sslr_jax.rng import Rng

Dtype = DTypeLike


def dropout(x: jax.Array, dropout_rate: float, rng: Rng | None, name: str) -> jax.Array:
    """Applies inverted dropout: sets entries to 0 at random, and scales the others by 1 / (1 - `dropout_rate`).

    Use it in place of `flax.linen.Dropout`, since training passes a model an `Rng` and no Flax RNG collection. A
    clip's mask depends only on that clip's seed and on `name`, so not on the batch size or the device count:

        hidden = dropout(nn.relu(nn.Dense(256)(x)), 0.1, rng, "hidden")

    Args:
      x: [clips, ...].
      dropout_rate: the probability of dropping an entry, in [0, 1). It must be a Python number, not a traced one.
      rng: the `rng` argument of the model, with one seed per clip. None, as in inference, disables dropout.
      name: the name of this call's random stream. Calls with the same `rng` and `name` draw the same mask, so give
        each a different name, or give each submodule its `derive_rng(rng, submodule_name)`.

    Returns:
      An array with the shape and dtype of `x`.
    """
    if rng is None or not dropout_rate:
        return x
    return jnp.where(rng.sample_bernoulli(name, dropout_rate, x.shape[1:]), 0, x * (1 / (1 - dropout_rate)))


def relu_dropout(x: jax.Array, dropout_rate: float, rng: Rng | None, name: str) -> jax.Array:
    """Applies ReLU and `dropout`, whose arguments it takes.

    The gradient derives both masks from the output, so neither is stored or sampled again.
    """
    output = jax.lax.stop_gradient(nn.relu(dropout(x, dropout_rate, rng, name)))
    return _attach_relu_gradient(x, output, 1.0 if rng is None else 1 / (1 - dropout_rate))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _attach_relu_gradient(x: jax.Array, output: jax.Array, slope: float) -> jax.Array:
    """Returns `output`, with a derivative in `x` of `slope` where `output` is positive and of 0 elsewhere."""
    return output


_attach_relu_gradient.defvjp(
    lambda x, output, slope: (output, output),
    lambda slope, output, gradient: (jnp.where(output > 0, slope * gradient, 0), None),
)


def derive_rng(rng: Rng | None, name: str) -> Rng | None:
    """Returns an independent stream of `rng` for the submodule `name`, or None if `rng` is None."""
    return None if rng is None else rng.fold_in(name)


def masked_softmax(scores: jax.Array, mask: jax.Array) -> jax.Array:
    """Applies softmax to the last axis of `scores` in float32, with a weight of 0 where `mask` is False."""
    return nn.softmax(jnp.where(mask, scores.astype(jnp.float32), -1e30)).astype(scores.dtype)


def _multiply_by_kernel(x: jax.Array, kernel: jax.Array, *, transpose: bool) -> jax.Array:
    # For a single row, a CPU's matrix product reads the kernel column by column, which takes ten times as long.
    if len(x) == 1:
        return ((x * kernel).sum(1) if transpose else (x.T * kernel).sum(0))[None]
    return x @ (kernel.T if transpose else kernel)


@jax.custom_vjp
def _matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _multiply_by_kernel(x, kernel, transpose=len(kernel) != x.shape[1])


def _compute_matmul_gradients(
    operands: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = operands
    is_input_first = len(kernel) == x.shape[1]
    narrow, wide = (x, gradient) if is_input_first else (gradient, x)
    input_gradient = _multiply_by_kernel(gradient, kernel, transpose=is_input_first)
    if len(x) == 1:
        return input_gradient, jnp.outer(narrow, wide)
    # The barrier keeps XLA from fusing the transpose into the product, which is faster on every device but a CPU.
    transposed = jax.lax.platform_dependent(narrow.T, cpu=jax.lax.optimization_barrier, default=lambda x: x)
    return input_gradient, transposed @ wide


_matmul.defvjp(lambda x, kernel: (_matmul(x, kernel), (x, kernel)), _compute_matmul_gradients)


class Linear(nn.Module):
    """A dense layer whose kernel has its smaller dimension first: [in, out], or [out, in] if out < in.

    The kernel's gradient needs one operand transposed, which is slow on a CPU. This layout makes it the smaller one.

    Attributes:
      features: the output width.
      dtype: the dtype of the computation. The parameters are float32.
      use_bias: whether to add a bias.
      kernel_init: the kernel's initialiser, which is called with the shape [in, out].
    """

    features: int
    dtype: Dtype
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Maps `x` [..., in] to [..., features]."""
        input_width = x.shape[-1]

        def initialize_kernel(key: jax.Array) -> jax.Array:
            kernel = self.kernel_init(key, (input_width, self.features), jnp.float32)
            return kernel.T if self.features < input_width else kernel

        kernel = self.param("kernel", initialize_kernel).astype(self.dtype)
        y = _matmul(x.reshape(-1, input_width).astype(self.dtype), kernel)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))[None].astype(self.dtype)
        return y.reshape(*x.shape[:-1], -1)
