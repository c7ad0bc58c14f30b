import itertools
import math

import numpy as np
import pytest

from ldpjax.exact import walk

STEPS, WEIGHTS = np.array([-2, 0, 1, 9]), np.array([0.5, 0.2, 0.25, 0.05])


def test_the_gamblers_ruin_keeps_its_digits_far_out():
    steps, weights = np.array([-1, 1]), np.array([0.9, 0.1])
    up, time = walk.exit_up(steps, weights, -3, 200)
    assert up.log == pytest.approx(math.log(9**3 - 1) - math.log(9**203 - 1), abs=1e-9)
    assert time.log == pytest.approx(math.log(3 / 0.8))


def test_a_run_length_is_that_of_the_reflected_chain():
    chain = np.zeros((6, 6))
    for state, (step, weight) in itertools.product(range(6), zip(STEPS, WEIGHTS, strict=True)):
        if state + step < 6:
            chain[state, max(state + step, 0)] += weight
    exact = np.linalg.solve(np.eye(6) - chain, np.ones(6))[0]
    assert walk.run_length(STEPS, WEIGHTS, 6).log == pytest.approx(math.log(exact))


@pytest.mark.parametrize("sign", [1, -1])
def test_influences_are_derivatives(sign):
    steps, weights, change = sign * STEPS[::sign], WEIGHTS[::sign], np.array([1, -3, 4, -2]) * 1e-7
    before, after = (walk.exit_up(steps, w, -4, 7) for w in (weights, weights + change))
    for old, new in zip(before, after, strict=True):
        assert new.log - old.log == pytest.approx(old.influence @ change, rel=1e-4, abs=0)


def test_a_truncated_walk_matches_the_enumeration_of_its_paths():
    high = length = 0.0
    for path in map(list, itertools.product(range(4), repeat=5)):
        sums = np.cumsum(STEPS[path])
        stop = next((i for i, s in enumerate(sums) if s <= -4 or s >= 7), 4)
        high += WEIGHTS[path].prod() * (sums[stop] > 0.5)
        length += WEIGHTS[path].prod() * (stop + 1)
    assert walk.truncated(STEPS, WEIGHTS, -4, 7, 5, 0.5) == pytest.approx((math.log(high), length))


def test_a_walk_that_ends_long_before_its_last_step_is_not_followed_there():
    endless = [figure.log for figure in walk.exit_up(STEPS, WEIGHTS, -4, 7)]
    high, length = walk.truncated(STEPS, WEIGHTS, -4, 7, 10**9, 0.5)
    assert [high, math.log(length)] == pytest.approx(endless, abs=1e-12)


def test_a_chance_that_underflows_keeps_its_influence():
    near, far = (walk.exit_up(STEPS, WEIGHTS, -4, upper)[0] for upper in (5000, 50_000))
    assert far.log == -math.inf < near.log
    np.testing.assert_allclose(far.influence, 10 * near.influence, rtol=0.02)
