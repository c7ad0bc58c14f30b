"""A snapshot answers for functions as they stood, or refuses."""

import functools
import pickle
import types

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.stats import norm

import ldpjax as ldp
from ldpjax.models import IID, Normal
from ldpjax.models.snapshot import Snapshot

# Code that defines f, with f(1) = 2, and code that changes f.
COPIED = {
    "global": ("g = 2\ndef f(x): return g * x", "g = 5"),
    "helper": ("g = 2\ndef h(x): return g * x\ndef f(x): return [h(y) for y in [x]][0]", "g = 5"),
    "array": ("g = np.array([2])\ndef f(x): return g[0] * x", "g *= 5"),
    "dict": ("g = {'a': [2]}\ndef f(x, g=g): return g['a'][0] * x", "g['a'][0] = 5"),
    "closure": ("f = (lambda g: lambda x: g * x)(2)", "f.__closure__[0].cell_contents = 5"),
    "partial": ("g = [2]\nf = functools.partial(lambda g, x: g[0] * x, g)", "g[0] = 5"),
    "method": ("class S:\n  def f(s, x): return s.g * x\ns = S()\ns.g = 2\nf = s.f", "s.g = 5"),
    "mean": ("g = 2\nm = ldp.MeanOf(lambda x: g * x)\nf = lambda x: m(np.ones(3))", "g = 5"),
    "network": (
        "net = nnx.Linear(1, 1, kernel_init=nnx.initializers.constant(2), rngs=nnx.Rngs(0))\n"
        "def f(x): return net(np.ones(1))[0]",
        "net.kernel[...] *= 5",
    ),
}
WATCHED = {
    "class": ("class S: g = 2\ndef f(x): return S.g * x", "S.g = 5"),
    "jit": ("g = 2\nf = jax.jit(lambda x: g * x)", "g = 5"),
}


def defined(text):
    module = types.ModuleType("study")
    vars(module).update(np=np, jax=jax, nnx=nnx, ldp=ldp, functools=functools)
    exec(text, vars(module))
    return vars(module)


@pytest.mark.parametrize("kind", COPIED)
def test_a_later_change_does_not_reach_the_copy(kind):
    scope = defined(COPIED[kind][0])
    snapshot = Snapshot(scope["f"])
    exec(COPIED[kind][1], scope)
    assert scope["f"](1) != 2
    for each in (snapshot, pickle.loads(pickle.dumps(snapshot))):
        with each.unchanged():
            assert each.functions[0](1) == 2


@pytest.mark.parametrize("kind", WATCHED)
def test_a_change_to_what_cannot_be_copied_is_refused(kind):
    scope = defined(WATCHED[kind][0])
    snapshot = Snapshot(scope["f"])
    exec(WATCHED[kind][1], scope)
    with pytest.raises(ValueError, match="has changed since"), snapshot.unchanged():
        pass


def test_a_function_may_keep_a_log():
    snapshot = Snapshot(defined("class S: log = []\ndef f(x): S.log.append(x)")["f"])
    for x in range(3):
        with snapshot.unchanged():
            snapshot.functions[0](x)


def test_an_analysis_keeps_the_weights_and_the_models_that_it_was_given():
    gain, shift = np.ones(1), 0.0
    analysis = ldp.analyze_model(
        jax.random.key(0),
        lambda x, n: (gain * x).mean(),
        lambda n: IID(Normal(shift, 1), n),
        lambda n: IID(Normal(shift + 1, 1), n),
    )
    gain *= 3
    shift = 1.0
    assert float(analysis.false_alarm(4, 2.0).log_p) == pytest.approx(norm.logsf(4), abs=0.5)


def test_a_callback_may_count_its_calls_but_not_change_its_weights():
    class Detector:
        calls, gain = 0, 1.0

    def score(x):
        Detector.calls += 1
        return (Detector.gain * x.mean(-1)).astype(x.dtype)

    def statistic(x, n):
        shape = jax.ShapeDtypeStruct((), x.dtype)
        return jax.pure_callback(score, shape, x, vmap_method="expand_dims")

    models = [lambda n, shift=shift: IID(Normal(shift, 1), n) for shift in (0.0, 1.0)]
    analysis = ldp.analyze_model(jax.random.key(0), statistic, *models)
    for threshold in (0.25, 0.5):
        found = float(analysis.false_alarm(4, threshold).log_p)
        assert found == pytest.approx(norm.logsf(2 * threshold), abs=0.3)
    Detector.gain = 2.0
    with pytest.raises(ValueError, match=r"Detector\.gain has changed since"):
        analysis.false_alarm(9, 0.5)
