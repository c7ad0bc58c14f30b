import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ldpjax as ldp
from experiments import hidden_ways, sampling_accuracy
from experiments.reliability_problems import PROBLEMS
from ldpjax import Status
from ldpjax.models import IID, Bernoulli, Normal, Simulator
from ldpjax.sampling import kernels

KEY = jax.random.key(0)
CASES, HIDDEN = sampling_accuracy.cases(), hidden_ways.problems()
MODEL = Normal(0.0, 1.0, 8)
LOG_Q = stats.norm.logsf


def two_ways(first=1.0, second=0.0, offset=-1e9, power=1.0, hole=-1e9):
    """One family of statistics, whose members share their compiled code."""
    numbers = jnp.array([first, second, offset, power, hole])

    def statistic(x):
        u, v = x[:4].sum() / 2, x[4:].sum() / 2
        value = jnp.maximum(numbers[0] * u, numbers[1] * (v + numbers[2]) - (numbers[1] == 0) * 1e9)
        value = jnp.where(numbers[3] == 1, value, jnp.exp(numbers[3] * value))
        return jnp.where(u < numbers[4], jnp.nan, value)

    return statistic


def close(found, exact, rel_error=0.1):
    """Within four of the requested standard errors, with an interval no wider than promised."""
    assert np.all(found.ok), found
    assert np.all(np.abs(found.log_p - exact) < 4 * rel_error), (found.log_p, exact)
    assert np.all(found.log_p - found.log_lower < stats.t.isf(0.025, 7) * rel_error)
    assert np.all(found.log_upper - found.log_p < stats.t.isf(0.025, 7) * rel_error)


@pytest.mark.parametrize(
    "name",
    [
        "normal mean, shortcut",
        "Laplace mean, shortcut",
        "gamma mean, shortcut",
        "quadratic form",
        "binary image",
        "flat",
    ],
)
def test_exact_tails_from_1e_3_to_1e_30(name):
    for side in CASES[name].sides:
        found, exact = sampling_accuracy.measure(CASES[name], side, (1e-3, 1e-30), 1)
        close(found, exact)
        assert ("convolution" in found.method) == ("shortcut" in name)


@pytest.mark.parametrize(
    "name", ["importance sampling", pytest.param("tilting", marks=pytest.mark.examples)]
)
def test_plain_intervals_cover_and_the_estimate_is_unbiased(name):
    *question, p = HIDDEN["union"]
    exact, repeats = math.log(p), 400
    if name == "tilting":
        question = lambda x: jnp.exp(x.sum() / 8), Bernoulli(np.full(32, 0.1)), math.exp(11.5 / 8)
        exact = stats.binom.logsf(11, 32, 0.1)
    found = [ldp.tilted_tail(jax.random.key(i), *question) for i in range(repeats)]
    found = ldp.Estimate.stack(found)
    assert name in found.method
    assert np.mean((found.log_lower <= exact) & (exact <= found.log_upper)) >= 0.9
    ratios = np.exp(found.log_p - exact)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(repeats)


@pytest.mark.parametrize(
    "name",
    [
        "sum of ReLUs",
        "near and far, stop_gradient",
        "near and far, black box",
        "changing topology, 100",
        "common gate",
        "AND as a minimum",
        "window",
        "window between two steps",
        "two smooth impulses",
        "AND of eight pixels",
        "common gate of pixels",
        "patch",
        "impulse and energy",
    ],
)
def test_ways_that_no_gradient_leads_to(name):
    *question, p = HIDDEN[name]
    close(ldp.tilted_tail(KEY, *question, rel_error=0.2), math.log(p), 0.2)


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_a_sum_of_nonlinear_terms_seldom_needs_a_ladder(side):
    case = CASES["quadratic form"]
    threshold, exact = case.exact(side, 1e-9)
    keys = jax.random.split(KEY, 150)
    found = [ldp.tilted_tail(key, case.statistic, case.model, threshold, side) for key in keys]
    assert np.mean([x.method == "importance sampling" for x in found]) > 0.9
    found = ldp.Estimate.stack(found)
    assert np.mean((found.log_lower <= exact) & (exact <= found.log_upper)) >= 0.88
    ratios = np.exp(found.log_p - exact)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(ratios.size)


def second_shell():
    low, high = stats.chi2.ppf(1e-7, 30), stats.chi2.isf(1e-7, 30)
    return lambda x: jnp.abs(x @ x - (low + high) / 2), Normal(0, 1, 30), (high - low) / 2, 2e-7


def shell_beside_a_plane():
    far = stats.chi2.isf(1e-9, 100)

    def statistic(x):
        return jnp.maximum(7 * (x @ x - 100) / (far - 100), x.sum() / 10)

    return statistic, Normal(0, 1, 100), 7.0, 1e-9 + stats.norm.sf(7)


