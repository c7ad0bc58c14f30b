"""The logarithmic moment generating function (LMGF), φ(t) = log E exp(t s).

Everything else follows from φ: its slope at t is the mean of the law tilted by exp(t s), and its
curvature is that law's variance. An :class:`Lmgf` stores φ in standard units,

    φ(t) = t·center + ψ(t·scale),

so that shifting or scaling the scores costs no digits. Its kernel evaluates ψ(u) − u·pivot. With
the pivot near the tilted mean the slope is near zero, and higher derivatives do not cancel.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax.fingerprint import fingerprint, structure_fingerprint
from ldpjax.tracing import Program, trace


class Kernel(Protocol):
    """ψ(u) − u·pivot for scalar u. With ``rough``, it may give up digits when that is tiny."""

    def __call__(self, u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array: ...


def is_traced(*values: Any) -> bool:
    """Whether any leaf is being transformed, so that its value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_float(value: Any) -> jax.Array:
    """An array of the caller's float type: float64 only where JAX's flag allows it."""
    return jnp.asarray(value, dtype=float)


def derivatives(
    fn: Callable[[jax.Array], jax.Array], x: jax.Array, order: int
) -> tuple[jax.Array, ...]:
    """A scalar function's value and first ``order`` derivatives, in forward mode."""
    if order == 0:
        return (fn(x),)
    lower, shifted = jax.jvp(lambda y: derivatives(fn, y, order - 1), (x,), (jnp.ones_like(x),))
    return (*lower, shifted[-1])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Lmgf:
    """φ(t) of one score, as a pytree. Call it on tilts of any shape.

    Attributes:
        kernel: Evaluates ψ from ``args``.
        args: The kernel's arrays.
        center: The score at standard value 0.
        scale: The scores' unit.
        domain: The tilts between which φ is finite, or known.
        support: The least and greatest score.
        edge_log_mass: The log probability of those two scores; NaN if not known.
        span: The lattice step, or 0.
        offset: A point of the lattice.
        n: The only n that a scaled or tilted LMGF describes, or 0 for independent scores.
        sampled: Whether φ is unknown outside ``domain``, rather than infinite.
        stderr: For a sampled LMGF, the standard error of φ at each sampled tilt.
        diagnostics: For a sampled LMGF, what the sampler reported.
    """

    kernel: Kernel = dataclasses.field(metadata={"static": True})
    args: Any
    center: Any = 0.0
    scale: Any = 1.0
    domain: tuple[Any, Any] = (-math.inf, math.inf)
    support: tuple[Any, Any] = (-math.inf, math.inf)
    edge_log_mass: tuple[Any, Any] = (math.nan, math.nan)
    span: Any = 0.0
    offset: Any = 0.0
    n: Any = 0
    sampled: bool = dataclasses.field(default=False, metadata={"static": True})
    stderr: Any = None
    diagnostics: Any = None

    def __call__(self, t: ArrayLike) -> jax.Array:
        """φ(t): +∞ outside the domain, or NaN where a sampled LMGF does not reach."""
        return _cumulant(self, as_float(t), 0)

    def derivative(self, t: ArrayLike, order: int = 1) -> jax.Array:
        """The cumulant of that order under tilt t: 1 is the tilted mean, 2 the tilted variance."""
        return _cumulant(self, as_float(t), order)

    @property
    def mean(self) -> jax.Array:
        """μ = φ′(0)."""
        return self.derivative(0.0, 1)

    @property
    def variance(self) -> jax.Array:
        """σ² = φ″(0)."""
        return self.derivative(0.0, 2)

    def standardize(self, score: ArrayLike) -> jax.Array:
        """A score or threshold in standard units."""
        return (as_float(score) - self.center) / self.scale

    def pivoted(
        self, u: jax.Array, pivot: jax.Array, order: int, *, rough: bool = False
    ) -> tuple[jax.Array, ...]:
        """ψ(u) − u·pivot and its first ``order`` derivatives in u, all scalars."""
        return derivatives(lambda v: self.kernel(v, pivot, self.args, rough), u, order)

    def at_size(self, n: jax.Array) -> Lmgf:
        """The scaled LMGF of n scores, (1/n) log E exp(t Σ s). Independent scores' is φ itself."""
        if (found := _at_size(self.kernel, self.args, n)) is None:
            return self
        args, masses = found
        low, high = (
            jnp.where(jnp.isnan(limit), limit, mass)
            for limit, mass in zip(self.edge_log_mass, masses, strict=True)
        )
        return dataclasses.replace(self, args=args, edge_log_mass=(low, high))

    def mirrored(self) -> Lmgf:
        """The LMGF of minus the score."""
        return dataclasses.replace(
            self,
            kernel=Mirror(self.kernel),
            center=-self.center,
            domain=(-self.domain[1], -self.domain[0]),
            support=(-self.support[1], -self.support[0]),
            edge_log_mass=(self.edge_log_mass[1], self.edge_log_mass[0]),
            offset=-self.offset,
        )

    def __repr__(self) -> str:
        return f"Lmgf(support={self.support}, domain={self.domain}, span={self.span}, n={self.n})"


