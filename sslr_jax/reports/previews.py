"""Transcodes clips to small videos that a page can embed."""

import base64
import io
from collections.abc import Iterator
from fractions import Fraction

import av

from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.errors import wrap_read_errors
from sslr_jax.video.decoding import Frame, iterate_clip_frames

_MAX_SIDE_PIXELS = 480
_BITS_PER_SECOND = 500_000
_TIME_BASE_SECONDS = Fraction(1, 1000)


def encode_preview(video: ClipReference) -> str:
    """Returns `video` as WebM in Base64, since browsers cannot play many of the formats that cameras write.

    Raises:
      SslrError: if the video cannot be read.
    """
    with wrap_read_errors(video.path):
        return base64.b64encode(_encode_webm(iterate_clip_frames(video.path, video.start, video.end))).decode()


def _encode_webm(frames: Iterator[Frame]) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", "webm") as container:
        stream = container.add_stream("libvpx", 25, {"deadline": "realtime", "cpu-used": "8"})
        codec = stream.codec_context
        start_seconds, timestamp_ms = None, -1
        for seconds, pixels in frames:
            if start_seconds is None:
                start_seconds = seconds
                scale = min(1, _MAX_SIDE_PIXELS / max(pixels.shape))
                codec.height, codec.width = (max(2, round(side * scale / 2) * 2) for side in pixels.shape[:2])
                codec.bit_rate, codec.time_base = _BITS_PER_SECOND, _TIME_BASE_SECONDS
            timestamp_ms = max(timestamp_ms + 1, round(1000 * (seconds - start_seconds)))  # must strictly increase
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = timestamp_ms, _TIME_BASE_SECONDS
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return buffer.getvalue()
