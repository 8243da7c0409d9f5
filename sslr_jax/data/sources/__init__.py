"""Builds the index of a dataset from any source that a user can name."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from etils import epath

from sslr_jax.data import limits
from sslr_jax.data.clip_names import split_item_index, split_time_range
from sslr_jax.data.formats import file_kinds, spoter
from sslr_jax.data.labels import Provenance, describe_model_labels
from sslr_jax.data.sources import (
    corpora,
    directories,
    elan,
    index_files,
    manifest,
    patterns,
    provenance_columns,
    synthetic,
)
from sslr_jax.data.sources.dataset_index import DatasetIndex, LabelOptions
from sslr_jax.data.sources.path_resolution import ClipFinder
from sslr_jax.data.sources.tfds import list_tfds
from sslr_jax.errors import SslrError
from sslr_jax.files import download_file, get_cache_directory
from sslr_jax.logs import get_logger
from sslr_jax.settings import DataSettings

_logger = get_logger(__name__)

SPOTER_RELEASE = "https://github.com/maty-bohacek/spoter/releases/download/supplementary-data"
_SPOTER_FILE_NAMES = tuple(f"WLASL100_{split}_25fps.csv" for split in ("train", "val", "test"))
_SPOTER_TERMS = (
    "For non-commercial use only. These weights derive from WLASL-100 as released with SPOTER (Boháček and Hrúz, 2022) "
    "under CC BY-NC 4.0. WLASL itself (Li et al., 2020) is for academic use."
)


def list_source(
    source: str, prefer_video: bool | None = False, label_options: LabelOptions = LabelOptions()
) -> DatasetIndex:
    """Lists a manifest, a directory, ELAN files, a multi-clip file, a known or TFDS dataset, or synthetic clips.

    Args:
      source: a local path, or `synthetic[:GLOSSESxCLIPS]`.
      prefer_video: where a directory has both, list the videos rather than the keypoints. With None, a directory of
        clips yields its keypoints and also each video that has none.
      label_options: how to read labels from the source's file names, columns or tiers.

    Returns:
      The index of the source's clips.

    Raises:
      SslrError: `source` does not exist, is not a dataset, or is malformed.
    """
    dataset_index = _list_clips(source, prefer_video, label_options)
    if default_fps := label_options.fps:
        limits.check_fps(default_fps)
        dataset_index.entries = [entry._replace(fps=entry.fps or default_fps) for entry in dataset_index.entries]
    return dataset_index


def _list_clips(source: str, prefer_video: bool | None, label_options: LabelOptions) -> DatasetIndex:
    if synthetic.is_synthetic(source):
        return synthetic.list_synthetic(source)
    if "://" in source:
        raise SslrError(
            f"{source} is not a prepared dataset, and only those are read from a bucket. Copy it to a local directory."
        )
    path = Path(make_source_absolute(source))
    if not os.path.exists(path):
        raise SslrError(f"{source} does not exist. {directories.SOURCE_REMEDY}")
    if elan_files := elan.find_dataset_files(path, label_options):
        return elan.list_elan(elan_files, path, bool(prefer_video), label_options)
    if (path / manifest.FILE_NAME).exists():
        path /= manifest.FILE_NAME
    dataset_index = _list_path(path, prefer_video, label_options)
    model_label_count = sum(entry.provenance is Provenance.MODEL for entry in dataset_index.entries)
    dataset_index.notes += describe_model_labels(model_label_count, provenance_columns.CONFIRMATION_REMEDY)
    dataset_index.notes += patterns.describe_missing_labels(dataset_index.entries)
    return dataset_index


def _list_path(path: Path, prefer_video: bool | None, label_options: LabelOptions) -> DatasetIndex:
    """Lists an existing file or directory that is not an ELAN dataset."""
    pattern = patterns.PathPattern(label_options.pattern) if label_options.pattern else None
    if (path / "dataset_info.json").exists():
        return list_tfds(path)
    if dataset_index := corpora.list_corpus(path, bool(prefer_video)):
        return dataset_index
    if path.is_dir():
        if spoter_files := _find_spoter_files(path):
            return directories.list_files(spoter_files)
        if not pattern:
            dataset_index = index_files.list_from_index_files(path, bool(prefer_video), label_options.columns)
        return dataset_index or directories.list_directory(path, prefer_video, pattern)
    if file_kinds.is_keypoint_file(path):
        return directories.list_files([path])
    if path.suffix.lower() not in file_kinds.TABLE_SUFFIXES:
        raise SslrError(
            f"{path} is not a dataset. Pass a manifest (.csv), an ELAN file or the directory that contains the clips."
        )
    finder = ClipFinder(manifest.get_dataset_root(path), bool(prefer_video))
    dataset_index = manifest.read_manifest(path, label_options.columns, finder)
    if not pattern:
        return dataset_index
    entries = [pattern.apply_to_reference(entry, path.parent) or entry for entry in dataset_index.entries]
    return DatasetIndex(entries, notes=dataset_index.notes)


def _find_spoter_files(directory: Path) -> list[Path]:
    names = file_kinds.sort_visible_names(os.listdir(directory))
    csv_paths = [directory / name for name in names if name.lower().endswith(".csv")]
    return [path for path in csv_paths if path.is_file() and spoter.is_spoter_csv(path)]


def get_label_options(data: DataSettings) -> LabelOptions:
    """Returns the settings in `data` that control how a source is listed."""
    return LabelOptions(data.pattern, data.columns, data.tier, data.media, data.fps)


def make_source_absolute(source: str) -> str:
    """Returns `source` in a form that does not depend on the working directory."""
    return source if synthetic.is_synthetic(source) or "://" in source else os.path.abspath(os.path.expanduser(source))


def make_path_absolute(path: epath.PathLike) -> epath.Path:
    """Returns the absolute form of `path`, which may be a bucket URL."""
    return epath.Path(make_source_absolute(os.fspath(path)))


def split_sources(sources: str) -> list[str]:
    """Splits comma-separated `sources` and makes each absolute. A path that exists is not split."""
    names = [sources] if os.path.exists(sources) else sources.split(",")
    return [make_source_absolute(name.strip()) for name in names]


def resolve_source(data: DataSettings) -> str:
    """Returns `data.path` or, if that is empty, the directory into which it downloads `data.release`."""
    return data.path or str(download_wlasl100(data.release))


def get_dataset_terms(data: DataSettings, clip_names: Iterable[str]) -> str:
    """Returns the terms of use of SPOTER's release if the clips come from it, and otherwise an empty string.

    Args:
      data: the run's data settings. An empty `path` selects the release.
      clip_names: the dataset's clip names, which also identify a copy that the user downloaded.
    """
    is_spoter_release = not data.path or any(map(_is_spoter_clip, clip_names))
    return _SPOTER_TERMS if is_spoter_release else ""


def _is_spoter_clip(clip_name: str) -> bool:
    path, _ = split_item_index(split_time_range(clip_name)[0])
    return path.endswith(_SPOTER_FILE_NAMES)


def format_source_names(sources: str) -> str:
    """Formats comma-separated `sources` as `directory` or `directory/file` each, without machine-specific parents."""
    paths = [Path(source) for source in split_sources(sources)] if sources else []
    return " + ".join("/".join(path.parts[-2 if path.suffix else -1 :]) for path in paths)


def download_wlasl100(release: str) -> Path:
    """Downloads SPOTER's three WLASL-100 CSV files, unless they are cached.

    Args:
      release: the URL prefix of the files.

    Returns:
      The cache directory that contains them.

    Raises:
      SslrError: a download fails, or its content is not a SPOTER CSV.
    """
    directory = get_cache_directory("downloads") / f"spoter-{hashlib.sha256(release.encode()).hexdigest()[:8]}"
    urls = [f"{release}/{name}" for name in _SPOTER_FILE_NAMES]
    # A warning, so that a library caller who has not configured logging sees the licence too.
    _logger.warning(
        "Using WLASL-100 as released with SPOTER (Boháček and Hrúz, 2022) under CC BY-NC 4.0: non-commercial use "
        "only. WLASL itself (Li et al., 2020) is under C-UDA 1.0."
    )
    remedy = "Download these files into one directory and pass --config.data.path=DIRECTORY:\n  " + "\n  ".join(urls)
    for url in urls:
        path = download_file(url, directory, remedy)
        if not spoter.is_spoter_csv(path):  # such as a proxy's login page
            path.unlink()
            raise SslrError(f"{url} did not return a SPOTER CSV. {remedy}")
    return directory
