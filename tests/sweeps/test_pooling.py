import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import ldpjax as ldp
from ldpjax.plots.pooling import pooled_estimates
from ldpjax.results import binomial_interval


def table(estimate):
    columns = estimate.columns("miss") | {"miss_method": np.full(estimate.shape, estimate.method)}
    coords = {"snr": np.arange(estimate.shape[0]), "run": np.arange(estimate.shape[1])}
    return xr.Dataset({name: (("snr", "run"), x) for name, x in columns.items()}, coords)


def counted(events, trials=10**6):
    events = np.array(events)
    status = np.where(events, ldp.Status.OK, ldp.Status.NO_EVENTS)
    with np.errstate(divide="ignore"):
        log_p = np.log(events / trials)
    return table(ldp.Estimate.of(log_p, *binomial_interval(events, trials), status, "monte carlo"))


def pooled(results):
    return pooled_estimates(results, "miss", "run").to_array().values


def test_pooled_counts_have_the_exact_interval_of_their_total():
    log_p, lower, upper = pooled(counted([[0, 1, 0, 2], [100, 110, 95, 99], [0, 0, 0, 0]]))
    for row, total in enumerate([3, 404, 0]):
        exact = stats.binomtest(total, 4 * 10**6).proportion_ci()
        assert upper[row] == pytest.approx(np.log(exact.high), abs=0.01)
        if total:
            assert log_p[row] == pytest.approx(np.log(total / 4e6))
            assert lower[row] == pytest.approx(np.log(exact.low), abs=0.01)
    assert np.isnan(log_p[2])


def test_tiny_scattered_and_withheld_repeats():
    p = np.array([[1.0, 1, 1, 1], [4, 5, 6, 5], [1, 1, 1, 9]])
    status = np.where(p == 9, ldp.Status.NOT_MIXING, ldp.Status.OK)
    logs = np.log(p) - 2000
    log_p, lower, upper = pooled(table(ldp.Estimate.of(logs, logs - 0.02, logs + 0.02, status, "")))
    assert (lower[0], log_p[0], upper[0]) == pytest.approx((-2000.01, -2000, -1999.99), abs=1e-3)
    student = stats.t.interval(0.95, 3, 5, stats.sem(p[1]))
    assert np.exp([lower[1] + 2000, upper[1] + 2000]) == pytest.approx(student)
    assert np.isnan(log_p[2]) and upper[2] + 2000 >= np.log(3)


def test_the_figure():
    results = counted([[50, 10], [0, 2], [0, 0]], 100)
    left, right = Figure().subplots(1, 2)
    ldp.plots.sweep(results, "miss", left, pool="run")
    assert left.lines[0].get_ydata()[:2] == pytest.approx(np.log10([0.3, 0.01]))
    ldp.plots.sweep(results, "miss", right, pool="run", detection=True)
    assert right.lines[0].get_ydata()[:2] == pytest.approx([0.7, 0.99])
    assert right.lines[1].get_ydata() == pytest.approx([0.025 ** (1 / 200)], abs=1e-3)
    for name, options, message in [
        ("miss", {"pool": "seed"}, "pool must be an axis"),
        ("miss_log_p", {"pool": "run"}, "mean of logs"),
        ("miss_log_p", {"detection": True}, "needs an Estimate"),
    ]:
        with pytest.raises(ValueError, match=message):
            ldp.plots.sweep(results, name, left, **options)
