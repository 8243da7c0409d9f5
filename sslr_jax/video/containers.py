"""Opens video containers with FFmpeg, and decodes their frames with accurate timestamps."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator
from pathlib import Path

import av

from sslr_jax.data import limits
from sslr_jax.data.clip import DEFAULT_FPS
from sslr_jax.errors import SslrError, wrap_parser_errors

_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf", "svg")  # FFmpeg can also render text as frames
_TIME_TOLERANCE_SECONDS = 1e-6
_MAX_MISSING_SECONDS = 0.5  # a stream that ends earlier than this before its stated duration is truncated
_SEEK_MARGINS_SECONDS = (1, 8, 64)
_MAX_PLAUSIBLE_FPS = 500  # a higher stated rate is only the container's time base


def has_video_frames(path: Path) -> bool:
    """Returns whether FFmpeg finds at least two video frames in the file `path`, whatever its suffix."""
    with contextlib.suppress(OSError, ValueError, SslrError), _open_container(path) as container:
        codec = container.streams.video[0].codec_context if container.streams.video else None
        if codec and codec.name not in _TEXT_CODECS:
            return len([packet for packet in itertools.islice(container.demux(video=0), 2) if packet.size]) == 2
    return False


def read_duration_and_fps(path: Path) -> tuple[float, float]:
    """Returns the duration in seconds and the frame rate of the video `path`.

    A browser's recording states neither, so its packets are counted.
    """
    with _open_container(path) as container:
        stream = _get_video_stream(container, path)
        if container.duration and _get_stated_fps(stream) <= _MAX_PLAUSIBLE_FPS:
            stream_seconds = (stream.duration or 0) * (stream.time_base or 0)
            return float(stream_seconds or container.duration / av.time_base), _get_stated_fps(stream)
        frame_count, min_pts, max_pts = 0, math.inf, -math.inf
        for packet in container.demux(stream):
            if packet.size:
                frame_count += 1
                min_pts = min(min_pts, packet.pts or 0)
                max_pts = max(max_pts, packet.pts or 0)
        span_seconds = float((max_pts - min_pts) * (stream.time_base or 0)) if frame_count else 0
        fps = (frame_count - 1) / span_seconds if span_seconds else _get_stated_fps(stream)
        return frame_count / fps, fps


def iterate_timed_frames(path: Path, start: float, end: float) -> Iterator[tuple[float, av.VideoFrame, float]]:
    """Decodes the frames of a time range.

    Args:
      path: the video file.
      start: the start of the range, in seconds after the first frame.
      end: the exclusive end of the range; may be infinite.

    Yields:
      Each frame's time in seconds after the first frame, the frame, and the aspect ratio of its pixels.

    Raises:
      SslrError: if the file is damaged or truncated, or has no video stream.
    """
    origin, seek_targets = _plan_seeks(path, start) if start > _SEEK_MARGINS_SECONDS[0] else (None, [])
    for seek_target in (*seek_targets, None):  # None decodes from the beginning
        with _open_container(path) as container:
            stream = _get_video_stream(container, path)
            if seek_target is not None:
                try:
                    container.seek(seek_target, stream=stream)
                except av.FFmpegError:
                    continue
            timed_frames = _decode_stream(container, stream, path)
            if (first_timed_frame := next(timed_frames, None)) is None:
                continue
            first_time, first_frame = first_timed_frame
            origin = first_time if origin is None else origin
            is_usable_seek = first_frame.key_frame and first_time - origin <= start + _TIME_TOLERANCE_SECONDS
            if seek_target is None or is_usable_seek:
                for time, frame in itertools.chain([first_timed_frame], timed_frames):
                    if time - origin >= end - _TIME_TOLERANCE_SECONDS:
                        break
                    if time - origin >= start - _TIME_TOLERANCE_SECONDS:
                        yield time - origin, frame, float(stream.sample_aspect_ratio or 1)
                return


@contextlib.contextmanager
def _open_container(path: Path) -> Generator[av.container.InputContainer]:
    with path.open("rb") as file:
        if file.peek(64)[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise SslrError(f"{path} is a web page, not a video: its download failed. Fetch it again, or remove it.")
        # With no protocol allowed, a playlist with a video's suffix cannot make FFmpeg open other files or URLs.
        with wrap_parser_errors(path):
            container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
        with wrap_parser_errors(path, av.FFmpegError), container:
            yield container


def _plan_seeks(path: Path, start: float) -> tuple[float | None, list[int]]:
    """Returns the first frame's time, and the seek targets to try, in units of the stream's time base.

    A seek may overshoot `start`, so each target is earlier than the previous one.
    """
    with _open_container(path) as container:
        stream = _get_video_stream(container, path)
        origin, frame = next(_decode_stream(container, stream, path), (0.0, None))
        if frame is None or frame.pts is None:
            return None, []
        # An MPEG program stream stores timestamps for few frames, so those just after a seek are estimates.
        margins = _SEEK_MARGINS_SECONDS[1:] if container.format.name == "mpeg" else _SEEK_MARGINS_SECONDS
        time_base = stream.time_base or 1
        return origin, [int((origin + start - margin) / time_base) for margin in margins if margin < start]


def _get_video_stream(container: av.container.InputContainer, path: Path) -> av.VideoStream:
    if not container.streams.video:
        raise SslrError(f"{path} has no video stream, only audio or data. Replace or remove it.")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise SslrError(f"{path} is damaged, or FFmpeg has no decoder for its codec. Encode it again, or remove it.")
    limits.check_frame_size(stream.codec_context.width, stream.codec_context.height, path)
    return stream


def _get_stated_fps(stream: av.VideoStream) -> float:
    return float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)


def _decode_stream(
    container: av.container.InputContainer, stream: av.VideoStream, path: Path
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yields each frame's time in seconds on the container's clock, and the frame. Times strictly increase."""
    frame_interval = 1 / _get_stated_fps(stream)
    is_avi = container.format.name == "avi"
    time, end_time = None, None
    for packet in container.demux():
        if packet.pts is not None:
            end_time = max(end_time or 0, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        for frame in stream.decode(packet) if packet.stream is stream else ():
            timestamp = frame.dts if is_avi else frame.pts  # AVI stores no presentation timestamps
            stated_time = None if timestamp is None else float(timestamp * (stream.time_base or 1))
            if time is not None and (stated_time is None or stated_time <= time):  # missing, or estimated wrongly
                stated_time = time + frame_interval
            time = stated_time or 0.0
            yield time, frame
    # Most containers cannot be opened if truncated. The others still state their original duration.
    duration = stream.frames * float(stream.time_base or 0) if is_avi else 0
    duration = duration or (container.duration or 0) / av.time_base
    if end_time is not None and end_time < duration - max(_MAX_MISSING_SECONDS, 2 * frame_interval):
        raise SslrError(
            f"{path} is truncated: it ends after {end_time:.1f} s, expected {duration:.1f} s. Copy or fetch it again."
        )
