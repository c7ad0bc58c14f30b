"""One component of a ``Product``: any library's law, as a map from standard normal noise.

SciPy cannot be traced, so its laws are tabulated once, from their log densities. Their own ``isf``
is often ``ppf(1 − q)``, which has lost its digits by 1e-12.
"""

from __future__ import annotations

import contextlib
import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from ldpjax.models import quantiles
from ldpjax.models.distributions import (
    IID,
    Bernoulli,
    Laplace,
    Normal,
    Shape,
    Simulator,
    pure_model,
)
from ldpjax.models.foreign import confined, is_numpyro
from ldpjax.models.likelihood import has_density
from ldpjax.models.pytree import Pytree
from ldpjax.theory.lmgf import is_traced

_PILOT_DRAWS = 256
_BLOCK = 4096
_LEAST_LOG_DENSITY = -1e30


class Marginal(Pytree):
    """Noise of ``noise_shape`` to a draw, by ``decode(law, noise)``.

    The law has a ``log_prob`` if there is a density.
    """

    static = ("noise_shape",)

    def __init__(self, law: Any, decode: Partial, noise_shape: Shape) -> None:
        self.law, self.decode, self.noise_shape = law, decode, tuple(noise_shape)

    def __call__(self, noise: jax.Array) -> jax.Array:
        return self.decode(self.law, noise.reshape(self.noise_shape))

    @property
    def has_density(self) -> bool:
        return has_density(self.law)


def _by_formula(law: Any, noise: jax.Array) -> jax.Array:
    return law.from_noise(noise)


def _by_call(law: Any, noise: jax.Array) -> jax.Array:
    return law(noise)


def _by_table(table: Partial, law: Any, noise: jax.Array) -> jax.Array:
    return table(noise)


def _each(decode: Partial, law: Any, noise: jax.Array) -> jax.Array:
    return jax.vmap(lambda z: decode(law, z))(noise)


def _tabulated(law: Any, table: Partial | None, shape: Shape, name: str) -> Marginal:
    if table is None:
        raise ValueError(
            f"the quantiles of {name} cannot be tabulated: its density is not normalized, or has "
            "gaps or narrow spikes. Write it as a Simulator"
        )
    return Marginal(law, Partial(_by_table, table), shape)


class _FloatCounts(Pytree):
    """A NumPyro law of integers, for counts that are held as floats."""

    def __init__(self, law: Any) -> None:
        self.law = law

    def log_prob(self, x: jax.Array) -> jax.Array:
        return jnp.where(x == jnp.rint(x), self.law.log_prob(x.astype(int)), -jnp.inf)


@jax.jit
def _pilot(law: Any) -> jax.Array:
    # The draws only place the nodes, and no answer's law depends on that choice.
    return jax.lax.stop_gradient(law).sample(jax.random.key(0), (_PILOT_DRAWS,))


def _of_numpyro(law: Any) -> Marginal:
    numpyro, shape, name = sys.modules["numpyro.distributions"], law.shape(), type(law).__name__
    while isinstance(law, numpyro.Independent | numpyro.ExpandedDistribution):
        law = law.base_dist
    if type(law) is numpyro.Normal:
        return marginal(Normal(law.loc, law.scale, shape))
    if law.event_shape or math.prod(law.batch_shape) > quantiles.MAX_TABLES:
        raise ValueError(
            f"a NumPyro marginal holds at most {quantiles.MAX_TABLES} laws of independent "
            f"elements; got a {name} of shape {shape}. Write it as a Simulator"
        )
    with contextlib.nullcontext() if is_traced(law) else jax.core.eval_context():
        law = confined(law)
        table = quantiles.decoder(law, numpyro, _pilot(law)) if has_density(law) else None
    return _tabulated(
        _FloatCounts(law) if table and law.support.is_discrete else law, table, shape, name
    )


