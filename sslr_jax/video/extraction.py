"""Converts a dataset of videos to a dataset of `.pose` files with a manifest."""

import collections
import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from sslr_jax.data import sources
from sslr_jax.data.clip_names import format_clip_name
from sslr_jax.data.read_options import Crop
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex, LabelOptions
from sslr_jax.data.sources.provenance_columns import MODEL_LABEL_COLUMN
from sslr_jax.errors import SslrError
from sslr_jax.files import check_utf8_path, compute_fingerprint, lock_directory
from sslr_jax.logs import get_logger
from sslr_jax.video import tracker
from sslr_jax.video.extraction_log import ExtractionLog
from sslr_jax.video.output_directory import CROP_PREFIX, MANIFEST_NAME, ExtractionJob, OutputDirectory, VideoSource
from sslr_jax.video.parallel_tracking import track_videos

_logger = get_logger(__name__)

_CLIPS_DIRECTORY = Path("clips")


class ExtractionResult(NamedTuple):
    """The outcome of `extract_keypoints`."""

    manifest_path: Path
    extracted_count: int
    reused_count: int  # clips that an earlier extraction wrote
    errors: list[str]  # one message per skipped clip


def extract_keypoints(
    videos: str,
    output_directory: str | Path,
    landmarker: str | None = None,
    worker_count: int | None = None,
    crop: Crop | None = None,
    *,
    label_options: LabelOptions = LabelOptions(),
    shard: tuple[int, int] | None = None,
) -> ExtractionResult:
    """Writes `clips/…/*.pose` and `manifest.csv` into `output_directory`. Clips of other sources there are kept.

    Warnings about the source are logged before any video is tracked.

    Args:
      videos: any source that `sources.list_source` accepts.
      output_directory: the directory to create or update.
      landmarker: MediaPipe's model file; None downloads the default one.
      worker_count: the number of tracking processes; None for one per core.
      crop: the region of each frame to track; None for the whole frame.
      label_options: how the source's names or columns give glosses, signers and splits.
      shard: a shard's number from 1, and the number of shards. With (3, 8), only the third of every eight clips is
        extracted, other processes may write to the directory at the same time, and no manifest is written.

    Returns:
      The manifest's path, the numbers of extracted and reused clips, and the errors of skipped clips.

    Raises:
      SslrError: if every clip fails, or if `output_directory` is locked or holds the source's own manifest.
    """
    source_path = Path(sources.make_source_absolute(videos))
    output_directory = Path(sources.make_source_absolute(str(output_directory)))
    manifest_path = output_directory / MANIFEST_NAME
    if manifest_path in (source_path, source_path / MANIFEST_NAME):
        raise SslrError(f"{output_directory} is where the videos are listed from. Give another output directory.")
    check_utf8_path(output_directory)
    index = sources.list_source(videos, prefer_video=True, label_options=label_options)
    for note in index.notes:
        _logger.warning(note)
    source = VideoSource(source_path, label_options, _format_crop_suffix(crop))
    jobs = _create_jobs(index, source)

    lock_error = f"Another process is extracting into {output_directory}. Wait for it, or give another directory."
    with contextlib.nullcontext() if shard else lock_directory(output_directory, lock_error):
        log = ExtractionLog(output_directory, shard[0] if shard else None)
        output = OutputDirectory(output_directory, log, source, jobs)
        if shard:
            jobs = _select_shard(jobs, *shard)
        pending_videos, read_errors = output.assign_files(jobs)
        errors_by_file = {}
        if pending_videos:
            landmarker_path = tracker.resolve_landmarker_path(landmarker)
            errors_by_file = track_videos(pending_videos, landmarker_path, worker_count, crop, output.record_file)
        errors = sorted([*read_errors, *errors_by_file.values()])
        if errors and len(errors) == len(jobs):
            raise SslrError(f"No clip could be extracted. The first of {len(jobs)}: {errors[0]}")
        if not shard:
            output.update_manifest(failed_files=errors_by_file.keys())
    extracted_count = len(pending_videos) - len(errors_by_file)
    return ExtractionResult(manifest_path, extracted_count, len(jobs) - extracted_count - len(errors), errors)


def _format_crop_suffix(crop: Crop | None) -> str:
    """Returns the part of a `.pose` file's name that identifies `crop`."""
    return CROP_PREFIX + "-".join(f"{value:g}" for value in crop) if crop else ""


def _create_jobs(index: DatasetIndex, source: VideoSource) -> list[ExtractionJob]:
    """Creates one job per distinct clip of `index`."""
    model_labels = {
        video._replace(extra_cells=()): dict(video.extra_cells).get(MODEL_LABEL_COLUMN, "") for video in index.entries
    }
    videos = list(model_labels)
    if index.corpus:  # the order of its rows is a manifest's only record of the dataset's order of glosses
        gloss_indices = {gloss: gloss_index for gloss_index, gloss in enumerate(index.glosses)}
        videos.sort(key=lambda video: gloss_indices[video.gloss])
    default_paths = _build_default_paths(videos, source)
    return [ExtractionJob(video, path, model_labels[video]) for video, path in zip(videos, default_paths, strict=True)]


def _build_default_paths(videos: list[ClipReference], source: VideoSource) -> list[str]:
    """Returns a `.pose` path for each of `videos`, relative to the output directory. They mirror the source's tree."""
    root = source.path if source.path.is_dir() else source.path.parent

    def make_path_relative(video: ClipReference) -> Path:
        path = Path(os.path.normpath(video.path))
        if path.is_relative_to(root):
            return path.relative_to(root)
        return Path(compute_fingerprint(path.parent), path.name)

    def get_stem_key(path: Path) -> str:
        return str(path.with_suffix("")).casefold()

    relative_paths = [make_path_relative(video) for video in videos]
    stem_counts = collections.Counter(get_stem_key(path) for path in set(relative_paths) if path.name)
    default_paths = []
    for video, path in zip(videos, relative_paths, strict=True):
        stem = path.stem if path.name and stem_counts[get_stem_key(path)] == 1 else path.name or "clip"
        time_suffix = format_clip_name("", video.item_index, video.start, video.end)
        time_suffix = time_suffix.replace("#t=", "@").replace(",", "-")
        file_name = f"{stem}{time_suffix}{source.crop_suffix}.pose"
        default_paths.append((_CLIPS_DIRECTORY / path.parent / file_name).as_posix())
    return default_paths


def _select_shard(jobs: list[ExtractionJob], shard_number: int, shard_count: int) -> list[ExtractionJob]:
    """Returns the jobs of one shard. Jobs with the same default path are in the same shard."""
    shard_paths = set(sorted({job.default_path for job in jobs})[shard_number - 1 :: shard_count])
    return [job for job in jobs if job.default_path in shard_paths]
