import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax.tree_util import Partial

import ldpjax as ldp
from ldpjax.models import pure, score_rows

X = np.array([0.5, -1.0], np.float32)
apply = jax.jit(lambda f, x: f(x))


class Noisy(nnx.Module):
    """In evaluation mode, with fresh statistics, this is x·w to five digits."""

    def __init__(self, features=2):
        rngs = nnx.Rngs(0)
        self.norm = nnx.BatchNorm(features, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.w = nnx.Param(jnp.arange(1.0, features + 1))

    def __call__(self, x):
        return self.drop(self.norm(x)) @ self.w[...]

    def logit(self, x):
        return self(x)


class Holder:
    def __init__(self, net):
        self.net = net

    def __call__(self, x):
        return self.net(x)


WRAPPERS = {
    "module": lambda net: net,
    "closure": lambda net: lambda x: net(x),
    "method": lambda net: net.logit,
    "partial": lambda net: functools.partial(lambda m, x: m(x), net),
    "Partial": lambda net: Partial(lambda m, x: m(x), net),
    "helper": lambda net: (lambda helper: lambda x: helper(x))(lambda x: net(x)),
    "default": lambda net: lambda x, m=net: m(x),
    "dict": lambda net: (lambda nets: lambda x: nets["a"](x))({"a": net}),
    "object": lambda net: Holder(net),
    "object's method": lambda net: Holder(net).__call__,
    "inner jit": lambda net: lambda x: jax.jit(lambda y: y @ net.w[...])(x),
}


@pytest.mark.parametrize("examples", [(), (X,)], ids=["bare", "example"])
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_network_is_frozen_unchanged_and_never_stale(wrap, examples):
    net = Noisy()
    fn = WRAPPERS[wrap](net)
    assert apply(pure(fn, *examples), X) == pytest.approx(-1.5, rel=1e-4)
    net.w[...] = jnp.array([4.0, 1.0])
    assert apply(pure(fn, *examples), X) == pytest.approx(1.0, rel=1e-4)
    assert not net.drop.deterministic
    assert not net.norm.use_running_average
    assert not net.norm.mean[...].any()


def test_new_weights_compile_nothing_and_new_numbers_are_seen():
    def structure(w, c):
        return jax.tree.structure(pure(lambda x: x @ w + c, X))

    assert structure(jnp.ones(2), 1.0) == structure(jnp.zeros(2), 1.0)
    assert structure(jnp.ones(2), 1.0) != structure(jnp.ones(2), 1.0000002)


def test_an_array_changed_in_place_is_seen():
    w = np.ones(2, np.float32)
    before = pure(lambda x: x @ w, X)
    w[0] = 4
    assert (apply(before, X), apply(pure(lambda x: x @ w, X), X)) == (-0.5, 1.0)


def test_linen_apply():
    variables = {"params": {"kernel": jnp.array([[2.0], [3.0]]), "bias": jnp.ones(1)}}
    for fn in (Partial(linen.Dense(1).apply, variables), linen.Dense(1).bind(variables)):
        assert apply(pure(ldp.MeanOf(fn), X[None]), X[None]) == -1.0
        assert apply(pure(fn), X) == -1.0


@pytest.mark.parametrize(
    "score", [lambda x: x, lambda x: x[..., 0], lambda x: x[:, 0], Noisy(1)], ids=range(4)
)
def test_mean_of_one_feature(score):
    statistic, x = ldp.MeanOf(score), jnp.array([1.0, 2.0, 6.0])
    for form in (statistic, pure(statistic), pure(statistic, x)):
        assert isinstance(form, ldp.MeanOf)
        assert apply(form, x) == pytest.approx(3.0, rel=1e-4)
        assert apply(form, x[:2, None]) == pytest.approx(1.5, rel=1e-4)


def test_rows_are_scored_one_by_one():
    rows = jnp.array([[1.0, 2.0], [3.0, 4.0]])
    np.testing.assert_array_equal(score_rows(lambda x: x[0] * x[1], rows), [2, 12])
    np.testing.assert_array_equal(score_rows(jnp.sum, rows), [3, 7])
    with pytest.raises(ValueError, match="one number for each observation"):
        score_rows(lambda x: x, rows)
    with pytest.raises(ValueError, match="expected a function"):
        ldp.MeanOf(3.0)


def test_a_network_for_batches_pools_the_axes_that_it_means():
    class Pooled(nnx.Module):
        def __call__(self, images):
            return images.mean((1, 2)) @ jnp.array([1.0, 10.0])

    images = np.arange(24.0).reshape(3, 2, 2, 2)  # As high as they have channels.
    for net in (Pooled(), pure(Pooled()), Pooled().__call__):
        np.testing.assert_allclose(score_rows(net, images), images.mean((1, 2)) @ [1, 10])


def test_a_linen_model_that_flattens_its_batch():
    variables = {"params": {"kernel": jnp.array([[2.0], [3.0]]), "bias": jnp.ones(1)}}

    def score(x):
        return linen.Dense(1).apply(variables, x.reshape(len(x), -1))

    np.testing.assert_array_equal(score_rows(score, X[None]), [-1.0])


def test_models_load_no_flax():
    code = (
        "import sys, ldpjax as ldp; ldp.models.pure(ldp.MeanOf(abs)); ldp.llr;"
        "assert 'flax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
