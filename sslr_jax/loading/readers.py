"""Reads the clips to predict, in parallel where they are videos."""

import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from sslr_jax.data import limits
from sslr_jax.data.clip import DEFAULT_FPS, Clip
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.data.records import ClipReferenceReader
from sslr_jax.data.sources.dataset_index import ClipReference, read_reference
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.loading.clip_sources import ClipSource, convert_to_clip, get_source_name, to_clip_reference
from sslr_jax.logs import get_logger
from sslr_jax.video.tracker import TrackerPool, resolve_landmarker_path

_logger = get_logger(__name__)

_PREFETCHED_CLIPS_PER_THREAD = 4


class ClipReader[ClipData](Protocol):
    """Reads clips in the form `ClipData` that one input kind needs."""

    def read_clip(self, source: ClipSource) -> ClipData:
        """Reads `source`. Raises `SslrError` if it cannot be read."""

    def choose_thread_count(self, sources: Sequence[ClipSource]) -> int:
        """Returns the number of threads that is worth using to read `sources`."""

    def build_clip_set(self, clips: Sequence[ClipData]) -> ClipSet:
        """Packs `clips`, which are results of `read_clip`, into a `ClipSet`."""


@dataclasses.dataclass
class KeypointReader:
    """A thread-safe `ClipReader` of keypoints. It tracks videos in worker processes.

    Attributes:
      options: how to read the clips.
      sparse: whether to track only as many frames of a video as classifying its sign needs.
    """

    options: ReadOptions
    sparse: bool = False

    def __post_init__(self) -> None:
        self._thread_state = threading.local()
        self._tracker_pool_lock = threading.Lock()
        self._tracker_pool: TrackerPool | None = None
        self._has_warned_of_missing_fps = False

    def read_clip(self, source: ClipSource) -> Clip:
        """Reads `source`, which is a video, a keypoint file or a clip in memory."""
        if reference := to_clip_reference(source):
            with wrap_read_errors(reference.path):
                is_video = file_kinds.is_video(reference.path)
            return self._track_video(reference) if is_video else self._read_keypoint_file(reference)
        clip = convert_to_clip(source, ReadContext(self.options.layout, limits.MAX_CLIP_FRAMES))
        limits.check_frame_count(len(clip), "The clip")
        return clip.with_default_fps(self.options.fps)

    def choose_thread_count(self, sources: Sequence[ClipSource]) -> int:
        """Returns the number of videos among `sources`, clipped to between 1 and the number of cores."""
        references = filter(None, map(to_clip_reference, sources))
        video_count = sum(reference.path.suffix.lower() in file_kinds.VIDEO_SUFFIXES for reference in references)
        return max(1, min(video_count, os.process_cpu_count() or 1))

    def build_clip_set(self, clips: Sequence[Clip]) -> ClipSet:
        """Packs `clips` into a `ClipSet`."""
        return ClipSet.from_clips(clips)

    def _track_video(self, video: ClipReference) -> Clip:
        with self._tracker_pool_lock:
            self._tracker_pool = self._tracker_pool or TrackerPool(resolve_landmarker_path(self.options.landmarker))
        crop = self.options.crop
        return self._tracker_pool.track_video(video.path, video.start, video.end, crop, sparse=self.sparse).to_clip()

    def _read_keypoint_file(self, reference: ClipReference) -> Clip:
        if not hasattr(self._thread_state, "reader"):
            self._thread_state.reader = ClipReferenceReader(read_reference, ReadContext(self.options.layout))
        clip: Clip = self._thread_state.reader(reference._replace(fps=reference.fps or self.options.fps))
        if not clip.fps and not self._has_warned_of_missing_fps:
            self._has_warned_of_missing_fps = True
            _logger.warning(
                "%s states no frame rate, so %g is assumed for such files. Pass --fps.", reference.path, DEFAULT_FPS
            )
        return clip


def read_clips[ClipData](
    reader: ClipReader[ClipData], sources: Iterable[ClipSource]
) -> Iterator[tuple[str | None, ClipData | SslrError]]:
    """Reads clips lazily and in order.

    Args:
      reader: reads each clip.
      sources: the clips. A sequence is read on as many threads as `reader` chooses, and an iterator on one.

    Yields:
      The name of each source, or None for a clip in memory, and its clip or the error that reading it raised.
    """

    def try_read_clip(source: ClipSource) -> tuple[str | None, ClipData | SslrError]:
        try:
            return get_source_name(source), reader.read_clip(source)
        except SslrError as error:
            return get_source_name(source), error

    thread_count = reader.choose_thread_count(sources) if isinstance(sources, Sequence) else 1
    if thread_count == 1:
        yield from map(try_read_clip, sources)
        return
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield from executor.map(try_read_clip, sources, buffersize=_PREFETCHED_CLIPS_PER_THREAD * thread_count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
