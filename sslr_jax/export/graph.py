"""Composes the steps of `predict` for one clip into one JAX function, from MediaPipe's landmarks to the prediction.

Every rule comes from the module that `predict` takes it from. This module only arranges them in fixed shapes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import limits
from sslr_jax.data.assembly import assign_hands_to_wrists, map_to_skeleton
from sslr_jax.data.batches import ClipBatch
from sslr_jax.data.clip_set import ClipProfile
from sslr_jax.data.formats.estimators import MEDIAPIPE_75
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.inference.decoding import Decoder, has_predictions, is_clip_rejected
from sslr_jax.inference.predictions import STATUSES
from sslr_jax.inference.runner import mask_joints
from sslr_jax.inference.segment_selection import select_segments
from sslr_jax.network import ModelOutputs
from sslr_jax.numerics import l2_normalize
from sslr_jax.preprocessing.keypoints import KeypointPreprocessor
from sslr_jax.segmentation.proposals import PROPOSAL_COUNT, SegmentProposals
from sslr_jax.storage.model_file import ModelBundle


class GraphOutputs(NamedTuple):
    """The prediction for one clip. An array is all zeros where `predict` or `embed` gives no value."""

    probabilities: jax.Array  # [glosses]
    status_index: jax.Array  # an index into `STATUSES`
    embedding: jax.Array  # a unit vector [width]


def predict_clip(
    model: ModelBundle, decoder: Decoder, fps: float, keypoints: jax.Array, size: jax.Array
) -> GraphOutputs:
    """Classifies one clip.

    Args:
      model: a model that reads keypoints.
      decoder: of `model`.
      fps: frames per second.
      keypoints: [frames, 75, 3] in MediaPipe's layout, as fractions of the image. `frames` may be symbolic.
      size: [2], the image's width and height.

    Returns:
      The prediction.
    """
    preprocessor = model.network.preprocessor
    assert isinstance(preprocessor, KeypointPreprocessor)
    frame_count, aspect_ratio = jnp.asarray(keypoints.shape[0]), size[0] / size[1]
    # Even an empty clip needs one frame per proposal.
    keypoints = jnp.pad(keypoints, ((0, PROPOSAL_COUNT), (0, 0), (0, 0)))
    points, mask = assign_hands_to_wrists(*map_to_skeleton(MEDIAPIPE_75, keypoints), size)
    frames = jnp.where(mask[..., None], points, jnp.nan)
    pose = PoseSequence.from_image_coordinates(frames, aspect_ratio)
    proposals = preprocessor.propose_segments(pose, jnp.maximum(frame_count, 1), jnp.float32(fps))
    logits, embeddings = _run_proposals(model, frames, aspect_ratio, proposals)
    selected = select_segments(logits, proposals.weight, np.arange(len(logits)))

    is_compatible = _is_compatible(preprocessor, model.training_profile, frames, pose)
    is_valid = (frame_count <= limits.MAX_CLIP_FRAMES) & (size > 0).all()
    is_valid &= ~is_clip_rejected(logits[selected], proposals.weight[selected], is_compatible)
    statuses = decoder.compute_statuses(logits, proposals.weight)
    status_index = jnp.where(is_valid, statuses[selected], STATUSES.index("error"))
    return GraphOutputs(
        probabilities=jnp.where(has_predictions(status_index), decoder.compute_probabilities(logits[selected]), 0),
        status_index=status_index,
        embedding=jnp.where(is_valid & (proposals.weight[selected] > 0), l2_normalize(embeddings[selected]), 0),
    )


def _is_compatible(
    preprocessor: KeypointPreprocessor, training_profile: ClipProfile, frames: jax.Array, pose: PoseSequence
) -> jax.Array | bool:
    """Returns whether the clip has the joints and the depth that `preprocessor` requires."""
    is_compatible: jax.Array | bool = True
    if len(required_joints := preprocessor.get_required_joints(training_profile)):
        is_compatible &= pose.mask[:, required_joints].any(0).all()
    if preprocessor.requires_depth(training_profile):
        is_compatible &= (jnp.abs(frames[..., 2]) > 0).any()
    return is_compatible


def _run_proposals(
    model: ModelBundle, frames: jax.Array, aspect_ratio: jax.Array, proposals: SegmentProposals
) -> ModelOutputs[jax.Array]:
    """Returns one row of outputs per proposal. Most clips use one proposal, so the network skips the unused ones."""
    untrained_joints = model.network.preprocessor.get_untrained_joints(model.training_profile)

    def run_segment(frame_indices: jax.Array, hand_slots: jax.Array, frame_count: jax.Array) -> ModelOutputs[jax.Array]:
        is_valid = jnp.arange(len(frame_indices)) < frame_count
        segment_frames = jnp.where(is_valid[:, None, None], frames[frame_indices], jnp.nan)
        batch = ClipBatch._make(
            array[None] for array in (segment_frames, frame_count, aspect_ratio, proposals.axes, hand_slots)
        )
        batch = batch._replace(frames=mask_joints(batch.frames, untrained_joints))
        return ModelOutputs._make(array[0] for array in model.network.predict(model.params, batch))

    def run_if_used(proposal: tuple[jax.Array, ...]) -> ModelOutputs[jax.Array]:
        weight, *segment = proposal
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_segment, *segment))
        return jax.lax.cond(weight > 0, run_segment, lambda *_: zeros, *segment)

    return jax.lax.map(
        run_if_used, (proposals.weight, proposals.frame_indices, proposals.hand_slots, proposals.frame_count)
    )