def _to_line(x: Any, low: Any, high: Any, bounded: tuple[bool, bool]) -> Any:
    """From an interval onto the real line: the identity, a log or a logit."""
    xp = jnp if isinstance(x, jax.Array) else np
    if not any(bounded):
        return x
    gaps = (xp.maximum(gap, xp.finfo(x.dtype).tiny) for gap in (x - low, high - x))
    return sum(
        sign * xp.log(gap) for sign, gap, has in zip((1, -1), gaps, bounded, strict=True) if has
    )


def _from_line(y: Any, low: float, high: float) -> tuple[Any, Any]:
    """The inverse of :func:`_to_line`, and the log of its slope."""
    if math.isinf(low) and math.isinf(high):
        return y, np.zeros_like(y)
    if math.isinf(low) or math.isinf(high):
        return (high - np.exp(-y), -y) if math.isinf(low) else (low + np.exp(y), y)
    log_gap = math.log(high - low) - np.logaddexp(0, np.abs(y))  # From the nearer end.
    x = np.where(y < 0, low + np.exp(log_gap), high - np.exp(log_gap))
    return x, log_gap - np.logaddexp(0, -np.abs(y))


class _TabulatedDensity(Pytree):
    """A log density, interpolated between nodes on the real line."""

    static = ("bounded",)

    def __init__(self, free: Any, log_density: Any, low: float, high: float) -> None:
        dtype = jnp.result_type(float)
        kept = (log_density > _LEAST_LOG_DENSITY) & (np.abs(free) < np.finfo(dtype).max / 2)
        self.free, self.log_density = free[kept].astype(dtype), log_density[kept].astype(dtype)
        self.low, self.high, self.bounded = low, high, (math.isfinite(low), math.isfinite(high))

    def log_prob(self, x: jax.Array) -> jax.Array:
        y = _to_line(x, self.low, self.high, self.bounded)
        left, right = (None if has else -jnp.inf for has in self.bounded)
        value = jnp.interp(y, self.free, self.log_density, left, right)
        return jnp.where((x < self.low) | (x > self.high), -jnp.inf, value)


class _TabulatedMass(Pytree):
    """Log probabilities, interpolated across the counts that the table skips."""

    def __init__(self, values: Any, log_mass: Any, widths: Any) -> None:
        kept, dtype = np.isfinite(log_mass), jnp.result_type(float)
        self.values, self.log_mass, self.widths = (
            x[kept].astype(dtype) for x in (values, log_mass, widths)
        )

    def log_prob(self, x: jax.Array) -> jax.Array:
        cell = jnp.minimum(jnp.searchsorted(self.values, x), len(self.values) - 1)
        back = jnp.asarray(self.values)[cell] - x
        possible = (back >= 0) & (back < jnp.asarray(self.widths)[cell]) & (back == jnp.rint(back))
        return jnp.where(possible, jnp.interp(x, self.values, self.log_mass), -jnp.inf)


def _outward(log_density: Any, points: Any, log_widths: Any, middle: int) -> Any:
    """Evaluate from the middle until no mass is left. Far beyond, SciPy may hang or fail."""
    values = np.full(len(points), -np.inf)
    for order in (np.arange(middle, len(points)), np.arange(middle)[::-1]):
        for block in np.split(order, range(_BLOCK, len(order), _BLOCK)):
            values[block] = log_density(points[block])
            left = np.any(values[block] + log_widths[block] > quantiles.NEGLIGIBLE)
            if not left and np.exp(values + log_widths).sum() > 0.999:
                break
    return np.where(np.isfinite(values), values, -np.inf)


