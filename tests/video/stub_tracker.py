"""Replaces MediaPipe in tests that need keypoints for a video but no real tracking."""

import numpy as np

from sslr_jax.testing import convert_to_array
from sslr_jax.video import decoding, tracker
from sslr_jax.video.landmarks import Landmarks


def convert_to_landmarks(clip, frame_indices=slice(None)):
    """Returns the frames of `clip` as a tracker would report them for a 640 × 480 video at 25 fps."""
    values = convert_to_array(clip, "75")[frame_indices]
    return Landmarks(np.where(values[..., :1] == 0, np.nan, values), (640, 480), 25)


def install_stub_tracker(monkeypatch, track_video, *, stub_decoder=True):
    """Replaces tracking with `track_video(path, start, end, crop)`, which returns `Landmarks`.

    No landmarker is downloaded. With `stub_decoder`, any file counts as a video of one second at 25 fps.
    """
    monkeypatch.setattr(tracker.Tracker, "track_video", lambda _, *arguments, sparse: track_video(*arguments))
    monkeypatch.setattr(tracker, "download_file", lambda *_: None)
    if stub_decoder:
        monkeypatch.setattr(decoding, "probe_video", lambda *_: (1.0, 25.0))


def make_gray_frames(frame_count):
    """Returns 48 × 32 frames that show no person. The grey level of each is ten times its index."""
    return [np.full((32, 48, 3), 10 * index, np.uint8) for index in range(frame_count)]
