"""Wiring settings and a dataset to a trainer. Runs in a directory and runs in memory both start here."""

import functools

import jax
import numpy as np

from sslr_jax.config.resolved import Settings
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import compute_clip_hashes
from sslr_jax.data.sources import get_dataset_terms
from sslr_jax.data.splits import Partition
from sslr_jax.storage import run_data
from sslr_jax.storage.run_directory import RunInfo, load_model
from sslr_jax.training import summary
from sslr_jax.training.devices import DeviceSteps, get_first_host_logger
from sslr_jax.training.mirror_pairs import MirrorPairs, resolve_mirror_pairs
from sslr_jax.training.scorer import Scorer
from sslr_jax.training.trainer import Trainer
from sslr_jax.training.warm_start import create_initial_params

_logger = get_first_host_logger(__name__)


class TrainingJob:
    """The parts of one run. Those that need the device are built on first use.

    Attributes:
      settings: of the run.
      dataset: its clips.
      partition: their roles.
    """

    def __init__(self, settings: Settings, dataset: Dataset | None = None, pairs: MirrorPairs | None = None) -> None:
        """`dataset` replaces the one that `settings` name. `pairs` are the mirror pairs of a run that resumes."""
        self.settings, self._pairs = settings, pairs
        self._source = load_model(settings.init.checkpoint) if settings.init.checkpoint else None
        self._source_hashes = self._source.seen_clips if self._source else run_data.NO_CLIP_HASHES
        self.dataset = settings.create_preprocessor().open_dataset(settings.data) if dataset is None else dataset
        self.partition = run_data.partition_dataset(self.dataset, settings, self._source_hashes)

    @functools.cached_property
    def steps(self) -> DeviceSteps:
        """The train and predict steps."""
        return create_device_steps(self.settings, self.dataset, self.partition, self._pairs)

    @functools.cached_property
    def scorer(self) -> Scorer:
        """The only part that holds hidden and held-out labels."""
        return Scorer(self.steps, self.dataset, self.partition)

    def create_trainer(self) -> Trainer:
        """Creates the trainer with its initial parameters, and logs how the run starts."""
        settings, partition = self.settings, self.partition
        for line in summary.format_terms(self._collect_terms()):
            _logger.warning(line)  # so that a library's caller sees it by default
        for line in summary.format_base_model_advice(settings, partition):
            _logger.info(line)
        if jax.device_count() > settings.train.batch_size:
            _logger.info(
                f"A batch of {settings.train.batch_size} leaves some of the {jax.device_count()} devices idle."
            )
        if pairs := self.steps.network.mirror_pairs:
            _logger.warning(summary.format_mirror_pairs(pairs, partition.glosses))
        initial = create_initial_params(self.steps, partition, settings.seed, settings.init, self._source)
        if initial.transferred_parts:
            _logger.info(initial.format_summary(settings.init))
        uses_val_labels = settings.train.selects_on_validation and len(partition.val_rows)
        return Trainer(
            self.steps,
            partition,
            initial.params,
            seed=settings.seed,
            train=settings.train,
            ssl=settings.ssl,
            val_labels=self.scorer.labels[partition.val_rows] if uses_val_labels else None,
        )

    def log_data_summary(self) -> None:
        """Logs the size of each split, and what was left out or assumed."""
        _logger.info(summary.format_data_summary(self.partition))
        for warning in summary.list_data_warnings(self.dataset, self.partition):
            _logger.warning(warning)

    def build_info(self) -> RunInfo:
        """Returns what the run has fixed before its first step."""
        return RunInfo(
            settings=self.settings,
            choices=self.settings.get_choices(),
            glosses=self.partition.glosses,
            mirror_pairs=self.steps.network.mirror_pairs,
            data_fingerprint=self.partition.compute_fingerprint(self.dataset),
            training_profile=self.dataset.clips.compute_profile(self._get_training_rows()),
            terms=self._collect_terms(),
        )

    def compute_seen_clips(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes of the clips that this run trains on, and of those that its source model did."""
        return compute_clip_hashes(self.dataset, self._get_training_rows()), self._source_hashes

    def _get_training_rows(self) -> np.ndarray:
        labeled_rows, unlabeled_rows = self.partition.labeled_rows, self.partition.unlabeled_rows
        return np.concatenate([labeled_rows, unlabeled_rows]) if self.settings.ssl.enabled else labeled_rows

    def _collect_terms(self) -> tuple[str, ...]:
        """Returns the terms of use of the source model, of the data, and of `data.terms`."""
        data, source_terms = self.settings.data, self._source.terms if self._source else ()
        terms = *source_terms, get_dataset_terms(data, self.dataset.name), data.terms
        return tuple(dict.fromkeys(filter(None, terms)))


def create_device_steps(
    settings: Settings, dataset: Dataset, partition: Partition, pairs: MirrorPairs | None = None
) -> DeviceSteps:
    """Creates the steps for the clips of `dataset`. The mirror pairs are found in `partition` unless `pairs` is set."""
    preprocessor = settings.create_preprocessor()
    batcher = preprocessor.create_batcher(dataset.clips)
    if pairs is None:
        pairs = resolve_mirror_pairs(settings.train.mirror_pairs, preprocessor, batcher, partition, dataset.signer)
    algorithm = settings.create_ssl_algorithm()
    adds_loss = settings.ssl.enabled and algorithm.adds_loss() and len(partition.unlabeled_rows) > 0
    return DeviceSteps(
        settings.create_network(len(partition.glosses), pairs),
        batcher,
        settings.train,
        frozen=settings.init.frozen,
        loss_algorithm=algorithm if adds_loss else None,
    )
