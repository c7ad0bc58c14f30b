import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from jax.tree_util import Partial
from scipy import stats

import ldpjax as ldp
from ldpjax.detectors import CNN, MLP, Mixture, conditioning, loop, scores
from ldpjax.models import Laplace, Normal

KEY = jax.random.key(0)
GRID = np.linspace(-1.0, 2.0, 7)


def mlp(rngs):
    return MLP(1, rngs=rngs)


def normal_classes(m0=1000, m1=1000):
    """The LLR is x − ½."""
    rng = np.random.default_rng(0)
    return rng.normal(0, 1, m0), rng.normal(1, 1, m1)


def test_laplace_efficiency_over_seeds_and_sizes():
    h0, h1 = Laplace(0, 1), Laplace(1, 1)
    fits = ldp.train_many(KEY, mlp, h0, h1, seeds=7, sizes=(1000, 10_000))
    results = [ldp.efficiency(fit.detector, h0, h1) for fit in fits]
    assert results[0].best_chernoff == pytest.approx(0.5 - np.log(1.5), rel=1e-4)
    shares = np.reshape([result.chernoff for result in results], (2, 7))
    assert np.all(np.median(shares, axis=1) >= [0.98, 0.995])
    assert shares.max() < 1
    assert len(np.unique(shares)) == 14


def test_unscaled_unbalanced_data_give_the_llr_and_leave_the_network_alone():
    # Quantiles have no sampling noise. Ignoring the imbalance would shift the logit by 3.5.
    x0, x1 = (stats.norm.ppf((np.arange(m) + 0.5) / m, mean) for m, mean in [(20_000, 0), (600, 1)])
    net = mlp(nnx.Rngs(0))
    before = net(GRID)
    for shift, scale in [(0, 1), (3e6, 1e5), (1e-6, 1e-7)]:
        fit = ldp.train(KEY, net, shift + scale * x0, shift + scale * x1)
        np.testing.assert_allclose(fit.detector(shift + scale * GRID), GRID - 0.5, atol=0.2)
    np.testing.assert_array_equal(net(GRID), before)
    again = ldp.train(KEY, fit.detector, 1e-6 + 2e-7 * x0, 1e-6 + 2e-7 * x1, steps=1)
    assert again.detector.standardize.scale[...] == fit.detector.standardize.scale[...]


def test_stein_training_beats_cross_entropy_on_a_linear_detector():
    rng, variance = np.random.default_rng(0), np.array([4, 0.25])
    x0, x1 = (
        rng.normal(0, variance[::-1] ** 0.5, (5000, 2)),
        rng.normal(1, variance**0.5, (5000, 2)),
    )

    def stein(objective):
        fit = ldp.train(KEY, MLP(2, hidden=(), rngs=nnx.Rngs(0)), x0, x1, objective)
        w = np.asarray(fit.detector(np.eye(2)) - fit.detector(np.zeros(2)))
        return w.sum() ** 2 / (2 * w**2 @ variance)

    assert stein("stein") > max(0.97 * 2.125, 4 * stein("cross_entropy"))


def test_overfitting_stops_early_and_keeps_earlier_weights():
    x0, x1 = np.random.default_rng(0).normal(size=(2, 100, 30))
    history = ldp.train(KEY, MLP(30, rngs=nnx.Rngs(0)), x0, x1, weight_decay=0).history
    assert history.step[-1] < 1000
    assert history.loss[-1] < 0.1
    assert history.validation_loss.sel(step=history.kept_step) < 1 < history.validation_loss[-1]


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match=r"diverged.*rose"):
        ldp.train(KEY, mlp(nnx.Rngs(0)), *normal_classes(20_000, 600), learning_rate=1e4)
    with pytest.raises(ValueError, match=r"diverged.*not finite"):
        ldp.train(KEY, mlp(nnx.Rngs(0)), *normal_classes(20_000, 600), learning_rate=1e38)
    with pytest.raises(ValueError, match=r"diverged.*rose"):  # Never far off, yet never better.
        ldp.train(KEY, mlp(nnx.Rngs(0)), *normal_classes(2000, 2000), learning_rate=3.0)


def test_a_module_with_dropout_and_batch_statistics(own, capsys, caplog):
    net = own()
    fit = ldp.train(KEY, net, Normal(100, 5), Normal(105, 5), progress=True)
    np.testing.assert_allclose(fit.detector(100 + 5 * GRID[:, None])[:, 0], GRID - 0.5, atol=0.15)
    assert fit.detector.drop.rngs.count[...] >= 1000
    assert (net.drop.deterministic, net.drop.rngs.count[...]) == (False, 0)
    assert not capsys.readouterr().out
    with jax.log_compiles():  # The result is in evaluation mode, and is still the same program.
        ldp.train(KEY, fit.detector, Normal(100, 5), Normal(105, 5), steps=1)
    assert "Compiling jit(advance)" not in caplog.text


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_module_that_does_not_scale_its_features(norm_first):
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(1, 1, rngs=rngs), nnx.BatchNorm(1, rngs=rngs)
    net = nnx.Sequential(*layers[:: -1 if norm_first else 1], nnx.Linear(1, 1, rngs=rngs))
    x0, x1 = normal_classes(4000, 4000)
    for shift, scale in [(1e4, 1), (0, 1e6), (0, 1e-6)]:
        data, grid = (shift + scale * x0, shift + scale * x1), shift + scale * GRID[:, None]
        fit = ldp.train(KEY, net, *data).detector
        assert type(fit) is nnx.Sequential
        np.testing.assert_allclose(fit(grid)[:, 0], GRID - 0.5, atol=0.2)
        again = ldp.train(KEY, fit, *data, steps=1, learning_rate=1e-9).detector
        np.testing.assert_allclose(again(grid), fit(grid), atol=0.05)


