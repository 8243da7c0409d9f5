"""Splits a dataset into training, validation and test clips, and selects the labels that training may see."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from sslr_jax.data.clip_names import split_time_range
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.deduplication import compute_clip_hashes, compute_overlap_mask, compute_seen_mask
from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import SslrError
from sslr_jax.files import compute_fingerprint
from sslr_jax.formatting import format_count, format_truncated_list
from sslr_jax.settings import DataSettings

_HELD_OUT_FRACTIONS = {"val": 0.1, "test": 0.2}
# A gloss with fewer clips contributes none to the split.
_MIN_CLIPS_PER_GLOSS = {"val": 5, "test": 3}
_MIN_SIGNERS_FOR_VAL = 5


@dataclasses.dataclass(frozen=True)
class Partition:
    """The rows of a dataset, by role. It contains no hidden label, so training cannot see one.

    Attributes:
      glosses: the classes, sorted so that their order depends on no held-out label.
      labeled_rows: [labelled clips], the training clips whose labels are visible.
      labels: int32 [labelled clips], their indices in `glosses`.
      unlabeled_rows: the other training clips.
      val_rows, test_rows: the held-out clips that have a label.
      notes: messages on how the split was made, and which clips were excluded.
    """

    glosses: list[str]
    labeled_rows: np.ndarray
    labels: np.ndarray
    unlabeled_rows: np.ndarray
    val_rows: np.ndarray
    test_rows: np.ndarray
    notes: list[str]

    def compute_fingerprint(self, dataset: Dataset) -> str:
        """Returns a hash of the clips of `dataset` and their roles.

        It is stored in `run.json` and determines a study's run names, so its value must not change.
        """
        digests = dataset.clips.rows["digest"]
        roles = self.labeled_rows, self.unlabeled_rows, self.val_rows, self.test_rows
        return compute_fingerprint(self.glosses, self.labels.tobytes(), *(digests[rows].tobytes() for rows in roles))

    def exclude_seen_clips(self, dataset: Dataset, seen_hashes: np.ndarray) -> Partition:
        """Returns a partition without the held-out clips of `dataset` that match a source model's `seen_hashes`."""
        val_rows, test_rows = (
            rows[~compute_seen_mask(dataset, rows, seen_hashes)] for rows in (self.val_rows, self.test_rows)
        )
        if not (seen_count := len(self.val_rows) + len(self.test_rows) - len(val_rows) - len(test_rows)):
            return self
        clips = format_count(seen_count, "held-out clip")
        note = f"The source run trained on {clips}. Such clips are left out of the scores."
        return dataclasses.replace(self, val_rows=val_rows, test_rows=test_rows, notes=[*self.notes, note])


