import jax
import numpy as np
import pytest
from scipy import stats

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
