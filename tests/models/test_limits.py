import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy.optimize import linprog

import ldpjax as ldp


@pytest.mark.parametrize(("p0", "p1"), [(0.1, 0.4), (0.7, 0.2), (0.3, 0.3)])
def test_it_is_the_best_of_all_tests_on_every_image(p0, p1):
    images = np.array(list(itertools.product([0, 1], repeat=6)))
    f0, f1 = (np.where(images, p, 1 - p).prod(1) for p in (p0, p1))
    alphas = [0.9, 0.2, 0.01, 1e-4]
    best = [1 + linprog(-f1, [f0 / alpha], [1], bounds=(0, 1)).fun for alpha in alphas]
    found = ldp.known_position_log_miss(6, p0, p1, alphas)
    np.testing.assert_allclose(found, np.log(best), atol=1e-6)


def test_a_miss_below_the_smallest_float():
    def mass(p, counts):
        p = mpmath.mpf(p)
        return sum(mpmath.binomial(5000, k) * p**k * (1 - p) ** (5000 - k) for k in counts)

    alpha = mass(0.1, range(640, 1000)) + mass(0.1, [639]) / 4
    exact = float(mpmath.log(mass(0.5, range(500, 639)) + mass(0.5, [639]) * 3 / 4))
    assert exact < math.log(1e-308)
    found = ldp.known_position_log_miss(5000, 0.1, 0.5, float(alpha))
    assert found == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((10**8, 0.1, 0.4, 0.1), "at most"), ((5, 0, 0.4, 0.1), "p0"), ((5, 0.1, 0.4, 2), "alpha")],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ldp.known_position_log_miss(*arguments)
