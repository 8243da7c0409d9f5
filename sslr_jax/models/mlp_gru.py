"""The MLP-GRU of "The Influence of Iconicity in Transfer Learning for Sign Language Recognition".

The names of submodules and parameters are stored keys.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from sslr_jax.models.layers import Dtype
from sslr_jax.rng import Rng

type _Arrays = tuple[jax.Array, ...]
type _ArrayPair = tuple[jax.Array, jax.Array]


def _create_pytorch_initializer(fan_in: int) -> nn.initializers.Initializer:
    """Returns PyTorch's default initialiser, which is uniform within ±1 / sqrt(`fan_in`)."""

    def initialize(
        key: jax.Array, shape: Sequence[int], dtype: Dtype = jnp.float32, out_sharding: object = None
    ) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return initialize


def _create_dense(features: int, fan_in: int, dtype: Dtype, name: str) -> nn.Dense:
    initializer = _create_pytorch_initializer(fan_in)
    return nn.Dense(features, dtype=dtype, kernel_init=initializer, bias_init=initializer, name=name)


def _update_state(
    state: jax.Array, input_projection: jax.Array, state_projection: jax.Array, is_valid: jax.Array
) -> jax.Array:
    """Applies PyTorch's GRU equations, given both projections [clips, 3 × hidden]. Padding leaves `state` unchanged."""
    input_reset, input_update, input_candidate = jnp.split(input_projection, 3, 1)
    state_reset, state_update, state_candidate = jnp.split(state_projection, 3, 1)
    candidate = jnp.tanh(input_candidate + nn.sigmoid(input_reset + state_reset) * state_candidate)
    next_state = candidate + nn.sigmoid(input_update + state_update) * (state - candidate)
    return jnp.where(is_valid[:, None], next_state, state)


def _multiply_by_kernel(x: jax.Array, kernel: jax.Array, transposed_kernel: jax.Array) -> jax.Array:
    """Returns `x @ kernel`. A CPU repacks the right operand of every product, so there `x` goes on the right."""
    barrier = jax.lax.optimization_barrier
    return jax.lax.platform_dependent(
        cpu=lambda: barrier(transposed_kernel @ barrier(x.T)).T, default=lambda: x @ kernel
    )


def _run_forward_pass(
    kernel: jax.Array, bias: jax.Array, inputs: jax.Array, frame_mask: jax.Array
) -> tuple[jax.Array, _Arrays]:
    """Returns the final state and the residuals for the backward pass. `inputs` and `frame_mask` are time-major."""
    transposed_kernel = kernel.T

    def step_forward(state: jax.Array, frame: _ArrayPair) -> tuple[jax.Array, _ArrayPair]:
        input_projection, is_valid = frame
        state_projection = _multiply_by_kernel(state.astype(kernel.dtype), kernel, transposed_kernel) + bias[None]
        return _update_state(state, input_projection, state_projection, is_valid), (state, state_projection)

    history: _ArrayPair
    final_state, history = jax.lax.scan(step_forward, jnp.zeros((inputs.shape[1], len(kernel))), (inputs, frame_mask))
    return final_state, (kernel, *history, inputs, frame_mask)


def _run_backward_pass(residuals: _Arrays, final_gradient: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, None]:
    """Computes the kernel's gradient as one large product. Automatic differentiation would accumulate it per step."""
    kernel, states, state_projections, inputs, frame_mask = residuals
    transposed_kernel = kernel.T

    def step_backward(gradient: jax.Array, frame: _Arrays) -> tuple[jax.Array, _ArrayPair]:
        *operands, is_valid = frame
        _, compute_vjp = jax.vjp(functools.partial(_update_state, is_valid=is_valid), *operands)
        state_gradient, input_gradient, projection_gradient = compute_vjp(gradient)
        state_gradient += _multiply_by_kernel(projection_gradient, transposed_kernel, kernel)
        return state_gradient, (input_gradient, projection_gradient)

    gradients: _ArrayPair
    frames = (states, inputs, state_projections, frame_mask)
    _, gradients = jax.lax.scan(step_backward, final_gradient, frames, reverse=True)
    input_gradients, projection_gradients = gradients
    kernel_gradient = jnp.einsum("tbh,tbg->hg", states.astype(kernel.dtype), projection_gradients)
    return kernel_gradient, projection_gradients.sum((0, 1)), input_gradients, None


@jax.custom_vjp
def _compute_final_state(kernel: jax.Array, bias: jax.Array, inputs: jax.Array, frame_mask: jax.Array) -> jax.Array:
    return _run_forward_pass(kernel, bias, inputs, frame_mask)[0]


_compute_final_state.defvjp(_run_forward_pass, _run_backward_pass)


class Gru(nn.Module):
    """A single-layer GRU with PyTorch's equations and initialisation."""

    hidden_width: int
    dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, frame_mask: jax.Array) -> jax.Array:
        """Returns the state [clips, hidden] after the last frame of `x` [clips, frames, width] in `frame_mask`."""
        initializer = _create_pytorch_initializer(self.hidden_width)
        kernel = self.param("state_kernel", initializer, (self.hidden_width, 3 * self.hidden_width))
        bias = self.param("state_bias", initializer, (3 * self.hidden_width,))
        # All frames are projected in one product, outside the scan.
        inputs = _create_dense(3 * self.hidden_width, self.hidden_width, self.dtype, "input")(x.swapaxes(0, 1))
        return _compute_final_state(kernel.astype(self.dtype), bias.astype(self.dtype), inputs, frame_mask.T)


class MlpGru(nn.Module):
    """A per-frame MLP, a GRU and a linear classifier.

    Attributes:
      class_count: the number of glosses.
      width: the MLP's width. With 0 there is no MLP, and the GRU reads the input, such as ResNet features, directly.
      hidden_width: the width of the GRU's state.
      dtype: the dtype of the matrix products. Embeddings and logits are float32.
    """

    class_count: int
    width: int = 512
    hidden_width: int = 1024
    dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, frame_mask: jax.Array, rng: Rng | None = None) -> tuple[jax.Array, jax.Array]:
        """Classifies a batch of clips.

        Args:
          x: the features [clips, frames, values].
          frame_mask: bool [clips, frames], False for padding.
          rng: unused, since the model has no dropout.

        Returns:
          The logits [1, clips, classes] and the embeddings [clips, hidden_width].
        """
        if self.width:
            x = nn.relu(_create_dense(self.width, x.shape[-1], self.dtype, "mlp")(x))
        embeddings = Gru(self.hidden_width, self.dtype, name="gru")(x, frame_mask)
        return _create_dense(self.class_count, self.hidden_width, jnp.float32, "head")(embeddings)[None], embeddings
