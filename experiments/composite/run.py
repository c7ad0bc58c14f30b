"""Train a mixture on N(0, 1) against N(θ, 1) for two θ, and measure it beside the exact LLR.

Tables have one row for each ``mean`` of the data. The mean 0 is H0, where the error is a false
alarm; at the others it is a miss. There are three operating ``point``s: a threshold that moves with
n to hold α, a fixed one at which every error vanishes, and a fixed high one.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from flax import nnx
from scipy import special, stats

import ldpjax as ldp
from experiments import study
from ldpjax.models import IID, Normal
from ldpjax.results import Side
from ldpjax.sampling.monte_carlo import counted

DETECTORS = ("LLR", "network")
POINTS = ("level", "fixed", "high")
_CHUNK = 500


@dataclasses.dataclass(frozen=True)
class Settings:
    """The paper's values are not used; these are ours.

    Attributes:
        draws: Draws of T that characterize each law, and also Monte Carlo trials.
        rows: Single observations that give the network's exponents.
        sampled: The n at which the network's errors are found by tilted sampling.
        lmgf_n: The n at which the LMGF of T is found from tilted chains.
        sizes: The n at which T is drawn.
        training: Training rows for each law.
        shifts: The values of θ.
        alpha: The false-alarm level of the moving threshold.
        thresholds: The LLR's fixed and high thresholds.
    """

    draws: int = 400_000
    rows: int = 200_000
    sampled: tuple[int, ...] = (16, 32, 48, 64)
    lmgf_n: int = 32
    sizes: tuple[int, ...] = (2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 64)
    training: int = 10_000
    shifts: tuple[float, ...] = (0.5, 1.0)
    alpha: float = 0.05
    thresholds: tuple[float, float] = (0.0, 0.5)

    @property
    def laws(self) -> dict[float, Side]:
        """Each mean of the data, and the tail of T that is an error under it."""
        return {0.0: "upper"} | dict.fromkeys(self.shifts, "lower")


FULL = Settings()
QUICK = Settings(draws=40_000, rows=30_000, sampled=(32,))


def _rows(rngs: nnx.Rngs, s: Settings, count: int) -> tuple[Any, list[Any]]:
    null, *others = (Normal(mean, 1.0).sample(rngs(), (count,)) for mean in s.laws)
    return null, others


@functools.partial(jax.jit, static_argnums=3)
def _statistics(key: jax.Array, mixture: Any, law: Normal, s: Settings) -> jax.Array:
    """Draws of T, of shape (detector, n, draws). Running sums let one pass serve every n."""
    n, best = np.array(s.sizes), ldp.ShiftMixture(s.shifts)

    def chunk(key: jax.Array) -> jax.Array:
        x = law.sample(key, (_CHUNK, n.max()))
        sums = jnp.cumsum(mixture.scores(x)[..., 1:], axis=1)[:, n - 1]
        learned = jax.nn.logsumexp(sums + mixture.log_prior[...], axis=-1) / n
        return jnp.stack([jnp.stack([best(x[:, :size]) for size in n]), learned.T])

    chunks = jax.lax.map(chunk, jax.random.split(key, s.draws // _CHUNK))
    return jnp.moveaxis(chunks, 0, 2).reshape(len(DETECTORS), len(n), -1)


def _scores(s: Settings, mixture: Any) -> xr.Dataset:
    x = np.linspace(-5, 6, 221)
    ratios = [ldp.llr(Normal(0.0, 1.0), Normal(shift, 1.0))(x) for shift in s.shifts]
    values = np.array([ratios, mixture.scores(x)[:, 1:].T], float)
    coords = {"detector": list(DETECTORS), "mean": list(s.shifts), "x": x}
    return xr.Dataset({"score": (tuple(coords), values)}, coords)


def _rates(rngs: nnx.Rngs, s: Settings, mixture: Any) -> xr.Dataset:
    """The exponents of the network, of the LLR, and of the one θ that (33) keeps."""
    at, best = np.linspace(-0.2, 0.6, 33), ldp.ShiftMixture(s.shifts)
    found = ldp.characterize_mixture(mixture, *_rows(rngs, s, s.rows), at)
    variables: dict[str, Any] = {
        f"network_{part}": np.vstack([found[f"{error}_{part}"] for error in study.ERRORS])
        for part in ("exponent", "lower", "upper")
    }
    variables["exact"] = [best.exponent(at, *law) for law in s.laws.items()]
    variables["single"] = [
        ldp.ShiftMixture(mean or min(s.shifts)).exponent(at, mean, side)
        for mean, side in s.laws.items()
    ]
    return xr.Dataset(
        {name: (("mean", "threshold"), np.array(values)) for name, values in variables.items()},
        {"mean": list(s.laws), "threshold": at},
        {"dominant": int(found.dominant.all())},
    )


def _matched(s: Settings, rates: xr.Dataset) -> np.ndarray:
    """The network's thresholds that have the false-alarm exponents of the LLR's."""
    null = rates.network_exponent.sel(mean=0)
    null = null[null > 0]
    wanted = ldp.ShiftMixture(s.shifts).exponent(s.thresholds, 0.0)
    return np.interp(np.sqrt(wanted), np.sqrt(null), null.threshold)


def _errors(s: Settings, fitted: np.ndarray, held: np.ndarray, fixed: Any) -> xr.Dataset:
    """Errors predicted from one array of T, (mean, n, draws), and counted on another."""
    null, *others = (dict(zip(s.sizes, draws, strict=True)) for draws in fitted)
    analyses = [ldp.analyze_statistics(null, draws) for draws in others]
    n, dims = np.array(s.sizes)[:, None], ("mean", "n", "point")
    moving = analyses[0].threshold(n, s.alpha, None, "gaussian")
    at = np.hstack([moving, np.tile(fixed, (len(n), 1))])
    variables = {"threshold": (dims[1:], at)}
    tails = [analyses[0].false_alarm, *(a.miss for a in analyses)]
    for name, method in (("default", "auto"), ("direct", "bahadur_rao_q")):
        found = ldp.Estimate.stack([tail(n, at, method) for tail in tails])
        variables |= study.columns(name, found, dims)
    reached = (held[:, :, None] >= at[..., None]).sum(-1)
    events = np.concatenate([reached[:1], s.draws - reached[1:]])
    variables |= study.columns("counted", counted(events, 0, s.draws), dims)
    coords = {"mean": list(s.laws), "n": n[:, 0], "point": list(POINTS)}
    return xr.Dataset(variables, coords, {"trials": s.draws, "alpha": s.alpha})


def _shapes(s: Settings, draws: np.ndarray) -> xr.Dataset:
    """Histograms and moments of draws (mean, n, draws), and their distance from a normal law."""
    edges, rows = np.linspace(-1, 1.8, 225), draws.reshape(-1, s.draws).astype(float)
    counts = np.array([np.histogram(row, edges)[0] for row in rows])
    distances = [
        stats.ks_1samp(stats.zscore(row[:40_000]), stats.norm.cdf, method="asymp")[0]
        for row in rows
    ]
    scalars = {"center": rows.mean(1), "spread": rows.std(1), "distance": distances}
    variables = {k: (("mean", "n"), np.reshape(v, draws.shape[:2])) for k, v in scalars.items()}
    density = counts.reshape(*draws.shape[:2], -1) / (s.draws * np.diff(edges))
    coords = {"mean": list(s.laws), "n": list(s.sizes), "value": (edges[1:] + edges[:-1]) / 2}
    return xr.Dataset(variables | {"density": (tuple(coords), density)}, coords)


def _tilted(rngs: nnx.Rngs, s: Settings, mixture: Any, thresholds: xr.DataArray) -> xr.Dataset:
    def tails(n: int) -> ldp.Estimate:
        at = thresholds.sel(n=n).values
        found = [
            ldp.tilted_tail(rngs(), mixture, IID(Normal(mean, 1.0), n), at, side)
            for mean, side in s.laws.items()
        ]
        return ldp.Estimate.stack(found)

    coords = {"n": list(s.sampled), "mean": list(s.laws), "point": list(POINTS)}
    found = ldp.Estimate.stack([tails(n) for n in s.sampled])
    return xr.Dataset(study.columns("tilted", found, tuple(coords)), coords)


def _exact_lmgf(s: Settings, mean: float, tilts: np.ndarray) -> np.ndarray:
    """φₙ of the LLR, which depends on the data only through their mean: one normal integral."""
    n, shifts = s.lmgf_n, np.array(s.shifts)
    z, step = np.linspace(-20, 20, 4001, retstep=True)
    sums = (n * mean + n**0.5 * z[:, None]) * shifts - n * shifts**2 / 2
    log_ratio = special.logsumexp(sums, axis=1, b=1 / len(shifts))
    return special.logsumexp(tilts[:, None] * log_ratio + stats.norm.logpdf(z), 1, step) / n


def _lmgfs(rngs: nnx.Rngs, s: Settings, mixture: Any, thresholds: xr.DataArray) -> xr.Dataset:
    """The paper's route: φₙ from tilted chains (50 to 52), and from it errors by (28)."""
    n, tilts, rows = s.lmgf_n, np.arange(-5, 4) * 0.4, []
    for name, statistic in zip(DETECTORS, (ldp.ShiftMixture(s.shifts), mixture), strict=True):
        at = thresholds.sel(detector=name, n=n, point="fixed").values
        for mean, side in s.laws.items():
            lmgf = ldp.tilted_lmgf(rngs(), statistic, IID(Normal(mean, 1.0), n), n, tilts)
            rows.append(
                (lmgf(tilts), lmgf.stderr, ldp.log_tail(lmgf, at, n, side, "bahadur_rao_q"))
            )
    coords = {"detector": list(DETECTORS), "mean": list(s.laws), "tilt": tilts}
    value, stderr, log_p = (
        np.reshape(part, (len(DETECTORS), len(s.laws), -1)) for part in zip(*rows, strict=True)
    )
    variables = {
        "lmgf": (tuple(coords), value),
        "stderr": (tuple(coords), stderr),
        "log_p": (("detector", "mean"), log_p[..., 0]),
        "exact": (("mean", "tilt"), [_exact_lmgf(s, mean, tilts) for mean in s.laws]),
    }
    return xr.Dataset(variables, coords, {"n": n})


