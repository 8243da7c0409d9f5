"""Builds a `Clip` from a file's named points: the visibility mask, the assignment of hands, and the coordinate unit.

Functions that are generic in `Array` run in NumPy for the readers and in JAX for the export.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import MAX_COORDINATE, Clip
from sslr_jax.errors import SslrError

if TYPE_CHECKING:
    import jax

NO_FRAMES_MESSAGE = "it has no frames, expected at least one. Replace or remove it."

# Fractions of the frame and centred coordinates stay below this value; pixel coordinates far exceed it.
_MAX_NON_PIXEL_COORDINATE = 8.0
# The typical height of a frame that shows a signer.
_FRAME_HEIGHT_SHOULDER_WIDTHS = 2.7
_MIN_HAND_SCORE = 0.1
# For estimators that always output a hand: the minimum score, relative to that of a clearly visible part.
_MIN_RELATIVE_HAND_SCORE = 0.45
_TYPICAL_HAND_RADIUS_SHOULDER_WIDTHS = 0.18
_MIN_HAND_RADIUS_SHOULDER_WIDTHS = 0.04
_MAX_HAND_RADIUS_SHOULDER_WIDTHS = 0.6

_HAND_ROOTS = skeleton.HANDS[:, 0]
_WRISTS = skeleton.get_pair_indices("wrist")
_ELBOWS = skeleton.get_pair_indices("elbow")
_SHOULDERS = skeleton.get_pair_indices("shoulder")
# The body, the left hand and the right hand.
_PART_SLICES = [slice(*bounds) for bounds in itertools.pairwise([0, *_HAND_ROOTS.tolist(), len(skeleton.JOINTS)])]
_HAND_SWAP_PERMUTATION = np.concatenate([np.arange(len(skeleton.BODY)), *skeleton.HANDS[::-1]])


def assemble_clip(
    names: Sequence[str | None],
    values: np.ndarray,
    *,
    confidence: np.ndarray | None = None,
    size: tuple[float, float] | None = None,
    fps: float = 0.0,
) -> Clip:
    """Converts a file's points to a `Clip`. Every reader calls it as its last step.

    Args:
      names: the skeleton joint of each of the file's points, or None. Of two points with one name, the first is used.
      values: [frames, points, 2 or 3] in pixels, fractions of the frame or centred units.
      confidence: [frames, points], where 0 marks a missing point.
      size: the frame's width and height, if the file states them.
      fps: frames per second, if the file states them.

    Raises:
      SslrError: if `values` has no frames.
    """
    if not len(values):
        raise SslrError(NO_FRAMES_MESSAGE)
    with np.errstate(over="ignore", invalid="ignore"):
        points, mask = map_to_skeleton(names, values)
    if confidence is not None:
        joints, columns = get_joint_columns(tuple(names))
        scores = np.zeros(mask.shape, np.float32)
        scores[:, joints] = np.nan_to_num(confidence[:, columns])
        # Only OpenPose has a neck. It scores a blurred hand low and an absent one near 0; the others always output one.
        mask &= _threshold_scores(scores, always_outputs_hands="neck" not in names)
        points[~mask] = 0
    _attach_relative_hands(points, mask)
    size = _convert_to_fractions(points, mask, size)
    points, mask = assign_hands_to_wrists(points, mask, np.asarray(size))
    return Clip(points, mask, size, float(fps) if 0 < fps < np.inf else 0.0)


def map_to_skeleton[Array: (np.ndarray, jax.Array)](names: Sequence[str | None], values: Array) -> tuple[Array, Array]:
    """Reorders named points as `skeleton.JOINTS`, and marks the missing ones. The frame count may be symbolic.

    Args:
      names: the skeleton joint of each point, or None.
      values: [frames, points, 2 or 3].

    Returns:
      The points, float32 [frames, joints, 3], and their visibility mask, bool [frames, joints]. A missing joint is
      all 0, and so is a z that is absent or not below `MAX_COORDINATE`.
    """
    xp = values.__array_namespace__()
    joints, columns = get_joint_columns(tuple(names))
    source_indices = np.full(len(skeleton.JOINTS), len(columns))  # the padded point of zeros, for an unnamed joint
    source_indices[joints] = np.arange(len(columns))
    selected = _take_points(values, np.array(columns, int)).astype(np.float32)
    points = _take_points(xp.pad(selected, ((0, 0), (0, 1), (0, 3 - values.shape[-1]))), source_indices)
    mask = compute_visibility_mask(points[..., :2])
    return xp.where(mask[..., None] & (abs(points) < MAX_COORDINATE), points, 0), mask


def assign_hands_to_wrists[Array: (np.ndarray, jax.Array)](
    points: Array, mask: Array, size: Array
) -> tuple[Array, Array]:
    """Swaps the two hands in each frame in which that brings them nearer to their wrists.

    Args:
      points: [frames, joints, 3] in fractions of the frame, with 0 for a missing joint.
      mask: bool [frames, joints].
      size: [2], the frame's width and height.

    Returns:
      `points` and `mask` after the swap. The arguments are not modified.
    """
    xp = points.__array_namespace__()
    is_swapped = find_swapped_hands(cast(Array, points[..., :2] * size[None, None]), mask)[:, None]
    if isinstance(is_swapped, np.ndarray) and not is_swapped.any():  # the common case, which needs no copy
        return points, mask
    return (
        xp.where(is_swapped[..., None], _take_points(points, _HAND_SWAP_PERMUTATION), points),
        xp.where(is_swapped, _take_points(mask, _HAND_SWAP_PERMUTATION), mask),
    )


@functools.lru_cache(maxsize=256)
def get_joint_columns(names: tuple[str | None, ...]) -> tuple[list[int], list[int]]:
    """Returns the skeleton index of each joint that occurs in `names`, and the index of its first occurrence."""
    columns = {name: column for column, name in reversed(list(enumerate(names))) if name in skeleton.JOINT_INDEX}
    for side in ("left", "right"):  # OpenPose's BODY_135 has one point for the wrist and the hand's root
        if f"{side}_hand_index_1" in columns and f"{side}_wrist" in columns:
            columns.setdefault(f"{side}_hand_root", columns[f"{side}_wrist"])
    return [skeleton.JOINT_INDEX[str(name)] for name in columns], list(columns.values())


def compute_visibility_mask[Array: (np.ndarray, jax.Array)](xy: Array) -> Array:
    """Returns bool [..., joints] for `xy` [..., joints, 2].

    A point that is zero, NaN or not below `MAX_COORDINATE` is missing. So is a body or hand whose points all coincide.
    """
    xp = xy.__array_namespace__()
    x, y = xy[..., 0], xy[..., 1]
    is_valid = (abs(x) < MAX_COORDINATE) & (abs(y) < MAX_COORDINATE) & ((x != 0) | (y != 0))

    def has_spread(values: np.ndarray | jax.Array, mask: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
        return xp.where(mask, values, -np.inf).max(-1) > xp.where(mask, values, np.inf).min(-1)

    parts = [(x[..., part], y[..., part], is_valid[..., part]) for part in _PART_SLICES]
    return xp.concatenate([mask & (has_spread(x, mask) | has_spread(y, mask))[..., None] for x, y, mask in parts], -1)


def find_swapped_hands[Array: (np.ndarray, jax.Array)](points: Array, mask: Array) -> Array:
    """Finds the frames in which swapping the hands would bring them nearer to their wrists.

    Args:
      points: [frames, joints, 2], with x and y in one unit.
      mask: bool [frames, joints].

    Returns:
      bool [frames]. It is false for a frame that lacks either wrist.
    """
    offsets = points[:, _HAND_ROOTS, None] - points[:, None, _WRISTS]
    distances = (offsets * offsets).sum(-1) ** 0.5 * mask[:, _HAND_ROOTS, None]  # [frames, hand, wrist]
    is_swap_nearer = distances[:, 0, 1] + distances[:, 1, 0] < distances[:, 0, 0] + distances[:, 1, 1]
    return cast(Array, is_swap_nearer & mask[:, _WRISTS].all(1))


def _take_points[Array: (np.ndarray, jax.Array)](array: Array, indices: np.ndarray) -> Array:
    """Returns `array[:, indices]`. In NumPy, `take` is faster than indexing, and its result is C-contiguous."""
    return array.__array_namespace__().take(array, indices, axis=1, mode="clip")


def _threshold_scores(scores: np.ndarray, *, always_outputs_hands: bool) -> np.ndarray:
    """Returns the visibility mask of `scores` [frames, joints]. A hand is judged by its mean score.

    `always_outputs_hands` is whether the estimator outputs a hand even when none is in view.
    """
    mask = scores > 0
    hand_scores = scores[:, skeleton.HANDS].mean(-1)
    min_score = _MIN_HAND_SCORE
    if always_outputs_hands and (hand_scores[hand_scores != 1] > 0).any():
        visible_score = np.quantile(np.concatenate([hand_scores, scores[:, _SHOULDERS]], 1), 0.9, axis=0).max()
        min_score = max(min_score, _MIN_RELATIVE_HAND_SCORE * float(visible_score))
    mask[:, skeleton.HANDS] &= hand_scores[..., None] >= min_score
    return mask


def _attach_relative_hands(points: np.ndarray, mask: np.ndarray) -> None:
    """Translates hands that are stored relative to their wrists onto the wrists, in place."""
    frames, slots = np.nonzero(mask[:, skeleton.HANDS[:, 1:]].all(-1))
    roots, knuckles = (points[frames, skeleton.HANDS[slots, joint], :2] for joint in (0, skeleton.PALM))
    if 2 * np.count_nonzero(np.abs(roots).max(1) < np.abs(knuckles - roots).max(1)) <= len(frames):
        return  # at least half of the hands are far from the origin
    hands = points[frames[:, None], skeleton.HANDS[slots], :2]  # [visible hands, 21, 2]
    radii = np.linalg.norm(hands.std(1), axis=-1)
    root_norms = np.linalg.norm(hands[:, 0], axis=-1)
    wrists = points[frames][:, _WRISTS, :2]
    has_body = mask[frames][:, [*_WRISTS, *_SHOULDERS]].all(1)
    if not has_body.any():
        mask[frames, _HAND_ROOTS[slots]] |= not root_norms.any()  # a root at the origin is not missing
        return
    wrist_distances = np.linalg.norm(wrists - hands[:, :1], axis=-1).min(1)
    if root_norms.any() and np.median((wrist_distances - 2 * root_norms - radii)[has_body]) < 0:
        return  # the coordinates are centred, and the hands happen to be near the centre
    forearms = wrists - points[frames][:, _ELBOWS, :2]
    sides = 1 - slots if _has_crossed_slots(hands, forearms, slots) else slots
    shoulders = points[frames[has_body]][:, _SHOULDERS, :2]
    shoulder_width = np.median(np.linalg.norm(shoulders[:, 0] - shoulders[:, 1], axis=-1))
    relative_radius = np.median(radii) / max(shoulder_width, 1e-9)
    # The hands may be in a different unit from the body.
    has_body_unit = _MIN_HAND_RADIUS_SHOULDER_WIDTHS < relative_radius < _MAX_HAND_RADIUS_SHOULDER_WIDTHS
    scale = 1 if has_body_unit else _TYPICAL_HAND_RADIUS_SHOULDER_WIDTHS / relative_radius
    hand_indices = frames[:, None], skeleton.HANDS[slots]
    points[(*hand_indices, slice(2))] = scale * hands + wrists[np.arange(len(sides)), sides, None]
    mask[hand_indices] = mask[frames, _WRISTS[sides]][:, None]
    points[~mask] = 0


def _has_crossed_slots(hands: np.ndarray, forearms: np.ndarray, slots: np.ndarray) -> bool:
    """Returns whether `hands` [n, 21, 2] align with the `forearms` [n, 2 sides, 2] opposite to their `slots` [n]."""
    directions = (hands[:, skeleton.PALM] - hands[:, 0])[:, None]
    norm_products = np.linalg.norm(directions, axis=-1) * np.linalg.norm(forearms, axis=-1)
    cosines = (directions * forearms).sum(-1) / np.maximum(norm_products, 1e-12)
    rows = np.arange(len(slots))
    return bool((cosines[rows, 1 - slots] - cosines[rows, slots]).mean() > 0.15)


def _convert_to_fractions(
    points: np.ndarray, mask: np.ndarray, size: tuple[float, float] | None
) -> tuple[float, float]:
    """Rescales pixel coordinates to fractions of the frame, in place, and returns the frame size."""
    if size is not None and not min(size) > 1:
        size = None
    max_coordinate = float(np.abs(points[..., :2]).max())
    if max_coordinate <= _MAX_NON_PIXEL_COORDINATE:
        return size or (_estimate_aspect_ratio(points, mask), 1.0)
    width, height = size or (max_coordinate, max_coordinate)
    has_pixel_depth = np.abs(points[..., 2]).max() > _MAX_NON_PIXEL_COORDINATE
    points /= np.array([width, height, width if has_pixel_depth else 1], np.float32)
    return float(width), float(height)


def _estimate_aspect_ratio(points: np.ndarray, mask: np.ndarray) -> float:
    """Estimates width / height from the shoulders, which span a larger fraction of a narrow frame than of a wide."""
    shoulders = points[mask[:, _SHOULDERS].all(1)][:, _SHOULDERS, :2]
    if not len(shoulders) or np.median(shoulders.mean(1), axis=0).min() < 0.1:  # no body, or the origin is on it
        return 1.0
    shoulder_width = max(np.median(np.abs(shoulders[:, 0, 0] - shoulders[:, 1, 0])), 1e-3)
    return float(np.clip(1 / (_FRAME_HEIGHT_SHOULDER_WIDTHS * shoulder_width), 9 / 16, 16 / 9))