@dataclasses.dataclass(frozen=True)
class Mirror:
    """The kernel of minus the score."""

    kernel: Kernel

    def __call__(self, u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array:
        return self.kernel(-u, -pivot, args, rough)


def _at_size(kernel: Kernel, args: Any, n: jax.Array) -> tuple[Any, Any] | None:
    """A kernel of dependent scores gives its ``args`` and ``edge_log_mass`` for each n."""
    if isinstance(kernel, Mirror):
        found = _at_size(kernel.kernel, args, n)
        return found and (found[0], found[1][::-1])
    return kernel.at_size(args, n) if hasattr(kernel, "at_size") else None


_WORK_PER_BATCH = 2**18


def over_lanes(fn: Callable[..., Any], lmgfs: Any, *arrays: ArrayLike) -> Any:
    """Map a function of scalars over broadcast arrays, in batches of bounded memory."""
    spread = jnp.broadcast_arrays(*arrays)
    shape, lanes = spread[0].shape, spread[0].size
    if not shape:
        return fn(*spread)
    points = max(np.size(leaf) for leaf in jax.tree.leaves(lmgfs))
    batches = -(-lanes // max(1, _WORK_PER_BATCH // points))
    flat = [x.ravel() for x in spread]
    if batches <= 1:
        return jax.tree.map(lambda y: y.reshape(shape), jax.vmap(fn)(*flat))
    rows = [jnp.pad(x, (0, -lanes % batches), mode="edge").reshape(batches, -1) for x in flat]
    out = jax.lax.map(jax.checkpoint(lambda row: jax.vmap(fn)(*row)), rows)
    return jax.tree.map(lambda y: y.ravel()[:lanes].reshape(shape), out)


@jax.jit(static_argnums=2)
def _cumulant(lmgf: Lmgf, tilts: jax.Array, order: int) -> jax.Array:
    def one(t: jax.Array) -> jax.Array:
        outside = (t < lmgf.domain[0]) | (t > lmgf.domain[1])
        t = jnp.where(outside, 0.0, t)
        u = t * lmgf.scale
        slope = lmgf.pivoted(u, jnp.zeros_like(u), 1, rough=True)[1]
        pivot = jax.lax.stop_gradient(jnp.where(jnp.isfinite(slope), slope, 0.0))
        value = lmgf.pivoted(u, pivot, order)[order] * lmgf.scale**order
        if order < 2:
            value += (lmgf.center + pivot * lmgf.scale) * (t if order == 0 else 1.0)
        return jnp.where(outside, jnp.nan if lmgf.sampled or order else jnp.inf, value)

    return over_lanes(one, lmgf, tilts)


@dataclasses.dataclass(frozen=True)
class Formula:
    """The kernel of a function ``fn(t, *args)``."""

    fn: Callable[..., ArrayLike]

    def __call__(self, u: jax.Array, pivot: jax.Array, args: Any, rough: bool) -> jax.Array:
        value = as_float(self.fn(u, *args))
        chex.assert_rank(value, 0, exception_type=ValueError)
        return value - u * pivot


@dataclasses.dataclass(frozen=True)
class _TracedFormula:
    """A formula as it stood when it was traced. It takes the arrays that it read, then its args.

    A program has one precision. A formula with args also serves in the other, through ``fn``.
    """

    program: Program
    fn: Callable[..., ArrayLike] | None
    dtype: Any

    def __call__(self, t: jax.Array, constants: Sequence[jax.Array], *args: Any) -> ArrayLike:
        if self.fn is not None and jnp.result_type(float) != self.dtype:
            return self.fn(t, *args)
        return self.program.run(constants, t, *args)


@functools.lru_cache(maxsize=64)
def _last_trace(fn: Callable[..., ArrayLike], *signature: Any) -> dict[Any, Any]:
    """A cache of the latest program of a formula, keyed by the fingerprint of what it read."""
    return {}


def _traced(fn: Callable[..., ArrayLike], args: Sequence[Any]) -> tuple[Program, list[jax.Array]]:
    """A formula with args is traced again only when something that it reads has changed."""
    tilt = jax.ShapeDtypeStruct((), jnp.result_type(float))
    if not len(args):
        return trace(fn, tilt)
    leaves, structure = jax.tree.flatten(tuple(args))
    mode = tilt.dtype, jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    last = _last_trace(fn, mode, structure, structure_fingerprint(args), *map(jax.typeof, leaves))
    if (found := last.get(fingerprint(fn))) is None:
        found = trace(fn, tilt, *args)
        last.clear()
        if not is_traced(found[1]):
            last[fingerprint(fn)] = found
    return found


def check_span(span: ArrayLike) -> None:
    """Refuse a lattice step that is negative or not finite."""
    if not is_traced(span) and not 0 <= float(np.asarray(span)) < math.inf:
        raise ValueError(f"span must be 0 or a positive number; got {span}")


def analytic_lmgf(
    fn: Callable[..., ArrayLike],
    domain: tuple[ArrayLike, ArrayLike] = (-math.inf, math.inf),
    span: ArrayLike = 0.0,
    *,
    offset: ArrayLike = 0.0,
    support: tuple[ArrayLike, ArrayLike] = (-math.inf, math.inf),
    args: Sequence[Any] = (),
) -> Lmgf:
    """An LMGF from a formula, with derivatives by autodiff.

    Args:
        fn: ``fn(t, *args)`` is φ(t) for a scalar t.
        domain: The tilts between which φ is finite. Optional if ``fn`` is NaN or ∞ beyond them.
        span: The lattice step, for scores that are ``offset`` plus multiples of it.
        offset: A point of the lattice.
        support: The least and greatest score, if known.
        args: Parameters of ``fn``. They are traced, so new values compile nothing. The variables
            that ``fn`` reads are taken as they are now.

    Example:
        >>> import jax.numpy as jnp, ldpjax as ldp
        >>> exponential = ldp.analytic_lmgf(lambda t: -jnp.log1p(-t), domain=(-jnp.inf, 1.0))
        >>> round(float(exponential.derivative(0.8)), 3)
        5.0
    """
    check_span(span)
    if not is_traced(domain) and not np.asarray(domain[0]) <= 0 <= np.asarray(domain[1]):
        raise ValueError(f"domain must be (low, high) and contain t = 0; got {domain}")
    if not is_traced(support) and not np.asarray(support[0]) <= np.asarray(support[1]):
        raise ValueError(f"support must be (low, high); got {support}")
    program, constants = _traced(fn, args)
    return Lmgf(
        Formula(_TracedFormula(program, fn if len(args) else None, jnp.result_type(float))),
        (constants, *args),
        domain=(domain[0], domain[1]),
        support=(support[0], support[1]),
        span=span,
        offset=offset,
    )
