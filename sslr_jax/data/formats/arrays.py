"""Converts arrays of unnamed points to clips, and detects their layout from the coordinates."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sslr_jax.data import limits, skeleton
from sslr_jax.data.assembly import NO_FRAMES_MESSAGE, assemble_clip, compute_visibility_mask
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import layout_detection
from sslr_jax.data.formats.layouts import Layout, get_joint_offsets, list_matching_layouts, list_skeleton_points
from sslr_jax.data.recording import LongRecording
from sslr_jax.errors import SslrError, check_type

_LAYOUT_REMEDY = "Describe it by its parts, as in --layout body33:4,left:3,right:3. docs/formats.md lists the parts."
# Layout detection subsamples a clip to about this many frames, and evaluates two subsets of the second size.
_SUBSAMPLED_FRAME_COUNT = 256
_SUBSET_FRAME_COUNT = 8
# A layout rules out another if the ratio of their misfits is below this.
_DECISIVE_MISFIT_RATIO = 0.6
# The misfit below which a clip may take a layout that other clips of its dataset have.
_MAX_VOTED_MISFIT = 1.5
_COMPARED_JOINT_MASK = ~np.isin(np.arange(len(skeleton.JOINTS)), skeleton.get_pair_indices("mouth"))


class AmbiguousLayoutError(SslrError):
    """One clip does not determine its layout. The other clips of its dataset may."""


@dataclasses.dataclass
class ReadContext:
    """The options and state that the readers of one dataset share.

    Attributes:
      layout: the layout of arrays, as the user gave it; empty to detect it.
      max_frame_count: a longer recording is refused before it is read.
      layout_votes: for each layout, the number of clips so far in which it was detected.
      is_voting_complete: whether every clip has voted, so that an ambiguous clip takes the most frequent layout.
    """

    layout: str = ""
    max_frame_count: int = limits.MAX_RECORDING_FRAMES
    layout_votes: collections.Counter[Layout] = dataclasses.field(default_factory=collections.Counter)
    is_voting_complete: bool = False

    def __post_init__(self) -> None:
        check_type("layout", self.layout, str, "Give a name such as 'mediapipe75', or parts such as 'left,right'.")


def convert_array(array: np.ndarray, context: ReadContext | None = None, fps: float = 0.0) -> Clip:
    """Converts an array of points to a clip.

    Args:
      array: [frames, points, 2 to 4] or [frames, values]. Without the first axis, it is one frame.
      context: the layout and the frame limit. The detected layout is added to its votes.
      fps: frames per second, or 0 if unknown.

    Raises:
      AmbiguousLayoutError: if the points are plausible in no layout of their size, or in several.
      SslrError: if the shape fits no layout, or there are too many frames.
    """
    return apply_layout(*_flatten_and_detect_layout(array, context or ReadContext()), fps=fps)


def open_long_array(
    read_rows: Callable[[slice], np.ndarray], frame_count: int, context: ReadContext, fps: float
) -> LongRecording:
    """Opens an array that stays on disk. A sample of its frames determines the layout and the frame size.

    Args:
      read_rows: returns a slice of the array's frames.
      frame_count: the number of frames, which exceeds `limits.MAX_CLIP_FRAMES`.
      context: as for `convert_array`.
      fps: frames per second, or 0 if unknown.
    """
    indices = range(0, frame_count, frame_count // _SUBSAMPLED_FRAME_COUNT)
    sample = np.concatenate([read_rows(slice(index, index + 1)) for index in indices])
    sample, layout = _flatten_and_detect_layout(sample, context)
    size = apply_layout(sample, layout).size

    def read_frames(start: int, end: int) -> Clip:
        with np.errstate(all="ignore"):
            frames = read_rows(slice(start, end)).reshape(end - start, -1)
            return apply_layout(frames, layout, fps=fps).with_frame_size(size)

    return LongRecording(frame_count, fps, read_frames)


def is_frame_shape(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is that of one frame: [values] or [points, at most 4]."""
    return len(shape) == 1 or (len(shape) == 2 and shape[1] <= 4)


