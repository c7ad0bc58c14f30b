"""Plain Monte Carlo: draw, and count.

It assumes nothing, so it is the check on everything else, but 10% error takes 100/p trials. Draws
are made, counted and forgotten inside one compiled loop, so memory does not grow with the trials.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldpjax import checks
from ldpjax.devices import full_precision, shard
from ldpjax.models import Model, score_rows
from ldpjax.results import CONFIDENCE, Estimate, Side, Status, binomial_interval
from ldpjax.sampling import noise, ties
from ldpjax.sampling.target import Statistic, Target, check_untraced

MAX_TRIALS = 10**15
MAX_WIDTH = 2**24
_CHUNKS_PER_CALL = 1024
_TRIALS_PER_CALL = 2**30
"""Few enough for 32-bit counts."""
_FEW_CUTS = 16
_PILOT = 128
"""The fewest draws from which to tell whether T lies on a lattice."""


def _values(target: Target, z: jax.Array, sizes: jax.Array | None) -> jax.Array:
    """T for one chunk of draws, of shape (sizes, chunk): from whole draws, or their first n."""
    if sizes is None:
        return jax.vmap(target)(z)[None]
    scores = jax.vmap(lambda z: score_rows(target.statistic.score, target.data(z)))(z)
    return (jnp.cumsum(scores, axis=1)[:, sizes - 1] / sizes).T.astype(target.dtype)


def _reached(values: jax.Array, cuts: jax.Array) -> jax.Array:
    """How many values reach each of the rising cuts."""
    if len(cuts) <= _FEW_CUTS:
        return jnp.sum(values >= cuts[:, None], axis=1, dtype=jnp.int32)
    passed = jnp.where(jnp.isnan(values), 0, jnp.searchsorted(cuts, values, side="right"))
    # Most values share a bin, at which a GPU's threads would queue. So neighbours count apart.
    tables = max(1, len(values) // max(len(cuts), 4096))
    bins = passed * tables + jnp.arange(len(values)) % tables
    counts = jnp.bincount(bins, length=(len(cuts) + 1) * tables).reshape(-1, tables).sum(axis=1)
    return jnp.cumsum(counts[:0:-1])[::-1].astype(jnp.int32)


@jax.jit
@full_precision()
def count(
    target: Target, state: noise.State, trials: Any, sizes: Any, cuts: jax.Array
) -> tuple[noise.State, jax.Array, jax.Array, jax.Array]:
    """The next state; and over under 2³¹ trials, those that reach each cut and those that are NaN.

    The first values of the last chunk come too, as a pilot sample.
    """
    pilot = min(_PILOT, target.chunk)

    def add(step: jax.Array, totals: Any) -> Any:
        state, z = target.space.draw(totals[0], target.chunk, far=True)
        values = _values(target, shard(z), sizes)
        wanted = jnp.arange(target.chunk) < trials - step * target.chunk
        reached = jax.vmap(_reached)(jnp.where(wanted, values, jnp.nan), cuts)
        undefined = jnp.sum(jnp.isnan(values) & wanted, axis=1, dtype=jnp.int32)
        return state, totals[1] + reached, totals[2] + undefined, values[:, :pilot]

    zeros = jnp.zeros(cuts.shape, jnp.int32)
    start = state, zeros, zeros[:, 0], jnp.zeros((len(cuts), pilot), target.dtype)
    return jax.lax.fori_loop(0, (trials + target.chunk - 1) // target.chunk, add, start)


def counted(events: Any, undefined: Any, trials: int, confidence: float = CONFIDENCE) -> Estimate:
    """The estimate from counts. Trials whose statistic was NaN count toward the bound."""
    lower = binomial_interval(events, trials, confidence)[0]
    upper = binomial_interval(events + undefined, trials, confidence)[1]
    status = np.select([undefined > 0, events == 0], [Status.NOT_FINITE, Status.NO_EVENTS], 0)
    with np.errstate(divide="ignore"):
        return Estimate.of(np.log(events / trials), lower, upper, status, "monte carlo")


def monte_carlo_tail(
    key: jax.Array,
    statistic: Statistic,
    model: Model,
    threshold: ArrayLike,
    side: Side = "upper",
    trials: int | float = 1_000_000,
    *,
    n: ArrayLike | None = None,
) -> Estimate:
    """P(T ≥ threshold) or P(T < threshold) by counting, with an exact binomial interval.

    With no events the status is ``NO_EVENTS``, and ``log_upper`` is the bound that this proves.

    Args:
        key: A random key.
        statistic: Maps one draw of the model to the scalar T.
        model: Anything with ``sample(key, sample_shape)``.
        threshold: Any shape. All thresholds share the same trials.
        side: ``"upper"`` or ``"lower"``.
        trials: The number of draws, up to 1e15.
        n: For ``MeanOf`` over ``IID``, the numbers of leading observations to average, broadcast
            with ``threshold``. They too share the same trials.

    Example:
        >>> import jax, jax.numpy as jnp, ldpjax as ldp
        >>> model = ldp.models.Normal(0.0, 1.0, shape=(4,))
        >>> estimate = ldp.monte_carlo_tail(jax.random.key(0), jnp.mean, model, 0.5)
        >>> round(float(estimate.p), 2)
        0.16
    """
    state, sign, thresholds = noise.state_of(key), checks.side(side), ties.thresholds_of(threshold)
    total = checks.numbers("trials", trials)
    if total.ndim or not 1 <= total <= MAX_TRIALS or total != np.rint(total):
        raise ValueError(f"trials must be a whole number from 1 to {MAX_TRIALS:.0e}; got {trials}")
    trials = int(total)
    target = Target(statistic, model, chains=False)
    check_untraced(state, target)
    if target.width > MAX_WIDTH:
        raise ValueError(f"one draw may hold {MAX_WIDTH:,} numbers; got {target.width:,}")

    sizes, rows = None, np.zeros(thresholds.shape, int)
    if n is not None:
        thresholds, wanted = checks.broadcast(thresholds, checks.observations(n))
        if not target.is_mean or wanted.max(initial=1) > target.space.copies[0]:
            raise ValueError("n needs a MeanOf over an IID model of at least n observations")
        sizes, rows = np.unique(wanted, return_inverse=True)
        sizes, rows = sizes.astype(np.int32), rows.reshape(wanted.shape)
    if not thresholds.size:
        return counted(rows, rows, trials)

    # One row of rising cuts for each n, padded so that a few more thresholds compile nothing.
    longest = int(np.bincount(rows.ravel()).max())
    cuts = np.full((rows.max() + 1, 2 ** (longest - 1).bit_length()), np.inf, target.dtype)

    def run(trials: int) -> list[NDArray[Any]]:
        nonlocal state
        state, *counts = count(target, state, np.int32(trials), sizes, cuts.copy())
        return jax.device_get(counts)

    pilot = np.hstack([run(1)[2] for _ in range(0, _PILOT, target.chunk)])
    columns = np.zeros_like(rows)
    for row, values in enumerate(pilot):
        exact = ties.cuts_of(thresholds[rows == row], values, 1, target.dtype)
        distinct, columns[rows == row] = np.unique(exact, return_inverse=True)
        cuts[row, : len(distinct)] = distinct

    reached, undefined = np.zeros(cuts.shape, np.int64), np.zeros(len(cuts), np.int64)
    per_call = min(_CHUNKS_PER_CALL * target.chunk, _TRIALS_PER_CALL)
    for done in range(0, trials, per_call):
        counts = run(min(per_call, trials - done))
        reached += counts[0]
        undefined += counts[1]
    above, undefined = reached[rows, columns], undefined[rows]
    return counted(above if sign > 0 else trials - undefined - above, undefined, trials)
