"""Assigns a `.pose` file and a manifest row to each clip of an extraction, given the output directory's contents.

Each source that lists a clip has a claim on it: the manifest cells that the source gives. An extraction changes only
the claims of its own source, and a clip's row combines all claims. A file is reused if it was extracted from the same
video content, time range and crop. It is overwritten only if its single source now has other content under the same
name, and the user has not edited its row.

In this module, a `clip_path` is the path of a `.pose` file as the manifest gives it: relative to the output directory.
"""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sslr_jax.data.clip_names import TimeRange, split_time_range
from sslr_jax.data.labels import Provenance, normalize_label
from sslr_jax.data.sources.dataset_index import ClipReference, LabelOptions
from sslr_jax.data.sources.manifest import format_row
from sslr_jax.data.sources.manifest_merge import EditedManifest, Row
from sslr_jax.data.sources.provenance_columns import read_provenance
from sslr_jax.errors import SslrError, wrap_read_errors
from sslr_jax.files import compute_fingerprint
from sslr_jax.formatting import format_count
from sslr_jax.logs import get_logger
from sslr_jax.migrations import UNKNOWN_SOURCE
from sslr_jax.video.extraction_log import ClipRecord, ExtractionLog, hash_video_content

_logger = get_logger(__name__)

MANIFEST_NAME = "manifest.csv"
CROP_PREFIX = "@crop-"  # precedes the crop in a file name
# The source key of clips whose source directory now holds only other videos. No extraction overwrites or removes them.
_REPLACED_SOURCE = "replaced"
_MTIME_TOLERANCE_SECONDS = 2


class ExtractionJob(NamedTuple):
    """One clip to extract."""

    video: ClipReference
    default_path: str  # of its `.pose` file, relative to the output directory
    original_model_label: str  # the label that a model first gave it, if its source records that


class VideoSource(NamedTuple):
    """The source of one extraction, with the options that select and label its clips."""

    path: Path
    label_options: LabelOptions
    crop_suffix: str  # the crop as it appears in file names; empty for none


class _GivenCells(NamedTuple):
    """The normalised cells of a claim on which two sources can conflict. Each is empty if not given."""

    person_label: str
    split: str
    signer: str


