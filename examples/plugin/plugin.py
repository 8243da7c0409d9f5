"""A config that adds a model, an SSL algorithm and an augmentation. docs/extending.md explains it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from sslr_jax import extensions as ext
from sslr_jax.config import default_config


class TemporalConvNet(nn.Module):
    class_count: int
    width: int
    kernel_size: int
    dropout_rate: float

    @nn.compact
    def __call__(self, features: jax.Array, frame_mask: jax.Array, rng: ext.Rng | None) -> tuple[jax.Array, jax.Array]:
        """Maps features [clips, frames, values] to logits [clips, classes] and embeddings [clips, width]."""
        mask = frame_mask[..., None]
        x = nn.relu(nn.Dense(self.width, name="projection")(features)) * mask
        x = x + nn.relu(nn.Conv(self.width, (self.kernel_size,), name="convolution")(x))
        embeddings = nn.LayerNorm(name="norm")(x.mean(1, where=mask))
        logits = nn.Dense(self.class_count, name="head")(ext.dropout(embeddings, self.dropout_rate, rng, "embedding"))
        return logits, embeddings


@ext.register_model("tcn")
class TemporalConvNetArchitecture(ext.Architecture):
    kernel_size: ext.PositiveInt = 5

    def build_module(self, input_spec: ext.InputSpec, class_count: int) -> nn.Module:
        return TemporalConvNet(class_count, self.settings.width, self.kernel_size, self.settings.dropout)


@ext.register_ssl_algorithm("min_entropy")
class MinEntropy(ext.SslAlgorithm):
    """Pseudo-labels the confident clips between cycles, and lowers the entropy of the others in each step."""

    min_confidence: ext.Probability = 0.5
    entropy_weight: ext.NonNegativeFloat = 0.1

    def select_pseudo_labels(self, state: ext.PseudoLabelState, context: ext.CycleContext) -> ext.PseudoLabelState:
        predictions, confidences = context.probabilities.argmax(1), context.probabilities.max(1)
        labels = np.where(confidences >= self.min_confidence, predictions, ext.NO_LABEL)
        return state.replace_labels(labels, confidences, context.cycle)

    def compute_loss(self, context: ext.LossContext) -> jax.Array:
        log_probabilities = nn.log_softmax(context.outputs[0].logits.mean(0))  # the mean over the model's streams
        entropies = -jnp.sum(jnp.exp(log_probabilities) * log_probabilities, 1)
        return self.entropy_weight * entropies * (context.labels == ext.NO_LABEL)


@ext.register_augmentation("drift")
class Drift(ext.Augmentation):
    """Moves the signer at a constant speed, as a hand-held camera does."""

    max_drift: ext.NonNegativeFloat = 0.1

    def apply(self, pose: ext.PoseSequence, rng: ext.Rng) -> ext.PoseSequence:
        progress = jnp.linspace(-1, 1, len(pose.points))[:, None, None]
        return pose.replace_points(
            pose.points + self.max_drift * progress * rng.sample_symmetric_uniform("drift", (1, 1, 2))
        )


def get_config() -> ConfigDict:
    config = default_config()
    config.model.kind = "tcn"
    config.ssl.rule = "min_entropy"
    config.augment.operations += ("drift",)
    return config
