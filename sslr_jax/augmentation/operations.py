"""The built-in augmentations, registered as a plug-in's would be. An option of 0 switches each one off."""

from collections.abc import Callable

import jax

from sslr_jax.augmentation import hands, spatial
from sslr_jax.augmentation.base import Augmentation
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.options import Fraction, NonNegativeFloat
from sslr_jax.registry import register_augmentation
from sslr_jax.rng import Rng


class _SigningAugmentation(Augmentation):
    """An operation that needs signing space, and whose options therefore belong to the input."""

    section_name = "input"
    requires_signing_input = True


class _OccasionalAugmentation(Augmentation):
    """One of SSLR's operations, which each change a clip with the probability `augment.probability`."""

    def _apply_occasionally(
        self,
        transform: Callable[[PoseSequence, Rng, jax.Array], PoseSequence],
        magnitude: float,
        pose: PoseSequence,
        rng: Rng,
        rng_name: str,
    ) -> PoseSequence:
        if not magnitude:
            return pose
        is_applied = rng.sample_bernoulli(rng_name, self.settings.probability)
        return transform(pose, rng.fold_in(rng_name), magnitude * is_applied)


@register_augmentation("idle_hand")
class IdleHand(_SigningAugmentation):
    """Gives a one-handed sign a second hand that takes no part in it."""

    # signing: the fraction of one-handed training clips given a second hand that waits
    idle_hand: Fraction = 0.5

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        if not self.idle_hand:
            return pose
        return hands.add_idle_hand(pose, rng.sample_bernoulli("idle hand", self.idle_hand), rng.fold_in("idle hand"))


@register_augmentation("hand_shape")
class HandShape(_SigningAugmentation):
    """Simulates another person's hands, seen from another side."""

    # signing: in training, the largest relative change of each bone's length and each finger's direction
    hand_change: Fraction = 0.1
    # signing: in training, the largest rotation of a hand in depth, in degrees
    hand_turn: NonNegativeFloat = 29.0

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        if not (self.hand_change or self.hand_turn):
            return pose
        return hands.perturb_hand_shape(pose, rng.fold_in("hands"), self.hand_change, self.hand_turn)


@register_augmentation("reach")
class Reach(_SigningAugmentation):
    """Simulates another person's arms."""

    # signing: in training, the largest relative change of the size and location of the movement
    reach_change: Fraction = 0.1

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return hands.perturb_reach(pose, rng.fold_in("reach"), self.reach_change) if self.reach_change else pose


@register_augmentation("noise")
class Noise(Augmentation):
    """Adds Gaussian noise to every joint."""

    # the standard deviation of the noise on every joint
    noise: NonNegativeFloat = 0.01

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        if not self.noise:
            return pose
        return pose.replace_points(pose.points + self.noise * rng.sample_normal("noise", pose.points.shape))


@register_augmentation("rotation")
class Rotation(_OccasionalAugmentation):
    """Rotates the whole clip."""

    # the largest rotation of the whole clip, in degrees
    rotation: NonNegativeFloat = 11.0

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return self._apply_occasionally(spatial.rotate_pose, self.rotation, pose, rng, "rotate")


@register_augmentation("arm_rotation")
class ArmRotation(_OccasionalAugmentation):
    """Rotates each arm at its joints."""

    # the largest rotation at each joint of each arm, in degrees
    arm_rotation: NonNegativeFloat = 0.0

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return self._apply_occasionally(spatial.rotate_arms, self.arm_rotation, pose, rng, "arms")


@register_augmentation("shear")
class Shear(_OccasionalAugmentation):
    """Squeezes the frame from its sides, which SSLR calls a shear."""

    # the largest squeeze from each side, across and down
    shear: Fraction = 0.0

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return self._apply_occasionally(spatial.squeeze_frame, self.shear, pose, rng, "squeeze")


@register_augmentation("perspective")
class Perspective(_OccasionalAugmentation):
    """Rotates the picture about its vertical axis."""

    # the largest fraction by which one side of the picture shrinks
    perspective: Fraction = 0.0

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return self._apply_occasionally(spatial.apply_perspective, self.perspective, pose, rng, "tilt")


@register_augmentation("stretch")
class Stretch(Augmentation):
    """Scales each axis, and slants the clip."""

    # the largest change of each axis's scale, and the largest slant
    stretch: NonNegativeFloat = 0.15

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        if not self.stretch:
            return pose
        amounts = self.stretch * rng.sample_symmetric_uniform("stretch", (3,))
        return pose.replace_points(spatial.stretch_vectors(pose.points, amounts))


@register_augmentation("hand_pose")
class HandPose(Augmentation):
    """Rotates, stretches and translates each hand separately."""

    # the largest rotation of each hand about its palm, in degrees
    hand_rotation: NonNegativeFloat = 14.0
    # as stretch, for each hand separately
    hand_stretch: NonNegativeFloat = 0.2
    # the largest translation of each hand
    hand_shift: NonNegativeFloat = 0.06

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        if not (self.hand_rotation or self.hand_stretch or self.hand_shift):
            return pose
        return spatial.transform_hands(pose, rng, self.hand_rotation, self.hand_stretch, self.hand_shift)


@register_augmentation("hand_dropout")
class HandDropout(Augmentation):
    """Hides hands in single frames, as a tracker that loses them does."""

    # the probability that a hand is hidden in a frame
    hand_dropout: Fraction = 0.1

    def apply(self, pose: PoseSequence, rng: Rng) -> PoseSequence:
        return spatial.drop_hands(pose, rng, self.hand_dropout) if self.hand_dropout else pose
