"""Counts a dataset's clips, and finds its empty, duplicate and leaking ones."""

import collections
import dataclasses

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import find_duplicates

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class DatasetDiagnostics:
    """Statistics of a dataset. Clips are identified by their rows, and a clip with no split counts as `train`.

    Attributes:
      split_counts_by_gloss, split_counts_by_signer: the clip count of each split, for each name, most frequent first.
      hand_detection_rates: [clips, 2], the fraction of each clip's frames with the left and with the right hand.
      empty_rows: the clips with no hand in any frame.
      duplicate_groups: groups of clips with identical keypoints.
      leaking_groups: those of `duplicate_groups` that span splits.
      conflicting_groups: those of `duplicate_groups` whose labels disagree.
      overlapping_groups: each other training clip that duplicates held-out clips, as a trimmed copy does, followed by
        those clips.
      shared_signers: the signers who have both training and test clips.
    """

    split_counts_by_gloss: dict[str, collections.Counter[str]]
    split_counts_by_signer: dict[str, collections.Counter[str]]
    hand_detection_rates: np.ndarray
    empty_rows: np.ndarray
    duplicate_groups: list[list[int]]
    leaking_groups: list[list[int]]
    conflicting_groups: list[list[int]]
    overlapping_groups: list[list[int]]
    shared_signers: list[str]


def diagnose_dataset(dataset: Dataset) -> DatasetDiagnostics:
    """Computes the statistics of `dataset`, with the splits that its source gives."""
    splits = np.where(dataset.split == "", "train", dataset.split)
    rows_by_digest = collections.defaultdict(list)
    for row in np.flatnonzero(dataset.clips.has_hands):
        rows_by_digest[dataset.clips.rows["digest"][row]].append(int(row))
    duplicate_groups = [group for group in rows_by_digest.values() if len(group) > 1]
    leaking_groups = [group for group in duplicate_groups if len(set(splits[group])) > 1]
    counts_by_signer = _count_splits(dataset.signer, splits)
    return DatasetDiagnostics(
        split_counts_by_gloss=_count_splits(dataset.gloss, splits),
        split_counts_by_signer=counts_by_signer,
        hand_detection_rates=dataset.clips.rows["detection_rates"][:, skeleton.HANDS].max(-1),
        empty_rows=np.flatnonzero(~dataset.clips.has_hands),
        duplicate_groups=duplicate_groups,
        leaking_groups=leaking_groups,
        conflicting_groups=[group for group in duplicate_groups if len(set(dataset.gloss[group]) - {""}) > 1],
        overlapping_groups=_find_overlaps(dataset, splits, [row for group in leaking_groups for row in group]),
        shared_signers=[signer for signer, counts in counts_by_signer.items() if counts["train"] and counts["test"]],
    )


def _count_splits(names: np.ndarray, splits: np.ndarray) -> dict[str, collections.Counter[str]]:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, split in zip(names, splits, strict=True):
        counts[name][split] += 1
    counts.pop("", None)
    return dict(sorted(counts.items(), key=lambda item: -item[1].total()))


def _find_overlaps(dataset: Dataset, splits: np.ndarray, excluded_rows: list[int]) -> list[list[int]]:
    held_out_rows = np.flatnonzero(splits != "train")
    if not len(held_out_rows):
        return []
    train_rows = np.setdiff1d(np.flatnonzero(splits == "train"), excluded_rows).astype(int)
    matches = zip(train_rows.tolist(), find_duplicates(dataset, train_rows, held_out_rows), strict=True)
    return [[row, *duplicates] for row, duplicates in matches if duplicates]
