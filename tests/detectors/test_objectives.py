import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special, stats

import ldpjax as ldp
from ldpjax.detectors import objectives

Z = stats.norm.ppf((np.arange(4096) + 0.5) / 4096)


@pytest.mark.parametrize(
    ("objective", "exact"),
    [
        (objectives.chernoff, lambda d: -(d**2) / 8),
        (objectives.stein, lambda d: -(d**2) / 2),
        (objectives.hoeffding(0.02), lambda d: -((d - 0.2) ** 2) / 2),
        (
            objectives.log_miss(50, 1e-4),
            lambda d: stats.norm.logcdf(stats.norm.isf(1e-4) - d * 50**0.5) / 50,
        ),
    ],
    ids=["chernoff", "stein", "hoeffding", "log_miss"],
)
def test_rate_objectives_on_normal_scores(objective, exact):
    loss = jax.jit(jax.value_and_grad(lambda d: objective(7 + 3 * Z, 7 + 3 * (Z + d))))
    slope = (exact(1.001) - exact(0.999)) / 0.002
    assert loss(1.0) == pytest.approx((exact(1.0), slope), rel=0.01)
    # Separated classes stay finite, and reversed ones are pulled back into order.
    assert np.isfinite(loss(50.0)).all()
    assert loss(-1.0)[1] < -0.1


def test_cross_entropy_weighs_the_classes_equally():
    loss = objectives.cross_entropy(np.zeros(99), np.array([np.log(3)]))
    assert loss == pytest.approx((np.log(2) + np.log(4 / 3)) / 2)


def test_bad_input():
    for build in (
        lambda: objectives.hoeffding(-1),
        lambda: objectives.log_miss(0, 0.1),
        lambda: objectives.log_miss(5, 1.0),
    ):
        with pytest.raises(ValueError, match="must"):
            build()


def exponential(m):
    """Each of m equal cells of Exp(1), by its mean."""
    rest = 1 - np.arange(m + 1) / m
    return m * np.diff(special.xlogy(rest, rest) - rest)


@pytest.mark.parametrize(("n", "alpha"), [(1, 1e-2), (3, 1e-3)])
def test_log_miss_of_few_observations_is_exact(n, alpha):
    loss, x = jax.jit(objectives.log_miss(n, alpha).__call__), exponential(8192)
    exact = stats.gamma(n, scale=8).logcdf(stats.gamma(n).isf(alpha))
    assert n * loss(x, 8 * x) == pytest.approx(exact, abs=0.02)
    bits = (1.0 * (np.arange(8192) < p * 8192) for p in (1 / 8, 7 / 8))
    exact = ldp.known_position_log_miss(n, 1 / 8, 7 / 8, alpha)
    assert n * loss(*bits) == pytest.approx(exact, abs=0.02)


def test_log_miss_refuses_rows_that_cannot_show_alpha():
    with pytest.raises(ValueError, match="it takes 20,000,000 or more; got 4,096"):
        jax.jit(objectives.log_miss(1, 1e-6).__call__)(Z, Z + 5)
    with pytest.raises(ValueError, match="rest on"):
        objectives.log_miss(10, 1e-6)(np.exp(2 * Z), Z)
    net = ldp.detectors.MLP(1, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="too few rows of H0 to see alpha"):
        ldp.train(jax.random.key(0), net, Z, Z + 5, objectives.log_miss(1, 1e-3))
