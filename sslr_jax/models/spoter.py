"""SPOTER (Boháček and Hrúz, 2022), the backbone of SSLR: a post-norm transformer that decodes one class query.

The names of submodules and parameters are stored keys, and those given to `dropout` determine the random numbers.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.models.layers import Dtype, Linear, derive_rng, dropout, masked_softmax, relu_dropout
from sslr_jax.rng import Rng

_XAVIER = nn.initializers.xavier_uniform()
# PyTorch initialises the query, key and value projections as one matrix that is three times as wide.
_XAVIER_QKV = nn.initializers.variance_scaling(0.5, "fan_avg", "uniform")


def _create_layer_norm(name: str, dtype: Dtype) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, dtype=dtype, name=name)


class _TransformerModule(nn.Module):
    """The options and the sublayers that the encoder and the decoder share."""

    head_count: int
    hidden_width: int
    dropout_rate: float
    dtype: Dtype

    def add_residual(self, name: str, x: jax.Array, branch: jax.Array, rng: Rng | None) -> jax.Array:
        """Projects `branch` to the width of `x`, adds it to `x` with dropout, and normalises the sum."""
        output = Linear(x.shape[-1], self.dtype, name=f"{name}_out", kernel_init=_XAVIER)(branch)
        return _create_layer_norm(f"{name}_norm", self.dtype)(x + dropout(output, self.dropout_rate, rng, name))

    def apply_mlp(self, x: jax.Array, rng: Rng | None) -> jax.Array:
        """Applies the feed-forward sublayer to `x` [..., width]."""
        hidden = Linear(self.hidden_width, self.dtype, name="mlp_in", kernel_init=_XAVIER)(x)
        return self.add_residual("mlp", x, relu_dropout(hidden, self.dropout_rate, rng, "hidden"), rng)


class EncoderBlock(_TransformerModule):
    """PyTorch's `TransformerEncoderLayer`."""

    @nn.compact
    def __call__(self, x: jax.Array, frame_mask: jax.Array, rng: Rng | None) -> jax.Array:
        """Maps `x` [clips, frames, width] to the same shape. `frame_mask` is bool [clips, frames]."""
        clip_count, frame_count, width = x.shape
        projected = Linear(3 * width, self.dtype, name="qkv", kernel_init=_XAVIER_QKV)(x)
        query, key, value = projected.reshape(clip_count, frame_count, 3, self.head_count, -1).transpose(2, 0, 3, 1, 4)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        attention = dropout(masked_softmax(scores, frame_mask[:, None, None]), self.dropout_rate, rng, "weights")
        attended = (attention @ value).swapaxes(1, 2).reshape(x.shape)
        return self.apply_mlp(self.add_residual("attention", x, attended, rng), rng)


class DecoderBlock(_TransformerModule):
    """PyTorch's `TransformerDecoderLayer` for a single query.

    Self-attention over one element reduces to its value projection. Cross-attention projects no frame: the query is
    multiplied by the transposed key matrix, and the value matrix is applied after the frames are averaged. A key bias
    would shift all scores equally, so there is none.
    """

    @nn.compact
    def __call__(self, x: jax.Array, memory: jax.Array, frame_mask: jax.Array, rng: Rng | None) -> jax.Array:
        """Updates the query `x` [clips, width] from `memory` [clips, frames, width], masked by `frame_mask`."""
        width = x.shape[-1]
        x = self.add_residual("self", x, Linear(width, self.dtype, name="self_value", kernel_init=_XAVIER_QKV)(x), rng)

        def split_heads(array: jax.Array) -> jax.Array:
            return array.reshape(len(array), self.head_count, -1).astype(self.dtype)

        query = split_heads(Linear(width, self.dtype, name="query", kernel_init=_XAVIER_QKV)(x))
        key, value = (split_heads(self.param(name, _XAVIER_QKV, (width, width))) for name in ("key", "value"))
        value_bias = split_heads(self.param("value_bias", nn.initializers.zeros, (1, width)))
        projected_query = jnp.einsum("bhd,whd->bhw", query * query.shape[-1] ** -0.5, key)
        attention = masked_softmax(jnp.einsum("bhw,btw->bht", projected_query, memory), frame_mask[:, None])
        attention = dropout(attention, self.dropout_rate, rng, "weights")
        attended = jnp.einsum("bhw,whd->bhd", jnp.einsum("bht,btw->bhw", attention, memory), value)
        attended += attention.sum(-1, keepdims=True) * value_bias
        return self.apply_mlp(self.add_residual("attention", x, attended.reshape(x.shape), rng), rng)


