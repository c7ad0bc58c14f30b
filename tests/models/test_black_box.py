import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats
from sklearn.linear_model import LogisticRegression

import ldpjax as ldp
from ldpjax.detectors import scores
from ldpjax.models import IID, Normal, Simulator

ROWS = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture(scope="module")
def classifier():
    return LogisticRegression().fit(ROWS, ROWS.sum(1) > 0)


def test_nested_maps_make_one_call_and_no_derivative():
    batches = []

    def median(x):
        batches.append(x.shape)
        return np.median(x, axis=1)

    box, x = ldp.black_box(median), ROWS.reshape(10, 20, 3).astype(np.float32)
    mapped = jax.jit(jax.vmap(jax.vmap(box))).lower(x).compile()
    batches.clear()
    assert np.array_equal(mapped(x), np.median(x, axis=2))
    assert batches == [(200, 3)]
    assert jax.jit(jax.grad(lambda row: box(row) + row[0]))(x[0, 0]).tolist() == [1, 0, 0]


def test_scores_keep_float64_and_each_box_is_its_own(classifier):
    assert np.array_equal(
        scores(ldp.black_box(classifier), ROWS), classifier.decision_function(ROWS)
    )
    near_one = ldp.black_box(lambda x: 1 - 1e-12 * x[:, 0] ** 2)
    assert np.array_equal(scores(near_one, ROWS), 1 - 1e-12 * ROWS[:, 0] ** 2)
    for slope in (1, -5):
        box = ldp.black_box(lambda x, slope=slope: slope * x[:, 0])
        found = scores(lambda row, box=box: box(row), ROWS)
        assert found == pytest.approx(slope * ROWS[:, 0], rel=1e-6)


def test_rows_that_are_not_finite_never_reach_the_code(classifier):
    box = pickle.loads(pickle.dumps(ldp.black_box(classifier)))
    found = jax.vmap(box)(jnp.array([[0, 0, jnp.nan], [0, 0, 0]]))
    assert np.isnan(found[0]) and found[1] == pytest.approx(classifier.intercept_[0])


def test_a_simulator_and_a_score_of_a_mean(classifier):
    walk = Simulator(ldp.black_box(lambda z: np.cumsum(z, axis=1)), 3)
    w, bias = classifier.coef_[0], classifier.intercept_[0]
    threshold = bias + 2 * np.linalg.norm(np.cumsum(w[::-1])) / 4**0.5
    statistic = ldp.MeanOf(ldp.black_box(classifier))
    found = ldp.monte_carlo_tail(
        jax.random.key(0), statistic, IID(walk, 4), threshold, trials=40_000
    )
    # 910 events, so the log has a standard error of 0.033.
    assert found.log_p == pytest.approx(stats.norm.logsf(2), abs=0.15)


def test_n_is_passed_only_to_code_that_requires_it():
    x = jnp.arange(4.0)
    assert ldp.black_box(lambda x, n: x[:, :n].sum(1))(x, 3) == 3
    assert ldp.black_box(lambda x, axis=1: x.sum(axis))(x, 3) == 6


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x[:, 0] - x[:, 0].mean(), "own row alone"),
        (lambda x: np.random.default_rng().normal(size=len(x)), "own row alone"),
        (lambda x: x.sum(), "along a first axis"),
        (lambda x: x[:, :2], "Choose one column"),
        (lambda x: x[:, 7], "IndexError"),
        (LogisticRegression(), "cannot tell"),
    ],
)
def test_bad_boxes(fn, message):
    with pytest.raises(ValueError, match=message):
        scores(ldp.black_box(fn), ROWS)


def test_unwrapped_code_is_told_of_black_box(classifier):
    key = jax.random.key(0)
    for fn in (classifier, classifier.decision_function, np.median):
        for use in (
            lambda fn: ldp.characterize(fn, ROWS),
            lambda fn: ldp.train(key, fn, ROWS, ROWS),
            lambda fn: ldp.tilted_tail(key, fn, Normal(0, 1, 3), 1.0),
            lambda fn: Simulator(fn, 3).sample(key),
        ):
            with pytest.raises(ValueError, match="black_box"):
                use(fn)


class Recurrent(nnx.Module):
    def __init__(self):
        self.rnn = nnx.RNN(
            nnx.GRUCell(
                1,
                1,
                rngs=nnx.Rngs(0),
                kernel_init=nnx.initializers.ones,
                recurrent_kernel_init=nnx.initializers.zeros,
            )
        )

    def __call__(self, x):
        return self.rnn(x)[..., -1, 0]


def test_a_recurrent_module_passed_or_held():
    net, x = Recurrent(), ROWS[..., None]
    state = np.zeros(len(ROWS))
    for step in ROWS.T:
        keep = 1 / (1 + np.exp(-step))
        state = (1 - keep) * np.tanh(step) + keep * state

    class Holder:
        def __init__(self):
            self.parts = {"nets": [net]}

        def __call__(self, x):
            return self.parts["nets"][0](x)

    for detector in (net, lambda row: net(row), Holder()):
        assert scores(detector, x) == pytest.approx(state, abs=1e-5)
        pure = ldp.models.pure(detector, x[0])
        assert jax.eval_shape(jax.vmap(pure), x).shape == (200,)
    assert net.rnn.rngs.count[...] == 0