def one_of_eight_shells():
    return lambda x: (x**2).sum(axis=1).max(), Normal(0, 1, (8, 16)), stats.chi2.isf(1e-9, 16), 8e-9


def one_of_eight_balls():
    radius = stats.chi2.ppf(1e-6, 6)
    return lambda x: -(x**2).sum(axis=1).min(), Normal(0, 1, (8, 6)), -radius, 8e-6


@pytest.mark.parametrize(
    "problem", [second_shell, shell_beside_a_plane, one_of_eight_shells, one_of_eight_balls]
)
def test_even_weights_on_one_mode_do_not_hide_another(problem):
    *question, p = problem()
    close(ldp.tilted_tail(KEY, *question), math.log(p))


def test_the_miss_of_a_maximum_needs_no_ladder():
    found, exact = sampling_accuracy.measure(CASES["maximum"], "lower", [1e-30], 1)
    close(found, exact)
    assert found.method == "importance sampling"


def test_a_common_event_is_counted():
    found = ldp.tilted_tail(KEY, two_ways(), MODEL, 0.5)
    close(found, LOG_Q(0.5), 0.05)
    assert found.method == "monte carlo"


def test_random_unions_of_half_spaces():
    for seed, level in enumerate([1e-6, 1e-12] * 10):
        *question, p = hidden_ways.union(seed, level)
        found = ldp.tilted_tail(jax.random.key(seed), *question)
        close(found, math.log(p), 0.05)
        assert found.method == "importance sampling"


@pytest.mark.examples
def test_an_image_statistic_with_an_exponential_tail_is_not_underestimated():
    """Like a CNN's logit in clutter: its plain tilted law is wide, and batches are small."""
    pixels, chance = 576, 0.3

    def statistic(x):
        u = (x.sum() - pixels * chance) / 11
        return u + jnp.maximum(u, 0) ** 2

    model, lit = Bernoulli(np.full(pixels, chance)), 214
    threshold = float(statistic(np.array([lit - 0.5])))
    found = [ldp.tilted_tail(jax.random.key(i), statistic, model, threshold) for i in range(40)]
    found, exact = ldp.Estimate.stack(found), stats.binom.logsf(lit - 1, pixels, chance)
    assert np.mean((found.log_lower <= exact) & (exact <= found.log_upper)) >= 0.9
    assert abs(np.mean(found.p) / math.exp(exact) - 1) < 3 * 0.1 / math.sqrt(40)


def test_a_curve_never_rises_and_reaches_below_1e_308():
    thresholds = np.append(np.linspace(-3, 8, 60), 45.0)
    found = ldp.tilted_tail(KEY, two_ways(), MODEL, thresholds)
    close(found, LOG_Q(thresholds))
    assert np.all(np.diff(found.log_p) <= 0)


def test_one_ladder_answers_for_every_count_on_its_way():
    case, counts = CASES["binary image"], np.arange(13, 70)
    found = ldp.tilted_tail(KEY, case.statistic, case.model, counts / 300, "lower", 0.2)
    close(found, stats.binom.logcdf(counts - 1, 300, 0.3), 0.2)


def test_a_two_sided_event_counts_both_sides():
    found = ldp.tilted_tail(KEY, two_ways(second=1.0, offset=0.0), MODEL, 7.0, rel_error=0.05)
    close(found, LOG_Q(7) + math.log(2), 0.05)


def test_an_infinite_lmgf():
    close(ldp.tilted_tail(KEY, two_ways(power=2.0), MODEL, math.exp(12)), LOG_Q(6))
    close(ldp.tilted_tail(KEY, two_ways(power=1.001), MODEL, math.exp(7 * 1.001)), LOG_Q(7))


def test_tilts_with_an_infinite_lmgf_give_way_to_levels():
    model, lit = Bernoulli(np.full(64, 0.1)), 21
    found = ldp.tilted_tail(
        KEY, lambda x: jnp.exp(x.sum()), model, math.exp(lit - 0.5), rel_error=0.2
    )
    close(found, stats.binom.logsf(lit - 1, 64, 0.1), 0.2)


def test_a_steep_way_that_particles_from_the_bulk_would_miss():
    thresholds = np.array([3.0, 7.0])
    exact = np.logaddexp(LOG_Q(thresholds), LOG_Q(5 + thresholds / 10))
    close(ldp.tilted_tail(KEY, two_ways(second=10.0, offset=-5.0), MODEL, thresholds), exact)


