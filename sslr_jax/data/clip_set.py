"""`ClipSet`: many clips stored in two flat arrays."""

import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip, compute_hash63

# The metadata of one clip.
ROW_DTYPE = np.dtype(
    [
        ("start", np.int64),  # the index of the clip's first frame in `ClipSet.frames`
        ("length", np.int32),
        ("first_hand", np.int32),  # the index of the first frame with a hand
        ("hand_span", np.int32),  # the number of frames from that one to the last frame with a hand
        ("size", np.float32, 2),  # the frame's width and height
        ("fps", np.float32),
        ("digest", np.int64),
        ("detection_rates", np.float32, len(skeleton.JOINTS)),  # the fraction of frames in which each joint is detected
        ("has_depth", np.bool_),
        ("in_frame", np.bool_),  # false for coordinates that were centred at their source
    ]
)
# With a larger fraction of negative head and shoulder coordinates, a clip counts as centred.
_MAX_NEGATIVE_FRACTION = 0.2


class ClipProfile(TypedDict):
    """Statistics of a model's training clips, with which prediction detects an incompatible clip.

    The keys are stored in run.json and in model files, so they cannot be renamed.

    Attributes:
      joints: for each joint, the fraction of clips in which it is detected.
      has_depth: the fraction of clips that have z.
      in_frame: the fraction of clips whose coordinates are not centred.
    """

    joints: list[float]
    has_depth: float
    in_frame: float


@dataclasses.dataclass(frozen=True)
class ClipSet:
    """Clips concatenated along the frame axis, so that a batch is one gather and the frames can stay on disk.

    Attributes:
      frames: float32 [all frames, joints, 3], NaN where a joint is missing; or [all frames, features] for pixels.
      rows: [clips] of `ROW_DTYPE`.
    """

    frames: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def from_clips(cls, clips: Sequence[Clip]) -> ClipSet:
        """Builds a set from keypoint `clips`, in their order."""
        frames = np.concatenate([encode_missing_as_nan(clip) for clip in clips])
        return cls(frames, stack_rows([build_clip_row(clip) for clip in clips]))

    @classmethod
    def from_features(cls, clips: Sequence[np.ndarray]) -> ClipSet:
        """Builds a set from `clips`, each [frames, features]. Image features have no mask, so a hand is assumed."""
        no_joints = np.zeros(len(skeleton.JOINTS))
        rows = [
            (0, len(clip), 0, len(clip), (1, 1), 0, compute_hash63(clip.tobytes()), no_joints, False, True)
            for clip in clips
        ]
        return cls(np.concatenate(clips), stack_rows(rows))

    @property
    def has_hands(self) -> np.ndarray:
        """bool [clips]: whether any frame of the clip has a hand."""
        return self.rows["hand_span"] > 0

    def compute_profile(self, rows: np.ndarray) -> ClipProfile:
        """Computes the statistics of the clips at the indices `rows`."""
        selected = self.rows[rows]
        return {
            "joints": (selected["detection_rates"] > 0).mean(0).round(3).tolist(),
            "has_depth": float(selected["has_depth"].mean()),
            "in_frame": float(selected["in_frame"].mean()),
        }

    def get_clip(self, index: int) -> Clip:
        """Returns a copy of the keypoint clip at `index`."""
        row = self.rows[index]
        frames = self.frames[row["start"] : row["start"] + row["length"]]
        return Clip(np.nan_to_num(frames), np.isfinite(frames[..., 0]), tuple(row["size"].tolist()), float(row["fps"]))


def encode_missing_as_nan(clip: Clip) -> np.ndarray:
    """Returns a copy of `clip.points`, float32 [frames, joints, 3], with NaN for each missing joint."""
    frames = clip.points.astype(np.float32)
    frames[~clip.mask] = np.nan
    return frames


def build_clip_row(clip: Clip) -> tuple[object, ...]:
    """Returns the `ROW_DTYPE` fields of `clip`. `start` is 0 until `stack_rows` sets it."""
    hand_frames = np.flatnonzero(clip.mask[:, len(skeleton.BODY) :].any(1))
    first_hand, hand_span = (hand_frames[0], hand_frames[-1] - hand_frames[0] + 1) if len(hand_frames) else (0, 0)
    detection_rates = clip.mask.sum(0) / len(clip)
    has_depth = clip.points[..., 2].any()
    upper_body = clip.points[:, : skeleton.JOINT_INDEX["left_elbow"], :2]
    is_in_frame = (upper_body < 0).sum() <= _MAX_NEGATIVE_FRACTION * np.count_nonzero(upper_body)
    digest = clip.compute_digest()
    return 0, len(clip), first_hand, hand_span, clip.size, clip.fps, digest, detection_rates, has_depth, is_in_frame


def stack_rows(clip_rows: Sequence[tuple[object, ...]]) -> np.ndarray:
    """Returns `clip_rows` as an array of `ROW_DTYPE`, with `start` set for clips that are concatenated in order."""
    rows = np.array(clip_rows, ROW_DTYPE)
    rows["start"] = np.cumsum(rows["length"], dtype=np.int64) - rows["length"]
    return rows
