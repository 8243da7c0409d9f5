"""Proposes the few segments of a clip that may be its sign. This runs once per clip, at the full frame rate."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import limits, skeleton
from sslr_jax.data.batches import SegmentTable, subsample_indices
from sslr_jax.data.clip import DEFAULT_FPS
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.geometry import signing_space
from sslr_jax.geometry.hand_assignment import IDLE_SLOT, NO_SLOT, apply_hand_slots, assign_hand_slots
from sslr_jax.geometry.orientation import estimate_upright_axes, project_onto_axes
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.segmentation.activity import Activity, compute_still_weight, find_activity
from sslr_jax.trace_cache import jit_with_trace_cache

PROPOSAL_COUNT = 4
_BUCKET_FRAME_COUNTS = np.array([128, 512, 2048, limits.MAX_CLIP_FRAMES])  # each costs one compilation
_FRAMES_PER_BATCH = 4096
_MAX_UNBATCHED_CLIPS = 4


class SegmentProposals(NamedTuple):
    """The proposals for one clip, by decreasing weight, in fixed shapes for the device.

    If the clip has no activity, the first proposal runs from the first frame with a hand to the last.

    Attributes:
      axes: [2, 2], from `estimate_upright_axes`.
      frame_indices: int [proposals, max_frames], subsampled evenly. The last index is repeated as padding.
      hand_slots: int [proposals, max_frames, 2], from `assign_hand_slots`.
      frame_count: int [proposals], the number of `frame_indices` before the padding.
      weight: [proposals], the seconds of signing; 0 for an unused proposal.
    """

    axes: jax.Array
    frame_indices: jax.Array
    hand_slots: jax.Array
    frame_count: jax.Array
    weight: jax.Array


class PoseAnalysis(NamedTuple):
    """The orientation, the hand assignment and the activity of one clip."""

    axes: jax.Array  # [2, 2], from `estimate_upright_axes`
    hand_slots: jax.Array  # int [frames, 2], from `assign_hand_slots`
    pose: PoseSequence  # upright and in signing space, with `hand_slots` applied
    activity: Activity[jax.Array]

    def mask_resting_hands(self) -> jax.Array:
        """Returns `hand_slots` with the lowered and the idle hands marked.

        Trimmed training clips show no resting hand, so a model that was trained on them must not get one.
        """
        return jnp.where(
            self.activity.is_lowered, NO_SLOT, jnp.where(self.activity.is_idle, IDLE_SLOT, self.hand_slots)
        )


def analyze_pose(pose: PoseSequence, frame_count: jax.Array, fps: jax.Array) -> PoseAnalysis:
    """Rotates a clip upright, assigns its hands, and classifies its frames.

    Args:
      pose: one clip, with the same unit for x and y.
      frame_count: the number of valid frames. Later frames are padding.
      fps: frames per second, or 0 if unknown.

    Returns:
      The analysis of every frame, padding included.
    """
    axes = estimate_upright_axes(pose)
    pose = project_onto_axes(pose, axes)
    hand_slots = assign_hand_slots(pose)
    pose = signing_space.normalize_pose(apply_hand_slots(pose, hand_slots))
    return PoseAnalysis(axes, hand_slots, pose, find_activity(pose, frame_count, jnp.where(fps > 0, fps, DEFAULT_FPS)))


def propose_sign_segments(
    pose: PoseSequence, frame_count: jax.Array, fps: jax.Array, max_frames: int
) -> SegmentProposals:
    """Proposes the segments of one clip that contain the most signing.

    Args:
      pose, frame_count, fps: as for `analyze_pose`.
      max_frames: the number of frames to which a longer segment is subsampled.

    Returns:
      `PROPOSAL_COUNT` proposals.
    """
    analysis, frame_indices = analyze_pose(pose, frame_count, fps), pose.get_frame_indices()
    activity = analysis.activity

    weight_by_start = jnp.zeros(frame_indices.shape).at[jnp.maximum(activity.segment_start, 0)].add(activity.weight)
    weight, starts = jax.lax.top_k(weight_by_start, PROPOSAL_COUNT)
    frame_mask = (activity.segment_start[None] == starts[:, None]) & activity.is_informative[None]

    first_hand_frame, hand_frame_count = find_hand_frame_range(analysis.pose, frame_count)
    fallback_mask = (frame_indices >= first_hand_frame) & (frame_indices < first_hand_frame + hand_frame_count)
    is_inactive = weight[0] == 0
    frame_mask = (is_inactive & fallback_mask[None]) | (~is_inactive & frame_mask)
    weight = weight.at[0].add(is_inactive * compute_still_weight(analysis.pose))
    hand_slots = jnp.where(is_inactive, analysis.hand_slots, analysis.mask_resting_hands())

    frame_counts = frame_mask.sum(1)
    sampled_ranks = subsample_indices(frame_counts, max_frames)
    sampled_frames = (jnp.cumsum(frame_mask, 1)[:, None] <= sampled_ranks[..., None]).sum(-1)
    return SegmentProposals(
        axes=analysis.axes,
        frame_indices=sampled_frames.astype(jnp.int16),
        hand_slots=hand_slots[sampled_frames].astype(jnp.int8),
        frame_count=jnp.minimum(frame_counts, max_frames),
        weight=weight,
    )


def find_hand_frame_range(pose: PoseSequence, frame_count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the first frame of `pose` with a hand, and the number of frames from it to the last such frame.

    If no frame has a hand, it returns 0 and `frame_count`.
    """
    has_hand = pose.mask[:, len(skeleton.BODY) :].any(1)
    first_frame = jnp.argmax(has_hand)
    end_frame = jnp.max(pose.get_frame_indices() * has_hand) + 1
    return first_frame, jnp.where(has_hand.any(), end_frame - first_frame, frame_count)


