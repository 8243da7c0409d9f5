"""Caches the keypoints of videos, so that each video is tracked once."""

import contextlib
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sslr_jax import checksums
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.read_options import Crop
from sslr_jax.data.recording import Recording
from sslr_jax.data.sources.dataset_index import ClipReference, read_reference
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.files import compute_fingerprint, get_cache_directory, get_file_stamps, trim_cache
from sslr_jax.video import tracker
from sslr_jax.video.extraction_log import hash_video_content

_MAX_RECORDING_CACHE_BYTES = 20 << 30  # about 150 hours
_MAX_CLIP_CACHE_BYTES = 10 << 30


class TrackedVideos:
    """The keypoints of whole videos. The constructor tracks those that are not cached, on every core.

    Args:
      videos: the video files.
      landmarker: MediaPipe's model file; None downloads the default one.
      crop: the region of each frame to track; None for the whole frame.
    """

    def __init__(self, videos: Iterable[Path], landmarker: str | None = None, crop: Crop | None = None) -> None:
        self._cache_files: dict[Path, Path] = {}
        for video in videos:
            with wrap_read_errors(video):
                # The key omits the landmarker: training has no --model, and must find what `sslr cut` has tracked.
                key = compute_fingerprint(hash_video_content(video), crop)
                self._cache_files[video] = get_cache_directory("recordings") / f"{key}.pose"
        videos_by_file = {file: ClipReference(video) for video, file in self._cache_files.items()}
        self._errors_by_file = _track_uncached_videos(videos_by_file, landmarker, crop, _MAX_RECORDING_CACHE_BYTES)

    def read_recording(self, reference: ClipReference, context: ReadContext) -> Recording:
        """Reads `reference` as `read_reference` does. If it names one of these videos, reads its cached keypoints."""
        file = self._cache_files.get(reference.path, reference.path)
        if file in self._errors_by_file:
            raise SslrError(self._errors_by_file[file])
        return read_reference(reference._replace(path=file), context)


def track_clips(
    references: Sequence[ClipReference], landmarker: str | None, crop: Crop | None
) -> tuple[list[ClipReference], list[str]]:
    """Replaces each reference to a video with a reference to its cached keypoints.

    Args:
      references: the clips. Of a video, only the range from the clip's `start` to its `end` is tracked.
      landmarker: MediaPipe's model file; None downloads the default one.
      crop: the region of each frame to track; None for the whole frame.

    Returns:
      The references in their order, without those that failed, and an error message for each failure.
    """
    cache_directory = get_cache_directory("examples")
    landmarker_stamp = landmarker and get_file_stamps([Path(landmarker).expanduser()])
    hash_video = functools.cache(hash_video_content)  # one video may hold many clips
    keypoint_references, videos_by_file, read_errors = [], {}, []
    for reference in references:
        try:
            with wrap_read_errors(reference.path):
                if file_kinds.is_video(reference.path):
                    video = ClipReference(reference.path, start=reference.start, end=reference.end)
                    key = compute_fingerprint(video.name, hash_video(video.path), crop, landmarker_stamp)
                    file = cache_directory / f"{key}.pose"
                    videos_by_file[file] = video
                    reference = reference._replace(path=file, start=None, end=None, video=video)
            keypoint_references.append(reference)
        except SslrError as error:
            read_errors.append(str(error))
    errors_by_file = _track_uncached_videos(videos_by_file, landmarker, crop, _MAX_CLIP_CACHE_BYTES)
    valid_references = [reference for reference in keypoint_references if reference.path not in errors_by_file]
    return valid_references, [*read_errors, *errors_by_file.values()]


def _track_uncached_videos(
    videos_by_file: dict[Path, ClipReference], landmarker: str | None, crop: Crop | None, max_cache_bytes: int
) -> dict[Path, str]:
    """Writes each cache file that is absent or damaged. Returns an error message for each that could not be written."""
    for file in videos_by_file:
        with contextlib.suppress(OSError):
            os.utime(file)  # `trim_cache` evicts the oldest files first
    pending_videos = {file: video for file, video in videos_by_file.items() if not checksums.is_intact(file)}
    if not pending_videos:
        return {}
    from sslr_jax.video.parallel_tracking import track_videos  # lazy, since it loads FFmpeg

    trim_cache(next(iter(pending_videos)).parent, max_cache_bytes)
    landmarker_path = tracker.resolve_landmarker_path(landmarker)
    return track_videos(pending_videos, landmarker_path, None, crop, lambda file, _: checksums.write_checksum(file))