def _initialize_positions(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Returns sinusoidal position embeddings [frames, width] with an amplitude of 0.1.

    They encode frame order from the first step, yet do not dominate the inputs, which are unprojected and within ±0.5.
    """
    frame_count, width = shape
    channels = np.arange(width)
    angles = np.arange(frame_count)[:, None] / 10_000 ** (channels // 2 * 2 / width)
    return jnp.asarray(0.1 * np.sin(angles + channels % 2 * np.pi / 2), jnp.float32)


class Encoder(_TransformerModule):
    """Learned position embeddings, `depth` encoder blocks and a final norm."""

    depth: int
    max_frames: int

    @nn.compact
    def __call__(self, x: jax.Array, frame_mask: jax.Array, rng: Rng | None) -> jax.Array:
        """Maps `x` [clips, frames, width] to the same shape. `frame_mask` is bool [clips, frames]."""
        positions = self.param("positions", _initialize_positions, (self.max_frames, x.shape[-1]))
        x = (x + positions[None, : x.shape[1]]).astype(self.dtype)
        for name in (f"block_{index}" for index in range(self.depth)):
            block = EncoderBlock(self.head_count, self.hidden_width, self.dropout_rate, self.dtype, name=name)
            x = block(x, frame_mask, derive_rng(rng, name))
        return _create_layer_norm("norm", self.dtype)(x)


class Decoder(_TransformerModule):
    """A learned class query, `depth` decoder blocks and a final norm."""

    depth: int

    @nn.compact
    def __call__(self, memory: jax.Array, frame_mask: jax.Array, rng: Rng | None) -> jax.Array:
        """Maps `memory` [clips, frames, width] to [clips, width]. `frame_mask` is bool [clips, frames]."""
        query = self.param("class_query", nn.initializers.uniform(1.0), (1, memory.shape[-1]))
        x = jnp.repeat(query.astype(self.dtype), len(memory), 0)
        for name in (f"block_{index}" for index in range(self.depth)):
            block = DecoderBlock(self.head_count, self.hidden_width, self.dropout_rate, self.dtype, name=name)
            x = block(x, memory, frame_mask, derive_rng(rng, name))
        return _create_layer_norm("norm", self.dtype)(x)


class Spoter(nn.Module):
    """The encoder, the decoder and a linear classifier. The model's width is the input's: 108 for 54 joints.

    Attributes:
      class_count: the number of glosses.
      depth: the number of blocks in the encoder, and in the decoder.
      head_count: the number of attention heads, which must divide the width.
      hidden_width: the width of the feed-forward sublayers.
      dropout_rate: the dropout rate of every sublayer.
      max_frames: the number of position embeddings.
      dtype: the dtype of the computation. Embeddings and logits are float32.
    """

    class_count: int
    depth: int = 6
    head_count: int = 9
    hidden_width: int = 2048
    dropout_rate: float = 0.1
    max_frames: int = 256
    dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, frame_mask: jax.Array, rng: Rng | None = None) -> tuple[jax.Array, jax.Array]:
        """Classifies a batch of clips.

        Args:
          x: the features [clips, frames, width].
          frame_mask: bool [clips, frames], False for padding.
          rng: one seed per clip for dropout, or None outside training.

        Returns:
          The logits [1, clips, classes] and the embeddings [clips, width].
        """
        options = (self.head_count, self.hidden_width, self.dropout_rate, self.dtype, self.depth)
        memory = Encoder(*options, self.max_frames, name="encoder")(x, frame_mask, derive_rng(rng, "encoder"))
        decoded = Decoder(*options, name="decoder")(memory, frame_mask, derive_rng(rng, "decoder"))
        embeddings = decoded.astype(jnp.float32)
        return nn.Dense(self.class_count, name="head")(embeddings)[None], embeddings
