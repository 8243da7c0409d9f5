"""Tracks videos into `.pose` files in parallel. A long video is tracked in chunks, which survive an interruption."""

import dataclasses
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

import numpy as np

from sslr_jax import checksums
from sslr_jax.data.formats import file_kinds, pose
from sslr_jax.data.read_options import Crop
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.files import compute_fingerprint, open_atomic_path
from sslr_jax.logs import create_progress_bar
from sslr_jax.video import decoding
from sslr_jax.video.extraction_log import hash_video_content
from sslr_jax.video.landmarks import POINT_COUNT
from sslr_jax.video.tracker import TrackerPool, UnusableModelError

_MAX_UNCHUNKED_SECONDS = 20.0
_MAX_CHUNK_SECONDS = 15.0
_WARMUP_SECONDS = 0.4  # tracked before each chunk, so that the hands are detected by its first frame
_BAR_FORMAT = "{l_bar}{bar}| {n:.0f} of {total:.0f} s of video [{elapsed}<{remaining}]"


@dataclasses.dataclass
class _TrackingJob:
    """Tracks one `video` into `output_file`. Chunks are stored in a hidden directory beside that file."""

    video: ClipReference
    output_file: Path
    crop: Crop | None
    content_hash: str
    duration_seconds: float
    fps: float

    def __post_init__(self) -> None:
        self.frame_count = max(1, round(self.duration_seconds * self.fps))
        is_long = self.duration_seconds > _MAX_UNCHUNKED_SECONDS
        self.chunk_count = math.ceil(self.duration_seconds / _MAX_CHUNK_SECONDS) if is_long else 1
        self._chunk_directory = self.output_file.with_name(f".{compute_fingerprint(self.output_file.name)}.parts")
        self._chunk_prefix = compute_fingerprint(
            self.content_hash, self.video.start, self.frame_count, self.chunk_count, self.crop
        )

    @classmethod
    def from_video(cls, video: ClipReference, output_file: Path, crop: Crop | None) -> Self:
        if video.path.suffix.lower() in file_kinds.KEYPOINT_SUFFIXES:
            raise SslrError(f"{video.path} holds keypoints already. Train on it as it is.")
        with wrap_read_errors(video.path):
            content_hash = hash_video_content(video.path)
            duration_seconds, fps = decoding.probe_video(video.path, video.start, video.end)
            return cls(video, output_file, crop, content_hash, duration_seconds, fps)

    def list_pending_chunks(self) -> list[int]:
        """Returns the indices of the chunks to track: at least one, since finishing a chunk triggers the merge."""
        indices = range(self.chunk_count)
        return [index for index in indices if not checksums.is_intact(self._get_chunk_file(index))] or [0]

    def track_chunk(self, chunk_index: int, trackers: TrackerPool) -> None:
        """Writes the chunk's file, or `output_file` if the video has only one chunk."""
        video = self.video
        if self.chunk_count == 1:
            landmarks = trackers.track_video(video.path, video.start, video.end, self.crop)
            with open_atomic_path(self.output_file) as temporary_path:
                pose.write_holistic(temporary_path, landmarks.values, landmarks.size, landmarks.fps)
            return
        first_frame = self.frame_count * chunk_index // self.chunk_count
        end_frame = self.frame_count * (chunk_index + 1) // self.chunk_count
        times = (video.start or 0) + np.arange(first_frame, end_frame) / self.fps
        end = video.end if chunk_index == self.chunk_count - 1 else times[-1] + 1 / self.fps
        try:
            landmarks = trackers.track_video(video.path, max(0, times[0] - _WARMUP_SECONDS), end, self.crop)
            values, size = landmarks.sample_at_times(times), landmarks.size
        except decoding.NoFrameError:  # the audio is longer than the video, or one frame spans the whole chunk
            values, size = np.full((len(times), POINT_COUNT, 3), np.nan), (0, 0)
        chunk_file = self._get_chunk_file(chunk_index)
        with open_atomic_path(chunk_file) as temporary_path, temporary_path.open("wb") as stream:
            np.savez(stream, values=values.astype(np.float32), size=size)
        checksums.write_checksum(chunk_file)

    def merge_chunks(self) -> None:
        """Writes `output_file` from the files of all chunks, and deletes those."""
        if self.chunk_count == 1:
            return
        width, height = max(size.tolist() for size in self._iterate_chunk_arrays("size"))
        with open_atomic_path(self.output_file) as temporary_path:
            blocks = self._iterate_chunk_arrays("values")
            pose.write_holistic_blocks(temporary_path, blocks, self.frame_count, (width, height), self.fps)
        shutil.rmtree(self._chunk_directory)

    def _get_chunk_file(self, chunk_index: int) -> Path:
        return self._chunk_directory / f"{self._chunk_prefix}-{chunk_index}.npz"

    def _iterate_chunk_arrays(self, key: str) -> Iterator[np.ndarray]:
        for chunk_index in range(self.chunk_count):
            with np.load(self._get_chunk_file(chunk_index)) as arrays:
                yield arrays[key]


def track_videos(
    videos_by_file: dict[Path, ClipReference],
    landmarker_path: Path,
    worker_count: int | None,
    crop: Crop | None,
    on_file_written: Callable[[Path, str], object] = lambda file, content_hash: None,
) -> dict[Path, str]:
    """Tracks videos, and writes their keypoints.

    Args:
      videos_by_file: the video for each `.pose` file to write.
      landmarker_path: MediaPipe's model file.
      worker_count: the number of tracking processes; None for one per core.
      crop: the region of each frame to track; None for the whole frame.
      on_file_written: called on this thread with each finished file and the `hash_video_content` of its video.

    Returns:
      An error message for each file whose video could not be tracked.

    Raises:
      UnusableModelError: if the landmarker cannot run.
    """
    jobs, errors_by_file = [], {}
    for file, video in create_progress_bar(videos_by_file.items(), "Opening", unit="video", delay=1, disable=False):
        try:
            jobs.append(_TrackingJob.from_video(video, file, crop))
        except SslrError as error:
            errors_by_file[file] = str(error)
    pending_chunks = {job.output_file: job.list_pending_chunks() for job in jobs}
    tasks = [(job, chunk_index) for job in jobs for chunk_index in pending_chunks[job.output_file]]
    trackers = TrackerPool(landmarker_path, worker_count)

    def run_task(job: _TrackingJob, chunk_index: int) -> None:
        try:
            if job.output_file not in errors_by_file:
                job.track_chunk(chunk_index, trackers)
        except UnusableModelError:
            raise
        except SslrError as error:
            errors_by_file.setdefault(job.output_file, str(error))

    total_seconds = sum(job.duration_seconds for job in jobs)
    finished_seconds = total_seconds - sum(job.duration_seconds / job.chunk_count for job, _ in tasks)
    executor = ThreadPoolExecutor(trackers.worker_count)
    try:
        tasks_by_future = {executor.submit(run_task, *task): task for task in tasks}
        with create_progress_bar(
            description="Tracking",
            total=total_seconds + 1e-3,  # rounding must not push the progress above the total
            initial=finished_seconds,
            bar_format=_BAR_FORMAT,
            disable=False,
        ) as progress_bar:
            for future in as_completed(tasks_by_future):
                future.result()
                job, chunk_index = tasks_by_future[future]
                pending_chunks[job.output_file].remove(chunk_index)
                if not pending_chunks[job.output_file] and job.output_file not in errors_by_file:
                    job.merge_chunks()
                    on_file_written(job.output_file, job.content_hash)
                progress_bar.update(job.duration_seconds / job.chunk_count)
        return errors_by_file
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        trackers.close()