def create_partition(
    dataset: Dataset, settings: DataSettings, seed: int, *, needs_val: bool = False, needs_labels: bool = True
) -> Partition:
    """Splits a dataset, and hides the labels that training may not see.

    Args:
      dataset: the dataset.
      settings: how to split it, and how many labels stay visible.
      seed: selects the visible labels. The split depends on `settings.split_seed` instead.
      needs_val: whether to hold out validation clips if the split has none.
      needs_labels: if false, a dataset that has only unlabelled training clips is accepted.

    Returns:
      The rows of `dataset` by role.

    Raises:
      SslrError: if fewer than two glosses have a labelled training clip, or `settings` do not fit the dataset.
    """
    splits, notes = assign_splits(dataset, settings, needs_val)
    has_label = dataset.gloss != ""
    is_held_out = np.isin(splits, ("val", "test"))
    is_train = splits == "train"
    is_leak = _compute_leak_mask(dataset, is_train, is_held_out & has_label, settings.copies)
    for is_excluded, reason in (
        (~dataset.clips.has_hands, "with no hand"),
        (is_leak, "for copying a validation or test clip"),
    ):
        if excluded_count := int((is_train & is_excluded).sum()):
            notes.append(f"Left out {format_count(excluded_count, 'training clip')} {reason}.")
        is_train &= ~is_excluded
    if excluded_count := int((is_held_out & ~has_label).sum()):
        notes.append(f"Left out {format_count(excluded_count, 'held-out clip')} with no label.")

    is_visible = np.zeros(len(dataset), bool)
    for rows in _shuffle_rows_by_gloss(dataset, is_train & has_label, seed):
        visible_count = settings.labels_per_class or max(1, round(settings.labeled_fraction * len(rows)))
        is_visible[rows[:visible_count]] = True
    glosses = sorted(set(dataset.gloss[is_visible]), key=lambda gloss: (gloss.casefold(), gloss))
    if len(glosses) < 2 and (needs_labels or is_held_out.any() or not is_train.any() or is_visible.any()):
        message = (
            f"{settings.path} has labelled training clips of {format_count(len(glosses), 'gloss')}, and needs at least "
            "two. Give a manifest a 'label' column and rows with split 'train', or use one directory per gloss."
        )
        raise SslrError(" ".join([message, *dataset.notes, *notes]))
    labeled_rows = np.flatnonzero(is_visible)
    return Partition(
        glosses=glosses,
        labeled_rows=labeled_rows,
        labels=dataset.encode_labels(glosses)[labeled_rows],
        unlabeled_rows=np.flatnonzero(is_train & ~is_visible),
        val_rows=np.flatnonzero((splits == "val") & has_label),
        test_rows=np.flatnonzero((splits == "test") & has_label),
        notes=notes,
    )


def _compute_leak_mask(dataset: Dataset, is_train: np.ndarray, is_held_out: np.ndarray, criterion: str) -> np.ndarray:
    """Returns bool [clips]: whether a training clip duplicates a held-out one. `criterion` is `data.copies`."""
    digests = dataset.clips.rows["digest"]
    is_leak = np.isin(digests, digests[is_held_out])
    if criterion == "overlapping" and is_held_out.any():
        held_out_rows = np.flatnonzero(is_held_out)
        held_out_hashes = compute_clip_hashes(dataset, held_out_rows)
        is_leak[is_train] = compute_seen_mask(dataset, np.flatnonzero(is_train), held_out_hashes)
        # An automatic boundary may fall anywhere in a held-out sign, so for an unlabelled segment any overlap counts.
        names = (dataset.videos.get(name) or name for name in dataset.name)
        is_segment = np.array([split_time_range(name)[1] is not None for name in names])
        if len(segment_rows := np.flatnonzero(is_train & is_segment & (dataset.gloss == ""))):
            is_leak[segment_rows] |= compute_overlap_mask(dataset, segment_rows, held_out_rows)
    return is_leak


def assign_splits(dataset: Dataset, settings: DataSettings, needs_val: bool = False) -> tuple[np.ndarray, list[str]]:
    """Assigns each clip to a split.

    Args:
      dataset: the dataset.
      settings: how to split it.
      needs_val: whether to hold out validation clips if the split has none.

    Returns:
      An array [clips] of `train`, `val` or `test`, empty for a gloss that `settings` exclude, and messages on how the
      split was made.

    Raises:
      SslrError: if `settings` need a gloss or a signer that the dataset lacks.
    """
    is_labeled = compute_labeled_mask(dataset, settings)
    signers = sorted(set(dataset.signer[is_labeled]) - {""})
    method = "signer" if settings.test_signers else settings.split
    if method == "auto":
        method = "given" if (dataset.split[is_labeled] != "").any() else "signer" if len(signers) > 1 else "random"
    splits = np.full(len(dataset), "train", object)
    notes = []
    if method == "given":
        splits = np.where(dataset.split == "", splits, dataset.split)
    elif method == "random":
        _hold_out_clips(dataset, splits, is_labeled, "test", settings.split_seed)
        notes.append("The split is random, so the scores are for signers that training has seen.")
    elif method == "signer":
        for split, held_out_signers in _select_held_out_signers(signers, settings).items():
            splits[np.isin(dataset.signer, held_out_signers)] = split
            if held_out_signers:
                notes.append(f"Signers held out for {split}: {format_truncated_list(held_out_signers, 12)}")
    if (method == "random" or needs_val) and not (splits[is_labeled] == "val").any():
        _hold_out_clips(dataset, splits, is_labeled, "val", settings.split_seed)
    if settings.max_val:
        val_rows = np.flatnonzero((splits == "val") & is_labeled)
        splits[np.random.default_rng([settings.split_seed, 2]).permutation(val_rows)[settings.max_val :]] = "train"
    return np.where(is_labeled | (dataset.gloss == ""), splits, ""), notes


