"""The clips of a run: opened and split as its settings say, or as they were in a stored run."""

import numpy as np

from sslr_jax.config.resolved import Settings
from sslr_jax.data import sources
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.splits import Partition, create_partition
from sslr_jax.errors import SslrError
from sslr_jax.storage.base_model import is_base_model
from sslr_jax.storage.run_directory import RunDirectory

NO_CLIP_HASHES = np.zeros(0, np.int64)


def resolve_paths(settings: Settings) -> Settings:
    """Returns `settings` with absolute paths, as a run stores them to find its data from any working directory."""
    if not settings.data.path and not settings.data.release:
        raise SslrError(
            "This config needs data: a manifest, or a directory of clips. "
            "Pass --config.data.path=DATA, or name it as in `sslr train DATA`."
        )
    paths = {"data.path": ",".join(sources.split_sources(settings.data.path))} if settings.data.path else {}
    if settings.init.checkpoint and not is_base_model(settings.init.checkpoint):
        paths["init.checkpoint"] = sources.make_source_absolute(settings.init.checkpoint)
    return settings.updated(paths)


def partition_dataset(dataset: Dataset, settings: Settings, source_hashes: np.ndarray = NO_CLIP_HASHES) -> Partition:
    """Gives each clip of `dataset` its role. Clips that the source model saw, by `source_hashes`, are not scored."""
    partition = create_partition(
        dataset,
        settings.data,
        settings.seed,
        needs_val=settings.train.selects_on_validation,
        needs_labels=not settings.ssl.enabled or settings.create_ssl_algorithm().requires_labels,
    )
    return partition.exclude_seen_clips(dataset, source_hashes) if len(source_hashes) else partition


def load_run_data(run: RunDirectory, remedy: str) -> tuple[Dataset, Partition]:
    """Opens the dataset of the stored `run`, with the roles that its clips had there.

    Raises:
      SslrError: with `remedy`, if the data is missing or has changed.
    """
    info = run.read_info()
    try:
        dataset = info.settings.create_preprocessor().open_dataset(info.settings.data)
    except SslrError as error:
        raise SslrError(f"This run's own data cannot be opened. {remedy} {error}") from error
    partition = partition_dataset(dataset, info.settings, run.read_seen_clips()[1])
    if partition.compute_fingerprint(dataset) != info.data_fingerprint:
        raise SslrError(f"{info.settings.data.path} has changed since this run, and so may its split. {remedy}")
    return dataset, partition
