"""Delivers frames in real time, from a camera or from a video file that is played at its own frame rate."""

import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Self

from sslr_jax.data.clip import CAMERA_FPS
from sslr_jax.data.read_options import Crop
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.video import decoding
from sslr_jax.video.decoding import Frame

_JOIN_TIMEOUT_SECONDS = 1


class VideoFeed:
    """Reads `frames` on a thread, each at its timestamp, and buffers only the latest one.

    So a slow consumer misses frames, but never lags behind the source.

    Attributes:
      fps: the source's nominal frame rate.
      first_frame: the first frame, which the constructor reads.
    """

    def __init__(self, frames: Iterator[Frame], fps: float) -> None:
        self.fps = fps
        self.first_frame = next(frames)
        self._frames = frames
        self._condition = threading.Condition()
        self._latest_item: Frame | Exception | None = None
        self._is_closed = False

    @classmethod
    def from_file(cls, path: Path, crop: Crop | None) -> Self:
        """Creates a feed that plays the region `crop` of the video `path`."""
        with wrap_read_errors(path):
            return cls(_iterate_file_frames(path, crop), decoding.probe_video(path)[1])

    @classmethod
    def from_camera(cls, camera_index: int, crop: Crop | None) -> Self:
        """Creates a feed of the region `crop` of the camera that OpenCV numbers `camera_index`."""
        return cls(_iterate_camera_frames(camera_index, crop), CAMERA_FPS)

    def iterate_frames(self) -> Generator[Frame]:
        """Starts playback, and yields the latest frame on each request. Re-raises any error of the source."""
        producer = threading.Thread(target=self._produce_frames, daemon=True)
        producer.start()
        try:
            yield self.first_frame
            while (item := self._wait_for_item()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self._publish_item(None, close=True)
            producer.join(_JOIN_TIMEOUT_SECONDS)

    def _wait_for_item(self) -> Frame | Exception | None:
        """Removes and returns the buffered item. Returns None once the feed is closed and the buffer is empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._latest_item is not None or self._is_closed)
            item, self._latest_item = self._latest_item, None
        return item

    def _publish_item(self, item: Frame | Exception | None, *, close: bool = False) -> None:
        with self._condition:
            self._latest_item = item or self._latest_item
            self._is_closed = self._is_closed or close
            self._condition.notify()

    def _produce_frames(self) -> None:
        start_time = time.monotonic() - self.first_frame.seconds
        try:
            for frame in self._frames:
                time.sleep(max(0, start_time + frame.seconds - time.monotonic()))
                if self._is_closed:
                    return
                self._publish_item(frame)
            self._publish_item(None, close=True)
        except Exception as error:
            self._publish_item(error, close=True)


def _iterate_file_frames(path: Path, crop: Crop | None) -> Iterator[Frame]:
    with wrap_read_errors(path):
        yield from decoding.iterate_frames(path, crop=crop)


def _iterate_camera_frames(camera_index: int, crop: Crop | None) -> Iterator[Frame]:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(camera_index)
    start_time = None
    try:
        while True:
            has_frame, bgr_pixels = capture.read()
            if not has_frame:
                break
            start_time = start_time or time.monotonic()
            seconds = time.monotonic() - start_time
            yield Frame(seconds, decoding.crop_and_downscale(cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB), crop))
    finally:
        capture.release()
    raise SslrError(
        f"Camera {camera_index} returns no frame. Check that it is connected, not in use, and permitted for this "
        "terminal, or pass --source with another number or a video file."
    )
