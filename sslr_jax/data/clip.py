"""`Clip`: the keypoints of one sign."""

import dataclasses
import hashlib
import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.errors import SslrError, check_type

MAX_COORDINATE = 1e9
DEFAULT_FPS = 25.0  # for a clip or video that states no frame rate
CAMERA_FPS = 30.0


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """Keypoints on `skeleton.JOINTS`.

    Attributes:
      points: float32 [frames, joints, 3]. x and y are fractions of the frame, with y down. z is in frame widths, as
        MediaPipe gives it, and 0 where the source has none. A missing joint is all 0.
      mask: bool [frames, joints], true where the joint was detected.
      size: the frame's width and height, estimated where the source does not state them.
      fps: frames per second, or 0 if unknown.
    """

    points: np.ndarray
    mask: np.ndarray
    size: tuple[float, float] = (1.0, 1.0)
    fps: float = 0.0

    def __len__(self) -> int:
        return len(self.points)

    def compute_digest(self) -> int:
        """Returns a 63-bit hash of `points`, which is equal for copies of a clip."""
        return compute_hash63(self.points.tobytes())

    def validate(self) -> Clip:
        """Checks a clip that a caller constructed without a reader, and returns it.

        Raises:
          SslrError: if a field has the wrong type or shape, or a value out of range.
        """
        check_type("points", self.points, np.ndarray, "Give a Clip an array of points. Nested lists need no Clip.")
        check_type("mask", self.mask, np.ndarray, "Give a Clip an array of booleans that marks the detected joints.")
        joint_count = len(skeleton.JOINTS)
        mask_shape = (len(self), joint_count)
        if not len(self) or self.points.shape != (*mask_shape, 3) or self.mask.shape != mask_shape:
            raise SslrError(
                f"The Clip has points of shape {self.points.shape} and a mask of shape {self.mask.shape}. "
                f"A Clip needs points [frames, {joint_count}, 3] and a mask [frames, {joint_count}], "
                "with at least one frame."
            )
        if not (is_frame_size(self.size) and isinstance(self.fps, numbers.Real) and 0 <= self.fps < np.inf):
            raise SslrError(
                f"The Clip has size {self.size} and fps {self.fps}. "
                "Give a width and a height above 0, and a finite fps, which is 0 if unknown."
            )
        if (np.abs(self.points[self.mask]) > MAX_COORDINATE).any():
            raise SslrError(
                f"The Clip has infinite or huge coordinates, expected magnitudes up to {MAX_COORDINATE:g}. "
                "Mark such joints as missing in its mask."
            )
        return self

    def part(self, first: int, end: int | None) -> Clip:
        """Returns the frames from index `first` up to, but excluding, `end`."""
        return Clip(self.points[first:end], self.mask[first:end], self.size, self.fps)

    def with_default_fps(self, fps: float) -> Clip:
        """Returns the clip with the frame rate `fps`, unless it already has one."""
        return self if self.fps else dataclasses.replace(self, fps=fps)

    def with_frame_size(self, size: tuple[float, float]) -> Clip:
        """Returns a block of a recording, whose frame size was only estimated, rescaled to the recording's `size`."""
        is_in_pixels = min(*self.size, *size) > 1
        scale = np.divide(self.size, size, dtype=np.float32) if is_in_pixels else np.ones(2, np.float32)
        return Clip(self.points * np.append(scale, np.float32(1)), self.mask, size, self.fps)

    @classmethod
    def create_empty(cls) -> Clip:
        """Creates a clip of one frame in which every joint is missing."""
        return cls(np.zeros((1, len(skeleton.JOINTS), 3), np.float32), np.zeros((1, len(skeleton.JOINTS)), bool))

    @classmethod
    def concatenate(cls, clips: Sequence[Clip]) -> Clip:
        """Concatenates the frames of `clips`. The result has the `size` and `fps` of the last one."""
        if len(clips) == 1:
            return clips[0]
        points = np.concatenate([clip.points for clip in clips])
        mask = np.concatenate([clip.mask for clip in clips])
        return cls(points, mask, clips[-1].size, clips[-1].fps)


def is_frame_size(size: object) -> bool:
    """Returns whether `size` is a width and a height, both positive and finite."""
    sides = list(size) if isinstance(size, Iterable) else []
    return len(sides) == 2 and all(isinstance(side, numbers.Real) and 0 < float(side) < np.inf for side in sides)


def compute_hash63(data: bytes) -> int:
    """Returns a 63-bit BLAKE2 hash of `data`, which fits a signed 64-bit integer."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 1