def normalize_clip_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns `shape` with a frame axis, and without a batch axis or a person axis of size 1."""
    if is_frame_shape(shape):
        return 1, *shape
    frame_rank = 2 if shape and shape[-1] <= 4 else 1
    leading_sizes = [size for size in shape[:-frame_rank] if size != 1] or [1]
    return (*leading_sizes, *shape[-frame_rank:]) if shape else shape


def apply_layout(frames: np.ndarray, layout: Layout, *, has_scores: bool | None = None, fps: float = 0.0) -> Clip:
    """Converts frames of a known layout to a clip.

    Args:
      frames: [frames, values].
      layout: the order and the widths of the parts.
      has_scores: whether each point's last value is its score; None to infer that.
      fps: frames per second, or 0 if unknown.
    """
    names, offsets, widths = list_skeleton_points(layout)
    values = frames[:, offsets[:, None] + np.minimum(np.arange(3), widths[:, None] - 1)].astype(np.float32)
    last_values = np.nan_to_num(frames[:, offsets + widths - 1])
    if has_scores is None:  # depth has both signs, and only MediaPipe outputs it
        is_2d_estimator = any(part.startswith(("coco", "openpose")) for part in layout.parts)
        has_scores = is_2d_estimator and bool((widths == 3).all() and last_values.any() and last_values.min() >= 0)
    values[:, widths - has_scores < 3, 2] = 0
    if {"face68", "face70"} & set(layout.parts):
        values[layout_detection.find_misplaced_mouth_points(values[..., :2], names)] = 0
    return assemble_clip(names, values, confidence=last_values if has_scores else None, fps=fps)


def select_best_layout(frames: np.ndarray, layouts: Sequence[Layout]) -> Layout:
    """Returns the one of `layouts` in which `frames` [frames, values] are most plausible as a person."""
    if len(layouts) == 1:
        return layouts[0]
    candidates = _sample_candidates(frames, layouts)
    misfit = layout_detection.compute_misfit(candidates)
    coverage = _compute_coverage(compute_visibility_mask(candidates))
    return layouts[int(np.lexsort((misfit, -coverage, misfit >= 1))[0])]


def _flatten_and_detect_layout(array: np.ndarray, context: ReadContext) -> tuple[np.ndarray, Layout]:
    """Returns `array` as [frames, values], and its layout."""
    frames = array.reshape(normalize_clip_shape(array.shape))
    width = frames.shape[2] if frames.ndim == 3 else None
    layouts: Sequence[Layout] = ()
    if frames.dtype.kind in "fiu" and (frames.ndim == 2 or width in (2, 3, 4)):
        limits.check_frame_count(len(frames), "it", context.max_frame_count)
        frames = frames.reshape(len(frames), int(np.prod(frames.shape[1:])))
        layouts = list_matching_layouts(frames.shape[1], width, context.layout)
    if not layouts:
        problem = f"does not fit {context.layout}" if context.layout else "fits no layout"
        raise SslrError(
            f"an array of {array.dtype} with shape {array.shape} {problem}. "
            f"Give numbers as [frames, points, 2 to 4] or as [frames, values]. {_LAYOUT_REMEDY}"
        )
    return frames, _detect_layout(frames, layouts, context)


def _detect_layout(frames: np.ndarray, layouts: Sequence[Layout], context: ReadContext) -> Layout:
    """Selects among `layouts`, which all match the size of `frames`, and votes in `context` if the result is clear."""
    if context.layout and len(layouts) == 1:
        return layouts[0]
    candidates = _sample_candidates(frames, layouts)
    misfit = layout_detection.compute_misfit(candidates)
    mask = compute_visibility_mask(candidates) & _COMPARED_JOINT_MASK
    coverage = _compute_coverage(mask)
    if not coverage.any():  # every joint is missing in every layout
        return layouts[0]
    # A layout that reads a hand as part of the face has a low misfit too, but a lower coverage.
    best_indices = np.flatnonzero((misfit < 1) & (coverage > 0) & (coverage >= coverage[misfit < 1].max(initial=0)))
    best_misfits = misfit[best_indices]
    best_indices = best_indices[best_misfits * _DECISIVE_MISFIT_RATIO <= best_misfits.min(initial=np.inf)]
    distinct_layouts = {
        _build_equivalence_key(candidates[index], mask[index]): layouts[index] for index in best_indices[::-1]
    }
    if len(distinct_layouts) == 1:
        context.layout_votes.update(layouts[index] for index in best_indices)
        return layouts[best_indices[0]]
    acceptable_layouts = [layouts[index] for index in np.flatnonzero(misfit < _MAX_VOTED_MISFIT).tolist()]
    voted_layouts = [layout for layout in acceptable_layouts if context.layout_votes[layout]]
    if context.is_voting_complete and voted_layouts:
        return max(voted_layouts, key=context.layout_votes.__getitem__)
    if context.layout:
        return layouts[int(misfit.argmin())]
    if distinct_layouts:
        alternatives = " or ".join(map(str, distinct_layouts.values()))
        raise AmbiguousLayoutError(f"its layout could be {alternatives}. {_LAYOUT_REMEDY}")
    raise AmbiguousLayoutError(
        f"its {frames.shape[1]:,} values per frame do not look like a person in any layout. {_LAYOUT_REMEDY}"
    )


def _compute_coverage(mask: np.ndarray) -> np.ndarray:
    """Returns [layouts] for `mask` [layouts, frames, joints]: the visible joints, with a bonus for complete parts."""
    has_body = mask[..., skeleton.get_pair_indices("shoulder")].all(-1)
    has_hand = mask[..., skeleton.HANDS[:, 1:]].all(-1)
    return mask.sum((1, 2)) + len(skeleton.JOINTS) * (3 * has_body.sum(1) + has_hand.sum((1, 2)))


def _build_equivalence_key(candidate: np.ndarray, mask: np.ndarray) -> tuple[bytes, frozenset[bytes]]:
    """Returns a key that is equal for candidates [frames, joints, 2] that differ only in the order of the hands."""
    points = np.where(mask[..., None], candidate, 0)
    hands = frozenset(points[:, hand].tobytes() for hand in skeleton.HANDS if mask[:, hand].any())
    return points[:, : len(skeleton.BODY)].tobytes(), hands


def _sample_candidates(frames: np.ndarray, layouts: Sequence[Layout]) -> np.ndarray:
    """Reads a sample of `frames` [frames, values] in each layout, as [layouts, sampled frames, joints, 2].

    Half of the sample comes from the frames with the most distinct values, since few frames may have both hands.
    """
    if not len(frames):
        raise SslrError(NO_FRAMES_MESSAGE)
    with np.errstate(over="ignore", invalid="ignore"):
        frames = np.nan_to_num(_subsample(frames, _SUBSAMPLED_FRAME_COUNT).astype(np.float32), posinf=0, neginf=0)
    distinct_counts = (np.diff(np.sort(frames)) != 0).sum(1)
    complete_indices = np.flatnonzero(distinct_counts >= distinct_counts.max() - 20)
    subsets = [_subsample(indices, _SUBSET_FRAME_COUNT) for indices in (complete_indices, np.arange(len(frames)))]
    padded = np.pad(frames[np.union1d(*subsets)], ((0, 0), (0, 1)))  # the offset -1 of an absent joint reads the 0
    return padded[:, np.stack([get_joint_offsets(layout) for layout in layouts])].swapaxes(0, 1)


def _subsample(array: np.ndarray, max_count: int) -> np.ndarray:
    """Returns at most `max_count` rows of `array`, at a constant stride."""
    return array[:: -(-len(array) // max_count)]
