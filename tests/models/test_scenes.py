import itertools

import jax
import numpy as np
import pytest

from ldpjax import models


def test_discs_have_exactly_n_pixels_and_nest():
    masks = [models.disc((9, 12), n) for n in range(1, 109)]
    assert [mask.sum() for mask in masks] == list(range(1, 109))
    assert all((small <= large).all() for small, large in itertools.pairwise(masks))
    np.testing.assert_array_equal(np.argwhere(models.disc(5, 5)).mean(0), [2, 2])
    with pytest.raises(ValueError, match="does not fit"):
        models.disc(5, 26)


@pytest.mark.parametrize(("shape", "area"), [(models.ellipse, np.pi), (models.rectangle, 4)])
def test_area_angle_and_border(shape, area):
    mask = jax.jit(lambda center: shape(200, center, (60, 20), np.pi / 6))
    pixels = np.argwhere(mask((99.5, 99.5)))
    assert len(pixels) == pytest.approx(area * 1200, rel=0.01)
    long_axis = np.linalg.eigh(np.cov(pixels.T))[1][:, 1]
    assert long_axis[1] / long_axis[0] == pytest.approx(np.tan(np.pi / 6), rel=0.02)
    assert mask((-0.5, 99.5)).sum() == len(pixels) / 2


def test_random_targets():
    model, key = models.RandomTargets((40, 50), 0.1, 0.6, sizes=(100, 100)), jax.random.key(0)
    masks, images = map(
        np.asarray, jax.jit(lambda: (model.masks(key, 300), model.sample(key, 300)))()
    )
    for pixels, p in ((images[masks], 0.6), (images[~masks], 0.1)):
        assert abs(pixels.mean() - p) < 4 * np.sqrt(p * (1 - p) / pixels.size)
    areas = masks.sum((1, 2))
    cut = masks[:, [0, -1]].any((1, 2)) | masks[:, :, [0, -1]].any((1, 2))
    assert areas[~cut].mean() == pytest.approx(100, rel=0.02)
    assert 0 < areas[cut].min() < 60
