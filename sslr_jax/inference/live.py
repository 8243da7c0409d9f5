"""Runs a `Stream` on a camera, a video or a keypoint file, frame by frame."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.data.sources import synthetic
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.inference.predictions import Sign
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.loading.recordings import OpenRecording, RecordingOpener
from sslr_jax.segmentation import rest_detection
from sslr_jax.video.camera import VideoFeed

_MAX_CAMERA_INDEX = 99
_WARM_UP_FPS = 25


class LiveFrame(NamedTuple):
    """One step of live recognition."""

    image: np.ndarray | None  # uint8 [height, width, 3]
    keypoints: Clip | None  # of one frame
    signs: list[Sign]  # those that became final at this frame


def open_source(source: str, options: ReadOptions) -> VideoFeed | OpenRecording:
    """Opens `source`, which is a camera index or the path of a video or keypoint file, with `options`."""
    path = Path(os.path.expanduser(source))
    if source.isdecimal() and not path.is_file():
        return VideoFeed.from_camera(min(int(source), _MAX_CAMERA_INDEX), options.crop)
    if not path.exists():
        raise SslrError(f"{source} does not exist. Give --source a camera's number, a video or a keypoint file.")
    with wrap_read_errors(path):
        is_video = file_kinds.is_video(path)
    if is_video:
        return VideoFeed.from_file(path, options.crop)
    return RecordingOpener([source], options).open_recording(source)


def iterate_live_frames(
    recognizer: Recognizer, source: VideoFeed | OpenRecording, *, is_real_time: bool
) -> Generator[LiveFrame]:
    """Recognises signs in a source's frames.

    Args:
      recognizer: a model that reads keypoints.
      source: from `open_source`. The frames of a keypoint file are cheap to process, so none is dropped.
      is_real_time: whether to slow a keypoint file to its frame rate, for display.

    Yields:
      One item per frame, then one without a frame that has the remaining signs.
    """
    stream = recognizer.stream(source.fps)
    _warm_up_model(recognizer)
    if isinstance(source, VideoFeed):
        stream.push(source.first_frame.pixels)  # starts the tracker
        stream.finish()
        with contextlib.closing(source.iterate_frames()) as frames:
            for seconds, image in frames:
                signs = stream.push(image, seconds)
                yield LiveFrame(image, stream.keypoints, signs)
    else:
        start_time = time.monotonic()
        for index, frame in enumerate(_iterate_single_frames(source)):
            if is_real_time:
                time.sleep(max(0, start_time + index / source.fps - time.monotonic()))
            yield LiveFrame(None, frame, stream.push(frame))
    yield LiveFrame(None, None, stream.finish())


def _iterate_single_frames(recording: OpenRecording) -> Iterator[Clip]:
    return (block.part(index, index + 1) for block in recording.iterate_blocks() for index in range(len(block)))


def _warm_up_model(recognizer: Recognizer) -> None:
    """Compiles every shape on a synthetic sign, so that compilation does not delay the first real sign."""
    clip = synthetic.generate_clip(0, 0)
    for frame_count in rest_detection.BUCKET_FRAME_COUNTS:
        frame_indices = np.arange(frame_count) % len(clip)
        rest_detection.analyze_clip(Clip(clip.points[frame_indices], clip.mask[frame_indices], clip.size, _WARM_UP_FPS))
    with contextlib.suppress(SslrError):  # the model may require other joints
        recognizer.spot(clip, fps=_WARM_UP_FPS)
