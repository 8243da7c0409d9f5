"""Everything that a plug-in needs, under one import. docs/extending.md explains it."""

from sslr_jax.augmentation.base import Augmentation
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.models.architecture import Architecture, InputSpec
from sslr_jax.models.layers import dropout
from sslr_jax.options import Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Probability
from sslr_jax.registry import register_augmentation, register_model, register_ssl_algorithm
from sslr_jax.rng import Rng
from sslr_jax.ssl.base import DEVICE_AXIS, NO_LABEL, CycleContext, LossContext, PseudoLabelState, SslAlgorithm

__all__ = [
    "DEVICE_AXIS",
    "NO_LABEL",
    "Architecture",
    "Augmentation",
    "CycleContext",
    "Fraction",
    "InputSpec",
    "LossContext",
    "NonNegativeFloat",
    "NonNegativeInt",
    "PoseSequence",
    "PositiveFloat",
    "PositiveInt",
    "Probability",
    "PseudoLabelState",
    "Rng",
    "SslAlgorithm",
    "dropout",
    "register_augmentation",
    "register_model",
    "register_ssl_algorithm",
]