def test_batch_statistics_are_those_of_the_kept_weights():
    rngs = nnx.Rngs(0)
    first, norm = nnx.Linear(1, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
    net = nnx.Sequential(first, norm, nnx.relu, nnx.Linear(8, 1, rngs=rngs))
    x = normal_classes(2000, 2000)
    fit = ldp.train(KEY, net, *x)
    first, norm = fit.detector.layers[:2]
    inputs = first(np.concatenate(x)[:, None])
    np.testing.assert_allclose(norm.var[...], inputs.var(0), rtol=0.1)
    np.testing.assert_allclose(scores(fit.detector, GRID), GRID - 0.5, atol=0.3)
    assert norm.momentum == 0.99


def test_units_are_absorbed_only_by_the_one_layer_that_reads_the_features():
    class Net(nnx.Module):
        def __init__(self, prepare, skip=0):
            self.prepare, self.skip, self.weight = prepare, skip, nnx.Param(jnp.zeros(1))
            self.layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return self.layer(self.prepare(x)) + self.skip * self.weight[...] * x

    samples = [1e6 * x[:, None] for x in normal_classes()]
    assert conditioning.find_entry(Net(jnp.asarray), samples).path == ("layer",)
    for net in (Net(lambda x: x / 1e6), Net(lambda x: x.clip(-99, 99)), Net(jnp.asarray, skip=1)):
        assert conditioning.find_entry(net, samples) is None


def test_linen_apply_with_an_own_objective_and_optimizer():
    variables = {"params": {"kernel": jnp.zeros((1, 1)), "bias": jnp.zeros(1)}}
    fit = ldp.train(
        KEY,
        Partial(linen.Dense(1).apply, variables),
        *normal_classes(),
        objective=lambda s0, s1: jnp.mean((s0 + 1) ** 2) + jnp.mean((s1 - 1) ** 2),
        optimizer=optax.sgd(0.02),
    )
    np.testing.assert_allclose(scores(fit.detector, GRID), 0.4 * (GRID - 0.5), atol=0.05)


@pytest.mark.parametrize("objective", ["cross_entropy", "multiclass"])
def test_a_mixture_learns_each_llr_and_its_prior(objective):
    rng, means = np.random.default_rng(0), np.array([0, -0.5, 0.5, 1.5])
    x = [rng.normal(mean, 1, m) for mean, m in zip(means, (16000, 12000, 9000, 13500), strict=True)]
    net = Mixture(1, 2, hidden=(), null_components=2, null_prior=(1, 3), rngs=nnx.Rngs(0))
    fit = ldp.train(KEY, net, x[:2], x[2:], objective).detector
    np.testing.assert_allclose(fit.scores(GRID), GRID[:, None] * means - means**2 / 2, atol=0.1)
    np.testing.assert_allclose(np.exp(fit.log_prior[...]), [0.4, 0.6], rtol=1e-5)
    np.testing.assert_allclose(np.exp(fit.null_log_prior[...]), [0.25, 0.75], rtol=1e-5)


def test_the_cnn_logit_grows_with_the_target():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 16, (2000, 2, 1, 1))
    offsets = np.indices((24, 24)) - corners
    masks = ((offsets >= 0) & (offsets < 8)).all(1)
    x0, x1 = rng.random((2, 2000, 24, 24)) < [0.1 + 0 * masks, np.where(masks, 0.5, 0.1)]
    fit = ldp.train(KEY, CNN(rngs=nnx.Rngs(0)), x0, x1, steps=300)
    assert fit.history.validation_loss.min() < 0.1
    discs = np.stack([ldp.models.disc((62, 65), n) for n in (400, 800, 1600)])
    images = rng.random((20, *discs.shape)) < np.where(discs, 0.5, 0.1)
    low, middle, high = scores(fit.detector, images.reshape(60, 62, 65)).reshape(20, 3).mean(0)
    assert (high - middle) / (middle - low) == pytest.approx(2, rel=0.2)
    assert low > 10


