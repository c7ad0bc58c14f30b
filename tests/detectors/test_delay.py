import math

import jax
import numpy as np
import pytest
from scipy import stats

import ldpjax as ldp


@pytest.mark.examples  # Its gradient takes too long to compile for every run.
def test_the_loss_is_pages_delay_and_is_least_at_the_likelihood_ratios_offset():
    z = stats.norm.ppf((np.arange(4096) + 0.5) / 4096)
    objective = ldp.detectors.ShortestDelay(335.3676)
    loss = jax.jit(jax.value_and_grad(lambda offset: objective(z - offset, z + 1 - offset)))
    (_, low), (best, flat), (_, high) = map(loss, (0.3, 0.5, 0.7))
    assert best == pytest.approx(math.log(8.383202), abs=0.01)
    assert low < -0.3 and abs(flat) < 0.05 and high > 0.3