class OutputDirectory:
    """The state of the output directory during one extraction.

    Call `assign_files`, then `record_file` for each file that is written, then `update_manifest`.

    Args:
      path: the output directory.
      log: its extraction log.
      source: the source that is extracted.
      jobs: all clips of `source`, including those of other shards.
    """

    def __init__(self, path: Path, log: ExtractionLog, source: VideoSource, jobs: Sequence[ExtractionJob]) -> None:
        self._path = path
        self._log = log
        self._records = log.records
        self._jobs = jobs
        self._manifest_path = path / MANIFEST_NAME
        self._manifest = EditedManifest(self._manifest_path)
        self._hash_video = functools.cache(hash_video_content)
        self._claims = {job: self._format_claim(job.video) for job in jobs}
        selection_key, self._source_key = _compute_source_keys(source, path)
        self._jobs_by_clip_path: dict[str, ExtractionJob] = {}
        self._unreadable_default_paths: set[str] = set()
        self._adopt_unrecorded_files()
        self._adopt_claims(source, selection_key)
        self._release_claims_if_source_was_replaced()

    def assign_files(self, jobs: Sequence[ExtractionJob]) -> tuple[dict[Path, ClipReference], list[str]]:
        """Assigns a file to each of `jobs`.

        Returns:
          The video for each file that must be written, and an error message for each unreadable video.
        """
        content_hashes, errors = {}, []
        for job in jobs:
            try:
                with wrap_read_errors(job.video.path):
                    content_hashes[job] = self._hash_video(job.video.path)
            except SslrError as error:
                errors.append(str(error))
                self._unreadable_default_paths.add(job.default_path)
        clip_paths = self._assign_existing_files(content_hashes)
        default_paths = {job.default_path for job in self._jobs}
        for job in content_hashes:
            if job not in clip_paths:
                clip_paths[job] = self._choose_new_path(job, default_paths)
                self._jobs_by_clip_path[clip_paths[job]] = job
        self._jobs_by_clip_path = {clip_paths[job]: job for job in content_hashes}  # in the source's order
        pending_videos = {
            self._path / clip_path: job.video
            for clip_path, job in self._jobs_by_clip_path.items()
            if clip_path not in self._records
            or self._records[clip_path].content_hash != content_hashes[job]
            or not (self._path / clip_path).exists()
        }
        return pending_videos, errors

    def record_file(self, file: Path, content_hash: str) -> None:
        """Appends to the log that `file` was extracted from a video with the hash `content_hash`."""
        clip_path = file.relative_to(self._path).as_posix()
        job = self._jobs_by_clip_path[clip_path]
        record = self._records.get(clip_path, ClipRecord(job.default_path, content_hash, {}))
        # A row that the user deleted stays deleted only while its video is unchanged.
        row = record.row if record.content_hash == content_hash or clip_path in self._manifest else None
        claims = {**record.claims, self._source_key: self._claims[job]}
        self._log.append_records({clip_path: ClipRecord(job.default_path, content_hash, claims, row)})

    def update_manifest(self, failed_files: Collection[Path]) -> None:
        """Writes the manifest and the log, and warns of rows that differ from the source's listing.

        Args:
          failed_files: the assigned files that could not be written.
        """
        manifest = EditedManifest(self._manifest_path)  # the user may have edited it during tracking
        completed_jobs = {
            path: job for path, job in self._jobs_by_clip_path.items() if self._path / path not in failed_files
        }
        self._update_claims(completed_jobs, manifest)
        rows = self._build_rows(completed_jobs)
        previous_rows = {}
        if self._manifest_path.exists():  # a deleted manifest is recreated in full, without the user's edits
            previous_rows = {clip_path: record.row for clip_path, record in self._records.items() if record.row}
        removed_paths = manifest.merge(previous_rows, rows)
        for clip_path, record in self._records.items():
            self._records[clip_path] = record._replace(row=rows.get(clip_path))
        self._log.compact_files()

        unlisted_count = sum(clip_path in manifest and clip_path not in self._jobs_by_clip_path for clip_path in rows)
        deleted_count = sum(clip_path in previous_rows and clip_path not in manifest for clip_path in completed_jobs)
        for message, clip_count in (
            ("The manifest keeps %s from earlier runs that this source does not list.", unlisted_count),
            ("Removed the rows of %s that the source no longer lists. The .pose files stay.", len(removed_paths)),
            ("Left %s out of the manifest, since their rows were deleted.", deleted_count),
        ):
            if clip_count:
                _logger.warning(message, format_count(clip_count, "clip"))

    def _assign_existing_files(self, content_hashes: dict[ExtractionJob, str]) -> dict[ExtractionJob, str]:
        """Assigns a recorded file to each job that can reuse or overwrite one. Returns the clip path of those jobs."""
        paths_by_default_path, edited_paths_by_content = collections.defaultdict(list), collections.defaultdict(list)
        for clip_path, record in self._records.items():
            paths_by_default_path[record.default_path].append(clip_path)
            if (claim := record.claims.get(self._source_key)) and self._manifest.is_edited(clip_path, record.row):
                edited_paths_by_content[record.content_hash, _get_time_range(claim)].append(clip_path)

        def iterate_candidate_tiers(job: ExtractionJob) -> Iterator[list[str]]:
            """Yields lists of clip paths, in order of preference."""
            claim = self._claims[job]
            reusable_paths = [path for path in paths_by_default_path[job.default_path] if self._can_reuse(job, path)]
            yield [path for path in reusable_paths if self._records[path].claims.get(self._source_key) == claim]
            yield reusable_paths
            # The user's edits follow a video that was renamed.
            edited_paths = edited_paths_by_content[content_hashes[job], _get_time_range(claim)]
            yield [path for path in edited_paths if self._can_reuse(job, path)]
            yield [path for path in paths_by_default_path[job.default_path] if self._can_overwrite(path)]

        clip_paths: dict[ExtractionJob, str] = {}
        # Every job tries one tier before any job tries the next.
        for tier in zip(*map(iterate_candidate_tiers, content_hashes), strict=True):
            for job, candidates in zip(content_hashes, tier, strict=True):
                free_paths = (path for path in candidates if path not in self._jobs_by_clip_path)
                if job not in clip_paths and (clip_path := next(free_paths, None)):
                    clip_paths[job] = clip_path
                    self._jobs_by_clip_path[clip_path] = job
        return clip_paths

    def _update_claims(self, completed_jobs: dict[str, ExtractionJob], manifest: EditedManifest) -> None:
        """Sets this source's claim on each completed clip, and drops it from unedited clips that are now unlisted."""
        for clip_path, record in self._records.items():
            other_claims = {key: claim for key, claim in record.claims.items() if key != self._source_key}
            if job := completed_jobs.get(clip_path):
                new_claim = self._claims[job]
                claims = {key: claim for key, claim in other_claims.items() if not _is_moved_source(claim, new_claim)}
                claims[self._source_key] = new_claim
                self._records[clip_path] = record._replace(default_path=job.default_path, claims=claims)
                continue
            has_failed = clip_path in self._jobs_by_clip_path or record.default_path in self._unreadable_default_paths
            if not has_failed and not manifest.is_edited(clip_path, record.row):
                self._records[clip_path] = record._replace(claims=other_claims)

    def _build_rows(self, completed_jobs: dict[str, ExtractionJob]) -> dict[str, dict[str, str]]:
        """Returns the manifest row of each clip that has a claim, with this source's clips first."""
        hashes_by_video = {
            self._claims[job]["video"]: self._records[clip_path].content_hash
            for clip_path, job in completed_jobs.items()
        }
        rows = {}
        for clip_path in dict.fromkeys([*completed_jobs, *self._records]):
            if (record := self._records[clip_path]).claims:
                row = _combine_claims(record.claims.values()) | {"path": clip_path}
                if hashes_by_video.get(row["video"], record.content_hash) != record.content_hash:
                    row["video"] = ""  # that path now holds another video
                rows[clip_path] = row
        return rows

    def _format_claim(self, video: ClipReference) -> Row:
        """Returns the manifest row of the clip that is extracted from `video`, with an empty path."""
        clip = ClipReference(Path(), split=video.split, signer=video.signer, video=video)
        return format_row(clip.with_label(video.label, video.provenance), self._path) | {"path": ""}

    def _can_reuse(self, job: ExtractionJob, clip_path: str) -> bool:
        """Returns whether the file has the content of `job`, and no other source's claim conflicts with it.

        A source may correct its own cells. If two sources disagree on a cell, each gets a separate row.
        """
        record = self._records[clip_path]
        other_claims = (claim for key, claim in record.claims.items() if key != self._source_key)
        has_conflict = any(_has_conflict(claim, self._claims[job]) for claim in other_claims)
        return record.content_hash == self._hash_video(job.video.path) and not has_conflict

    def _can_overwrite(self, clip_path: str) -> bool:
        record = self._records[clip_path]
        return record.claims.keys() == {self._source_key} and not self._manifest.is_edited(clip_path, record.row)

    def _choose_new_path(self, job: ExtractionJob, default_paths: Collection[str]) -> str:
        """Returns `job.default_path` if it is free, or else the first free one of `STEM~2.pose`, `STEM~3.pose`, …."""
        numbered_paths = (f"{job.default_path.removesuffix('.pose')}~{number}.pose" for number in itertools.count(2))
        candidates = itertools.chain([job.default_path], (path for path in numbered_paths if path not in default_paths))
        return next(
            clip_path
            for clip_path in candidates
            if clip_path not in self._jobs_by_clip_path
            and clip_path not in self._records
            and not os.path.lexists(self._path / clip_path)
            and self._manifest.get_video(clip_path) in ("", self._claims[job]["video"])
        )

    def _adopt_unrecorded_files(self) -> None:
        """Records the files whose log was lost, and those of release 0.1.0, which wrote no log."""
        for job in self._jobs:
            if job.default_path not in self._records:
                with contextlib.suppress(OSError):
                    if record := self._reconstruct_record(job):
                        self._records[job.default_path] = record

    def _reconstruct_record(self, job: ExtractionJob) -> ClipRecord | None:
        """Infers a record for the file at `job.default_path`. Returns None if it is not from the video of `job`."""
        file_stat, video_stat = (self._path / job.default_path).stat(), job.video.path.stat()
        claim = self._claims[job]
        has_matching_row = self._manifest.get_video(job.default_path) == claim["video"]
        # Release 0.1.0 gave each file the modification time of its video.
        has_video_mtime = abs(file_stat.st_mtime - video_stat.st_mtime) < _MTIME_TOLERANCE_SECONDS
        if not (has_matching_row or has_video_mtime):
            return None
        is_current = video_stat.st_ctime <= (file_stat.st_ctime if has_video_mtime else file_stat.st_mtime)
        content_hash = self._hash_video(job.video.path) if is_current else ""
        was_listed = has_matching_row or file_stat.st_ctime <= self._manifest_path.stat().st_ctime
        row = {**claim, "path": job.default_path} if was_listed else None
        return ClipRecord(job.default_path, content_hash, {self._source_key: claim}, row)

    def _adopt_claims(self, source: VideoSource, selection_key: str) -> None:
        """Re-keys the claims that this source made with another --pattern or --columns, or in a format 1 log."""
        has_labels = any(job.video.gloss for job in self._jobs)  # if it has none, --pattern was probably forgotten
        labels_by_clip = collections.defaultdict(set)
        for job, claim in self._claims.items():
            labels_by_clip[job.default_path, claim["video"]] |= {"", claim["label"], job.original_model_label}

        def is_from_source(record: ClipRecord, key: str) -> bool:
            if key != UNKNOWN_SOURCE:
                return has_labels and key.startswith(selection_key)
            claim = record.claims[key]
            crop_suffix = "".join(record.default_path.removesuffix(".pose").partition(CROP_PREFIX)[1:])
            is_in_directory = Path(os.path.normpath(self._path / claim["video"])).is_relative_to(source.path)
            if is_in_directory and has_labels and crop_suffix == source.crop_suffix and not _get_time_range(claim):
                return True
            return claim["label"] in labels_by_clip[record.default_path, claim["video"]]

        for clip_path, record in self._records.items():
            claims = {
                self._source_key if is_from_source(record, key) else key: claim for key, claim in record.claims.items()
            }
            self._records[clip_path] = record._replace(claims=claims)

    def _release_claims_if_source_was_replaced(self) -> None:
        """Treats a source that has none of its earlier videos as a new source."""
        claimed_records = {path: record for path, record in self._records.items() if self._source_key in record.claims}
        content_hashes = {record.content_hash for record in claimed_records.values()}
        if not claimed_records or "" in content_hashes:
            return
        if any(self._try_hash_video(job.video.path) in content_hashes for job in self._jobs):
            return
        released_records = {}
        for clip_path, record in claimed_records.items():
            claims = dict(record.claims)
            claims[_REPLACED_SOURCE] = claims.pop(self._source_key)
            released_records[clip_path] = record._replace(claims=claims)
        self._log.append_records(released_records)

    def _try_hash_video(self, video: Path) -> str | None:
        with contextlib.suppress(OSError):  # `assign_files` reports the error
            return self._hash_video(video)
        return None