def _scipy_continuous(law: Any, quartiles: Any, name: str) -> Marginal:
    low, high = map(float, law.support())
    first, center, third = _to_line(quartiles, low, high, (low > -math.inf, high < math.inf))
    free = quantiles.nodes(center, third - first)
    x, log_slope = _from_line(free, low, high)
    # Beside an end that is not 0, x rounds to the end, and the density is not resolved.
    rounding = 8 * np.finfo(float).eps * np.abs(x) + np.finfo(float).tiny
    resolved = np.isfinite(x) & (np.minimum(x - low, high - x) > rounding)
    free, x, log_slope = free[resolved], x[resolved], log_slope[resolved]
    log_widths = log_slope + np.log(np.gradient(free))
    log_density = _outward(law.logpdf, x, log_widths, int(np.searchsorted(free, center)))
    # Only where the density is infinite at an end can that unresolved stretch hold much mass.
    beyond = getattr(law, "logsf", None) or law.logccdf
    log_ends = (
        float(law.logcdf(x[0])) if log_density[0] > log_density[1] else -math.inf,
        float(beyond(x[-1])) if log_density[-1] > log_density[-2] else -math.inf,
    )
    table = quantiles.continuous(
        free, log_density + log_slope, lambda y: _from_line(y, low, high)[0], log_ends
    )
    return _tabulated(_TabulatedDensity(free, log_density, low, high), table, (), name)


def _scipy_discrete(law: Any, median: float, name: str) -> Marginal:
    low, high = map(float, law.support())
    if (listed := getattr(getattr(law, "dist", law), "xk", None)) is not None:
        values, widths = listed + (low - listed[0]), np.ones(len(listed))
        log_mass = np.log(getattr(law, "dist", law).pk)
    else:
        values = np.unique(quantiles.counts(median, low, high, 1e37))
        widths, middle = np.rint(quantiles.widths_of(values)), int(np.searchsorted(values, median))
        log_mass = _outward(law.logpmf, values, np.log(widths), middle)
    table = quantiles.discrete(values, log_mass, widths, jnp.result_type(float))
    return _tabulated(_TabulatedMass(values, log_mass, widths), table, (), name)


def _is_scipy(law: Any) -> bool:
    """A frozen distribution, or one of the newer kind, such as ``scipy.stats.Uniform``."""
    return hasattr(law, "logcdf") and callable(getattr(law, "support", None))


@np.errstate(all="ignore")
def _of_scipy(law: Any) -> Marginal:
    name = getattr(getattr(law, "dist", law), "name", None) or type(law).__name__
    if getattr(law, "numargs", 0):
        raise ValueError(f"give {name} its parameters, as in scipy.stats.{name}({law.shapes})")
    if np.ndim(law.support()[0]):
        raise ValueError(f"a SciPy marginal takes single parameters: list each {name} separately")
    quartiles = (getattr(law, "ppf", None) or law.icdf)(np.array([0.25, 0.5, 0.75]))
    if not np.isfinite(quartiles).all():
        raise ValueError(f"the parameters of {name} are not valid")
    # A frozen law has only its own kind of density. The newer kind has both.
    frozen = getattr(law, "dist", law)
    if not hasattr(frozen, "pdf") or (hasattr(frozen, "pmf") and law.pmf(quartiles[1]) > 0):
        return _scipy_discrete(law, quartiles[1], name)
    return _scipy_continuous(law, quartiles, name)


def marginal(law: Any) -> Marginal:
    """The map from noise for a built-in, NumPyro or SciPy law."""
    if isinstance(law, IID):
        one = marginal(law.model)
        return Marginal(one.law, Partial(_each, one.decode), (law.n, *one.noise_shape))
    if isinstance(law, Normal | Laplace | Bernoulli):
        return Marginal(law, Partial(_by_formula), law.shape)
    if isinstance(law, Simulator):
        return Marginal(pure_model(law), Partial(_by_call), law.noise_shape)
    if is_numpyro(law):
        return _of_numpyro(law)
    if _is_scipy(law):
        return _of_scipy(law)
    raise ValueError(
        "a marginal must be a built-in model, or a NumPyro or SciPy distribution of one variable; "
        f"got {type(law).__name__}"
    )
