import dataclasses
import math

import jax
import numpy as np
import pytest

import ldpjax as ldp
from ldpjax.theory.walk_grid import steps_of
from ldpjax.theory.walks import _with_lattice

# Every law has this many points, and every call four thresholds, so that all share a compilation.
POINTS = 4096
THRESHOLDS = np.array([4.0, 25.0, 60.0, 60.0])


def normal(mean):
    z = np.linspace(-9, 9, POINTS)
    return ldp.empirical_lmgf(z + mean, -(z**2) / 2)


def two_values(values, odds):
    return ldp.empirical_lmgf(np.resize(values, POINTS), np.log(np.resize(odds, POINTS)))


@jax.jit
def walked(steps, lower, upper):
    """The walk, and the slopes of its log chance of ending high in the mean and the upper limit."""

    def log_up(shift, upper):
        walk = ldp.walk_exit(dataclasses.replace(steps, center=steps.center + shift), lower, upper)
        return walk.log_up, walk

    return jax.grad(log_up, (0, 1), has_aux=True)(0.0, upper)[::-1]


def test_run_lengths_and_delays_match_published_values_in_float32():
    run_lengths, delays = [335.3676, 4.586083e11, 7.273590e26], [8.383202, 50.37175, 120.3717]
    for mean, exact in ((-0.5, run_lengths), (0.5, delays)):
        found = ldp.log_run_length(normal(mean), THRESHOLDS)
        np.testing.assert_allclose(found[:3], np.log(exact), atol=1e-3)
    np.testing.assert_allclose(steps_of(normal(0.5).mirrored()).mean, -0.5, atol=1e-5)


def test_a_walk_matches_published_values_in_float32():
    falling, rising = (walked(normal(mean), -9.0, 20.0)[0] for mean in (-0.5, 0.5))
    found = falling.log_up, np.log(falling.mean_steps), rising.log_down, np.log(rising.mean_steps)
    exact = [1.154929e-9, 19.43587, 6.915518e-5, 41.43170]
    np.testing.assert_allclose(found, np.log(exact), atol=1e-3)


def test_the_gamblers_ruin_is_exact_and_ties_end_the_walk():
    steps = two_values([-0.1, 0.1], [2, 1])
    walk, up = walked(steps, -0.3, 0.5)[0], (2**3 - 1) / (2**8 - 1)
    found = walk.log_up, walk.log_down, np.log(walk.mean_steps)
    np.testing.assert_allclose(found, np.log([up, 1 - up, 3 * (3 - 8 * up)]), atol=1e-4)
    # Climbing to k takes 3 (2^(k+1) − k − 2) steps. The last is far beyond any grid.
    found = ldp.log_run_length(steps, np.array([0.1, 0.15, 0.2, 200.0]))
    exact = [math.log(3 * (2 ** (k + 1) - k - 2)) for k in (1, 2, 2, 2000)]
    np.testing.assert_allclose(found, exact, rtol=2e-5)


def test_a_walk_without_drift_and_one_that_never_rises():
    found = ldp.log_run_length(two_values([-1.0, 1.0], [1, 1]), np.array([1.0, 7, 100, 5000]))
    np.testing.assert_allclose(found, np.log([k * (k + 1) for k in (1, 7, 100, 5000)]), atol=2e-3)
    assert np.all(ldp.log_run_length(two_values([-1.0, -2.0], [1, 1]), np.ones(4)) == np.inf)


def test_gradients_follow_the_renewal_form():
    """Far out, the chance is a constant times exp(2 × mean × upper)."""
    near, far = (walked(normal(-0.5), -9.0, upper)[1] for upper in (20.0, 30.0))
    np.testing.assert_allclose([near[1], far[1], far[0] - near[0]], [-1, -1, 20], rtol=5e-3)


def test_an_lmgf_may_be_closed_over_by_jit_and_vmap():
    steps = normal(-0.5)
    found = jax.eval_shape(jax.vmap(lambda h: ldp.log_run_length(steps, h)), THRESHOLDS)
    assert found.shape == THRESHOLDS.shape


def test_bad_arguments_are_refused():
    steps = ldp.empirical_lmgf([-1.0, 1.0])
    with pytest.raises(ValueError, match="lower must be negative"):
        ldp.walk_exit(steps, 1, 2)
    with pytest.raises(ValueError, match="threshold must be positive"):
        ldp.log_run_length(steps, [1, math.inf])
    with pytest.raises(ValueError, match="law of one step"):
        ldp.log_run_length(ldp.analytic_lmgf(lambda t: t**2), 1)


@pytest.mark.parametrize(
    ("values", "unit"),
    [([-1.0, 1.0], 1), ([-1.0, 131.0], 1), ([-0.9, 0.0, 0.6, 1.0], 0.1), ([-1.0, 2**0.5], 0)],
)
def test_a_lattice_is_found_without_a_span(values, unit):
    steps = ldp.empirical_lmgf(np.resize(values, POINTS), np.zeros(POINTS), span=0.0)
    assert jax.jit(_with_lattice)(steps).span == pytest.approx(unit, rel=1e-6)


def test_ties_end_a_walk_whose_steps_have_no_span():
    steps = dataclasses.replace(two_values([-1.0, 1.0], [2, 1]), span=jax.numpy.zeros(()))
    assert walked(steps, -3.0, 5.0)[0].log_up == pytest.approx(math.log(7 / 255), abs=1e-4)
    found = ldp.log_run_length(steps, np.array([1.0, 1.5, 2.0, 5.0]))
    exact = [math.log(3 * (2 ** (k + 1) - k - 2)) for k in (1, 2, 2, 5)]
    np.testing.assert_allclose(found, exact, rtol=2e-5)
