import jax.numpy as jnp
import numpy as np
import pytest

from sslr_jax import Rng


def test_samples_are_uniform_and_independent():
    rng = Rng(jnp.arange(200, dtype=jnp.uint32))
    first, second = (np.asarray(rng.sample_symmetric_uniform(name, (500,))) for name in "ab")
    assert np.abs(np.histogram(first, 10, (-1, 1))[0] / first.size - 0.1).max() < 0.005
    for left, right in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.015
    assert np.asarray(rng.sample_bernoulli("c", 0.1, (500,))).mean() == pytest.approx(0.1, abs=0.005)
    assert np.asarray(rng.sample_normal("d", (500,))).std() == pytest.approx(1, abs=0.01)
