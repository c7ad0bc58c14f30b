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


def test_blocks_give_the_same_numbers_together_as_in_turn():
    stream = Stream.of(1)
    together = stream.at(jnp.arange(3), 4).words(6, 5)
    in_turn = [stream.at(block, 4).words(2, 5) for block in range(3)]
    np.testing.assert_array_equal(together, np.concatenate(in_turn, axis=1))


def test_keys_of_both_styles_are_taken_and_nothing_else():
    assert noise.seed_of(jax.random.key(3)) == noise.seed_of(jax.random.PRNGKey(3))
    for bad in (0, None, jax.random.split(jax.random.key(0))):
        with pytest.raises(ValueError, match="one random key"):
            noise.seed_of(bad)