def compute_labeled_mask(dataset: Dataset, settings: DataSettings) -> np.ndarray:
    """Returns bool [clips]: whether each clip of `dataset` has one of the glosses that `settings` select."""
    return (dataset.gloss != "") & (dataset.encode_labels(_select_glosses(dataset, settings)) >= 0)


def _select_glosses(dataset: Dataset, settings: DataSettings) -> list[str]:
    glosses = dataset.glosses
    if settings.glosses:
        known_keys = set(map(normalize_label, glosses))
        if missing := [gloss for gloss in settings.glosses if normalize_label(gloss) not in known_keys]:
            raise SslrError(f"data.glosses names {missing[0]!r}, which {settings.path} lacks. Check its spelling.")
        selected_keys = set(map(normalize_label, settings.glosses))
        glosses = [gloss for gloss in glosses if normalize_label(gloss) in selected_keys]
    if settings.num_classes > len(glosses):
        raise SslrError(
            f"data.num_classes is {settings.num_classes}, but {settings.path} has {len(glosses)} glosses. "
            "Lower it, or use 0 for all of them."
        )
    return glosses[: settings.num_classes or None]


def _shuffle_rows_by_gloss(dataset: Dataset, mask: np.ndarray, seed: int | list[int]) -> Iterator[np.ndarray]:
    """Yields each gloss's rows within `mask`, shuffled. Callers take prefixes, so smaller subsets are nested."""
    sort_keys = np.random.default_rng(seed).random(len(dataset))
    rows, labels = np.flatnonzero(mask), dataset.encode_labels(dataset.glosses)
    rows = rows[np.lexsort((sort_keys[rows], labels[rows]))]
    yield from np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)


def _hold_out_clips(dataset: Dataset, splits: np.ndarray, is_labeled: np.ndarray, split: str, seed: int) -> None:
    """Reassigns a stratified sample of the labelled training clips to `split`, by modifying `splits`."""
    # The second seed makes this order independent of the one that selects the visible labels.
    for rows in _shuffle_rows_by_gloss(dataset, is_labeled & (splits == "train"), [seed, 1]):
        if len(rows) >= _MIN_CLIPS_PER_GLOSS[split]:
            splits[rows[: max(1, round(_HELD_OUT_FRACTIONS[split] * len(rows)))]] = split


def _select_held_out_signers(signers: list[str], settings: DataSettings) -> dict[str, list[str]]:
    if len(signers) < 2:
        raise SslrError(
            f"A split by signer needs two signers; {settings.path} has {len(signers)}. Fill in its 'signer' column."
        )
    shuffled_signers = [
        signers[index] for index in np.random.default_rng(settings.split_seed).permutation(len(signers))
    ]
    signer_by_key = {normalize_label(signer): signer for signer in signers}
    if missing := [signer for signer in settings.test_signers if normalize_label(signer) not in signer_by_key]:
        raise SslrError(f"data.test_signers names {missing[0]!r}; the signers are {', '.join(signers[:20])}.")
    test_signers = [signer_by_key[normalize_label(signer)] for signer in settings.test_signers]
    test_signers = test_signers or shuffled_signers[: max(1, round(_HELD_OUT_FRACTIONS["test"] * len(signers)))]
    has_val = settings.val_signers and len(signers) >= _MIN_SIGNERS_FOR_VAL
    val_count = max(1, round(settings.val_signers * len(signers))) if has_val else 0
    val_signers = [signer for signer in shuffled_signers if signer not in test_signers][:val_count]
    return {"test": test_signers, "val": val_signers}
