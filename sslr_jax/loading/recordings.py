"""Opens the long recordings that a user passes to be segmented or searched."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sslr_jax.data.clip import DEFAULT_FPS, Clip
from sslr_jax.data.elan import document, media
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.data.recording import Recording, iterate_blocks
from sslr_jax.data.records import ClipReferenceReader
from sslr_jax.data.sources import elan
from sslr_jax.data.sources.dataset_index import ClipReference, LabelOptions
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.loading.clip_sources import (
    ClipSource,
    convert_to_clip,
    get_source_name,
    list_clip_sources,
    to_clip_reference,
)
from sslr_jax.logs import get_logger
from sslr_jax.video.keypoint_cache import TrackedVideos

_logger = get_logger(__name__)


class OpenRecording(NamedTuple):
    """A recording that is ready to be read in blocks.

    Attributes:
      path: its file, without a time range; None for a recording in memory.
      recording: the keypoints of the whole file.
      frame_range: the frames to use.
      fps: its stated frame rate, or else the assumed one.
    """

    path: str | None
    recording: Recording
    frame_range: range
    fps: float

    @property
    def start_seconds(self) -> float:
        """The time of the first frame of `frame_range`."""
        return self.frame_range.start / self.fps

    def iterate_blocks(self) -> Iterator[Clip]:
        """Yields the frames of `frame_range` as consecutive clips of bounded length."""
        return iterate_blocks(self.recording, self.frame_range, self.fps)


class RecordingOpener:
    """Opens recordings. The constructor tracks all videos among `sources` in parallel, with `options`."""

    def __init__(self, sources: Sequence[ClipSource], options: ReadOptions) -> None:
        references = filter(None, map(to_clip_reference, sources))
        videos = [reference.path for reference in references if _is_readable_video(reference.path)]
        tracked_videos = TrackedVideos(videos, options.landmarker, options.crop)
        self._options = options
        self._reader = ClipReferenceReader(tracked_videos.read_recording, ReadContext(options.layout))

    def open_recording(self, source: ClipSource) -> OpenRecording:
        """Opens `source`, which is one of the constructor's `sources`. Raises `SslrError` if it cannot be read."""
        if reference := to_clip_reference(source):
            recording, frame_range = self._reader.open_recording(
                reference._replace(fps=reference.fps or self._options.fps)
            )
        else:
            recording = convert_to_clip(source, ReadContext(self._options.layout))
            frame_range = range(len(recording))
        path = get_source_name(source._replace(start=None, end=None) if isinstance(source, ClipReference) else source)
        fps = recording.fps or (reference and reference.fps) or self._fallback_fps
        return OpenRecording(path, recording, frame_range, fps)

    @functools.cached_property
    def _fallback_fps(self) -> float:
        """The frame rate of recordings that state none. It is cached so that the warning is logged once."""
        if not self._options.fps:
            _logger.warning(
                "A recording states no frame rate, so its times are for %g frames per second. Pass --fps.", DEFAULT_FPS
            )
        return self._options.fps or DEFAULT_FPS


def list_recording_sources(
    path: str, label_options: LabelOptions, layout: str
) -> tuple[Sequence[ClipSource], list[str]]:
    """Expands a command-line path into recordings, with the arguments and result of `list_clip_sources`.

    Unlike there, an ELAN file expands to its whole recording, and a video is omitted if it has a keypoint file with
    the same stem.
    """
    local_path = Path(os.path.expanduser(path))
    if os.path.isfile(local_path / "manifest.csv"):  # the manifest also names each recording's video
        local_path /= "manifest.csv"
        path = str(local_path)
    sources, notes = list_clip_sources(path, label_options, layout, expand_annotations=False)
    if (list(sources) == [path] or label_options.media) and (elan_files := elan.find_elan_files(local_path)):
        return [str(find_elan_media(file, label_options.media).file) for file in elan_files], []
    files = [Path(source) for source in sources if isinstance(source, str)]
    keypoint_stems = {file.with_suffix("") for file in files if file.suffix.lower() in file_kinds.KEYPOINT_SUFFIXES}
    redundant_videos = {
        str(file) for file in files if file.with_suffix("") in keypoint_stems and _is_readable_video(file)
    }
    return [source for source in sources if not (isinstance(source, str) and source in redundant_videos)], notes


def find_elan_media(file: Path, media_option: str) -> media.Media:
    """Returns the recording that the ELAN `file` links to. `media_option`, from --media, selects among several."""
    root = document.parse_document(file)
    with wrap_read_errors(file):
        linked_media = media.find_media(root, file)
    return media.select_media(linked_media, file, media_option)


def _is_readable_video(path: Path) -> bool:
    with contextlib.suppress(SslrError), wrap_read_errors(path):  # `open_recording` reports the cause
        return path.exists() and file_kinds.is_video(path)
    return False
