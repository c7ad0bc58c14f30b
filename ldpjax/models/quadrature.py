"""The LMGF of a score under a model of few dimensions, by quadrature instead of sampling.

The grid is uniform in u, with x = loc + scale·sinh(u): fine where the mass is, yet reaching far
into the tails. Its nodes stay fixed under differentiation, and the model's parameters act through
the weights, so that a score's kinks and jumps lose none of those derivatives.

Any grid has a finite LMGF at every tilt, even where the true one is infinite. So the result is
confined to the tilts at which the grid's rim carries no weight and its two interleaved halves
agree. Beyond them it gives NaN and ``OUTSIDE_TILTS``.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ldpjax.models.distributions import (
    IID,
    Bernoulli,
    Laplace,
    LocationScale,
    Model,
    Normal,
    Simulator,
    draw_of,
    pure_model,
)
from ldpjax.models.functions import Function, pure, score_one
from ldpjax.models.likelihood import has_density, within_support
from ldpjax.theory import Lmgf, empirical_lmgf
from ldpjax.theory.lmgf import as_float, check_span, is_traced

MAX_DIMENSIONS = 3
MAX_PIXELS = 16
_NODES = {1: 16384, 2: 384, 3: 64}
_LOG_RIM_SHARE = -20.0
_LOG_NEGLIGIBLE = -50.0
_DISAGREEMENT = 0.02
_LOG_TILTS = (-14.0, 9.0)


class _Quadrature(NamedTuple):
    """Draws (m, ...), and for each its log weight, whether it is on the rim, and its half."""

    draws: Any
    log_weights: jax.Array
    rim: Any = None
    odd: Any = None


def _standard(shape: tuple[int, ...], reach: ArrayLike) -> tuple[_Quadrature, jax.Array]:
    """The midpoint rule on (−reach, reach) along each element, and its finest spacing."""
    size = math.prod(shape)
    if size not in _NODES:
        raise ValueError(
            f"quadrature takes at most {MAX_DIMENSIONS} dimensions, and this model has {size}: "
            "use draws of it, as efficiency does when it is given a key"
        )
    nodes = _NODES[size]
    step = 2 * jnp.arcsinh(reach) / nodes
    index = jnp.indices((nodes,) * size).reshape(size, -1).T
    u = (index - (nodes - 1) / 2) * step
    rim = ((index == 0) | (index == nodes - 1)).any(-1)
    log_widths = jnp.log(jnp.cosh(u) * step).sum(-1)
    return _Quadrature(
        jnp.sinh(u).reshape(-1, *shape), log_widths, rim, index.sum(-1) % 2 == 1
    ), step


def _total(values: jax.Array) -> jax.Array:
    return values.reshape(len(values), -1).sum(-1)


def _location_scale(model: LocationScale) -> _Quadrature:
    is_laplace = isinstance(model, Laplace)
    grid, step = _standard(model.shape, 200.0 if is_laplace else 40.0)
    loc, scale = jax.lax.stop_gradient((model.loc, model.scale))
    x = loc + scale * grid.draws
    # z is rebuilt from the nodes, not from x, so that a large loc costs it no digits.
    z = (scale * grid.draws + (loc - model.loc)) / model.scale
    log_density = model.standard_log_prob(z) - jnp.log(model.scale)
    if is_laplace:
        # The second derivative of |z| is a spike at 0. The two nodes beside it carry that.
        spike = (z - jax.lax.stop_gradient(z)) ** 2 / (2 * step)
        log_density -= jnp.where(jnp.abs(grid.draws) < step, spike, 0.0)
    return grid._replace(draws=x, log_weights=grid.log_weights + _total(log_density))


def _any_density(model: Any) -> _Quadrature:
    """A grid placed by the quartiles of a few draws, on the real line or mapped to the support."""
    inner = model.model if isinstance(model, IID) else model
    draw = draw_of(model)
    discrete = isinstance(inner, Bernoulli) or not jnp.issubdtype(draw.dtype, jnp.floating)
    if discrete or not has_density(model):
        raise ValueError("quadrature needs a continuous density, a Simulator or a Bernoulli")
    draws = jax.lax.stop_gradient(model.sample(jax.random.key(0), (256,)))
    support, transform = getattr(inner, "support", None), None
    if hasattr(support, "event_dim"):  # A NumPyro constraint.
        from numpyro.distributions import biject_to, constraints

        if support is not constraints.real:
            transform = biject_to(support)
            draws = transform.inv(draws)
    quartiles = jnp.quantile(draws, jnp.array([0.25, 0.5, 0.75]), axis=0)
    low, middle, high = jax.lax.stop_gradient(quartiles)

    def placed(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The draws at standard positions z, and the log density of z."""
        y, log_stretch = middle + (high - low) * z, jnp.log(high - low).sum()
        x = y if transform is None else transform(y)
        if transform is not None:
            log_stretch += _total(transform.log_abs_det_jacobian(y, x))
        return x, _total(model.log_prob(x)) + log_stretch

    # Only a tail that falls as a power is followed far out, since scores may overflow there.
    corners = jnp.stack([jnp.full_like(middle, end) for end in (-30, 30)])
    unbounded = getattr(support, "unbounded", transform is None)
    heavy = (placed(corners)[1] > 1.5 * _LOG_RIM_SHARE).any() & unbounded
    grid, _ = _standard(middle.shape, jnp.where(heavy, 1e9, 30.0))
    x, log_density = placed(grid.draws)
    log_weights = grid.log_weights + log_density
    # The rule must integrate the density to 1, or no tilt is trusted.
    log_weights = jnp.where(jnp.isfinite(log_weights), log_weights, -jnp.inf)
    lost = jnp.abs(jax.nn.logsumexp(log_weights)) > _DISAGREEMENT / 4
    return grid._replace(draws=x, log_weights=log_weights, rim=grid.rim | lost)


