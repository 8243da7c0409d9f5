import jax
import numpy as np
import optax
import pytest

from sslr_jax import Recognizer, Rng, SslrError, create_module, create_preprocess_fn, load_arrays
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.storage.run_data import partition_dataset
from tests.helpers import TINY_SETTINGS


@pytest.fixture(scope="module")
def arrays():
    return load_arrays(TINY_SETTINGS)


def test_load_arrays_has_the_split_of_train_and_no_hidden_label(arrays):
    dataset = open_dataset(TINY_SETTINGS.data.path)
    partition = partition_dataset(dataset, TINY_SETTINGS)
    assert arrays.glosses == partition.glosses
    np.testing.assert_array_equal(arrays.labeled.labels, partition.labels)
    np.testing.assert_array_equal(arrays.test.names, dataset.name[partition.test_rows])
    np.testing.assert_array_equal(arrays.unlabeled.labels, np.full(24, -1))
    assert arrays.val.take_rows(np.arange(5)).clips.frames.shape[0] == 5


def test_load_arrays_gives_empty_splits_without_held_out_clips():
    arrays = load_arrays(TINY_SETTINGS.updated({"data.split": "none", "data.labeled_fraction": 1}))
    assert [len(split.clips.frames) for split in arrays[1:]] == [60, 0, 0, 0]


def test_module_and_params_of_a_loaded_model_classify_preprocessed_arrays(arrays, tiny_run):
    recognizer = Recognizer.load(tiny_run)
    inputs = create_preprocess_fn(recognizer)(arrays.labeled.clips)
    logits, _ = jax.jit(recognizer.module.apply)({"params": recognizer.params}, *inputs, None)
    np.testing.assert_array_equal(logits.mean(0).argmax(1), arrays.labeled.labels)


def test_custom_loop_lowers_the_loss(arrays):
    settings = TINY_SETTINGS.updated({"model.kind": "mlp_gru", "augment.operations": "noise"})
    module, rng = create_module(settings, 4), Rng(np.arange(12, dtype=np.uint32))
    features, frame_mask = create_preprocess_fn(settings)(arrays.labeled.clips, rng)

    @jax.jit
    @jax.value_and_grad
    def compute_loss(variables):
        logits, _ = module.apply(variables, features, frame_mask, rng)
        return optax.softmax_cross_entropy_with_integer_labels(logits[0], arrays.labeled.labels).mean()

    variables = jax.jit(module.init)(jax.random.key(0, impl="rbg"), features, frame_mask, None)
    loss, gradients = compute_loss(variables)
    assert (
        compute_loss(
            jax.tree.map(lambda param, gradient: np.subtract(param, 0.1 * np.asarray(gradient)), variables, gradients)
        )[0]
        < loss
    )


def test_wrong_argument_is_named():
    with pytest.raises(SslrError, match=r"`settings` is 'poses'.*load_settings"):
        load_arrays("poses")