def propose_frame_range(
    pose: PoseSequence, first_frame: jax.Array | int, frame_count: jax.Array, max_frames: int
) -> SegmentProposals:
    """Proposes a given range of frames, with no rotation and no reassignment of the hands.

    Args:
      pose: one clip.
      first_frame, frame_count: the range.
      max_frames: the number of frames to which a longer range is subsampled.

    Returns:
      One proposal, whose weight is 1 if the clip has a hand and 0 otherwise.
    """
    return SegmentProposals(
        axes=jnp.eye(2),
        frame_indices=first_frame + subsample_indices(frame_count[None], max_frames),
        hand_slots=jnp.tile(jnp.arange(2), (1, max_frames, 1)),
        frame_count=jnp.minimum(frame_count, max_frames)[None],
        weight=pose.mask[:, len(skeleton.BODY) :].any()[None] * 1.0,
    )


def find_sign_segments(clips: ClipSet, max_frames: int) -> SegmentTable:
    """Runs `propose_sign_segments` on every clip, in batches of similar length.

    Args:
      clips: at least one clip.
      max_frames: the number of frames to which a longer segment is subsampled.

    Returns:
      The first proposal of every clip in the order of `clips`, then the other proposals that have a weight.
    """
    buckets = _BUCKET_FRAME_COUNTS[np.searchsorted(_BUCKET_FRAME_COUNTS, clips.rows["length"])]
    batch_outputs, batch_rows = [], []
    for bucket in np.unique(buckets):
        rows = np.flatnonzero(buckets == bucket)
        batch_size = 1 if len(rows) <= _MAX_UNBATCHED_CLIPS else max(1, _FRAMES_PER_BATCH // bucket)
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            outputs = _build_batch_proposer(max_frames)(*_pad_clips(clips, np.resize(batch, batch_size), bucket))
            batch_outputs.append([np.asarray(array)[: len(batch)] for array in outputs])
            batch_rows.append(batch)
    order = np.argsort(np.concatenate(batch_rows))
    axes, frame_indices, hand_slots, frame_count, weight = (
        np.concatenate(arrays)[order] for arrays in zip(*batch_outputs, strict=True)
    )
    rank, row = np.nonzero((weight.T > 0) | (np.arange(weight.shape[1]) == 0)[:, None])
    return SegmentTable(
        clip_row=row,
        frame_indices=frame_indices[row, rank],
        frame_count=frame_count[row, rank],
        weight=weight[row, rank],
        axes=axes[row],
        hand_slots=hand_slots[row, rank],
    )


@functools.cache
def _build_batch_proposer(max_frames: int) -> Callable[..., list[jax.Array]]:
    def propose_batch(
        frames: jax.Array, frame_counts: jax.Array, aspect_ratios: jax.Array, fps: jax.Array
    ) -> SegmentProposals:
        poses = jax.vmap(PoseSequence.from_image_coordinates)(frames, aspect_ratios)
        return jax.vmap(propose_sign_segments, (0, 0, 0, None))(poses, frame_counts, fps, max_frames)

    return jit_with_trace_cache(propose_batch, ("propose_sign_segments", max_frames))


def _pad_clips(clips: ClipSet, rows: np.ndarray, padded_length: int) -> tuple[np.ndarray, ...]:
    """Returns the NaN-padded frames, the frame counts, the aspect ratios and the frame rates of `rows`."""
    records = clips.rows[rows]
    frames = np.full((len(rows), padded_length, *clips.frames.shape[1:]), np.nan, np.float32)
    for clip_frames, start, frame_count in zip(frames, records["start"], records["length"], strict=True):
        clip_frames[:frame_count] = clips.frames[start : start + frame_count]
    return frames, records["length"].copy(), records["size"][:, 0] / records["size"][:, 1], records["fps"].copy()
