"""Orbax checkpoints. They hold plain NumPy arrays, so they restore on any number of devices.

A checkpoint has three items: `weights`, the model so far; `state`, the other arrays of training, by dotted name; and
`position`, JSON. `training/checkpointing.py` has the keys of the last two.
"""

import asyncio
import contextlib
import logging
import tempfile
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from sslr_jax import migrations
from sslr_jax.errors import SslrError
from sslr_jax.network import Params

logging.getLogger("absl").setLevel(logging.ERROR)

_BLOCK_BYTES = 1 << 16


class Checkpoint[Tree](NamedTuple):
    """The model's `params` so far, the `state` of training as a tree of arrays, and its `progress` as JSON."""

    params: Params
    state: Tree
    progress: dict[str, Any]


class CheckpointStore:
    """The latest two checkpoints in `directory`."""

    def __init__(self, directory: epath.Path) -> None:
        self._directory = directory
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(directory, options=options)

    def save[Tree](self, checkpoint: Checkpoint[Tree]) -> None:
        """Starts to write `checkpoint`, and returns while the files are being written."""
        items = ocp.args.Composite(
            weights=ocp.args.PyTreeSave(checkpoint.params),
            state=ocp.args.PyTreeSave(_flatten_arrays(checkpoint.state)),
            position=ocp.args.JsonSave(checkpoint.progress),
        )
        with self._wrap_write_errors():
            self._manager.wait_until_finished()
            self._check_free_space(sum(leaf.nbytes for leaf in jax.tree.leaves((checkpoint.params, checkpoint.state))))
            self._manager.save((self._manager.latest_step() or 0) + 1, args=items)

    def restore[Tree](self, params_template: Params, state_template: Tree) -> Checkpoint[Tree] | None:
        """Returns the latest checkpoint in the structure of the two templates, or None if there is none.

        Raises:
          SslrError: if it is damaged, or its arrays have other names, shapes or types than the templates'.
        """
        if (step := self._manager.latest_step()) is None:
            return None
        directory = self._directory / str(step)
        with _wrap_read_errors(directory):
            progress = ocp.Checkpointer(ocp.JsonCheckpointHandler()).restore(directory / "position")
            params = _read_tree(directory / "weights")
            state_item = migrations.get_checkpoint_state_item({path.name for path in directory.iterdir()})
            state = _read_tree(directory / state_item)
        try:
            state = migrations.upgrade_checkpoint_state(state, _flatten_arrays(state_template))
            params = _fill_template(params_template, _flatten_arrays(params))
            return Checkpoint(params, _fill_template(state_template, state), progress)
        except ValueError as error:
            raise SslrError(
                f"The checkpoint {directory} does not fit this run: {error}. Train again in another --workdir."
            ) from error

    def close(self) -> None:
        """Waits until the last checkpoint is written."""
        with self._wrap_write_errors():
            self._manager.close()

    def _check_free_space(self, byte_count: int) -> None:
        """Writes that many bytes to a temporary file first, since Orbax prints a traceback per array on a full disk."""
        if "://" not in str(self._directory):
            with tempfile.TemporaryFile(dir=self._directory) as file:
                for _ in range(byte_count // _BLOCK_BYTES + 4):
                    file.write(bytes(_BLOCK_BYTES))

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Generator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            raise SslrError(
                f"A checkpoint could not be written to {self._directory}. Check that its disk has room; the same "
                "command then resumes from the last one."
            ) from error


def restore_params(directory: epath.Path) -> Params:
    """Returns the model's parameters from the latest checkpoint in `directory`."""
    steps = ocp.utils.checkpoint_steps(directory) if directory.exists() else []
    if not steps:
        raise SslrError(f"{directory.parent} has no checkpoint yet. Run its training command again to resume it.")
    with _wrap_read_errors(directory / str(max(steps))):
        return _read_tree(directory / str(max(steps)) / "weights")


def _format_key_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _flatten_arrays(tree: object) -> dict[str, np.ndarray]:
    """Returns the leaves of `tree` by dotted name, without empty arrays, which Orbax refuses."""
    return {_format_key_path(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _fill_template[Tree](template: Tree, stored: dict[str, np.ndarray]) -> Tree:
    """Returns the `stored` arrays in the structure of `template`, or raises ValueError if they do not fit it."""

    def describe_array(array: np.ndarray | None) -> str:
        return "absent" if array is None else f"{array.dtype}{list(array.shape)}"

    expected = _flatten_arrays(template)
    for name in sorted(expected.keys() | stored.keys()):
        stored_type, expected_type = describe_array(stored.get(name)), describe_array(expected.get(name))
        if stored_type != expected_type:
            raise ValueError(f"its {name} is {stored_type}, and the run's is {expected_type}")
    return jax.tree.map_with_path(lambda path, leaf: stored.get(_format_key_path(path), leaf), template)


class _DrainingNumpyHandler(ocp.type_handlers.NumpyHandler):
    """Lets every read end before it raises. Orbax would close its event loop, and each late read print a traceback."""

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any] | None = None) -> list[np.ndarray]:
        read_arrays = super().deserialize
        reads = (read_arrays([info], args and [args[index]]) for index, info in enumerate(infos))
        arrays: list[np.ndarray] = []
        for result in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


def _read_tree(directory: epath.Path) -> dict[str, Any]:
    handlers = (np.ndarray, _DrainingNumpyHandler()), (np.number, ocp.type_handlers.ScalarHandler())
    handler = ocp.PyTreeCheckpointHandler(
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(*handlers)
    )
    return handler.restore(directory, args=ocp.args.PyTreeRestore())


@contextlib.contextmanager
def _wrap_read_errors(directory: epath.Path) -> Generator[None]:
    try:
        yield
    except Exception as error:
        raise SslrError(
            f"The checkpoint {directory} is damaged. "
            "Copy it again, or delete it and results.json to resume from the one before."
        ) from error