def _grid(model: Any) -> _Quadrature:
    if isinstance(model, LocationScale):
        return _location_scale(model)
    if isinstance(model, Simulator):
        noise = _location_scale(Normal(0.0, 1.0, model.noise_shape))
        return noise._replace(draws=jax.vmap(lambda z: model(z))(noise.draws))
    if not isinstance(model, Bernoulli):
        return _any_density(model)
    if (size := math.prod(model.shape)) > MAX_PIXELS:
        raise ValueError(f"quadrature takes at most {MAX_PIXELS} pixels; got {size}")
    images = as_float(jnp.arange(2**size)[:, None] >> jnp.arange(size) & 1)
    images = images.reshape(-1, *model.shape)
    return _Quadrature(images, _total(model.log_prob(images)))


def _trusted_tilt(
    x: jax.Array, log_weights: jax.Array, grid: _Quadrature
) -> tuple[jax.Array, jax.Array]:
    """The largest positive tilt of the standard scores x that is resolved, and whether all are."""

    def resolved(log_tilt: jax.Array) -> jax.Array:
        exponent = log_weights + jnp.exp(log_tilt) * x
        weights = jnp.exp(exponent - exponent.max())
        total = weights.sum()
        agree = jnp.abs(jnp.where(grid.odd, weights, -weights).sum()) < _DISAGREEMENT * total
        return agree & (weights.sum(where=grid.rim) < math.exp(_LOG_RIM_SHARE) * total)

    def halve(_: Any, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        good = resolved(middle)
        return jnp.where(good, middle, ends[0]), jnp.where(good, ends[1], middle)

    least, most = (as_float(end) for end in _LOG_TILTS)
    low, high = jax.lax.fori_loop(0, 14, halve, (least, most))
    return jnp.where(low > least, jnp.exp(low), 0.0), high == most


def _merge_top_ties(scores: jax.Array, log_weights: jax.Array) -> jax.Array:
    """Scores that differ from the largest only by rounding become one atom."""
    fixed, weights = jax.lax.stop_gradient((scores, jax.nn.softmax(log_weights)))
    rounding = (
        1024 * jnp.finfo(scores.dtype).eps * jnp.sum(weights * jnp.abs(fixed - weights @ fixed))
    )
    level = fixed >= fixed.max() - rounding
    likeliest = fixed[jnp.argmax(jnp.where(level, log_weights, -jnp.inf))]
    return jnp.where(level, likeliest + (scores - fixed), scores)


def _without_overflow(grid: _Quadrature, scores: jax.Array) -> tuple[_Quadrature, jax.Array]:
    """Drop far nodes whose score overflows, as log cosh x does. Their neighbours join the rim."""
    lost = ~jnp.isfinite(scores) & (grid.log_weights < _LOG_NEGLIGIBLE)
    cube = lost.reshape(next((n,) * size for size, n in _NODES.items() if n**size == lost.size))
    beside = jnp.stack([jnp.roll(cube, by, axis) for axis in range(cube.ndim) for by in (-1, 1)])
    kept = grid._replace(
        log_weights=jnp.where(lost, -jnp.inf, grid.log_weights),
        rim=grid.rim | beside.any(0).ravel(),
    )
    return kept, jnp.where(lost, scores[jnp.argmax(grid.log_weights)], scores)


@jax.jit
def _scored(score: Any, model: Any) -> tuple[_Quadrature, jax.Array]:
    """The rule's weights, and the score at each node. Only this compiles for each new model."""
    grid = _grid(model)
    possible = grid.log_weights > -jnp.inf
    safe = jnp.where(possible, jnp.arange(possible.size), jnp.argmax(grid.log_weights))
    scores = as_float(jax.vmap(score)(grid.draws[safe]))
    return grid._replace(draws=None), scores


@jax.jit
def _build(grid: _Quadrature, scores: jax.Array, span: Any) -> tuple[Lmgf, jax.Array]:
    if grid.rim is not None:
        grid, scores = _without_overflow(grid, scores)
    finite = jnp.isfinite(scores).all()
    scores = -_merge_top_ties(-_merge_top_ties(scores, grid.log_weights), grid.log_weights)
    lmgf = empirical_lmgf(jnp.where(finite, scores, jnp.nan), grid.log_weights, span)
    if grid.rim is None:
        return lmgf, finite
    x, log_weights = jax.lax.stop_gradient((lmgf.standardize(scores), grid.log_weights))
    (down, up), bounded = jax.vmap(_trusted_tilt, (0, None, None))(
        jnp.stack([-x, x]), log_weights, grid
    )
    ends = jnp.where(bounded, jnp.stack(lmgf.support), jnp.array([-jnp.inf, jnp.inf]))
    masses = jnp.where(bounded, jnp.stack(lmgf.edge_log_mass), jnp.nan)
    confined = dataclasses.replace(
        lmgf,
        domain=(-down / lmgf.scale, up / lmgf.scale),
        support=(ends[0], ends[1]),
        edge_log_mass=(masses[0], masses[1]),
        sampled=True,
    )
    return confined, finite


def quadrature_lmgf(score: Function, model: Model, span: ArrayLike = 0.0) -> Lmgf:
    """The LMGF of ``score(x)`` for x from ``model``; differentiable in the parameters of both.

    In one dimension φ is right to rounding for a smooth score, to about 1e-7 with kinks and to
    1e-4 with jumps. Two and three dimensions use coarser grids.

    Args:
        score: Maps one draw to one number.
        model: A continuous model or a ``Simulator`` of up to 3 dimensions, or a ``Bernoulli`` of up
            to 16 pixels, which is summed exactly.
        span: The lattice step, if the scores lie on a lattice.

    Example:
        >>> import ldpjax as ldp
        >>> chi_square = ldp.quadrature_lmgf(lambda x: x**2, ldp.models.Normal(0, 1))
        >>> round(float(ldp.rate(chi_square, 4.0)), 4)
        0.8069
    """
    check_span(span)
    function = pure(lambda x: score_one(score, x), draw_of(model))
    lmgf, finite = _build(*_scored(function, pure_model(within_support(model))), span)
    if not is_traced(finite) and not finite:
        raise ValueError("the score must be finite wherever the model has mass")
    return lmgf
