"""The window of `sslr live`, which shows the camera's image, the skeleton and the latest signs."""

import collections
import os
import sys
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.inference.predictions import Sign

_WINDOW_TITLE = "sslr live (Q or Esc closes it)"
_IMAGE_HEIGHT_PIXELS = 540
_CAPTION_HEIGHT_PIXELS = 56
_MIN_WINDOW_WIDTH_PIXELS = 480
_BONE_WIDTH_PIXELS = 3
_MAX_CAPTION_SIGNS = 5
_BACKGROUND_COLOR = "#1c1f26"
_BODY_COLOR = "#9ecbff"
_HAND_COLOR = "#ffd23f"
_PRIMARY_TEXT_COLOR = "white"
_SECONDARY_TEXT_COLOR = "#9aa3b2"
_QUIT_KEY_CODES = (ord("\x1b"), ord("q"), ord("Q"))


def has_display() -> bool:
    """Returns whether a window can be opened. On Linux, that needs the variable `DISPLAY`."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY"))


class FrameRenderer:
    """Renders the content of the window. It keeps the latest signs, for the caption below the image."""

    def __init__(self) -> None:
        self._recent_signs: collections.deque[Sign] = collections.deque(maxlen=_MAX_CAPTION_SIGNS)
        font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        self._font = ImageFont.truetype(font_path, _CAPTION_HEIGHT_PIXELS // 2)

    def render_frame(self, image: np.ndarray | None, keypoints: Clip, new_signs: list[Sign]) -> Image.Image:
        """Draws the skeleton over the image, and the caption below it.

        Args:
          image: RGB as uint8 [height, width, 3], or None for a plain background.
          keypoints: a clip of one frame.
          new_signs: the signs that have finished since the previous call.

        Returns:
          An RGB image.
        """
        self._recent_signs.extend(new_signs)
        height = _IMAGE_HEIGHT_PIXELS
        width = round(height * np.clip(keypoints.size[0] / keypoints.size[1], 0.25, 4))
        canvas_size = max(width, _MIN_WINDOW_WIDTH_PIXELS), height + _CAPTION_HEIGHT_PIXELS
        canvas = Image.new("RGB", canvas_size, _BACKGROUND_COLOR)
        left_margin = (canvas.width - width) // 2
        if image is not None:
            canvas.paste(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR), (left_margin, 0))
        draw = ImageDraw.Draw(canvas)
        points = keypoints.points[0, :, :2].clip(-1, 2) * (width, height) + (left_margin, 0)
        for bone in skeleton.BONES[keypoints.mask[0, skeleton.BONES].all(1)]:
            color = _BODY_COLOR if bone[0] < len(skeleton.BODY) else _HAND_COLOR
            draw.line(points[bone].ravel().tolist(), color, _BONE_WIDTH_PIXELS)
        draw.rectangle((0, height, canvas.width, canvas.height), _BACKGROUND_COLOR)
        self._draw_caption(draw, canvas.width)
        return canvas

    def _draw_caption(self, draw: ImageDraw.ImageDraw, canvas_width: int) -> None:
        """Draws the recent glosses from right to left, newest first, or an instruction if there are none."""
        right_x = canvas_width - _CAPTION_HEIGHT_PIXELS / 3
        center_y = _IMAGE_HEIGHT_PIXELS + _CAPTION_HEIGHT_PIXELS / 2
        glosses = [sign.gloss if sign.status == "ok" else "?" for sign in reversed(self._recent_signs)]
        for index, text in enumerate(glosses or ["Sign, then lower your hands"]):
            color = _PRIMARY_TEXT_COLOR if glosses and index == 0 else _SECONDARY_TEXT_COLOR
            draw.text((right_x, center_y), text, color, self._font, "rm")
            right_x -= draw.textlength(text, self._font) + _CAPTION_HEIGHT_PIXELS / 2


class LiveWindow:
    """An OpenCV window, which stays open until `close` is called."""

    def __init__(self) -> None:
        import cv2

        self._cv2 = cv2
        self._renderer = FrameRenderer()
        cv2.namedWindow(_WINDOW_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)

    def show_frame(self, image: np.ndarray | None, keypoints: Clip | None, new_signs: list[Sign]) -> bool:
        """Shows a frame, unless `keypoints` is None. The arguments are those of `FrameRenderer.render_frame`.

        Returns:
          False if the user has closed the window or pressed a quit key.
        """
        cv2 = self._cv2
        if keypoints is not None:
            pixels = np.asarray(self._renderer.render_frame(image, keypoints, new_signs))
            cv2.imshow(_WINDOW_TITLE, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return cv2.pollKey() not in _QUIT_KEY_CODES and cv2.getWindowProperty(_WINDOW_TITLE, cv2.WND_PROP_VISIBLE) != 0

    def close(self) -> None:
        self._cv2.destroyAllWindows()