def _exact(s: Settings, n: Any, at: Any) -> np.ndarray:
    return np.array([ldp.ShiftMixture(s.shifts).log_tail(at, n, *law) for law in s.laws.items()])


def run(seed: int, s: Settings) -> study.Tables:
    rngs = nnx.Rngs(jax.random.key(seed))
    untrained = ldp.detectors.Mixture(1, len(s.shifts), rngs=rngs)
    mixture = ldp.train(rngs(), untrained, *_rows(rngs, s, s.training)).detector
    rates = _rates(rngs, s, mixture)
    fitted, held = (
        np.stack([_statistics(rngs(), mixture, Normal(mean, 1.0), s) for mean in s.laws], 1)
        for _ in range(2)
    )
    along, fixed = (
        xr.DataArray(list(DETECTORS), dims="detector"),
        (s.thresholds, _matched(s, rates)),
    )
    errors = xr.concat(map(functools.partial(_errors, s), fitted, held, fixed), along)
    best, learned = errors.threshold
    errors["exact_log_p"] = ("mean", "n", "point"), _exact(s, best.n.values[:, None], best.values)
    far = {"mean": list(s.laws), "n": 2 ** np.arange(1, 13), "point": list(POINTS[1:])}
    limits = {
        "exact_log_p": (tuple(far), _exact(s, far["n"][:, None], s.thresholds)),
        "threshold": ("point", list(s.thresholds)),
    }
    return {
        "scores": _scores(s, mixture),
        "rates": rates,
        "errors": errors,
        "tilted": _tilted(rngs, s, mixture, learned),
        "lmgfs": _lmgfs(rngs, s, mixture, errors.threshold),
        "shapes": xr.concat([_shapes(s, draws) for draws in held], along),
        "limits": xr.Dataset(limits, far),
    }
