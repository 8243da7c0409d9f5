"""The inputs of the two papers."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from sslr_jax.augmentation.base import is_mirrored
from sslr_jax.data import skeleton
from sslr_jax.data.batches import ClipBatch
from sslr_jax.data.clip_set import ClipProfile
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.geometry import spoter_space
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.models.architecture import InputSpec
from sslr_jax.preprocessing.base import FeatureViews, Preprocessor, compute_frame_mask
from sslr_jax.preprocessing.keypoints import (
    FRAME_CENTRE,
    MIN_COMMON_FRACTION,
    NECK,
    SHOULDERS_AND_WRISTS,
    KeypointPreprocessor,
)
from sslr_jax.rng import Rng
from sslr_jax.settings import DataSettings

if TYPE_CHECKING:
    from sslr_jax.loading.frame_features import FrameFeatureReader

_WRIST_FILTER_MAX_Y = 0.6  # of the picture's height
_RESNET_FEATURE_WIDTH = 2048


class SpoterPreprocessor(KeypointPreprocessor):
    """SSLR's input: x and y of 54 joints, with y up."""

    def get_input_spec(self) -> InputSpec:
        return InputSpec(2 * len(skeleton.SPOTER_JOINTS), self.settings.max_frames)

    @property
    def essential_joints(self) -> np.ndarray:
        return np.setdiff1d(skeleton.get_joint_indices(*skeleton.SPOTER_BODY), skeleton.get_joint_indices("neck"))

    def preprocess(self, clip: ClipBatch, rng: Rng | None) -> FeatureViews:
        pose = spoter_space.impute_neck(PoseSequence.from_frames(jnp.asarray(clip.frames)))
        if rng is not None:
            pose = self._augment_pose(pose, rng, FRAME_CENTRE)
        if self.settings.normalize:
            pose = spoter_space.normalize_pose(pose)
        pose = pose.replace_points(jnp.stack([pose.points[..., 0], 1 - pose.points[..., 1]], -1))
        features = pose.points[:, skeleton.SPOTER_JOINTS].reshape(len(clip.frames), -1) - 0.5
        return FeatureViews([features], compute_frame_mask(clip))


class RawPreprocessor(KeypointPreprocessor):
    """The transfer paper's input: the hands, shoulders and wrists as MediaPipe gives them."""

    def get_input_spec(self) -> InputSpec:
        axis_count = 3 if self.settings.depth else 2
        return InputSpec(axis_count * len(skeleton.ICONICITY_JOINTS), self.settings.max_frames)

    @property
    def essential_joints(self) -> np.ndarray:
        return SHOULDERS_AND_WRISTS

    def requires_depth(self, training_profile: ClipProfile) -> bool:
        return self.settings.depth and training_profile["has_depth"] > MIN_COMMON_FRACTION

    def preprocess(self, clip: ClipBatch, rng: Rng | None) -> FeatureViews:
        frames, frame_mask = jnp.asarray(clip.frames), compute_frame_mask(clip)
        if self.settings.wrist_filter:
            is_raised = (frames[:, skeleton.get_pair_indices("wrist"), 1] < _WRIST_FILTER_MAX_Y).any(1)
            frame_mask = jnp.where(is_raised.any(), is_raised, frame_mask)
        pose = self.convert_to_signing_space(clip, rng) if self.settings.normalize else PoseSequence.from_frames(frames)
        depth = frames[..., 2:]
        if rng is not None:
            pose = self._augment_pose(pose, rng, NECK if self.settings.normalize else FRAME_CENTRE)
            if self.augment.mirror:
                depth = jnp.where(is_mirrored(rng), depth[:, skeleton.MIRRORED], depth)
        values = pose.points
        if self.settings.depth:
            values = jnp.concatenate([values, jnp.where(pose.mask[..., None], depth, 0)], -1)
        return FeatureViews([values[:, skeleton.ICONICITY_JOINTS].reshape(len(frames), -1)], frame_mask)


class ResNetPreprocessor(Preprocessor):
    """The transfer paper's RGB baseline: an ImageNet ResNet-50's features for each frame, with no augmentation."""

    reads_pixels = True

    def get_input_spec(self) -> InputSpec:
        return InputSpec(_RESNET_FEATURE_WIDTH, self.settings.max_frames)

    def open_dataset(self, data: DataSettings) -> Dataset:
        return self.create_reader(ReadOptions()).open_dataset(data)

    def create_reader(self, options: ReadOptions) -> FrameFeatureReader:
        from sslr_jax.loading.frame_features import FrameFeatureReader  # which loads FFmpeg

        return FrameFeatureReader(self.settings.resnet, self.settings.max_frames, options.crop)

    def preprocess(self, clip: ClipBatch, rng: Rng | None) -> FeatureViews:
        return FeatureViews([jnp.nan_to_num(clip.frames)], compute_frame_mask(clip))
