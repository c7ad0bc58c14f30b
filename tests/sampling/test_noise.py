import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ldpjax.models import variates
from ldpjax.sampling import noise

KEY = jax.random.key(0)


def test_successive_draws_and_purposes_are_normal_and_unrelated():
    state, first = noise.bits(noise.state_of(KEY), (50_000,))
    words = first, noise.bits(state, (50_000,))[1], noise.bits(noise.state_of(KEY, 1), (50_000,))[1]
    z = np.asarray(variates.bulk_normal(jnp.stack(words), jnp.float32))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-4
    assert np.abs(np.corrcoef(z) - np.eye(3)).max() < 4.5 / np.sqrt(z.shape[1])


def test_under_vmap_each_key_gives_its_own_numbers():
    def draw(key):
        return noise.bits(noise.state_of(key), (5,))[1]

    keys = jax.random.split(KEY, 3)
    np.testing.assert_array_equal(jax.vmap(draw)(keys), [draw(key) for key in keys])


def test_keys_of_both_styles_are_taken_and_nothing_else():
    np.testing.assert_array_equal(*map(noise.state_of, (jax.random.key(3), jax.random.PRNGKey(3))))
    for bad in (0, None, jax.random.split(KEY)):
        with pytest.raises(ValueError, match="one random key"):
            noise.state_of(bad)
