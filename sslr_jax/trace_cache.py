"""A disk cache of traced programs. JAX caches what it compiles, but first traces it again, which takes a second."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib

from sslr_jax import checksums, registry
from sslr_jax.files import compute_fingerprint, write_atomically
from sslr_jax.source_stamp import IMPORT_STAMP, compute_source_stamp


def jit_with_trace_cache(
    function: Callable[..., Sequence[jax.Array]], identity: object
) -> Callable[..., list[jax.Array]]:
    """Applies `jax.jit`, and stores the traces in JAX's compilation cache directory if there is one.

    Args:
      function: takes trees of arrays, and returns a sequence of arrays.
      identity: its `repr` must tell `function` from any other, given this package's source and the arguments' shapes.

    Returns:
      The jitted function, which returns a list.
    """

    def call_cached(*arguments: Any) -> list[jax.Array]:
        leaves, structure = jax.tree.flatten(arguments)

        def call_flat(*leaves: jax.Array) -> list[jax.Array]:
            return list(function(*jax.tree.unflatten(structure, leaves)))

        directory = jax.config.jax_compilation_cache_dir
        if not directory or "://" in directory or not _is_source_stamped():
            return call_flat(*leaves)
        signature = identity, str(structure), [jax.typeof(leaf) for leaf in leaves], jax.default_backend()
        versions = IMPORT_STAMP, jax.__version__, jaxlib.__version__, flax.__version__
        path = Path(directory, f"trace-{compute_fingerprint(*signature, *versions)}")
        with contextlib.suppress(OSError):
            if checksums.is_intact(path):
                return list(jax.export.deserialize(bytearray(path.read_bytes())).call(*leaves))
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        exported = jax.export.export(jax.jit(call_flat))(*shapes)
        with contextlib.suppress(OSError):
            write_atomically(path, bytes(exported.serialize()))
            checksums.write_checksum(path)
        return list(exported.call(*leaves))

    return jax.jit(call_cached)


def _is_source_stamped() -> bool:
    """Returns whether `IMPORT_STAMP` describes all the code that a trace can run.

    It does not after an upgrade, when this process may hold a mix of old and new modules. Nor does it cover a plug-in,
    which may import any other module. Its programs are traced each time, so no change to its source is ever missed.
    """
    return not registry.has_plugins() and compute_source_stamp() == IMPORT_STAMP
