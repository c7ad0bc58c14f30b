import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ldpjax.models import IID, Laplace, Normal, Simulator, variates

KEY = jax.random.key(0)


def test_normals_have_the_tail_that_their_bits_stand_for():
    bits = np.geomspace(1, 2**31 - 1, 2000).astype(np.uint32)
    z = variates.far_normal(
        jnp.asarray(bits), lambda: jnp.full(2000, 2**31, jnp.uint32), jnp.float32
    )
    np.testing.assert_allclose(stats.norm.cdf(np.float64(z)), (bits + 0.5) / 2**32, rtol=0.005)


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (Normal(0, 1), stats.norm),
        (Laplace(0, 1), stats.laplace),
        (IID(Normal(0, 1), 1), stats.norm),
        (Simulator(lambda z: z, ()), stats.norm),
    ],
)
def test_float32_draws_reach_both_far_tails(model, law, monkeypatch):
    # The bits of uniforms that lie 2⁻⁴⁰ from either end.
    high, low = jnp.array([[0, 2**32 - 1], [2**24, 2**24]], jnp.uint32)
    monkeypatch.setattr(
        variates, "_words", lambda _, shape: (high.reshape(shape), lambda: low.reshape(shape))
    )
    with jax.disable_jit():
        x = model.sample(KEY, (2,))
    assert x.dtype == np.float32
    np.testing.assert_allclose(np.sort(x.ravel()), law.ppf(2.0**-40) * np.array([1, -1]), rtol=1e-5)


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(1)])
@pytest.mark.parametrize(
    ("model", "draw", "law"),
    [
        (Normal(0, 1), jax.random.normal, stats.norm),
        (Laplace(0, 1), jax.random.laplace, stats.laplace),
    ],
)
def test_draws_are_jaxs_own_to_the_23_bits_that_it_uses(model, draw, law, key):
    ours, theirs = (np.float64(x) for x in (model.sample(key, (50, 99)), draw(key, (50, 99))))
    np.testing.assert_allclose(law.cdf(ours), law.cdf(theirs), atol=2.0**-21, rtol=0)


def test_other_kinds_of_key_and_of_float():
    x = Normal(0, 1).sample(jax.random.key(0, impl="rbg"), (4000,))
    assert stats.kstest(np.asarray(x), "norm").pvalue > 1e-4
    assert Normal(jnp.bfloat16(0), 1).sample(KEY, (0, 3)).dtype == jnp.bfloat16
    with pytest.raises(ValueError, match="one random key"):
        Normal(0, 1).sample(jax.random.split(KEY))
