import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import SslrError
from sslr_jax.data.clip_set import ROW_DTYPE, ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.splits import create_partition
from sslr_jax.settings import DataSettings


def build_dataset(clip_glosses, split="", signer="", digests=None):
    """Builds a dataset whose clips have no frames. `split` and `signer` are one value, or one per clip."""
    clip_count = len(clip_glosses)
    rows = np.zeros(clip_count, ROW_DTYPE)
    rows["hand_span"] = 1
    rows["digest"] = np.arange(clip_count) if digests is None else digests
    names = list(map(str, range(clip_count)))
    columns = [np.broadcast_to(np.array(column, object), clip_count) for column in (names, clip_glosses, split, signer)]
    glosses = [gloss for gloss in dict.fromkeys(clip_glosses) if gloss]
    return Dataset(ClipSet(np.zeros((0, 56, 3)), rows), *columns, glosses)


@given(
    class_sizes=st.lists(st.integers(1, 30), min_size=2, max_size=6),
    fractions=st.lists(st.floats(0.01, 1), min_size=2, max_size=2).map(sorted),
    seed=st.integers(0, 99),
)
def test_labeled_rows_are_stratified_and_nested(class_sizes, fractions, seed):
    dataset = build_dataset(np.repeat(list("abcdef")[: len(class_sizes)], class_sizes).tolist(), "train")
    small, large = (create_partition(dataset, DataSettings(labeled_fraction=fraction), seed) for fraction in fractions)
    assert set(small.labeled_rows) <= set(large.labeled_rows)
    assert np.bincount(small.labels).tolist() == [max(1, round(fractions[0] * size)) for size in class_sizes]
    assert sorted([*small.labeled_rows, *small.unlabeled_rows]) == list(range(sum(class_sizes)))


def test_seed_changes_labeled_rows_but_not_split():
    dataset, settings = build_dataset(list("ab") * 20), DataSettings(labeled_fraction=0.2)
    partition, same_seed, other_seed = (create_partition(dataset, settings, seed) for seed in (0, 0, 1))
    assert partition.labeled_rows.tolist() == same_seed.labeled_rows.tolist()
    assert partition.labeled_rows.tolist() != other_seed.labeled_rows.tolist()
    assert partition.test_rows.tolist() == other_seed.test_rows.tolist()
    assert sorted(dataset.gloss[partition.test_rows]) == list("aaaabbbb")


def test_num_classes_keeps_first_glosses_and_unlabeled_clips():
    partition = create_partition(build_dataset(["z", "m", "a", "", "a"], "train"), DataSettings(num_classes=2), 0)
    assert partition.glosses == ["m", "z"]
    assert partition.labeled_rows.tolist() == [0, 1]
    assert partition.unlabeled_rows.tolist() == [3]


def test_partition_excludes_training_copies_of_held_out_clips():
    dataset = build_dataset(["a", "b", "a", "", "a", "b"], ["train"] * 4 + ["val", "test"], digests=[0, 1, 2, 3, 2, 3])
    partition = create_partition(dataset, DataSettings(), 0)
    assert partition.labeled_rows.tolist() == [0, 1]
    assert partition.unlabeled_rows.tolist() == []
    assert "2 training clips for copying" in partition.notes[0]


def test_splits_have_disjoint_signers_when_signers_are_known():
    dataset = build_dataset(["a", "b", ""] * 10, signer=np.repeat(list("0123456789"), 3))
    partition = create_partition(dataset, DataSettings(), 0)
    train_rows = [*partition.labeled_rows, *partition.unlabeled_rows]
    signer_sets = [set(dataset.signer[rows]) for rows in (train_rows, partition.val_rows, partition.test_rows)]
    assert list(map(len, signer_sets)) == [7, 1, 2]
    assert len(set.union(*signer_sets)) == 10


def test_test_signers_override_given_split():
    dataset = build_dataset(["a", "b", ""] * 10, "train", signer=np.repeat(list("0123456789"), 3))
    partition = create_partition(dataset, DataSettings(test_signers=("4",)), 0)
    assert set(dataset.signer[partition.test_rows]) == {"4"}


def test_needs_val_holds_out_clips_of_glosses_with_five_labels():
    dataset = build_dataset(list("aaaaabbbb"), "train")
    assert not len(create_partition(dataset, DataSettings(), 0).val_rows)
    assert list(dataset.gloss[create_partition(dataset, DataSettings(), 0, needs_val=True).val_rows]) == ["a"]


def test_create_partition_raises_without_labels():
    with pytest.raises(SslrError, match="'label' column"):
        create_partition(build_dataset(["", ""]), DataSettings(), 0)


def test_max_val_moves_excess_validation_clips_to_training():
    dataset = build_dataset(list("ab") * 15, ["train"] * 10 + ["val"] * 10 + ["test"] * 10)
    partition = create_partition(dataset, DataSettings(max_val=3), 0)
    assert len(partition.val_rows) == 3
    assert partition.test_rows.tolist() == list(range(20, 30))
    assert sorted([*partition.labeled_rows, *partition.val_rows]) == list(range(20))
