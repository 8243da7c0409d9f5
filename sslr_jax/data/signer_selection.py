"""Selects the signer among several people in view."""

from collections.abc import Sequence

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.errors import SslrError

MAX_PERSON_COUNT = 4  # only this many of the most prominent people are considered
MIN_SIGNING_RANGE = 0.15  # in shoulder widths; hands with a smaller range of motion are at rest

_WAIST_OFFSET_SHOULDER_WIDTHS = 1.2  # below the shoulders; a lower hand is not raised
_MIN_RAISED_FRAME_COUNT = 4
_SECOND_SIGNER_RANGE_RATIO = 0.3  # a second person also signs if their hand range exceeds this fraction of the first's
_SHOULDERS = skeleton.get_pair_indices("shoulder")


def compute_hand_range(clip: Clip) -> float:
    """Returns the largest range of motion of any point of a raised hand in `clip`, in shoulder widths."""
    points = clip.points[..., :2] * clip.size
    has_shoulders = clip.mask[:, _SHOULDERS].all(1)
    if not has_shoulders.any():
        return 0.0
    left, right = np.median(points[has_shoulders][:, _SHOULDERS], 0)
    points = (points - (left + right) / 2) / max(float(np.linalg.norm(left - right)), 1e-9)
    ranges = [0.0]
    for hand in skeleton.HANDS:
        is_raised = clip.mask[:, hand].all(1) & (points[:, hand[skeleton.PALM], 1] < _WAIST_OFFSET_SHOULDER_WIDTHS)
        raised_points = points[is_raised][:, hand]
        if len(raised_points) >= _MIN_RAISED_FRAME_COUNT:
            low, high = np.percentile(raised_points, (5, 95), axis=0)
            ranges.append(float(np.linalg.norm(high - low, axis=-1).max()))
    return max(ranges)


def find_signer(people: Sequence[Clip], remedy: str) -> int:
    """Returns the index in `people` of the person whose raised hands move most, or 0 if nobody raises a hand.

    Raises:
      SslrError: ending in `remedy`, if two people sign.
    """
    if len(people) == 1:
        return 0
    ranges = np.array([compute_hand_range(person) for person in people])
    second_range, largest_range = np.sort(ranges)[-2:]
    if second_range > max(MIN_SIGNING_RANGE, _SECOND_SIGNER_RANGE_RATIO * largest_range):
        raise SslrError(f"two people sign in it, expected one. {remedy}")
    return int(ranges.argmax())
