"""The base class of models. A subclass builds a Flax module from the `model` section of the settings."""

import abc
import contextlib
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sslr_jax.errors import SslrError
from sslr_jax.models.layers import Dtype
from sslr_jax.options import SettingValue
from sslr_jax.registry import MODELS, Extension
from sslr_jax.settings import InitSettings, ModelSettings

HEAD = "head"  # the name of every model's classifier among its parameters


class InputSpec(NamedTuple):
    """What a model must know of its input.

    Attributes:
      feature_width: the number of values per frame.
      max_frame_count: the largest number of frames in a batch.
      has_hand_features: whether the values also come per hand, as the `signing` input's do.
    """

    feature_width: int
    max_frame_count: int
    has_hand_features: bool = False


class Architecture(Extension[ModelSettings], abc.ABC):
    """A kind of model. Register a subclass with `register_model`.

    Attributes:
      is_recurrent: whether the module takes frames one after another, so that padding costs time on an accelerator.
      reads_hand_features: whether the module takes the `signing` input as a pair of arrays [clips, frames, 2 hands,
        values], the hands' shapes and locations, instead of one array.
      has_cosine_head: whether `head` is an array [classes, width] of directions among the embeddings, and the logits
        are `model.logit_scale` times the cosines. Such a model can be taught new signs.
    """

    section_name = "model"
    is_recurrent: ClassVar[bool] = False
    reads_hand_features: ClassVar[bool] = False
    has_cosine_head: ClassVar[bool] = False

    @abc.abstractmethod
    def build_module(self, input_spec: InputSpec, class_count: int) -> nn.Module:
        """Builds the Flax module for `class_count` classes. Its classifier must be named `head`.

        The module is called with `features` [clips, frames, input_spec.feature_width], `frame_mask`, bool [clips,
        frames] and false for padding, and `rng`, an `Rng` in training and otherwise None. It returns logits [clips,
        classes] and embeddings [clips, width]. A module with several streams returns logits [streams, clips, classes],
        and the streams' embeddings joined along the width.
        """

    def validate(self, input_spec: InputSpec) -> None:
        """Raises `SslrError` if the module cannot be built for `input_spec` with these settings."""
        if self.reads_hand_features and not input_spec.has_hand_features:
            raise SslrError(
                f"model.kind is {self.settings.kind!r}, which needs input.kind='signing'. "
                "Use that input, or another model."
            )

    def get_defaults(self, input_spec: InputSpec) -> dict[str, SettingValue]:
        """Returns the defaults, by name within the `model` section, that depend on `input_spec`."""
        return {}

    def uses_fine_tuning(self, init: InitSettings) -> bool:
        """Returns whether `init` takes a whole pre-trained model, which a short, slow schedule should preserve."""
        return False

    @property
    def dtype(self) -> Dtype:
        """The type for the module's arithmetic, as `model.precision` says. Parameters stay float32."""
        if self.settings.precision == "auto":
            return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
        return jnp.bfloat16 if self.settings.precision == "bfloat16" else jnp.float32

    def use_matmul_precision(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context to trace the module in. By default, a GPU or TPU rounds float32 operands."""
        return jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else "default")


def create_architecture(settings: ModelSettings) -> Architecture:
    """Creates the architecture that `settings.kind` names."""
    return MODELS.get_class(settings.kind)(settings)
