"""What the keypoint preprocessors share: reading, and the check that a clip is like the training clips."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.augmentation.base import augment_pose
from sslr_jax.augmentation.spatial import drop_body
from sslr_jax.data import skeleton
from sslr_jax.data.batches import ClipBatch
from sslr_jax.data.clip_set import ClipProfile, ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.geometry import signing_space
from sslr_jax.geometry.hand_assignment import apply_hand_slots
from sslr_jax.geometry.orientation import project_onto_axes
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.loading.datasets import open_dataset_from_settings
from sslr_jax.loading.readers import KeypointReader
from sslr_jax.preprocessing.base import Preprocessor
from sslr_jax.rng import Rng
from sslr_jax.segmentation.cutting import create_recording_segmenter
from sslr_jax.segmentation.proposals import SegmentProposals, propose_frame_range
from sslr_jax.settings import DataSettings

MIN_COMMON_FRACTION = 0.9  # a model depends on what more than this fraction of its training clips had
_MAX_RARE_FRACTION = 0.02  # and is untrained for what fewer had
FRAME_CENTRE = (0.5, 0.5)
NECK = (0.0, 0.0)
_FACE = np.setdiff1d(np.arange(skeleton.JOINT_INDEX["left_shoulder"]), skeleton.get_joint_indices("neck"))
_SHOULDERS = skeleton.get_pair_indices("shoulder")
_ELBOWS = skeleton.get_pair_indices("elbow")
_WRISTS = skeleton.get_pair_indices("wrist")
SHOULDERS_AND_WRISTS = np.concatenate([_SHOULDERS, _WRISTS])


class KeypointPreprocessor(Preprocessor):
    """The base of the preprocessors that read keypoints."""

    @property
    @abc.abstractmethod
    def essential_joints(self) -> np.ndarray:
        """The indices of the joints that a model depends on, if its training clips had them."""

    def open_dataset(self, data: DataSettings) -> Dataset:
        return open_dataset_from_settings(data, create_recording_segmenter(data.cut_seconds))

    def create_reader(self, options: ReadOptions) -> KeypointReader:
        return KeypointReader(options)

    def propose_segments(self, pose: PoseSequence, frame_count: jax.Array, fps: jax.Array) -> SegmentProposals:
        """Returns, on the device, the segments that `create_batcher` finds in one clip of `frame_count` frames."""
        return propose_frame_range(pose, 0, frame_count, self.settings.max_frames)

    def get_required_joints(self, training_profile: ClipProfile) -> np.ndarray:
        """Returns the indices of the joints that a model with this `training_profile` needs in a clip."""
        joint_fractions = np.array(training_profile["joints"])
        return self.essential_joints[joint_fractions[self.essential_joints] > MIN_COMMON_FRACTION]

    def requires_depth(self, training_profile: ClipProfile) -> bool:
        """Returns whether a model with this `training_profile` needs z in a clip."""
        return False

    def get_untrained_joints(self, training_profile: ClipProfile) -> np.ndarray:
        joint_fractions = np.array(training_profile["joints"])
        parts = (_FACE, _SHOULDERS, _ELBOWS, _WRISTS)
        return np.concatenate([np.zeros(0, int), *(p for p in parts if joint_fractions[p].max() < _MAX_RARE_FRACTION)])

    def find_incompatibilities(self, training_profile: ClipProfile, clips: ClipSet) -> list[str]:
        required_joints = self.get_required_joints(training_profile)
        is_missing = clips.rows["detection_rates"][:, required_joints] == 0
        reasons = np.full(len(clips), "", object)
        for row in np.flatnonzero(is_missing.any(1)):
            names = ", ".join(skeleton.JOINTS[joint] for joint in required_joints[is_missing[row]])
            reasons[row] = f"it lacks joints that this model needs ({names})"
        if not self.settings.normalize:
            has_other_origin = np.abs(clips.rows["in_frame"] - training_profile["in_frame"]) > MIN_COMMON_FRACTION
            reasons[has_other_origin] = "its coordinates have another origin than this model's clips had"
        if self.requires_depth(training_profile):
            reasons[~clips.rows["has_depth"]] = "it has no z, which this model needs"
        return [f"{reason}. A model of the default recipe reads any layout." if reason else "" for reason in reasons]

    def convert_to_signing_space(self, clip: ClipBatch, rng: Rng | None) -> PoseSequence:
        """Returns one `clip` upright, with its hands assigned, and normalised. With `rng`, body joints may drop out."""
        pose = PoseSequence.from_image_coordinates(jnp.asarray(clip.frames), jnp.asarray(clip.aspect_ratio))
        if clip.axes is not None and clip.hand_slots is not None:
            pose = apply_hand_slots(project_onto_axes(pose, jnp.asarray(clip.axes)), jnp.asarray(clip.hand_slots))
        if rng is not None and self.augment.body_dropout:
            pose = drop_body(pose, rng, self.augment.body_dropout)
        return signing_space.normalize_pose(pose) if self.settings.normalize else pose

    def _augment_pose(self, pose: PoseSequence, rng: Rng, centre: tuple[float, float]) -> PoseSequence:
        return augment_pose(pose, rng, self.settings, self.augment, centre)
