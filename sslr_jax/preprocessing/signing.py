"""Our input: each hand's shape and location in signing space, over a fixed number of frames of the sign."""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.augmentation import temporal
from sslr_jax.augmentation.non_signs import make_non_sign, sample_non_sign_times
from sslr_jax.augmentation.spatial import mirror_pose
from sslr_jax.data.batches import Batcher, ClipBatch, SegmentTable
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.loading.readers import KeypointReader
from sslr_jax.models.architecture import InputSpec
from sslr_jax.preprocessing.base import FeatureViews
from sslr_jax.preprocessing.features import FEATURE_WIDTH, compute_hand_features
from sslr_jax.preprocessing.keypoints import NECK, SHOULDERS_AND_WRISTS, KeypointPreprocessor
from sslr_jax.rng import Rng
from sslr_jax.segmentation.proposals import (
    SegmentProposals,
    find_hand_frame_range,
    find_sign_segments,
    propose_frame_range,
    propose_sign_segments,
)


class SigningPreprocessor(KeypointPreprocessor):
    """Finds the sign in a clip, resamples it to `input.frames` frames, and computes each hand's features."""

    def get_input_spec(self) -> InputSpec:
        return InputSpec(FEATURE_WIDTH, self.settings.frames, has_hand_features=True)

    @property
    def essential_joints(self) -> np.ndarray:
        return np.zeros(0, int) if self.augment.body_dropout else SHOULDERS_AND_WRISTS

    @property
    def predicts_from_mirror(self) -> bool:
        return self.augment.mirror

    def create_reader(self, options: ReadOptions) -> KeypointReader:
        return KeypointReader(options, sparse=True)  # the model samples only a few frames

    def create_batcher(self, clips: ClipSet, *, shared_shape: bool = False) -> Batcher:
        max_frames = self.settings.max_frames
        if self.settings.span == "motion":
            segments = find_sign_segments(clips, max_frames)
        else:  # frames before and after any hand is visible would only dilute the sample
            frame_counts = np.where(clips.has_hands, clips.rows["hand_span"], clips.rows["length"])
            segments = SegmentTable.from_frame_ranges(clips, clips.rows["first_hand"], frame_counts, max_frames)
        # Clips are resampled on the device, so padding costs almost nothing.
        return Batcher(clips, segments, padding="max_frames" if shared_shape else "longest")

    def create_segment_batcher(self, clips: ClipSet, segments: SegmentTable) -> Batcher:
        segments = segments if self.settings.span == "motion" else segments._replace(axes=None, hand_slots=None)
        return Batcher(clips, segments, padding="max_frames")

    def propose_segments(self, pose: PoseSequence, frame_count: jax.Array, fps: jax.Array) -> SegmentProposals:
        if self.settings.span == "motion":
            return propose_sign_segments(pose, frame_count, fps, self.settings.max_frames)
        return propose_frame_range(pose, *find_hand_frame_range(pose, frame_count), self.settings.max_frames)

    def is_non_sign(self, rng: Rng) -> jax.Array:
        return rng.sample_bernoulli("non-sign", self.settings.non_signs)

    def preprocess(self, clip: ClipBatch, rng: Rng | None) -> FeatureViews:
        pose, frame_count = self.convert_to_signing_space(clip, rng), jnp.asarray(clip.frame_count)
        if self.settings.span == "height":
            first_frame, last_frame = temporal.find_raised_span(pose, frame_count)
        else:
            first_frame, last_frame = 0 * frame_count, frame_count - 1
        sample_count = self.settings.frames
        times = temporal.sample_times(first_frame, last_frame, sample_count, rng, self.augment.crop, self.augment.warp)
        if rng is None:
            pose = temporal.resample_pose(pose, jnp.clip(times, 0, frame_count - 1))
            views = [pose, mirror_pose(pose)] if self.predicts_from_mirror else [pose]
        else:
            views = [self._augment_pose(self._resample_for_training(pose, times, frame_count, rng), rng, NECK)]
        return FeatureViews([compute_hand_features(view) for view in views], jnp.ones(sample_count, bool))

    def _resample_for_training(
        self, pose: PoseSequence, times: jax.Array, frame_count: jax.Array, rng: Rng
    ) -> PoseSequence:
        """Resamples with the changes that need the sampled times: movements to and from a rest, and non-signs."""
        if self.settings.lead_in:
            times, rest_fractions = temporal.add_lead_times(times, frame_count, rng, self.settings.lead_in)
        times = jnp.clip(times, 0, frame_count - 1)
        if self.settings.non_signs:
            is_non_sign, non_sign_rng = self.is_non_sign(rng), rng.fold_in("non-sign")
            times = jnp.where(is_non_sign, sample_non_sign_times(times, non_sign_rng), times)
            pose = make_non_sign(temporal.resample_pose(pose, times), is_non_sign, non_sign_rng)
        else:
            pose = temporal.resample_pose(pose, times)
        return temporal.move_towards_rest(pose, rest_fractions, rng) if self.settings.lead_in else pose