def test_a_ladder_accounts_for_a_way_that_only_the_search_found():
    """A shell needs a ladder, which follows it and never meets the steep half-space."""

    def statistic(x):
        return jnp.logaddexp(-x[1:] @ x[1:], 30 * (x[0] - 6))

    radius = stats.chi2.ppf(1e-9, 19)
    found = ldp.tilted_tail(KEY, statistic, Normal(0.0, 1.0, 20), -radius, rel_error=0.2)
    close(found, np.log(1e-9 + stats.norm.sf(6 - radius / 30)), 0.2)


def test_a_steep_staircase_is_not_taken_for_a_missed_impulse():
    steps = np.array([3.0, 4.0, 5.0])
    found = ldp.tilted_tail(KEY, lambda x: jnp.floor(x).max(), Normal(0.0, 1.0, 3), steps)
    close(found, LOG_Q(steps) + math.log(3))


def test_a_small_threshold_is_not_a_tie_with_zero():
    found = ldp.tilted_tail(KEY, lambda x: jax.nn.relu(x[0] - 2), Normal(0.0, 1.0, 2), 1e-6)
    close(found, LOG_Q(2))


def test_a_long_tail_on_the_other_side_is_not_taken_for_a_lattice():
    _, margin, p = PROBLEMS["rp31"]
    for key in jax.random.split(KEY, 20):
        close(ldp.tilted_tail(key, margin, Normal(0.0, 1.0, 2), 0.0, "lower"), math.log(p))


def test_an_overflow_is_a_status_where_it_would_carry_the_estimate():
    def statistic(x):
        return jnp.where(x[0] > 5.4, jnp.inf, x[0])

    found = ldp.tilted_tail(KEY, statistic, MODEL, [4.0, 7.0])
    close(found[0], LOG_Q(4))
    assert found.status[1] == Status.NOT_FINITE


def test_a_nan_on_the_way_spoils_only_the_thresholds_beyond_it():
    found = ldp.tilted_tail(KEY, two_ways(hole=-6.5), MODEL, [-1.0, -8.0], "lower")
    close(found[0], LOG_Q(1))
    assert found.status[1] == Status.NOT_FINITE
    assert ldp.tilted_tail(KEY, two_ways(hole=0.0), MODEL, 3.0).status == Status.NOT_FINITE


def test_impossible_events_stop_with_a_bound():
    flat = CASES["flat"]
    found = ldp.tilted_tail(KEY, flat.statistic, flat.model, [1.0, 1.01, math.inf, -math.inf])
    close(found[[0, 3]], [math.log(4.43359e-8), 0.0])
    assert not found.ok[1:3].any()
    assert np.all(found.log_upper[1:3] < math.log(1e-7))
    constant = ldp.tilted_tail(KEY, two_ways(first=0.0), MODEL, [0.0, 0.1])
    assert list(constant.status) == [Status.OK, Status.NO_EVENTS]


def test_the_shortcut_at_a_billion_observations_on_a_lattice_and_past_the_support():
    identity = ldp.MeanOf(lambda x: x)
    close(ldp.tilted_tail(KEY, identity, IID(Normal(0, 1), 10**9), 6 / 10**4.5), LOG_Q(6))
    found = ldp.tilted_tail(KEY, identity, IID(Bernoulli(0.1), 50), [0.5, 1.5])
    close(found[0], math.log(1.01498e-12))
    assert found.status[1] == Status.NO_EVENTS
    assert found.log_upper[1] < found.log_lower[0]


def test_rounding_does_not_move_the_threshold_of_a_narrow_statistic():
    identity = ldp.MeanOf(lambda x: x)
    close(ldp.tilted_tail(KEY, identity, IID(Normal(1e4, 1), 10**4), 1e4 + 0.06), LOG_Q(6))
    close(ldp.tilted_tail(KEY, two_ways(), Normal(4e3, 0.02, 8), 8e3 + 0.12), LOG_Q(6))


def test_a_clip_that_nearly_every_score_reaches_is_still_a_tie():
    clipped = ldp.MeanOf(lambda x: jnp.minimum(x + 6, 0.7))
    close(ldp.tilted_tail(KEY, clipped, IID(Normal(0, 1), 10), 0.7), 0.0)


def test_the_shortcut_keeps_rare_large_scores_apart():
    n, sums, spikes = 3000, np.array([4200.0, 6250.0]), np.arange(60)[:, None]
    chances = stats.binom.logpmf(spikes, n, stats.norm.sf(3.5))
    # Given the spikes, the rest of the sum is normal to well within the tolerance.
    exact = special.logsumexp(chances + LOG_Q((sums - 503.75 * spikes + 2.6) / n**0.5), axis=0)
    statistic = ldp.MeanOf(lambda x: x + 500 * (x > 3.5))
    close(
        ldp.tilted_tail(KEY, statistic, IID(Normal(0, 1), n), sums / n, "upper", 0.05), exact, 0.05
    )


