"""Muon (Jordan et al., 2024), with Optax's mathematics and state.

Optax orthogonalises one matrix at a time, which for our small model is about 250 tiny products per step. Here matrices
are stacked, so that they share their products.
"""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEP_COUNT = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


def create_muon(rms: float, weight_decay: float, *, one_stack: bool) -> optax.GradientTransformation:
    """Creates an optimiser, for a learning rate of 1, that uses Muon for matrices and Adam for all else.

    Args:
      rms: the root mean square of Muon's updates.
      weight_decay: of both.
      one_stack: whether to pad all matrices with zeros to one shape, which changes no result. That is more arithmetic
        in fewer kernels, and pays on an accelerator.
    """

    def init_state(params: optax.Params) -> optax.contrib.MuonState:
        coefficients = np.array(_NEWTON_SCHULZ_COEFFICIENTS, np.float32)
        return optax.contrib.MuonState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params), coefficients)

    def compute_updates(
        updates: optax.Updates, state: optax.contrib.MuonState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, optax.contrib.MuonState]:
        momentum, step_count = optax.tree.update_moment(updates, state.mu, _MOMENTUM, 1), state.count + 1
        nesterov = optax.tree.update_moment(
            optax.tree.bias_correction(updates, _MOMENTUM, step_count),
            optax.tree.bias_correction(momentum, _MOMENTUM, step_count + 1),
            _MOMENTUM,
            1,
        )
        matrices, structure = jax.tree.flatten(nesterov)
        scaled = [rms * max(matrix.shape) ** 0.5 * matrix for matrix in _orthogonalize_matrices(matrices, one_stack)]
        return jax.tree.unflatten(structure, scaled), state._replace(count=step_count, mu=momentum)

    matrix_optimizer = optax.chain(
        optax.GradientTransformation(init_state, compute_updates),
        optax.add_decayed_weights(weight_decay),
        optax.scale(-1.0),
    )
    # Checkpoints store the optimiser's state under these labels.
    return optax.partition(
        {"muon": matrix_optimizer, "adam": optax.adamw(1.0, weight_decay=weight_decay, nesterov=True)},
        lambda params: jax.tree.map(lambda leaf: "muon" if leaf.ndim == 2 else "adam", params),
    )


def _orthogonalize_matrices(matrices: list[jax.Array], one_stack: bool) -> list[jax.Array]:
    wide_matrices = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    stacks, results = collections.defaultdict(list), {}
    for index, matrix in enumerate(wide_matrices):
        stacks[one_stack or matrix.shape].append(index)
    for indices in stacks.values():
        shapes = np.array([wide_matrices[index].shape for index in indices])
        padded = [
            jnp.pad(wide_matrices[index], [(0, size) for size in padding])
            for index, padding in zip(indices, shapes.max(0) - shapes, strict=True)
        ]
        for index, shape, result in zip(indices, shapes, _run_newton_schulz(jnp.stack(padded)), strict=True):
            results[index] = result[: shape[0], : shape[1]]
    return [results[i] if results[i].shape == matrix.shape else results[i].T for i, matrix in enumerate(matrices)]


def _run_newton_schulz(x: jax.Array) -> jax.Array:
    """Brings every singular value of `x` [matrices, rows, at least as many columns] near 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x /= jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-8
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.mT
        x = linear * x + (cubic * gram + quintic * (gram @ gram)) @ x
    return x
