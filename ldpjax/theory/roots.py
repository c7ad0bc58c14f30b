"""The root solver: Newton's method inside a bracket, with implicit derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MAX_STEPS = 200


class Root(NamedTuple):
    """The outcome of one solve.

    Attributes:
        x: The root. If not ``found``, the last point where the function was finite, which lies
            against the end of the bracket or the jump that stopped the search.
        found: Whether x is a root, and so carries derivatives.
        stopped: Whether the search ended by itself, before ``MAX_STEPS``.
        value: The function at the last finite point.
        slope: Its slope there.
    """

    x: jax.Array
    found: jax.Array
    stopped: jax.Array
    value: jax.Array
    slope: jax.Array


class _State(NamedTuple):
    x: jax.Array
    low: jax.Array
    high: jax.Array
    low_value: jax.Array
    high_value: jax.Array
    last_step: jax.Array
    small: jax.Array
    steps: jax.Array
    root: Root


def _search(
    f: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    start: jax.Array,
    bracket: tuple[jax.Array, jax.Array],
    unit: jax.Array,
    noise: jax.Array,
) -> Root:
    eps = jnp.finfo(start.dtype).eps

    def step(s: _State) -> _State:
        x, (value, slope) = s.x, f(s.x)
        finite = jnp.isfinite(value)
        # NaN means that the last step left the function's domain.
        above = jnp.where(jnp.isnan(value), x > s.root.x, value > 0)
        low, low_value = jnp.where(above, s.low, x), jnp.where(above, s.low_value, value)
        high, high_value = jnp.where(above, x, s.high), jnp.where(above, value, s.high_value)

        newton = -value / slope
        usable = finite & (slope > 0) & jnp.isfinite(slope)
        shrinking = jnp.abs(newton) < 0.5 * s.last_step
        size = jnp.abs(x) + unit
        # Convergence is quadratic, so once a step is √ε of the one before, the next is rounding.
        settled = usable & (jnp.abs(newton) <= eps**0.5 * jnp.minimum(size, 100 * s.last_step))
        # Beside a pole the step is tiny too, but the value is not.
        small = jnp.where(s.steps == 0, eps**0.25 * (jnp.abs(value) + slope * unit), s.small)
        settled &= jnp.abs(value) <= small
        closed = jnp.isfinite(high - low)
        collapsed = high - low <= 4 * eps * (jnp.abs(x) + eps * unit)
        crossed = (high_value - low_value) <= eps**0.25 * jnp.abs(slope) * size
        found = settled | (finite & (jnp.abs(value) <= noise)) | (collapsed & usable & crossed)
        stopped = found | collapsed | (jnp.abs(x - start) * eps**2 > unit)

        outward = jnp.where(above, -1, 1) * jnp.maximum(jnp.abs(x - start), unit)
        inside = usable & (x + newton > low) & (x + newton < high)
        # A huge step out of a flat stretch would take many halvings to undo.
        growth = jnp.where(shrinking, newton, newton + (x - start))
        growth = jnp.clip(growth, -1e3 * jnp.abs(outward), 1e3 * jnp.abs(outward))
        following = jnp.where(
            closed,
            jnp.where(inside & shrinking, x + newton, low / 2 + high / 2),
            x + jnp.where(inside & (growth * outward > 0), growth, outward),
        )
        root = Root(
            jnp.where(finite, jnp.where(settled, x + newton, x), s.root.x),
            found,
            stopped,
            jnp.where(finite, value, s.root.value),
            jnp.where(finite, slope, s.root.slope),
        )
        moved = jnp.abs(following - x)
        return _State(following, low, high, low_value, high_value, moved, small, s.steps + 1, root)

    nan, no = jnp.full_like(start, jnp.nan), jnp.array(False)
    blank = Root(start, no, no, nan, nan)
    state = _State(
        start, *bracket, nan, nan, jnp.full_like(start, jnp.inf), nan, jnp.array(0), blank
    )
    return jax.lax.while_loop(lambda s: ~s.root.stopped & (s.steps < MAX_STEPS), step, state).root


def find_root(
    f: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    start: Any,
    bracket: tuple[Any, Any],
    unit: Any,
    noise: Any = 0.0,
) -> Root:
    """Solve f(x) = 0 for an increasing scalar function.

    The root can be differentiated any number of times in whatever ``f`` closes over. A lane that
    fails says so, and has zero derivatives, so it spoils no other under ``vmap``.

    Args:
        f: Gives the value and the slope. The value may be ±∞, or NaN outside its domain.
        start: A point of the bracket where ``f`` and its derivatives are finite.
        bracket: Where to look; either end may be infinite.
        unit: The size of a substantial change in x.
        noise: A value this small counts as zero.
    """
    start, low, high, unit, noise = (
        jax.lax.stop_gradient(jnp.asarray(v, float)) for v in (start, *bracket, unit, noise)
    )

    def solve(_: Any, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        root = _search(f, start, (low, high), unit, noise)
        # Derivatives are taken at the returned point, and auxiliary values must be floats.
        return jnp.where(root.found, root.x, start), jnp.stack(root).astype(start.dtype)

    def tangent_solve(linear: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
        slope = linear(jnp.ones_like(y))
        return y / jnp.where(slope > 0, slope, 1.0)

    x, report = jax.lax.custom_root(lambda x: f(x)[0], start, solve, tangent_solve, has_aux=True)
    last, found, stopped, value, slope = jax.lax.stop_gradient(report)
    return Root(jnp.where(found > 0, x, last), found > 0, stopped > 0, value, slope)
