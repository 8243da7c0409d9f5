"""A preprocessor and a model, joined into pure functions of parameters and a batch. It knows nothing of losses."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data.batches import ClipBatch
from sslr_jax.errors import SslrError
from sslr_jax.models.architecture import HEAD, Architecture
from sslr_jax.numerics import l2_normalize
from sslr_jax.options import SettingValue
from sslr_jax.preprocessing import Preprocessor
from sslr_jax.preprocessing.base import Features, FeatureViews
from sslr_jax.rng import Rng

Params = dict[str, Any]  # a tree of arrays, whose top-level keys are the model's parts

VARIANTS = "variants"  # the part of a taught network's parameters that holds its prototypes


class ModelOutputs[Array: (np.ndarray, jax.Array)](NamedTuple):
    """A model's `logits` [clips, classes] and `embeddings` [clips, width]."""

    logits: Array
    embeddings: Array


@dataclasses.dataclass(frozen=True)
class Network:
    """Everything that determines a model's outputs, except its parameters.

    Attributes:
      preprocessor: turns clips into features.
      architecture: builds the Flax module.
      class_count: of the trained head. Classes that were only taught follow these.
      mirror_pairs: pairs of classes of which each is the other's mirror image.
      variants: the class of each taught prototype.
    """

    preprocessor: Preprocessor
    architecture: Architecture
    class_count: int
    mirror_pairs: tuple[tuple[int, int], ...] = ()
    variants: tuple[int, ...] = ()

    @property
    def mirrored_classes(self) -> np.ndarray:
        """int [classes]: the class of each class's mirror image."""
        classes = np.arange(max(self.class_count, 1))
        for first, second in self.mirror_pairs:
            classes[[first, second]] = second, first
        return classes

    def build_module(self) -> nn.Module:
        """Builds the Flax module, which `Architecture.build_module` describes."""
        # A self-supervised run has no class, and Orbax cannot store an empty head.
        return self.architecture.build_module(self.preprocessor.get_input_spec(), max(self.class_count, 1))

    def adapt_features(self, features: Features) -> Features:
        """Converts a batch of the preprocessor's features to the form that the module reads."""
        if self.architecture.reads_hand_features or not isinstance(features, tuple):
            return features
        return jnp.concatenate([part.reshape(*part.shape[:2], -1) for part in features], -1)

    def init_params(self, key: jax.Array, clips: ClipBatch) -> Params:
        """Draws initial parameters from the PRNG `key`. Only the shapes of `clips` matter.

        Raises:
          SslrError: if the module does not keep the contract of `Architecture.build_module`.
        """
        views, frame_mask = jax.vmap(self.preprocessor.preprocess)(clips, None)
        outputs, variables = self.build_module().init_with_output(key, self.adapt_features(views[0]), frame_mask, None)
        self._check_module(outputs, variables, len(frame_mask))
        return dict(variables["params"])

    def predict(self, params: Params, clips: ClipBatch) -> ModelOutputs[jax.Array]:
        """Returns the outputs for `clips`, averaged over the model's streams and each clip's views."""
        views, frame_mask = jax.vmap(self.preprocessor.preprocess)(clips, None)
        features = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *views)
        with self.architecture.use_matmul_precision():
            logits, embeddings = self._apply_module(params, features, jnp.tile(frame_mask, (len(views), 1)), None)
        if self.mirror_pairs and self.preprocessor.predicts_from_mirror:
            original, mirrored = jnp.split(logits, 2, 1)
            logits = jnp.concatenate([original, mirrored[..., self.mirrored_classes]], 1)
        logits, embeddings = (x.reshape(-1, len(frame_mask), x.shape[-1]).mean(0) for x in (logits, embeddings))
        if self.variants:
            logits = self._add_prototype_logits(logits, embeddings, params[VARIANTS])
        return ModelOutputs(logits, embeddings)

    def apply_training(self, params: Params, augmented: FeatureViews, rng: Rng) -> ModelOutputs[jax.Array]:
        """Runs the module with dropout on a batch of `augmented` clips. Both outputs get a leading axis of streams."""
        [features], frame_mask = augmented
        logits, embeddings = self._apply_module(params, features, frame_mask, rng)
        return ModelOutputs(logits, jnp.stack(jnp.split(embeddings, len(logits), 1)))

    def get_settings(self) -> dict[str, dict[str, SettingValue]]:
        """Returns the sections of the settings that build this network, by name."""
        return {
            "input": self.preprocessor.settings.to_dict(),
            "augment": self.preprocessor.augment.to_dict(),
            "model": self.architecture.settings.to_dict(),
        }

    def _apply_module(
        self, params: Params, features: Features, frame_mask: jax.Array, rng: Rng | None
    ) -> ModelOutputs[jax.Array]:
        """Returns logits [streams, clips, classes] and embeddings [clips, width]."""
        outputs = self.build_module().apply({"params": params}, self.adapt_features(features), frame_mask, rng)
        logits, embeddings = (output.astype(jnp.float32) for output in ModelOutputs._make(outputs))
        return ModelOutputs(logits if logits.ndim == 3 else logits[None], embeddings)

    def _add_prototype_logits(
        self, head_logits: jax.Array, embeddings: jax.Array, prototypes: dict[str, jax.Array]
    ) -> jax.Array:
        """Returns [clips, classes]: the highest of each class's logits, from the head or from its prototypes.

        The keys of `prototypes` are those of the model file: `directions` [variants, width], `floor` [1], `scale` [1].
        """
        min_cosine, scale = prototypes["floor"][0], prototypes["scale"][0]
        cosines = jnp.matmul(l2_normalize(embeddings), prototypes["directions"].T, precision="highest")
        prototype_logits = scale * (cosines - min_cosine) / (1 - min_cosine)
        if self.class_count:  # only the differences between the head's logits have a meaning
            prototype_logits += head_logits.mean(1, keepdims=True)
        classes = np.array([*range(self.class_count), *self.variants])
        logits = jnp.concatenate([head_logits[:, : self.class_count], prototype_logits], 1)
        return jax.ops.segment_max(logits.T, classes, int(classes.max()) + 1).T

    def _check_module(self, outputs: object, variables: Any, clip_count: int) -> None:
        prefix, class_count = f"The module of model.kind={self.architecture.settings.kind!r}", max(self.class_count, 1)
        shapes = jax.tree.map(jnp.shape, list(outputs) if isinstance(outputs, tuple) else outputs)
        match shapes:
            case list([logit_shape, embedding_shape]) if logit_shape[-2:] == (
                clip_count,
                class_count,
            ) and embedding_shape[:-1] == (clip_count,):
                pass
            case _:
                raise SslrError(
                    f"{prefix} returned shapes {shapes}, expected a tuple of logits ({clip_count}, {class_count}) and "
                    f"embeddings ({clip_count}, width). See Architecture.build_module."
                )
        if other_collections := sorted(variables.keys() - {"params"}):
            raise SslrError(
                f"{prefix} has the variable collection {other_collections[0]!r}, expected only 'params'. "
                "Replace BatchNorm with LayerNorm or GroupNorm."
            )
        if HEAD not in variables.get("params", {}):
            raise SslrError(f"{prefix} has no part named {HEAD!r}. Give its classifier name={HEAD!r}.")