def test_a_round_lowers_for_accelerators(monkeypatch):
    def export(*args):
        exported = jax.export.export(
            jax.jit(lambda: advance(*args)[1]), platforms=("cuda", "tpu")
        )()
        raise StopIteration(exported)

    advance = loop.advance
    monkeypatch.setattr(loop, "advance", export)
    with pytest.raises(StopIteration) as stop:
        ldp.train(KEY, mlp(nnx.Rngs(0)), *normal_classes(20_000, 600))
    assert stop.value.value.platforms == ("cuda", "tpu")
    assert "callback" not in stop.value.value.mlir_module()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": np.array([0.0, np.nan, 1.0])}, "row 1 holds nan"),
        ({"x0": np.array([0.0, 1e300])}, "fit in float32"),
        ({"x0": 1e9 + np.arange(100.0)}, "cannot hold the variation"),
        ({"x0": np.zeros(0)}, "one observation in each row"),
        ({"x0": np.zeros(1)}, "cannot train on 1"),
        ({"x0": ["a", "b"]}, "real numbers"),
        ({"x0": np.zeros((9, 2))}, "same shape"),
        ({"x0": np.zeros((9, 2)), "x1": np.ones((9, 2))}, "expects rows of shape"),
        ({"objective": "hinge"}, "objective must be one of"),
        ({"objective": lambda s0, s1: s0 - s1}, "one number"),
        ({"detector": jnp.sum}, "no weights"),
        ({"steps": 0}, "steps must be"),
        ({"validation": 1.0}, "validation is a share"),
    ],
)
def test_bad_input(change, message):
    x0, x1 = normal_classes()
    with pytest.raises(ValueError, match=message):
        ldp.train(KEY, **{"detector": mlp(nnx.Rngs(0)), "x0": x0, "x1": x1} | change)


def test_overfitting_before_the_first_check_still_gives_a_trained_detector():
    # One round is long enough to memorize these rows, and then every check is worse than the start.
    x = np.random.default_rng(4).normal([[[0.0]], [[0.12]]], size=(2, 2100, 200))
    fit = ldp.train(KEY, MLP(200, rngs=nnx.Rngs(0)), *x[:, :100])
    s0, s1 = (scores(fit.detector, rows[100:]) for rows in x)
    assert fit.history.kept_step > 0
    assert (s1.mean() - s0.mean()) / s0.std() > 0.5


def test_training_is_taken_with_what_it_now_reads():
    settings = {"sign": 1.0, "rate": 0.1}

    class Gain(nnx.Module):
        def __init__(self):
            self.w = nnx.Param(jnp.zeros(()))

        def __call__(self, x):
            return settings["sign"] * self.w[...] * x.sum(-1)

    def weight(optimizer=optax.sgd(lambda _: settings["rate"])):  # noqa: B008
        h0, h1 = ldp.models.Normal(-1, 1), ldp.models.Normal(1, 1)
        fit = ldp.train(jax.random.key(0), Gain(), h0, h1, steps=40, optimizer=optimizer)
        return float(fit.detector.w[...])

    first = weight()
    settings["sign"] = -1.0
    assert first > 0.5
    assert weight() == pytest.approx(-first)
    settings["rate"] = 0.0
    assert weight() == 0


def test_an_optimizer_with_a_line_search_finds_the_llr(caplog):
    x = np.random.default_rng(0).normal(size=(20_000, 1))
    options = {"optimizer": optax.lbfgs(), "batch_size": 4096, "steps": 60}
    with jax.log_compiles():
        fit = ldp.train(KEY, MLP(1, (), rngs=nnx.Rngs(0)), x, x + 1, **options)
    assert caplog.text.count("Compiling jit(advance)") == 1
    np.testing.assert_allclose(fit.detector(np.array([-0.5, 1.5])), [-1, 1], atol=0.1)


def test_float8_weights_score_and_save_but_are_not_trained(tmp_path):
    weights, x = jnp.array([1.5, -2], jnp.float8_e4m3fn), np.eye(2)
    net = Partial(lambda w, row: row @ w.astype(row.dtype), weights)
    ldp.save(net, tmp_path / "net.safetensors")
    loaded = ldp.load(tmp_path / "net.safetensors", like=net)
    assert loaded.args[0].dtype == weights.dtype
    np.testing.assert_array_equal(ldp.detectors.scores(loaded, x), [1.5, -2])
    with pytest.raises(ValueError, match="float8_e4m3fn weights"):
        ldp.train(KEY, net, x, x + 1)


def test_weighted_complex_rows():
    """Weights of exp(2 Im x) turn CN(0, 1) into CN(i, 1), whose LLR is 2 Im x − 1."""
    key, net = jax.random.key(0), ldp.detectors.MLP(2, hidden=(), rngs=nnx.Rngs(0))
    x0, x1 = np.random.default_rng(0).normal(0, 0.5**0.5, (2, 50_000, 2)) @ [1, 1j]
    detector = ldp.train(key, net, x0, x1, weights1=np.exp(2 * x1.imag)).detector
    assert ldp.detectors.scores(detector, [0, 1, 1j]) == pytest.approx([-1, -1, 1], abs=0.15)
    for weights, message in [(np.ones(3), "have shape"), (x1.real, "not negative")]:
        with pytest.raises(ValueError, match=message):
            ldp.train(key, net, x0, x1, weights1=weights)
    with pytest.raises(ValueError, match="in_features=4"):
        ldp.train(key, net, x0.reshape(-1, 2), x1.reshape(-1, 2))
