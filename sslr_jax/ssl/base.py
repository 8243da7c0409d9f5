"""The base class of SSL algorithms, and what the trainer passes to one. An algorithm never sees a hidden label."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from sslr_jax.inference.predictions import softmax
from sslr_jax.network import ModelOutputs, Params
from sslr_jax.registry import Extension
from sslr_jax.settings import SslSettings

NO_LABEL = -1
DEVICE_AXIS = "devices"  # the name of the pmap axis that a batch is spread over


@dataclasses.dataclass(frozen=True)
class PseudoLabelState:
    """The pseudo-labels of the pool, which is the set of unlabelled training clips. Checkpoints store it.

    Attributes:
      labels: int32 [pool], the class of each clip, or `NO_LABEL`.
      confidences: float32 [pool].
      cycles: int32 [pool], the cycle in which each clip got its current label.
      averaging_weight: with `ssl.average`, how far each cycle moves the model; 1 gives the mean of the cycles.
      extras: the algorithm's own arrays, from `SslAlgorithm.create_extras`.
    """

    labels: np.ndarray
    confidences: np.ndarray
    cycles: np.ndarray
    averaging_weight: float = 1.0
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def create_empty(cls, pool_size: int, extras: dict[str, np.ndarray]) -> PseudoLabelState:
        """Creates the state of a pool of `pool_size` clips with no pseudo-label."""
        labels = np.full(pool_size, NO_LABEL, np.int32)
        return cls(labels, np.zeros(pool_size, np.float32), np.zeros(pool_size, np.int32), extras=extras)

    @property
    def is_selected(self) -> np.ndarray:
        """bool [pool]: whether each clip has a pseudo-label."""
        return self.labels != NO_LABEL

    def replace_labels(self, labels: np.ndarray, confidences: np.ndarray, cycle: int) -> PseudoLabelState:
        """Returns a copy with `labels` and `confidences`, both [pool]. Labels that changed date from `cycle`."""
        return dataclasses.replace(
            self,
            labels=np.asarray(labels, np.int32),
            confidences=np.asarray(confidences, np.float32),
            cycles=np.where(labels == self.labels, self.cycles, cycle).astype(np.int32),
        )


@dataclasses.dataclass(frozen=True)
class CycleContext:
    """What an algorithm knows when it selects pseudo-labels. The outputs are those of the parameters in training.

    Attributes:
      cycle: the cycle that is about to start, from 1 to `ssl.cycles`.
      outputs: for the pool, with no augmentation.
      labels: int [labelled clips], the classes of the labelled training clips.
      predict_labeled: computes the outputs for the labelled clips with the given indices into `labels`.
    """

    cycle: int
    outputs: ModelOutputs[np.ndarray]
    labels: np.ndarray
    predict_labeled: Callable[[np.ndarray], ModelOutputs[np.ndarray]]

    @property
    def probabilities(self) -> np.ndarray:
        """[pool, classes]: the softmax of the pool's logits."""
        return softmax(self.outputs.logits)


@dataclasses.dataclass(frozen=True)
class LossContext:
    """What an algorithm knows inside the pmapped step, about this device's clips of the batch.

    Attributes:
      params: the parameters that are differentiated.
      step_state: what `SslAlgorithm.update_step_state` returned after the previous step.
      labels: int [clips], the true label or pseudo-label, or `NO_LABEL`.
      clip_mask: bool [clips], false for padding.
      outputs: one item per augmented view, with dropout: logits [streams, clips, classes] and embeddings [streams,
        clips, width]. The supervised loss uses the first.
      stream_weight: the setting `train.stream_loss`.
      predict: computes logits [clips, classes] and embeddings [clips, width] from the given parameters, with no
        augmentation or dropout. Apply `jax.lax.stop_gradient` to use them as targets.
      compute_cross_entropy: computes the supervised loss [clips] of the first view for the given int [clips] labels.
        It swaps the labels of mirror pairs in mirrored clips, and gives 0 for `NO_LABEL`.
    """

    params: Params
    step_state: Any
    labels: jax.Array
    clip_mask: jax.Array
    outputs: list[ModelOutputs[jax.Array]]
    stream_weight: float
    predict: Callable[[Params], ModelOutputs[jax.Array]]
    compute_cross_entropy: Callable[[jax.Array], jax.Array]


class SslAlgorithm(Extension[SslSettings]):
    """A way to learn from unlabelled clips. Register a subclass with `register_ssl_algorithm`.

    A subclass overrides `select_pseudo_labels`, `compute_loss`, or both.

    Attributes:
      requires_labels: whether a dataset with no label at all is refused.
      view_count: how many independent augmentations of each clip `LossContext.outputs` holds.
    """

    section_name = "ssl"
    requires_labels: ClassVar[bool] = True
    view_count: ClassVar[int] = 1

    def select_pseudo_labels(self, state: PseudoLabelState, context: CycleContext) -> PseudoLabelState | None:
        """Returns the pseudo-labels to train on in `context.cycle`, or None to end the run.

        If it is overridden, up to `ssl.cycles` cycles follow the supervised one. It runs in NumPy on every host, and
        must depend on its arguments and the options alone, so that a run resumes exactly.
        """
        raise NotImplementedError

    def create_extras(self, pool_size: int) -> dict[str, np.ndarray]:
        """Returns the arrays that `select_pseudo_labels` keeps between cycles. Their shapes and types cannot change."""
        return {}

    def estimate_cycle_count(self, pool_size: int, class_count: int) -> int:
        """Returns the likely number of pseudo-label cycles, for estimates of a run's time."""
        return self.settings.cycles if self.selects_pseudo_labels() else 0

    def compute_loss(self, context: LossContext) -> jax.Array:
        """Returns float [clips], which is added to each clip's supervised loss. It must be a pure JAX function.

        If it is overridden, batches also hold the clips of the pool that have no pseudo-label. The result is ignored
        for padding, and for clips that augmentation turned into non-signs.
        """
        raise NotImplementedError

    def init_step_state(self, params: Params) -> Any:
        """Returns a tree of arrays for `compute_loss` to read, such as a teacher's parameters, as each cycle starts."""
        return None

    def update_step_state(self, step_state: Any, params: Params) -> Any:
        """Returns the tree for the next step, given the updated `params`. It must be a pure JAX function."""
        return step_state

    @classmethod
    def selects_pseudo_labels(cls) -> bool:
        """Returns whether the class overrides `select_pseudo_labels`."""
        return cls.select_pseudo_labels is not SslAlgorithm.select_pseudo_labels

    @classmethod
    def adds_loss(cls) -> bool:
        """Returns whether the class overrides `compute_loss`."""
        return cls.compute_loss is not SslAlgorithm.compute_loss

    @classmethod
    def find_missing_method(cls) -> str | None:
        """Requires one of the two methods, since a misspelt one would silently leave the pool unused."""
        return None if cls.selects_pseudo_labels() or cls.adds_loss() else "select_pseudo_labels or compute_loss"
