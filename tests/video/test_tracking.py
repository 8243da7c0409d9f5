"""Chunked tracking, the keypoint cache, the live feed and frame skipping, with stubs in place of MediaPipe."""

import threading
from unittest import mock

import numpy as np
import pytest

from sslr_jax import SslrError, read_clip
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.video import decoding, landmarks
from sslr_jax.video.camera import VideoFeed
from sslr_jax.video.decoding import Frame
from sslr_jax.video.keypoint_cache import TrackedVideos, track_clips
from sslr_jax.video.landmarks import Landmarks
from sslr_jax.video.parallel_tracking import track_videos
from sslr_jax.video.signer_tracking import track_signer
from tests.helpers import write_video
from tests.video.stub_tracker import install_stub_tracker

BLACK_FRAME = np.zeros((16, 16, 3), np.uint8)


def install_stub_landmarker(monkeypatch, detect_points):
    """Replaces MediaPipe with `detect_points(frame)`. Returns a mock that records the calls."""
    landmarker = mock.Mock(side_effect=detect_points)
    monkeypatch.setattr(landmarks, "FrameLandmarker", lambda _: landmarker)
    return landmarker


@pytest.mark.parametrize(("is_chunk_damaged", "resumed_starts"), [(False, [30]), (True, [0, 30])])
def test_track_videos_resumes_long_video_and_keeps_every_frame(tmp_path, monkeypatch, is_chunk_damaged, resumed_starts):
    points = np.random.default_rng(0).uniform(0, 0.4, (75, 3))
    starts = []

    def track_video(path, start, end, crop):
        """Adds each frame's time to its points, and is interrupted on the third call."""
        starts.append(round(start))
        if len(starts) == 3:
            raise KeyboardInterrupt
        times = np.array([frame.seconds for frame in decoding.iterate_clip_frames(path, start, end)])
        return Landmarks(points + times[:, None, None] / 100, (16, 16), 25, times[0])

    install_stub_tracker(monkeypatch, track_video, stub_decoder=False)
    video = write_video(tmp_path / "a.mp4", [BLACK_FRAME] * 45 * 25)
    arguments = {tmp_path / "a.pose": ClipReference(video)}, tmp_path / "model", 1, None
    with pytest.raises(KeyboardInterrupt):
        track_videos(*arguments)
    if is_chunk_damaged:
        next(tmp_path.glob("*.parts/*-0.npz")).write_bytes(b"")
    assert track_videos(*arguments) == {}
    assert starts == [0, 15, 30, *resumed_starts]
    nose_x = read_clip(tmp_path / "a.pose").points[:, 0, 0]
    np.testing.assert_allclose(100 * (nose_x - points[0, 0]), np.arange(45 * 25) / 25, atol=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "a.pose"]


@pytest.mark.parametrize("cache_name", ["recordings", "examples"])
def test_keypoint_cache_tracks_again_when_file_is_zeroed(tmp_path, monkeypatch, cache_name):
    values = np.random.default_rng(0).uniform(0.1, 0.4, (20, 75, 3))
    monkeypatch.setenv("SSLR_CACHE", str(tmp_path / "cache"))
    install_stub_tracker(monkeypatch, lambda *_: Landmarks(values, (16, 16), 25), stub_decoder=False)
    video = write_video(tmp_path / "a.mp4", [BLACK_FRAME])

    def fill_cache():
        if cache_name == "recordings":
            TrackedVideos([video])
        else:
            track_clips([ClipReference(video)], None, None)
        [file] = tmp_path.glob(f"cache/{cache_name}/*.pose")
        return file

    content = fill_cache().read_bytes()
    fill_cache().write_bytes(content[:5000].ljust(len(content), b"\0"))
    assert fill_cache().read_bytes() == content


def test_video_feed_yields_latest_frame_and_then_source_error_to_slow_consumer():
    produced_event, consumed_event = threading.Event(), threading.Event()

    def generate_frames():
        yield from (Frame(index / 1e6, np.array(index)) for index in range(50))
        produced_event.set()
        consumed_event.wait()
        raise SslrError("disconnected")

    frames = VideoFeed(generate_frames(), 25).iterate_frames()
    assert next(frames).pixels == 0
    produced_event.wait()
    assert next(frames).pixels == 49
    consumed_event.set()
    with pytest.raises(SslrError, match="disconnected"):
        next(frames)


def test_track_frames_interpolates_above_max_fps_and_skips_static_empty_scene(monkeypatch):
    # Every point equals the frame's brightness, and a black frame shows no person.
    landmarker = install_stub_landmarker(
        monkeypatch, lambda frame: np.full((75, 3), float(frame.pixels.max() or np.nan))
    )
    levels = [0] * 6 + [100, 110, 120, 130, 140]
    frames = [Frame(index / 60, np.full((8, 8, 3), level, np.uint8)) for index, level in enumerate(levels)]
    result = landmarks.track_frames(frames, None, 45)
    assert [round(60 * call.args[0].seconds) for call in landmarker.call_args_list] == [0, 6, 8, 10]
    assert result.fps == pytest.approx(60)
    np.testing.assert_allclose(np.nan_to_num(result.values[:, 0, 0]), levels)


@pytest.mark.parametrize(("frame_count", "sparse", "expected_count"), [(50, True, 25), (25, True, 25), (50, False, 50)])
def test_track_signer_skips_frames_only_for_long_sparse_clip(
    monkeypatch, tmp_path, frame_count, sparse, expected_count
):
    landmarker = install_stub_landmarker(monkeypatch, lambda _: np.zeros((75, 3)))
    result = track_signer(write_video(tmp_path / "clip.mp4", [BLACK_FRAME] * frame_count), None, sparse=sparse)
    assert landmarker.call_count == expected_count
    assert len(result.values) == frame_count
