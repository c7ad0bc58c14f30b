import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp


@pytest.mark.examples  # It is the design problem of the manual, and slow to compile.
def test_a_one_bit_quantizer():
    edges = np.append([-1.2, -1.1], np.linspace(-0.5, 1.5, 41))
    chances = stats.norm.sf(edges), stats.norm.sf(edges - 1)
    tests = [
        ldp.theory.neyman_pearson(
            *(ldp.empirical_lmgf([0, 1], np.log([1 - p, p])) for p in pair), np.log(1e-6), 100
        )
        for pair in zip(*chances, strict=True)
    ]
    threshold, chance, log_miss, envelope = np.array(tests, float).T
    null, count = stats.binom(100, chances[0]), np.rint(100 * threshold)
    level = null.sf(count - 1) + chance * null.pmf(count - 1)
    # The formula is high by up to 1/(12j), at j steps from the end of the support.
    assert np.all(np.abs(np.log(level / 1e-6)) < 1 / (12 * np.maximum(101 - count, 1)))
    exact = ldp.known_position_log_miss(100, *chances, 1e-6)
    assert log_miss == pytest.approx(exact, abs=0.01)
    assert np.all((envelope <= exact + 0.01) & (envelope > exact - 0.2))
    # The envelope has one minimum, at the best design.
    best = envelope.argmin()
    assert np.all(np.diff(envelope[: best + 1]) < 0) and np.all(np.diff(envelope[best:]) > 0)
    assert exact[best] < exact.min() + 0.15
