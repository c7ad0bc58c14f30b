import jax
import numpy as np
import pytest
from scipy import optimize, special

import ldpjax as ldp

Z = np.linspace(-10, 10, 400)
THETAS = np.array([0.5, 1.5])


def exponent(truth, thresholds, side, nulls=None):
    """For N(truth, 1) data, with the exact LLR of each θ against N(0, 1)."""
    x = (Z + truth)[:, None]
    null = None if nulls is None else nulls * x - nulls**2 / 2
    scores = THETAS * x - THETAS**2 / 2
    return ldp.composite_exponent(
        scores, thresholds, side, null_scores=null, log_weights=-(Z**2) / 2
    )


def boundary(threshold, nulls=(0.0,)):
    """The sample mean at which T's limit equals the threshold."""

    def best(thetas, x):
        return max(theta * x - theta**2 / 2 for theta in thetas)

    return optimize.brentq(lambda x: best(THETAS, x) - best(nulls, x) - threshold, -20, 20)


@pytest.mark.parametrize(("wide", "error"), [(True, 1e-9), (False, 1e-4)])
def test_gaussian_composite(wide, error):
    thresholds = np.array([-1.0, -0.2, 0.0, 0.3, 0.375, 0.6, 2.0, 4.0])
    edge = np.array([boundary(g) for g in thresholds])
    with jax.enable_x64(wide):
        alarm = np.asarray(exponent(0.0, thresholds, "upper").exponent)
        misses = [np.asarray(exponent(theta, thresholds, "lower").exponent) for theta in THETAS]
    np.testing.assert_allclose(alarm, np.maximum(edge, 0) ** 2 / 2, atol=error)
    np.testing.assert_allclose(misses, np.maximum(THETAS[:, None] - edge, 0) ** 2 / 2, atol=error)
    # A single θ would give 1.05125 and 0.28125.
    assert (alarm[5], misses[1][2]) == pytest.approx((0.66125, 0.78125), abs=error)


def test_composite_null_and_derivatives(x64):
    nulls, edge = np.array([0.0, -1.0]), boundary(-1.5, (0.0, -1.0))
    miss = jax.jit(jax.value_and_grad(lambda g: exponent(0.5, g, "lower", nulls).exponent))
    (value, slope), (_, curvature) = jax.jvp(miss, (-1.5,), (1.0,))
    # There θ = 0.5 faces η = −1, so the boundary moves by 1/1.5 for each unit of γ.
    exact = (0.5 - edge) ** 2 / 2, -(0.5 - edge) / 1.5, 1 / 1.5**2
    assert (value, slope, curvature) == pytest.approx(exact, rel=1e-6)


def test_an_intersection_with_several_active_scores(x64):
    rng = np.random.default_rng(0)
    scores = rng.exponential(size=(500, 4)) @ (np.eye(4) + 0.1) + np.array([0, 0, 0.1, -2])

    def log_mgf(tilt):
        return special.logsumexp((1.0 - scores) @ tilt) - np.log(500)

    direct = optimize.minimize(log_mgf, np.ones(4), bounds=[(0, None)] * 4, tol=1e-14)
    assert (direct.x > 0).sum() == 3
    found = ldp.composite_exponent(scores, np.array([1.0, 0.0, np.nan]), "lower")
    np.testing.assert_allclose(found.exponent, [-direct.fun, np.inf, np.nan], rtol=1e-8)
    statuses = ldp.Status.OK, ldp.Status.BEYOND_SUPPORT, ldp.Status.NOT_CONVERGED
    np.testing.assert_array_equal(found.status, statuses)


def test_bad_input():
    for scores, null in [([1.0], None), ([[np.nan]], None), ([[1.0]], [[0.0], [0.0]])]:
        with pytest.raises(ValueError, match="scores"):
            ldp.composite_exponent(scores, 0.0, null_scores=null)
