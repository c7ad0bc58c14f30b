"""The plot of a detector's errors shows the data and the weights that it was given."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import ldpjax as ldp
from ldpjax.sampling.samples import TiltedSamples

ESTIMATE = ldp.Estimate.of(np.log(1e-9), np.log(5e-10), np.log(2e-9), ldp.Status.OK, "")


def drawn(samples, **options):
    found = TiltedSamples(samples, np.log([0.75, 0.25 - 1e-9, 1e-9]), ESTIMATE)
    return ldp.plots.samples(found, Figure().subplots(), **options)


@pytest.mark.parametrize(("part", "fn"), [(None, np.abs), ("imag", np.imag)])
def test_series_show_likely_cases_and_the_weighted_mean(part, fn):
    x = np.arange(15).reshape(3, 5) * (3 - 4j)
    *cases, mean = (line.get_ydata() for line in drawn(x, part=part).lines)
    np.testing.assert_allclose(cases, fn(x[:2]))
    np.testing.assert_allclose(mean, 0.75 * fn(x[0]) + 0.25 * fn(x[1]), rtol=1e-6)


def test_images_show_likely_cases_and_the_weighted_mean():
    x = np.arange(72).reshape(3, 4, 6, 1) % 5 == 0
    ax = drawn(x)
    *cases, mean = (image.get_array() for image in ax.images)
    np.testing.assert_array_equal(cases, x[:2, ..., 0])
    np.testing.assert_allclose(mean, (0.75 * x[0] + 0.25 * x[1])[..., 0], atol=1e-6)
    assert str(ESTIMATE) in ax.get_title()


def test_a_withheld_estimate_is_explained():
    withheld = ldp.Estimate.of(np.nan, -np.inf, -5.0, ldp.Status.NO_EVENTS, "")
    ax = ldp.plots.samples(TiltedSamples(np.zeros((0, 8)), np.zeros(0), withheld), Figure().gca())
    assert str(withheld) in ax.texts[0].get_text()


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.zeros((3, 2, 2, 2)), {}, "an image two"),
        (np.zeros((4, 2)), {}, "3 weights"),
        ({"x": np.zeros((3, 2))}, {}, "several arrays"),
        (np.zeros((3, 2)), {"count": 0}, "count must be"),
        (np.zeros((3, 2)), {"part": "phase"}, "part"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(samples, **options)
