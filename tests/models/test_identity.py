"""One function is never taken for another, and the same one is compiled once."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.experimental import io_callback

import ldpjax as ldp
from ldpjax.models import pure

X = np.float32(2.0)
GAIN = 1.0
apply = jax.jit(lambda f, x: f(x))
slope_of = jax.jit(lambda f, x: jax.grad(f)(x))

NESTINGS = {
    "bare": lambda f: f,
    "jit": jax.jit,
    "remat": jax.checkpoint,
    "cond": lambda f: lambda x: jax.lax.cond(x > 0, f, jnp.negative, x),
    "scan": lambda f: lambda x: jax.lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
}


@dataclasses.dataclass(frozen=True)
class Scale:
    """All of these are equal, and print alike."""

    gain: float = dataclasses.field(compare=False, repr=False)

    def __call__(self, x):
        return np.float32(self.gain) * x


def with_callback(host):
    return lambda x: jax.pure_callback(host, x, x, vmap_method="expand_dims")


def with_jvp(slope):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, ts: (f(*xs), slope * ts[0]))
    return f


def with_vjp(slope):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (slope * g,))
    return f


def with_residual(slope):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, slope), _times)
    return f


def _times(saved, g):
    return (saved * g,)


def with_table(slope):
    return with_jvp_of(lambda x: jnp.asarray(np.full(2000, slope, np.float32)).mean())


def with_jvp_of(derivative):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, ts: (f(*xs), derivative(*xs) * ts[0]))
    return f


def with_host_slope(slope):
    return with_jvp_of(lambda x: with_callback(Scale(slope))(jnp.ones_like(x)))


@pytest.mark.parametrize("nest", NESTINGS)
def test_callbacks_give_their_own_values(nest):
    for gain in (1.0, -5.0):
        for host in (Scale(gain), Scale(gain).__call__, lambda x, g=gain: np.float32(g) * x):
            assert apply(pure(NESTINGS[nest](with_callback(host)), X), X) == 2 * gain


def test_callback_detectors_are_scored_in_turn():
    x = np.arange(3, dtype=np.float32)
    for gain in (1.0, -5.0):
        found = ldp.detectors.scores(with_callback(Scale(gain)), x)
        np.testing.assert_array_equal(found, gain * x)
        assert apply(pure(lambda x, g=gain: io_callback(Scale(g), x, x), X), X) == 2 * gain


@pytest.mark.parametrize("nest", NESTINGS)
@pytest.mark.parametrize("make", [with_jvp, with_vjp, with_residual, with_table, with_host_slope])
def test_derivative_rules_give_their_own_slopes(make, nest):
    for slope in (1.0, 9.0):
        assert slope_of(pure(NESTINGS[nest](make(slope)), X), X) == pytest.approx(slope)


def test_rules_that_differ_in_the_second_derivative():
    curvature = jax.jit(lambda f, x: jax.grad(jax.grad(f))(x))
    for slope in (1.0, 9.0):
        assert curvature(pure(with_jvp_of(with_jvp(slope)), X), X) == slope


def test_a_rule_that_reads_a_variable():
    settings = {}
    forward, backward = with_jvp_of(lambda x: settings["slope"]), jax.custom_vjp(lambda x: x)
    backward.defvjp(lambda x: (x, None), lambda _, g: (settings["slope"] * g,))
    for settings["slope"] in (1.0, 9.0):
        assert slope_of(pure(forward, X), X) == slope_of(pure(backward, X), X) == settings["slope"]


def test_a_rule_that_cannot_be_traced_is_not_needed_for_a_value():
    assert apply(pure(with_jvp_of(lambda x: 1 / 0), X), X) == 2


def test_batching_rules_give_their_own_values():
    mapped = jax.jit(lambda f, x: jax.vmap(f)(x))
    for gain in (1.0, 9.0):
        f = jax.custom_batching.custom_vmap(lambda x: x)
        f.def_vmap(jax.tree_util.Partial(lambda g, n, batched, x: (g * x, True), gain))
        assert mapped(pure(f, X), jnp.ones(1)) == gain


@pytest.mark.parametrize(
    "activation",
    [
        jax.nn.relu,
        jax.nn.softplus,
        jax.nn.gelu,
        jax.scipy.special.log_ndtr,
        lambda x: jnp.linalg.solve(jnp.eye(2), jnp.stack([x, x])).sum(),
        lambda x: jax.random.normal(jax.random.key(0)) * x,
        with_jvp(3.0),
        with_vjp(3.0),
        with_callback(np.sin),
    ],
)
@pytest.mark.parametrize("nest", NESTINGS)
def test_new_weights_give_the_same_program(activation, nest):
    def structure(w):
        return jax.tree.structure(pure(lambda x: NESTINGS[nest](activation)(x * w.sum()), X))

    assert structure(jnp.ones(2)) == structure(jnp.zeros(2))


class Net(nnx.Module):
    def __init__(self, activation, settings, w=1.0):
        self.activation, self.settings = activation, settings
        self.w = nnx.Param(jnp.asarray(w))

    def __call__(self, x):
        return GAIN * self.settings.gain * self.activation(self.w[...] * x)


class Settings:
    gain = 1.0


@pytest.mark.parametrize("examples", [(), (X,)], ids=["bare", "example"])
def test_a_module_is_taken_with_what_it_now_reads(examples, monkeypatch):
    held, settings = types.SimpleNamespace(gain=1.0), Settings()
    net = Net(lambda x: held.gain * jax.nn.relu(x), settings)
    other = Net(net.activation, settings, w=5.0)
    assert jax.tree.structure(pure(net, *examples)) == jax.tree.structure(pure(other, *examples))
    assert apply(pure(net, *examples), X) == 2
    held.gain = 3.0
    assert apply(pure(net, *examples), X) == 6
    settings.gain = 5.0
    assert apply(pure(net, *examples), X) == 30
    monkeypatch.setitem(globals(), "GAIN", 7.0)
    assert apply(pure(net, *examples), X) == 210


@pytest.mark.parametrize("kind", [float, np.array])
def test_a_formula_with_args_is_taken_with_what_it_now_reads(kind):
    settings = {}

    def normal(t, mean):
        return mean * t + settings["variance"] * t**2 / 2

    lmgfs = []
    for variance in (1.0, 9.0):
        settings["variance"] = kind(variance)
        lmgfs.append(ldp.analytic_lmgf(normal, args=(0.5,)))
    assert [float(lmgf.variance) for lmgf in lmgfs] == [1, 9]


def test_a_formula_with_args_serves_in_either_precision():
    with jax.enable_x64(True):
        lmgf = ldp.analytic_lmgf(lambda t, mean: mean * t + t**2 / 2, args=(np.float64(0.5),))
    with jax.enable_x64(False):
        assert lmgf(2.0) == 3