def _compute_source_keys(source: VideoSource, output_directory: Path) -> tuple[str, str]:
    """Returns a key of the clips that `source` selects, and the source key, which extends it by how they are labelled.

    The source key is stored in the log, so the hashed values, their types and their order cannot change.
    """
    options = source.label_options
    # The path is relative, so that the source and the output directory can be moved together.
    relative_path = format_row(ClipReference(source.path), output_directory)["path"]
    selection_key = compute_fingerprint(relative_path, options.tier, options.media, source.crop_suffix)
    return selection_key, f"{selection_key}-{compute_fingerprint(options.pattern, options.columns)}"


def _get_time_range(claim: Row) -> TimeRange | None:
    return split_time_range(claim["video"])[1]


def _get_given_cells(claim: Row) -> _GivenCells:
    is_person_label = read_provenance(claim["label"], claim) is Provenance.PERSON
    return _GivenCells(
        person_label=normalize_label(claim["label"] if is_person_label else ""),
        split=normalize_label(claim["split"]),
        signer=normalize_label(claim["signer"]),
    )


def _has_conflict(claim: Row, other_claim: Row) -> bool:
    cell_pairs = zip(_get_given_cells(claim), _get_given_cells(other_claim), strict=True)
    return any(cell and other_cell and cell != other_cell for cell, other_cell in cell_pairs)


def _is_moved_source(old_claim: Row, new_claim: Row) -> bool:
    """Returns whether two claims on one clip are those of one source before and after it was moved."""
    return old_claim["video"] != new_claim["video"] and _get_given_cells(old_claim) == _get_given_cells(new_claim)


def _combine_claims(claims: Iterable[Row]) -> dict[str, str]:
    """Returns a clip's row. A person's label takes precedence over a model's; otherwise the latest claim's cells do."""
    latest_first = list(claims)[::-1]
    row = dict(max(latest_first, key=lambda claim: (bool(_get_given_cells(claim).person_label), bool(claim["label"]))))
    for column in ("split", "signer", "video"):
        row[column] = next((claim[column] for claim in latest_first if claim[column]), "")
    return row
