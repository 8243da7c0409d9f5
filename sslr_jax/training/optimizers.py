"""Optimisers and the learning rate. The rate is an argument of the step, so no cycle's schedule recompiles it."""

import math

import optax

from sslr_jax.models.architecture import HEAD
from sslr_jax.settings import TrainSettings
from sslr_jax.training.muon import create_muon


def create_optimizer(
    settings: TrainSettings, frozen: tuple[str, ...], *, accelerated: bool
) -> optax.GradientTransformation:
    """Creates the optimiser for a learning rate of 1.

    Args:
      settings: the `train` section.
      frozen: the parts of the model that get no update.
      accelerated: whether it runs on a GPU or a TPU.
    """
    weight_decay = settings.weight_decay
    if settings.optimizer == "sgd":
        sgd = optax.sgd(1.0)
        head = body = optax.chain(optax.add_decayed_weights(weight_decay), sgd) if weight_decay else sgd
    else:
        head = body = optax.adamw(1.0, weight_decay=weight_decay)
    if settings.optimizer == "muon":  # which orthogonalises: that suits no table of glosses, and is slow on a long one
        body = create_muon(settings.muon_rms, weight_decay, one_stack=accelerated)

    # Checkpoints store the optimiser's state under these labels.
    def get_label(part: str) -> str:
        return "frozen" if part in frozen else "head" if part == HEAD else "body"

    return optax.partition(
        {"body": body, "head": head, "frozen": optax.set_to_zero()},
        lambda params: {part: get_label(part) for part in params},
    )


def compute_learning_rate(settings: TrainSettings, step: int, step_count: int) -> float:
    """Returns the learning rate for `step`, from 0, of a cycle of `step_count` steps."""
    if settings.schedule == "constant":
        return settings.learning_rate
    progress, warm_up = (step + 0.5) / step_count, settings.warm_up
    if progress < warm_up:
        return settings.learning_rate * (progress / warm_up)
    return settings.learning_rate * ((1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2)