def test_past_the_support_of_a_short_sum_the_bound_is_that_of_its_top():
    found = ldp.tilted_tail(KEY, ldp.MeanOf(lambda x: x), IID(Bernoulli(0.01), 10), 1.5)
    assert found.status == Status.NO_EVENTS
    assert found.log_upper < math.log(1e-18)


def test_the_shortcut_for_vector_observations():
    case = CASES["energy, shortcut"]
    found, exact = sampling_accuracy.measure(case, "upper", [1e-6], 1)
    close(found, exact)
    assert found.method == "convolution"


def test_the_shortcut_for_very_many_vector_observations_within_a_small_budget():
    n, energy = 10**5, CASES["energy, shortcut"].statistic
    threshold = stats.chi2.isf(1e-9, 2 * n) / n
    found = ldp.tilted_tail(KEY, energy, IID(Normal(0, 1, 2), n), threshold, budget=100)
    close(found, math.log(1e-9))


def test_chains_that_cannot_move_are_a_status(monkeypatch):
    def frozen(state, evaluate, particles, *_):
        return state, particles, 0 * particles.value

    monkeypatch.setattr(kernels, "step", frozen)
    found = ldp.tilted_tail(KEY, lambda x: 3 * x.sum(), Bernoulli(np.full(41, 0.1)), 60.0)
    assert found.status == Status.NOT_MIXING
    assert found.log_upper > stats.binom.logsf(19, 41, 0.1)


def test_a_spent_budget_is_a_status_with_a_true_bound():
    case = CASES["binary image"]
    threshold, exact = case.exact("upper", 1e-30)
    found = ldp.tilted_tail(KEY, case.statistic, case.model, threshold, budget=10_000)
    assert found.status == Status.BUDGET_EXHAUSTED
    assert exact < found.log_upper < -10
    found = ldp.tilted_tail(KEY, two_ways(), MODEL, 9.0, rel_error=0.002, budget=30_000)
    assert found.status == Status.BUDGET_EXHAUSTED
    assert LOG_Q(9) - 0.1 < found.log_upper < LOG_Q(9) + 1


def test_a_decoder_that_autodiff_cannot_enter():
    def decoder(z):
        return jax.lax.while_loop(lambda x: x[0] < 2, lambda x: (x[0] + 1, 2 * x[1]), (0, z))[1]

    close(ldp.tilted_tail(KEY, jnp.max, Simulator(decoder, 5), 20.0), LOG_Q(5) + math.log(5))


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_thresholds(side):
    found = ldp.tilted_threshold(KEY, two_ways(), MODEL, 1e-9, side)
    assert found.tail.log_upper <= math.log(1e-9)
    assert -0.6 < LOG_Q(found.threshold * (1 if side == "upper" else -1)) - math.log(1e-9) < 0.1

    image = CASES["binary image"]
    count = round(
        300 * ldp.tilted_threshold(KEY, image.statistic, image.model, 1e-9, side).threshold
    )
    law = stats.binom(300, 0.3)
    tails = law.sf([count - 1, count - 3]) if side == "upper" else law.cdf([count - 1, count + 1])
    assert tails[0] < 1e-9 < tails[1]


def test_no_threshold_holds_less_than_the_top_atom():
    found = ldp.tilted_threshold(KEY, CASES["flat"].statistic, CASES["flat"].model, 1e-12)
    assert math.isnan(found.threshold)
    assert found.tail.status == Status.NO_THRESHOLD


def test_new_numbers_compile_nothing_and_are_not_stale(compilations):
    ldp.tilted_tail(KEY, two_ways(), MODEL, 4.0)
    statistic = two_ways(first=3.0)
    compilations.clear()
    found = ldp.tilted_tail(KEY, statistic, Normal(0.5, 2.0, 8), -27.0, "lower", 0.07)
    close(found, LOG_Q(5), 0.07)
    assert not compilations


def test_float64(x64):
    close(ldp.tilted_tail(KEY, jnp.mean, Normal(1e8, 1.0, 4), 1e8 + 3), LOG_Q(6))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rel_error": 0}, "rel_error"),
        ({"budget": -1}, "budget"),
        ({"threshold": "high"}, "threshold"),
        ({"model": Normal(0, 1, 10**7)}, "at most"),
    ],
)
def test_bad_input_is_refused(changes, message):
    arguments = {"statistic": jnp.mean, "model": MODEL, "threshold": 1.0} | changes
    with pytest.raises(ValueError, match=message):
        ldp.tilted_tail(KEY, **arguments)
