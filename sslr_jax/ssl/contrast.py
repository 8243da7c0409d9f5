"""Self-supervised learning by contrasting two augmentations of each clip."""

import jax
import jax.numpy as jnp

from sslr_jax.models.losses import compute_contrastive_loss
from sslr_jax.options import PositiveFloat
from sslr_jax.registry import register_ssl_algorithm
from sslr_jax.ssl.base import DEVICE_AXIS, LossContext, SslAlgorithm


@register_ssl_algorithm("contrast")
class Contrast(SslAlgorithm):
    """Adds InfoNCE over the global batch, at the cost of a second pass over each clip. It needs no label."""

    requires_labels = False
    view_count = 2

    # contrast: the factor from cosines to logits
    contrast_scale: PositiveFloat = 10.0

    def compute_loss(self, context: LossContext) -> jax.Array:
        first_view, second_view = context.outputs
        clip_count = len(context.labels)
        return compute_contrastive_loss(
            first_view.embeddings,
            candidates=jax.lax.all_gather(second_view.embeddings, DEVICE_AXIS, axis=1, tiled=True),
            positive_indices=jax.lax.axis_index(DEVICE_AXIS) * clip_count + jnp.arange(clip_count),
            candidate_mask=jax.lax.all_gather(context.clip_mask, DEVICE_AXIS, tiled=True),
            scale=self.contrast_scale,
            stream_weight=context.stream_weight,
        )
