"""The loss of one device's shard of a batch."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sslr_jax.augmentation.base import is_mirrored
from sslr_jax.data.batches import ClipBatch
from sslr_jax.errors import SslrError
from sslr_jax.models.losses import compute_background_loss, compute_classification_loss
from sslr_jax.network import Network, Params
from sslr_jax.preprocessing.base import FeatureViews
from sslr_jax.rng import Rng
from sslr_jax.settings import TrainSettings
from sslr_jax.ssl.base import DEVICE_AXIS, LossContext, SslAlgorithm


class BatchTargets(NamedTuple):
    """What a step needs beside the clips, each [clips]."""

    labels: jax.Array  # int32
    weights: jax.Array  # float32: 1, or 0 for padding
    seeds: jax.Array  # uint32


@dataclasses.dataclass(frozen=True)
class Objective:
    """The supervised loss, plus that of `loss_algorithm` if there is one."""

    network: Network
    settings: TrainSettings
    loss_algorithm: SslAlgorithm | None

    def augment_clips(self, clips: ClipBatch, seeds: jax.Array) -> list[FeatureViews]:
        """Returns each augmented view of `clips`. It needs no parameters, so it can serve many steps at once."""
        return [jax.vmap(self.network.preprocessor.preprocess)(clips, rng) for rng in self._create_view_rngs(seeds)]

    def compute_shard_loss(
        self, params: Params, step_state: Any, clips: ClipBatch, views: list[FeatureViews], targets: BatchTargets
    ) -> jax.Array:
        """Returns this device's part of the loss. The sum over the devices is the mean over the batch's clips.

        Args:
          params: of the network.
          step_state: of `loss_algorithm`.
          clips: this device's clips.
          views: what `augment_clips` made of them.
          targets: their labels, weights and seeds.
        """
        network, rngs = self.network, self._create_view_rngs(targets.seeds)
        outputs = [network.apply_training(params, view, rng) for view, rng in zip(views, rngs, strict=True)]
        non_sign_masks = [network.preprocessor.is_non_sign(rng) for rng in rngs]
        compute_cross_entropy = functools.partial(self._compute_cross_entropy, outputs[0].logits, rngs[0])
        losses = compute_cross_entropy(targets.labels)
        losses = jnp.where(non_sign_masks[0], compute_background_loss(outputs[0].logits), losses)
        if self.loss_algorithm:
            context = LossContext(
                params=params,
                step_state=step_state,
                labels=targets.labels,
                clip_mask=targets.weights > 0,
                outputs=outputs,
                stream_weight=self.settings.stream_loss,
                predict=functools.partial(network.predict, clips=clips),
                compute_cross_entropy=compute_cross_entropy,
            )
            extra_losses = self.loss_algorithm.compute_loss(context)
            if jnp.shape(extra_losses) != losses.shape:
                raise SslrError(
                    f"compute_loss of ssl.rule={self.loss_algorithm.settings.rule!r} returned shape "
                    f"{jnp.shape(extra_losses)}, expected {losses.shape}. Return one value per clip."
                )
            losses += extra_losses * ~functools.reduce(operator.or_, non_sign_masks)
        return jnp.sum(losses * targets.weights) / sum_over_devices(targets.weights.sum())

    def _compute_cross_entropy(self, logits: jax.Array, rng: Rng, labels: jax.Array) -> jax.Array:
        network = self.network
        if network.mirror_pairs and network.preprocessor.augment.mirror:
            labels = jnp.where(is_mirrored(rng) & (labels >= 0), jnp.asarray(network.mirrored_classes)[labels], labels)
        return compute_classification_loss(
            logits, labels, smoothing=self.settings.label_smoothing, stream_weight=self.settings.stream_loss
        )

    def _create_view_rngs(self, seeds: jax.Array) -> list[Rng]:
        rngs = [Rng(seeds)]
        while self.loss_algorithm and len(rngs) < self.loss_algorithm.view_count:
            rngs.append(rngs[-1].fold_in("again"))
        return rngs


def sum_over_devices[Tree](tree: Tree) -> Tree:
    """Sums `tree` over the pmap axis. On one device it returns `tree`, since the sum would only copy every array."""
    return jax.lax.psum(tree, DEVICE_AXIS) if jax.lax.axis_size(DEVICE_AXIS) > 1 else tree
