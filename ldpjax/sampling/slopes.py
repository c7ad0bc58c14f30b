"""The derivatives of a log tail probability, from a weighted sample of its event.

A parameter ω of the statistic or of a simulator moves the event's boundary. With δ the distance to
it in the noise, (T − γ)/|∇T|, the pathwise derivative is

    ∂ log P/∂ω = E[Dirac(δ) · (∂T/∂ω)/|∇T| | event],

and a local linear kernel stands for the Dirac. A parameter of a density can instead be read from
the score function, ∂ log P/∂ω = E[∂ log f/∂ω | event], which needs no smooth T.

Both forms give the derivative for a stretch of the noise together with a shift toward the event,
and the second is far more precise. So their ratio corrects the kernel, as a control variate. If
they disagree, or a small step across a comparison changes T by far more than its gradient says, T
jumps. Autodiff sees none of that, so the pathwise derivatives are withheld.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ldpjax.devices import full_precision
from ldpjax.sampling import ties
from ldpjax.sampling.spaces import Noise, Pixels
from ldpjax.sampling.target import Target
from ldpjax.sampling.weighted import Weighted, finite, pooled

_WINDOW = 2.0
"""The kernel's width, in mean distances from the boundary. Its bias is then of second order."""
_WIDEST = 0.5
"""In the noise. A common event would have a wider one, over which the density is too curved."""
_AGREEMENT = 0.1
_NUDGE = 0.02
"""A step of this size in the noise shows a jump that is 15 times as large."""


class Parameters(NamedTuple):
    """What a tail depends on. ``density`` is the model, if its ``log_prob`` has a fixed support."""

    target: Target
    density: Any
    cut: Any


def _kernel(distance: jax.Array, weights: jax.Array, window: float, widest: float) -> jax.Array:
    """Each point's weight on the boundary. It is exact for a line times an exponential density."""
    inside = weights * jnp.isfinite(distance)
    scale = inside @ finite(distance) / inside.sum()
    for _ in range(3):  # The mean of an exponential, censored so that far points do not count.
        near = distance < window * scale
        scale = inside @ jnp.minimum(distance, window * scale) / (inside @ near)
    width = jnp.minimum(window * scale, widest)
    u = distance / width
    return finite(jnp.where(u < 1, weights * jnp.exp(distance / scale) * (4 - 6 * u), 0) / width)


def _is_discrete(data: Any, kept: jax.Array) -> jax.Array:
    """Whether some element of the draws takes whole numbers only, and more than one."""
    x = jnp.concatenate(
        [jnp.real(x).reshape(len(kept), -1) * 1.0 for x in jax.tree.leaves(data)], 1
    )
    x = jnp.where(kept[:, None], x, x[jnp.argmax(kept)])
    return ((x == jnp.rint(x)).all(axis=0) & (jnp.ptp(x, axis=0) > 0)).any()


def _gradient(fn: Any, tree: Any) -> Any:
    """The gradient in each inexact leaf, and zero in the others."""
    leaves, unflatten = jax.tree.leaves(tree), partial(jax.tree.unflatten, jax.tree.structure(tree))
    free = {i: x for i, x in enumerate(leaves) if jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact)}
    found = jax.grad(lambda own: fn(unflatten(own.get(i, x) for i, x in enumerate(leaves))))(free)
    return unflatten(found.get(i, 0.0) for i in range(len(leaves)))


def _filled(tree: Any, valid: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda x: jnp.where(valid, x, otherwise), tree)


@jax.jit
@full_precision()
def slopes(given: Parameters, parts: tuple[Weighted, ...], plain: jax.Array) -> Parameters:
    """The gradient of log P(T ≥ cut) in every leaf, or NaN where it cannot be had."""
    target, density, cut = given
    value, log_weight, z = pooled([part.where(part.value >= cut) for part in parts])
    weights, smooth = jax.nn.softmax(log_weight), target.smooth
    kept, pixels = weights > 0, isinstance(target.space, Pixels)
    z = jnp.where(kept[:, None], z, z[jnp.argmax(weights)])
    data = jax.vmap(target.space.decode)(z)
    # The stretch, and a shift by the mean of the other points.
    motion = (z + weights @ z - weights[:, None] * z).astype(z.dtype)

    length, outward, jumps = jnp.ones_like(value), jnp.zeros_like(value), jnp.zeros_like(value)
    if smooth and not pixels:
        switched = bool(target.switches.hard)
        steps = _NUDGE * jax.random.normal(jax.random.key(0), z.shape, z.dtype)

        def shape(z: jax.Array, motion: jax.Array, step: jax.Array) -> tuple[jax.Array, ...]:
            here, gradient = jax.value_and_grad(target)(z)
            gradient = finite(gradient)
            surprise = target(z + step) - here - gradient @ step if switched else 0 * here
            return jnp.linalg.norm(gradient), gradient @ motion, jnp.abs(surprise)

        length, outward, jumps = target.each(shape, z, motion, steps)
    tied = ties.are_tied(plain) & (pixels or not smooth)
    # Distances in T itself can be far from exponential, so without a slope the window is narrow.
    window = (_WINDOW, _WIDEST) if smooth and not pixels else (_WINDOW / 3, jnp.inf)
    kernel = _kernel(jnp.where(length > 0, (value - cut) / length, jnp.inf), weights, *window)
    boundary = jnp.where(tied, 0, finite(kernel / length))
    continuous = smooth & ~tied
    if smooth and isinstance(target.space, Noise):
        terms = (z * motion).sum(axis=1) - z.shape[1]
        exact, pathwise = weights @ terms, boundary @ outward
        own, other = (  # The variances of the two.
            weights**2 @ (terms - exact) ** 2,
            ((boundary * outward - weights * pathwise) ** 2).sum(),
        )
        error = jnp.sqrt(own + other)
        continuous = jnp.abs(exact - pathwise) <= _AGREEMENT * jnp.abs(exact) + 5 * error
        continuous &= jnp.sum(kept & (jumps > 15 * _NUDGE * length)) < 3
        # The control variate holds only for the part of the kernel's error that all points share,
        # and says nothing of a T that ignores that motion.
        shared = jnp.minimum(other, pathwise**2 * ((kernel / kernel.sum() - weights) ** 2).sum())
        useful = continuous & (jnp.abs(pathwise) > 10 * error)
        boundary *= 1 + jnp.where(useful, shared / (own + other) * (exact / pathwise - 1), 0)

    def moved(target: Target) -> jax.Array:
        one = jax.checkpoint(target.__call__) if z.size > 2**20 else target
        return jnp.sum(jnp.where(boundary != 0, boundary * target.each(one, z), 0))

    path = _gradient(moved, target) if smooth else jax.tree.map(lambda _: 0.0, target)
    path.statistic = _filled(path.statistic, continuous, jnp.nan)
    by_path = continuous & ~_is_discrete(data, kept) & (not pixels)
    path.space = _filled(path.space, by_path, jnp.nan if density is None else 0)
    if density is not None:
        score = _gradient(
            lambda f: weights @ jax.vmap(lambda x: f.log_prob(x).sum())(data), density
        )
        density = _filled(score, ~by_path, 0)
    return Parameters(
        path, density, jnp.where(continuous | tied | (not smooth), -boundary.sum(), jnp.nan)
    )
