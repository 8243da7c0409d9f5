"""The base class of augmentations, and the loop that applies those that the settings list."""

import abc
from typing import Any, ClassVar

import jax
import numpy as np

from sslr_jax.augmentation.spatial import mirror_pose
from sslr_jax.geometry.pose_sequence import PoseSequence, select_pose
from sslr_jax.registry import AUGMENTATIONS, Extension
from sslr_jax.rng import Rng
from sslr_jax.settings import AugmentSettings, InputSettings


class Augmentation(Extension[Any], abc.ABC):
    """A random change to a training clip that keeps its gloss. Register a subclass with `register_augmentation`.

    Attributes:
      requires_signing_input: whether it is skipped unless `input.kind` is `signing`.
    """

    section_name = "augment"
    requires_signing_input: ClassVar[bool] = False

    @abc.abstractmethod
    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        """Returns the changed clip, with the same shapes. It must be a pure JAX function of its arguments.

        Args:
          pose: one clip. For the `signing` input the origin is the neck and the unit a shoulder width. For the others
            the origin is the centre of the frame, or the neck once they are normalised.
          rng: the clip's generator. The other augmentations share it, so sample under names of your own.
        """


def augment_pose(
    pose: PoseSequence, rng: Rng, inputs: InputSettings, settings: AugmentSettings, centre: tuple[float, float]
) -> PoseSequence:
    """Applies `settings.operations` in order, and then mirrors half of the clips if `settings.mirror` is set.

    Mirroring is no registered operation, since it also changes the labels of mirror pairs and the views at prediction.

    Args:
      pose: one clip.
      rng: the clip's generator.
      inputs: the `input` section, which holds the options of the operations for the `signing` input.
      settings: the `augment` section.
      centre: x and y of the point that the operations take as their origin.
    """
    origin = np.array(centre, np.float32)[None, None]
    pose = pose.replace_points(pose.points - origin)
    for operation_class in map(AUGMENTATIONS.get_class, settings.operations):
        if inputs.kind == "signing" or not operation_class.requires_signing_input:
            pose = operation_class(inputs if operation_class.section_name == "input" else settings).apply(pose, rng)
    if settings.mirror:
        pose = select_pose(is_mirrored(rng), mirror_pose(pose), pose)
    return pose.replace_points(pose.points + origin)


def is_mirrored(rng: Rng) -> jax.Array:
    """Returns whether `augment_pose` mirrors the clip that has this `rng`, if mirroring is on."""
    return rng.sample_bernoulli("mirror", 0.5)
