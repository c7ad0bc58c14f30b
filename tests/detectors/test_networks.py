import jax
import numpy as np
import pytest
from flax import nnx
from scipy import signal, special

import ldpjax as ldp
from ldpjax import devices
from ldpjax.detectors import CNN, MLP, Mixture

apply = jax.jit(lambda f, x: f(x))


def test_shapes():
    def shape(build, x):
        return jax.eval_shape(lambda: build(nnx.Rngs(0))(np.zeros(x))).shape

    assert shape(lambda r: MLP(3, rngs=r), (4, 5, 3)) == (4, 5)
    assert shape(lambda r: MLP(1, rngs=r), (5,)) == shape(lambda r: MLP(1, rngs=r), (5, 1)) == (5,)
    assert shape(lambda r: ldp.MeanOf(MLP(1, rngs=r)), (5,)) == ()
    assert shape(lambda r: Mixture(2, 3, rngs=r), (7, 5, 2)) == (7,)
    assert shape(lambda r: CNN(rngs=r), (3, 1 + 2, 70)) == (3,)
    assert shape(lambda r: CNN(rngs=r), (3, 9, 9, 1)) == (3,)
    with pytest.raises(ValueError, match=r"expected shape \(..., 3\)"):
        shape(lambda r: MLP(3, rngs=r), (5, 2))


def test_the_mixture_statistic_does_not_overflow():
    net = Mixture(1, 2, (), prior=(1, 3), null_components=2, rngs=nnx.Rngs(0))
    thetas, x = np.array([0.0, -0.5, 0.5, 1.5]), np.linspace(-1, 3, 4000)
    net.networks.layers[0].kernel[...] = thetas[1:].reshape(3, 1, 1)
    net.networks.layers[0].bias[...] = -(thetas[1:, None] ** 2) / 2
    sums = thetas * x.sum() - 4000 * thetas**2 / 2
    exact = special.logsumexp(sums[2:], b=[0.25, 0.75]) - special.logsumexp(sums[:2], b=0.5)
    assert apply(net, x) == pytest.approx(exact / 4000, rel=1e-5)


def test_accelerators_read_the_cnns_weights_as_a_cpu_does(monkeypatch):
    net, images = CNN((2, 3, 4), rngs=nnx.Rngs(0)), np.random.default_rng(0).random((2, 12, 21))
    net.convolutions[0].bias[...] += jax.numpy.arange(3.0)
    monkeypatch.setattr(devices, "memory", lambda: None)
    on_cpu = jax.jit(lambda: net(images))()
    monkeypatch.setattr(devices, "memory", lambda: 2**30)
    np.testing.assert_allclose(jax.jit(lambda: net(images))(), on_cpu, rtol=1e-5)


def test_the_cnn_is_a_convolution():
    net, image = CNN((1, 1), rngs=nnx.Rngs(0)), np.random.default_rng(0).random((12, 20))
    patch, kernel = net.patches.kernel[...].reshape(4, 4), net.convolutions[0].kernel[...]
    cells = signal.correlate2d(image, patch, "valid")[::4, ::4]
    evidence = np.maximum(signal.correlate2d(cells, kernel.reshape(3, 3), "same"), 0).sum() / 16
    assert evidence > 0
    assert apply(net, image) == pytest.approx(float(evidence * net.readout.kernel[0, 0]), rel=1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda r: MLP(0, rngs=r),
        lambda r: MLP(1, (2.5,), rngs=r),
        lambda r: MLP(1, activation="sine", rngs=r),
        lambda r: Mixture(1, 2, prior=(1, 0), rngs=r),
        lambda r: Mixture(1, 1000, rngs=r),
        lambda r: CNN((4,), rngs=r),
    ],
)
def test_bad_architectures(build):
    with pytest.raises(ValueError, match=r"must|at most"):
        build(nnx.Rngs(0))
