"""Special functions whose first two derivatives stay right far into the tail, in float32 too."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_FAR = 5.0
_TERMS = 22


@jax.jit
def log_mills(x: jax.Array) -> jax.Array:
    """log(Q(x)/pdf(x)) for x ≥ 0: by erfc near 0, and by Laplace's continued fraction far out."""
    is_far = x > _FAR
    near, far = jnp.where(is_far, 0.0, x), jnp.where(is_far, x, _FAR)
    fraction = jax.lax.fori_loop(0, _TERMS, lambda i, tail: far + (_TERMS - i) / tail, far)
    direct = jnp.log(erfc(near / math.sqrt(2)) / 2) + near**2 / 2 + LOG_SQRT_2PI
    return jnp.where(is_far, -jnp.log(fraction), direct)


def log1mexp(x: jax.Array) -> jax.Array:
    """log(1 − exp(x)) for x ≤ 0."""
    close = x > -math.log(2)
    near = jnp.log(-jnp.expm1(jnp.where(close, x, -1.0)))
    return jnp.where(close, near, jnp.log1p(-jnp.exp(jnp.where(close, -1.0, x))))


def exprel(x: jax.Array) -> jax.Array:
    """(exp(x) − 1)/x, smooth through 0."""
    small = jnp.abs(x) < 0.1
    series = jnp.polyval(jnp.array([1 / math.factorial(k) for k in range(10, 0, -1)]), x * small)
    safe = jnp.where(small, 1.0, x)
    return jnp.where(small, series, jnp.expm1(safe) / safe)


def log1prel(x: jax.Array) -> jax.Array:
    """log(1 + x)/x, smooth through 0."""
    return 1 / exprel(jnp.log1p(x))


def log_exprel_rel(x: jax.Array) -> jax.Array:
    """log((exp(x) − 1)/x)/x, smooth through 0 and safe from overflow."""
    small = jnp.abs(x) < 0.3
    y, safe = x * small, jnp.where(small, 1.0, x)
    terms = jnp.array(
        [-691 / 15692092416000, 1 / 479001600, -1 / 9676800, 1 / 181440, -1 / 2880, 1 / 24]
    )
    size = jnp.abs(safe)
    direct = (jnp.maximum(safe, 0) + jnp.log(-jnp.expm1(-size) / size)) / safe
    return jnp.where(small, 0.5 + y * jnp.polyval(terms, y * y), direct)


def log_exprel(x: jax.Array) -> jax.Array:
    """log((exp(x) − 1)/x), smooth through 0 and safe from overflow."""
    return x * log_exprel_rel(x)
