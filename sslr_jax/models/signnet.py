"""The default model: one stream encodes handshape, another location and movement, and each predicts the gloss.

With few labels, a single network learns whichever cue separates its training clips and ignores the rest. Here each
stream must classify alone. Their errors fall on different clips, so each can also correct the other's pseudo-labels.

The strings given to `name=` and `self.param` are keys of stored parameters, and those given to `dropout` and
`derive_rng` determine the random numbers.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from sslr_jax.models.layers import Dtype, Linear, derive_rng, dropout
from sslr_jax.numerics import l2_normalize
from sslr_jax.rng import Rng

STREAMS = ("shape", "place")  # stored parameter keys, and values of `init.parts`
_KERNEL_FRAME_COUNT = 5


class TemporalBlock(nn.Module):
    """A residual block: a depthwise convolution over time, then an MLP."""

    hidden_width: int
    dtype: Dtype

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Maps `x` [clips, frames, width] to the same shape."""
        frame_count, width = x.shape[1:]
        taps = self.param("taps", nn.initializers.normal(_KERNEL_FRAME_COUNT**-0.5), (_KERNEL_FRAME_COUNT, 1, 1, width))
        padding = _KERNEL_FRAME_COUNT // 2
        padded = jnp.pad(nn.LayerNorm(dtype=self.dtype, name="norm")(x), ((0, 0), (padding, padding), (0, 0)))
        # A sum of shifted products, since XLA's grouped convolution is slow on a CPU.
        first_term, *other_terms = (
            padded[:, tap : tap + frame_count] * taps[tap].astype(self.dtype) for tap in range(_KERNEL_FRAME_COUNT)
        )
        hidden = nn.relu(Linear(self.hidden_width, self.dtype, name="mlp_in")(sum(other_terms, first_term)))
        return x + Linear(width, self.dtype, name="mlp_out")(hidden)


class ClassQueryDecoder(nn.Module):
    """Attention pooling over the frames by a learned class query. The key projection is folded into that one query."""

    head_count: int
    hidden_width: int
    dropout_rate: float
    dtype: Dtype

    @nn.compact
    def __call__(self, x: jax.Array, rng: Rng | None) -> jax.Array:
        """Maps `x` [clips, frames, width] to unit vectors [clips, width]."""
        clip_count, frame_count, width = x.shape
        x = nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        query = Linear(
            self.head_count, self.dtype, name="class_query", use_bias=False, kernel_init=nn.initializers.zeros
        )
        attention = nn.softmax(query(x).astype(jnp.float32), 1)
        values = nn.relu(Linear(self.hidden_width // self.head_count * self.head_count, self.dtype, name="value")(x))
        values = values.reshape(clip_count, frame_count, self.head_count, -1)
        attended = (attention[..., None] * values).sum(1).reshape(clip_count, -1)
        attended = dropout(attended, self.dropout_rate, rng, "attended")
        return l2_normalize(Linear(width, jnp.float32, name="out")(attended))


class Stream(nn.Module):
    """An MLP that both hands share, `depth` temporal blocks, and the decoder."""

    hand_layer_widths: tuple[int, ...]
    width: int
    hidden_width: int
    depth: int
    head_count: int
    dropout_rate: float
    dtype: Dtype

    @nn.compact
    def __call__(self, x: jax.Array, rng: Rng | None) -> jax.Array:
        """Maps `x` [clips, frames, 2 hands, values] to unit vectors [clips, width]."""
        for index, layer_width in enumerate(self.hand_layer_widths):
            x = nn.relu(Linear(layer_width, self.dtype, name=f"hand_{index}")(x))
        # Each pair of frames becomes one time step, which halves the later computation at no cost in accuracy.
        x = Linear(self.width, self.dtype, name="both_hands")(x.reshape(len(x), x.shape[1] // 2, -1))
        for index in range(self.depth):
            x = TemporalBlock(self.hidden_width, self.dtype, name=f"block_{index}")(x)
        decoder = ClassQueryDecoder(self.head_count, self.hidden_width, self.dropout_rate, self.dtype, name="decoder")
        return decoder(x, rng)


class SignNet(nn.Module):
    """Two streams with a cosine classifier each.

    Attributes:
      class_count: the number of glosses.
      width: the width of one stream's embedding.
      hidden_width: the width of the temporal blocks' MLPs and of the attention's values.
      depth: the number of temporal blocks per stream.
      head_count: the number of attention heads.
      dropout_rate: the dropout rate after attention pooling.
      logit_scale: the factor from cosines to logits.
      dtype: the dtype of the computation. Embeddings and logits are float32.
    """

    class_count: int
    width: int = 128
    hidden_width: int = 256
    depth: int = 1
    head_count: int = 8
    dropout_rate: float = 0.1
    logit_scale: float = 16.0
    dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(
        self, features: tuple[jax.Array, jax.Array], frame_mask: jax.Array, rng: Rng | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Classifies a batch of clips.

        Args:
          features: the handshape features and the location features, each [clips, frames, 2 hands, values].
          frame_mask: unused, since clips are resampled to a fixed length and have no padding.
          rng: one seed per clip for dropout, or None outside training.

        Returns:
          The logits [2 streams, clips, classes] and the embeddings [clips, 2 × width].
        """
        hand_width = self.width // 2
        hand_layer_widths = ((self.width, hand_width), (hand_width,))
        options = (self.width, self.hidden_width, self.depth, self.head_count, self.dropout_rate, self.dtype)
        embeddings = [
            Stream(layer_widths, *options, name=name)(x, derive_rng(rng, name))
            for name, layer_widths, x in zip(STREAMS, hand_layer_widths, features, strict=True)
        ]
        head = self.param("head", nn.initializers.normal(0.05), (self.class_count, 2 * self.width))
        cosines = [
            embedding @ l2_normalize(class_vectors).T
            for embedding, class_vectors in zip(embeddings, jnp.split(head, 2, 1), strict=True)
        ]
        return self.logit_scale * jnp.stack(cosines), jnp.concatenate(embeddings, 1)
