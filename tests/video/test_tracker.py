"""The landmarker's model file, the worker process, and tracking with MediaPipe itself."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image

from sslr_jax import Recognizer, SslrError, read_clip
from sslr_jax.data.read_options import Crop
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.video import decoding, landmarks, tracker, worker
from sslr_jax.video.extraction import extract_keypoints
from tests.helpers import write_video
from tests.video.stub_tracker import make_gray_frames


def test_resolve_landmarker_path_downloads_once_with_retries_and_checksum(http_server, monkeypatch):
    served_directory, server_url, requests = http_server
    model_url = f"{server_url}/holistic_landmarker.task"
    monkeypatch.setattr(tracker, "MODEL_URL", model_url)
    monkeypatch.setitem(tracker.SHA256_BY_URL, model_url, hashlib.sha256(b"a model").hexdigest())
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(SslrError, match="--model FILE"):
        tracker.resolve_landmarker_path(None)
    assert len(requests) == 3
    (served_directory / "holistic_landmarker.task").write_text("a login page")
    with pytest.raises(SslrError, match="wrong checksum"):
        tracker.resolve_landmarker_path(None)
    (served_directory / "holistic_landmarker.task").write_text("a model")
    assert tracker.resolve_landmarker_path(None) == tracker.resolve_landmarker_path(None)
    assert len(requests) == 7


def test_check_landmarker_gives_install_command_when_system_library_is_missing(tmp_path, monkeypatch):
    def raise_missing_library(_):
        raise OSError("libEGL.so.1: cannot open shared object file")

    monkeypatch.setattr(landmarks, "FrameLandmarker", raise_missing_library)
    with pytest.raises(tracker.UnusableModelError, match="apt-get install libegl1 libgles2"):
        worker.check_landmarker(tmp_path / "model.task")


def test_extract_keypoints_raises_for_invalid_landmarker(tmp_path):
    write_video(tmp_path / "videos/a/1.mp4", make_gray_frames(2))
    (tmp_path / "model.task").write_text("a login page")
    with pytest.raises(SslrError, match="not a holistic landmarker"):
        extract_keypoints(str(tmp_path / "videos"), tmp_path / "out", tmp_path / "model.task")


@pytest.mark.slow
def test_tracker_serves_threads_and_restarts_without_changing_parent_process(landmarker, tmp_path):
    environment, stderr_inode = dict(os.environ), os.fstat(2).st_ino
    videos = [write_video(tmp_path / f"{count}.mp4", make_gray_frames(count)) for count in (2, 3, 4)]
    with contextlib.closing(tracker.Tracker(landmarker)) as client, ThreadPoolExecutor(3) as executor:
        assert [len(result.values) for result in executor.map(client.track_video, videos)] == [2, 3, 4]
        client._worker.kill()  # simulates a crash
        client._worker.wait()
        assert len(client.track_video(videos[0]).values) == 2
        assert client.track_frame(decoding.Frame(0.0, make_gray_frames(1)[0])).shape == (75, 3)
    assert dict(os.environ) == environment
    assert os.fstat(2).st_ino == stderr_inode


def test_worker_exits_when_parent_is_killed(landmarker, tmp_path):
    video = write_video(tmp_path / "a.mp4", make_gray_frames(2))
    code = f"""import os, pathlib
from sslr_jax.video.tracker import Tracker
tracker = Tracker({str(landmarker)!r})
tracker.track_video(pathlib.Path({str(video)!r}))
print(tracker._worker.pid, flush=True)
os._exit(1)"""
    worker_pid = int(subprocess.run([sys.executable, "-c", code], capture_output=True).stdout)
    with contextlib.suppress(psutil.NoSuchProcess):
        process, deadline = psutil.Process(worker_pid), time.monotonic() + 30
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.slow
def test_extract_keypoints_requires_crop_when_two_people_sign(samples_directory, landmarker, tmp_path):
    def load_frames(name):
        frames = list(decoding.iterate_clip_frames(samples_directory / f"formats/video/wlasl/{name}.mp4"))[::3]
        return [np.asarray(Image.fromarray(frame.pixels).resize((480, 320))) for frame in frames]

    frames = [np.hstack(pair) for pair in zip(load_frames("13325"), load_frames("24636"), strict=False)]
    write_video(tmp_path / "videos/a/both.mp4", frames, range(0, 120 * len(frames), 120))
    with pytest.raises(SslrError, match=r"two people sign.*--crop"):
        extract_keypoints(str(tmp_path / "videos"), tmp_path / "out", landmarker)
    result = extract_keypoints(str(tmp_path / "videos"), tmp_path / "out", landmarker, 1, Crop(0.5, 0, 0.5, 1))
    [reference] = read_manifest(result.manifest_path).entries
    assert read_clip(reference.path).size == (480, 320)


@pytest.mark.slow
def test_extract_keypoints_skips_bad_files_resumes_and_leaks_no_state(real_data_directory, landmarker, tmp_path):
    dataset_directory = real_data_directory / "karsl6"
    first_video, second_video = sorted((dataset_directory / "videos/01/test").glob("007[12]/*"))[::8]
    video_directory, output_directory = tmp_path / "videos", tmp_path / "out"
    for name in ("one/a.mp4", "two/c.mp4"):
        (video_directory / name).parent.mkdir(parents=True)
        shutil.copyfile(first_video, video_directory / name)
    # This video is tracked between the two copies. It ends mid-sign, so any leaked state would change the second copy.
    frames = [frame.pixels for frame in decoding.iterate_clip_frames(second_video)]
    write_video(video_directory / "two/b.mp4", frames[: len(frames) // 2][-5:])
    (video_directory / "one/html.mp4").write_text("<!DOCTYPE html><title>404</title>")
    (video_directory / "one/playlist.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")

    result = extract_keypoints(str(video_directory), output_directory, landmarker, worker_count=1)
    assert result.extracted_count == 3
    assert len(result.errors) == 2
    assert "html.mp4 is a web page" in result.errors[0]
    assert sorted(file.name for file in output_directory.rglob("*.*")) == ["a.pose", "b.pose", "c.pose", "manifest.csv"]
    clips = [read_clip(reference.path) for reference in read_manifest(result.manifest_path).entries]
    assert clips[0].compute_digest() == clips[2].compute_digest()
    assert clips[0].compute_digest() != clips[1].compute_digest()
    relative_path = first_video.relative_to(dataset_directory / "videos").with_suffix(".pose")
    expected = read_clip(dataset_directory / "clips" / relative_path)
    assert np.median(np.abs(expected.points - clips[0].points)[expected.mask][:, :2]) < 0.005

    (output_directory / "clips/two/b.pose").unlink()
    result.manifest_path.write_text(result.manifest_path.read_text().replace(",one,", ",edited label,"))
    resumed_result = extract_keypoints(str(video_directory), output_directory, landmarker)
    assert resumed_result.extracted_count == 1
    assert resumed_result.reused_count == 2
    assert "edited label" in result.manifest_path.read_text()


@pytest.mark.slow
def test_embed_matches_for_video_and_its_stored_keypoints(real_data_directory, samples_directory, landmarker):
    video = samples_directory / "formats/video/wlasl/32955.mp4"  # its metadata is not UTF-8
    clip_directory = real_data_directory / "wlasl100/clips"
    clips = [video, clip_directory / "32955.pose", min(clip_directory.glob("*.pose"))]
    video_embedding, same_embedding, other_embedding = Recognizer.load("base", landmarker=landmarker).embed(clips)
    assert video_embedding @ same_embedding > 0.95
    assert video_embedding @ other_embedding < 0.5
