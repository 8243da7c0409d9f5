"""Scores the anatomical plausibility of points: hands are small, keep their proportions and are attached to wrists.

Each measure is a ratio of lengths, so it is invariant to the unit, the origin and the orientation. Each is divided by
its limit, which lies beyond the values of nearly all clips of WLASL, INCLUDE, KArSL and AEC.
"""

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.assembly import compute_visibility_mask
from sslr_jax.data.formats.estimators import JointNames

_SHOULDERS = skeleton.get_pair_indices("shoulder")
_ELBOWS = skeleton.get_pair_indices("elbow")
_WRISTS = skeleton.get_pair_indices("wrist")
_HEAD = skeleton.get_joint_indices("nose", "left_eye", "right_eye", "left_ear", "right_ear")
_NECK = skeleton.get_joint_indices("neck")
_MIN_HAND_POINT_COUNT = 15


def compute_misfit(xy: np.ndarray) -> np.ndarray:
    """Computes the largest anatomical ratio of each candidate. Missing parts are ignored.

    Args:
      xy: [candidates, frames, joints, 2], one clip as each candidate layout reads it.

    Returns:
      [candidates], below 1 for a plausible person.
    """
    with np.errstate(all="ignore"):
        mask = compute_visibility_mask(xy)
        ratios = _compute_ratios(np.where(mask, xy[..., 0] + 1j * xy[..., 1], np.nan))
        max_ratio = np.fmax.reduce(list(ratios.values()))
    return np.where(_has_incomplete_part(mask), np.inf, np.nan_to_num(max_ratio, nan=0, posinf=np.inf))


def find_misplaced_mouth_points(xy: np.ndarray, names: JointNames) -> np.ndarray:
    """Finds the mouth corners that a separate face model located far from the nose.

    Args:
      xy: [frames, points, 2].
      names: the skeleton joint of each point.

    Returns:
      bool [frames, points].
    """
    if not {"nose", "left_shoulder", "right_shoulder"} <= set(names):
        return np.zeros(xy.shape[:2], bool)
    nose, left, right = (xy[:, names.index(name), None] for name in ("nose", "left_shoulder", "right_shoulder"))
    with np.errstate(all="ignore"):
        is_far = np.linalg.norm(xy - nose, axis=-1) > 0.5 * np.linalg.norm(left - right, axis=-1)
    return is_far & nose.any(-1) & np.isin(np.array(names, object), ("left_mouth", "right_mouth"))


def _has_incomplete_part(mask: np.ndarray) -> np.ndarray:
    """Returns bool [candidates]: whether a part has visible points, but in no frame enough to be measured."""
    has_body_point = mask[..., : len(skeleton.BODY)].any((1, 2))
    has_arm = np.any(mask[..., _SHOULDERS].all(-1) & mask[..., _WRISTS].any(-1), axis=1)
    hand_point_counts = mask[..., skeleton.HANDS].sum(-1).max(1)
    return (has_body_point & ~has_arm) | ((hand_point_counts > 1) & (hand_point_counts < _MIN_HAND_POINT_COUNT)).any(1)


def _compute_ratios(points: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each measure divided by its limit, as [candidates], with NaN if its joints are missing.

    `points` is complex [candidates, frames, joints], with NaN for a missing joint.
    """
    shoulders, wrists, head = points[..., _SHOULDERS], points[..., _WRISTS], points[..., _HEAD]
    shoulder_width = _nanquantile(np.abs(shoulders[..., 0] - shoulders[..., 1]), 0.5)[:, None, None]
    neck = shoulders.mean(-1, keepdims=True)
    head_center = _nanmean(head)[..., None]
    upper_arm_lengths = np.abs(points[..., _ELBOWS] - shoulders)

    hands = points[..., skeleton.HANDS]
    radius = np.sqrt(_nanmean(np.abs(hands - _nanmean(hands)[..., None]) ** 2))
    fingers = hands[..., 1:].reshape(*radius.shape, 5, 4)
    knuckles = fingers[..., 1:, 0]
    bone_lengths = np.abs(np.diff(fingers))
    spacing = _nanmean(np.abs(np.diff(knuckles)))
    wrist_distance = np.fmin.reduce(np.abs(hands[..., :1] - wrists[:, :, None]), -1)
    # A hand that is stored relative to its wrist lies at the origin, and may have a different unit from the body.
    origin_distance = np.abs(np.nan_to_num(hands[..., 0])) / radius
    is_absolute = _nanquantile(origin_distance.reshape(len(points), -1), 0.5)[:, None, None] > 1.5
    absolute_radius = np.where(is_absolute, radius, np.nan)
    frame_ratios = {
        "head size": _nanmean(np.abs(head - head_center))[..., None] / shoulder_width / 0.35,
        "head too far": np.abs(head_center - neck) / shoulder_width / 2.2,
        "head too near": 0.2 * shoulder_width / np.abs(head_center - neck),
        "neck off centre": np.abs(points[..., _NECK] - neck) / shoulder_width / 0.3,
        "upper arm too long": upper_arm_lengths / shoulder_width / 3,
        "upper arm too short": 0.12 * shoulder_width / upper_arm_lengths,
        "arm too long": np.abs(wrists - shoulders) / shoulder_width / 5,
        "knuckles too far apart": spacing / radius / 1.05,
        "knuckles coincide": 0.04 * radius / spacing,
        "knuckles not collinear": _nanmean(np.abs(np.diff(knuckles, 2))) / radius / 0.4,
        "fingers form one chain": spacing / _nanmean(np.abs(knuckles[..., 1:] - fingers[..., 1:-1, -1])) / 2.9,
        "mean bone length": _nanmean(_nanmean(bone_lengths)) / radius / 1.15,
        "maximum bone length": np.fmax.reduce(bone_lengths, (-2, -1)) / radius / 2.4,
        "thumb base curvature": np.abs(hands[..., 0] - 2 * hands[..., 1] + hands[..., 2]) / radius / 1.2,
        "hand too large": absolute_radius / shoulder_width / 0.7,
        "hand too small": 0.03 * shoulder_width / absolute_radius,
        "hand too far from wrist": np.where(is_absolute, wrist_distance, np.nan) / shoulder_width / 1.0,
    }
    # A low quantile over frames, since a wrong layout is wrong in every frame and a tracker only in some.
    # The maximum over sides, so that one plausible hand does not hide an implausible one.
    return {name: np.fmax.reduce(_nanquantile(ratios.swapaxes(1, 2), 0.3), -1) for name, ratios in frame_ratios.items()}


# These reduce the last axis. NumPy's versions are several times slower on arrays this small, and warn on all-NaN input.


def _nanmean(values: np.ndarray) -> np.ndarray:
    is_valid = values == values
    return np.where(is_valid, values, 0).sum(-1) / is_valid.sum(-1)


def _nanquantile(values: np.ndarray, quantile: float) -> np.ndarray:
    index = (quantile * (values == values).sum(-1, keepdims=True)).astype(int)
    return np.take_along_axis(np.sort(values), index, -1)[..., 0]
