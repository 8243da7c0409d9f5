"""The options that control how keypoint files and videos are read."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sslr_jax.data.limits import check_fps
from sslr_jax.errors import SslrError


class Crop(NamedTuple):
    """The region of a video in which to track the signer, measured from the top left corner of the upright image.

    The unit is pixels or, if no value is above 1, fractions of the image. The extraction log stores a hash of the
    `repr`, so the class and its fields cannot be renamed.
    """

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def parse(cls, crop: str | Sequence[float]) -> Self:
        """Parses `crop`, which is the text `X,Y,WIDTH,HEIGHT` or four numbers.

        Raises:
          SslrError: unless it has four finite, non-negative values, with a width and a height above 0.
        """
        try:
            parsed = cls(*map(float, crop.split(",") if isinstance(crop, str) else crop))
        except TypeError, ValueError:
            parsed = None
        if parsed is None or not all(0 <= value < math.inf for value in parsed) or 0 in (parsed.width, parsed.height):
            raise SslrError(
                f"The crop is {crop!r}. Write X,Y,WIDTH,HEIGHT from the top left corner, in pixels or in fractions of "
                "the picture: 0.5,0,0.5,1 is its right half."
            )
        return parsed

    def apply_to_image(self, pixels: np.ndarray) -> np.ndarray:
        """Returns a view of this region of `pixels` [height, width, 3].

        Raises:
          SslrError: if the region contains no pixel of the image.
        """
        image_height, image_width = pixels.shape[:2]
        x, y, width, height = np.multiply(self, (image_width, image_height) * 2 if max(self) <= 1 else 1)
        region = pixels[round(y) : round(y + height), round(x) : round(x + width)]
        if not region.size:
            values = ",".join(f"{value:g}" for value in self)
            raise SslrError(
                f"the crop {values} lies outside its picture of {image_width} × {image_height}. Check --crop."
            )
        return region


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """A user's options for reading clips.

    Attributes:
      layout: the layout of arrays; empty to detect it.
      landmarker: the path of MediaPipe's model file; None for the default.
      crop: the region of videos to track; None for the whole image.
      fps: the frame rate of keypoints that state none; 0 if unknown.
    """

    layout: str = ""
    landmarker: str | None = None
    crop: Crop | None = None
    fps: float = 0.0

    def with_fps(self, fps: float | None) -> ReadOptions:
        """Validates `fps` and returns a copy that has it. Returns the options unchanged if `fps` is None."""
        if fps is None:
            return self
        check_fps(fps)
        return dataclasses.replace(self, fps=float(fps))
