import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ldpjax.sampling import noise
from ldpjax.sampling.noise import Stream


def test_the_cipher_gives_threefrys_published_answer():
    words = Stream(np.zeros(2, np.uint32), np.uint32(0)).words(1, 1)
    assert [int(word[0, 0]) for word in words] == [0x6B200159, 0x99BA4EFE]


def test_parts_and_blocks_are_normal_and_unrelated():
    @jax.jit
    def draw(stream):
        sources = (stream, 0), (stream, 1), (stream.at(1), 0)
        return jnp.stack([s.normal(500, 100, jnp.float32, part).ravel() for s, part in sources])

    z = np.asarray(draw(Stream.of(1)))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(z) - np.eye(3)).max() < 4 / np.sqrt(z.shape[1])


def test_float32_normals_reach_past_nine_sigma(monkeypatch):
    zeros = jnp.zeros((1, 1), jnp.uint32)
    monkeypatch.setattr(Stream, "words", lambda *_: (zeros, zeros))
    z = jax.jit(lambda stream: stream.normal(1, 1, jnp.float32))(Stream.of(1))
    assert float(z[0, 0]) == pytest.approx(stats.norm.isf(2.0**-65), rel=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-6), (np.float64, 1e-11)])
def test_normal_quantiles_are_right_to_rounding(dtype, error):
    p = np.append(np.geomspace(2.0**-64, 1, 2000), np.linspace(0.001, 1, 2000)).astype(dtype)
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(noise._magnitude)(p))
    assert found.dtype == dtype
    assert found == pytest.approx(stats.norm.isf(p.astype(float) / 2), rel=error, abs=1e-15)


def test_keys_of_both_styles_are_taken_and_nothing_else():
    assert noise.seed_of(jax.random.key(3)) == noise.seed_of(jax.random.PRNGKey(3))
    for bad in (0, None, jax.random.split(jax.random.key(0))):
        with pytest.raises(ValueError, match="one random key"):
            noise.seed_of(bad)
