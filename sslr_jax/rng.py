"""Random numbers as a hash of a clip's seed, a name and a position.

Threefry would take nearly half of a transformer step on a CPU. A hash of the position costs a few integer operations
and fuses with its consumer. It also gives the same numbers whatever the padding, batch size or device count.

A name selects the numbers through its CRC-32, so changing one changes the result of every run.
"""

import math
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def _mix_bits(bits: jax.Array) -> jax.Array:
    """Applies two multiply-xorshift rounds, with the constants of MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Rng(NamedTuple):
    """A stateless random number generator. The same `name` gives the same numbers, and two names independent ones.

    Attributes:
      seed: a uint32 scalar for one clip, or uint32 [clips] for a batch. Samples have the shape [*seed.shape, *shape].
    """

    seed: jax.Array

    def fold_in(self, name: str) -> Rng:
        """Returns an independent generator for `name`."""
        return Rng(_mix_bits(self.seed ^ np.uint32(zlib.crc32(name.encode()))))

    def sample_bits(self, shape: tuple[int, ...]) -> jax.Array:
        """Samples uint32 values. Lengthening the first axis of `shape` does not change the earlier ones."""
        positions = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape((1,) * self.seed.ndim + shape)
        return _mix_bits(self.seed.reshape(self.seed.shape + (1,) * len(shape)) + positions * _GOLDEN_RATIO)

    def sample_symmetric_uniform(self, name: str, shape: tuple[int, ...] = ()) -> jax.Array:
        """Samples float32 values uniformly from the open interval (-1, 1)."""
        return ((self.fold_in(name).sample_bits(shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-22 - 1

    def sample_normal(self, name: str, shape: tuple[int, ...] = ()) -> jax.Array:
        """Samples float32 values from the standard normal distribution."""
        return math.sqrt(2) * jax.lax.erf_inv(self.sample_symmetric_uniform(name, shape))

    def sample_bernoulli(self, name: str, probability: float, shape: tuple[int, ...] = ()) -> jax.Array:
        """Samples booleans that are true with `probability`, a Python number."""
        return self.fold_in(name).sample_bits(shape) >> 1 < np.uint32(probability * 2**31)
