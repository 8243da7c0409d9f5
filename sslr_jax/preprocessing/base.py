"""The interface of every preprocessor."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data.batches import Batcher, ClipBatch, SegmentTable
from sslr_jax.data.clip_set import ClipProfile, ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.loading.readers import ClipReader
from sslr_jax.models.architecture import InputSpec
from sslr_jax.rng import Rng
from sslr_jax.settings import AugmentSettings, DataSettings, InputSettings

# [frames, values], or the hands' shapes and locations, each [frames, 2 hands, values].
Features = jax.Array | tuple[jax.Array, jax.Array]


class FeatureViews(NamedTuple):
    """One clip as a model reads it.

    Attributes:
      features: one item per view. Prediction averages over the views; training has one.
      frame_mask: bool [frames], false for the frames to ignore.
    """

    features: list[Features]
    frame_mask: jax.Array


@dataclasses.dataclass(frozen=True)
class Preprocessor(abc.ABC):
    """Reads clips, batches them, and computes a model's features from them.

    Attributes:
      settings: the `input` section.
      augment: the `augment` section.
      reads_pixels: whether the clips are videos rather than keypoints.
    """

    settings: InputSettings
    augment: AugmentSettings

    reads_pixels: ClassVar[bool] = False

    @abc.abstractmethod
    def get_input_spec(self) -> InputSpec:
        """Returns the shape of the features, from which a model is built."""

    @abc.abstractmethod
    def open_dataset(self, data: DataSettings) -> Dataset:
        """Opens the dataset that `data` describes, with its clips in the form that `preprocess` takes."""

    @abc.abstractmethod
    def create_reader(self, options: ReadOptions) -> ClipReader[Any]:
        """Creates the reader of clips to predict."""

    @abc.abstractmethod
    def preprocess(self, clip: ClipBatch, rng: Rng | None) -> FeatureViews:
        """Computes the features of one `clip`, without a batch axis, on the device. With `rng`, it is augmented."""

    def create_batcher(self, clips: ClipSet, *, shared_shape: bool = False) -> Batcher:
        """Finds the segments of `clips` to show a model, and returns their batcher.

        With `shared_shape`, a preprocessor for which padding is cheap pads every clip set alike, so that one
        compilation serves them all.
        """
        return Batcher(clips, SegmentTable.from_frame_ranges(clips, 0, clips.rows["length"], self.settings.max_frames))

    def create_segment_batcher(self, clips: ClipSet, segments: SegmentTable) -> Batcher:
        """Returns the batcher of `segments` that were found in a recording, with their axes and hand slots."""
        return Batcher(clips, segments._replace(axes=None, hand_slots=None))

    @property
    def predicts_from_mirror(self) -> bool:
        """Whether a second view at prediction is the mirror image of the first."""
        return False

    def is_non_sign(self, rng: Rng) -> jax.Array:
        """Returns whether `preprocess` turns the clip that has this `rng` into a movement that is no sign."""
        return jnp.zeros(rng.seed.shape, bool)

    def get_untrained_joints(self, training_profile: ClipProfile) -> np.ndarray:
        """Returns the indices of the joints that the training clips lacked, which are hidden at prediction."""
        return np.zeros(0, int)

    def find_incompatibilities(self, training_profile: ClipProfile, clips: ClipSet) -> list[str]:
        """Returns for each clip why a model with this `training_profile` cannot read it, or "" if it can."""
        return [""] * len(clips)


def compute_frame_mask(clip: ClipBatch) -> jax.Array:
    """Returns bool [frames] for one `clip`, false for padding."""
    return jnp.arange(len(clip.frames)) < clip.frame_count
