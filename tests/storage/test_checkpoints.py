import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from sslr_jax import SslrError
from sslr_jax.storage.checkpoints import Checkpoint, CheckpointStore

PARAMS = {"head": np.ones((2, 3), np.float32)}
STATE = {"count": np.array(7, np.int32), "momentum": np.arange(6, dtype=np.float32), "pool": np.zeros(0, bool)}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = epath.Path(tmp_path_factory.mktemp("checkpoints"))
    with contextlib.closing(CheckpointStore(directory)) as writer:
        writer.save(Checkpoint(PARAMS, STATE, {"step": 1}))
    with contextlib.closing(CheckpointStore(directory)) as reader:
        yield reader


def test_restore_returns_what_was_saved(store):
    template = {name: np.zeros_like(array) for name, array in STATE.items()}
    np.testing.assert_equal(store.restore(PARAMS, template), Checkpoint(PARAMS, STATE, {"step": 1}))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"count": STATE["count"]}, r"momentum is float32\[6\], and the run's is absent"),
        (STATE | {"more": np.ones(1)}, "more is absent"),
        (STATE | {"momentum": np.zeros((2, 3), np.float32)}, r"the run's is float32\[2, 3\]"),
        (STATE | {"momentum": np.zeros(6, np.int32)}, r"the run's is int32\[6\]"),
    ],
)
def test_restore_refuses_another_tree(store, template, message):
    with pytest.raises(SslrError, match=f"does not fit this run.*{message}"):
        store.restore(PARAMS, template)


def test_restore_refuses_format_1_for_a_smaller_tree(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "stored/run-1/checkpoints", tmp_path / "checkpoints")
    with (
        contextlib.closing(CheckpointStore(epath.Path(directory))) as store,
        pytest.raises(SslrError, match=r"does not fit this run: its state has [\d,]+ bytes"),
    ):
        store.restore(PARAMS, STATE)
