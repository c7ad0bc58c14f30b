"""Binary images of an extended target in clutter: Braca et al. (38) and (39).

Each pixel is lit independently, with probability p1 on the target and p0 off it. A target is a
boolean mask, and n is its number of pixels. Positions are (row, column), in pixels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.models.distributions import Bernoulli, Shape, as_shape, chance
from ldpjax.models.pytree import Pytree
from ldpjax.theory.lmgf import is_traced

Size = int | Sequence[int]


def _image_shape(shape: Size) -> Shape:
    """(height, width); one number means a square."""
    sides = as_shape("shape", shape)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"an image's shape is (height, width); got {shape!r}")
    return sides[0], sides[-1]


def _along_axes(
    shape: Size, center: ArrayLike, half_axes: ArrayLike, angle: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Each pixel's distance from the centre along a target's two axes, in half-axes."""
    height, width = _image_shape(shape)
    (row, column), (first, second) = jnp.asarray(center), jnp.asarray(half_axes)
    down, across = jnp.arange(height)[:, None] - row, jnp.arange(width) - column
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.abs(down * cos + across * sin) / first, jnp.abs(across * cos - down * sin) / second


def ellipse(
    shape: Size, center: ArrayLike, half_axes: ArrayLike, angle: ArrayLike = 0.0
) -> jax.Array:
    """The mask of an ellipse, turned by ``angle`` radians. It may cross the border."""
    u, v = _along_axes(shape, center, half_axes, angle)
    return u**2 + v**2 <= 1


def rectangle(
    shape: Size, center: ArrayLike, half_axes: ArrayLike, angle: ArrayLike = 0.0
) -> jax.Array:
    """The mask of a rectangle, turned by ``angle`` radians. It may cross the border."""
    return jnp.maximum(*_along_axes(shape, center, half_axes, angle)) <= 1


def disc(shape: Size, n: int) -> np.ndarray:
    """The mask of exactly the n pixels nearest the image's centre. Larger discs hold smaller ones.

    Example:
        >>> import ldpjax as ldp
        >>> int(ldp.models.disc((64, 64), 50).sum())
        50
    """
    height, width = _image_shape(shape)
    if (n := int(checks.observations(n))) > height * width:
        raise ValueError(f"a target of {n} pixels does not fit in a {height}×{width} image")
    rows, columns = np.ogrid[:height, :width]
    distance = (2 * rows + 1 - height) ** 2 + (2 * columns + 1 - width) ** 2
    mask = np.zeros((height, width), bool)
    mask.flat[np.argsort(distance, axis=None, kind="stable")[:n]] = True
    return mask


def scene(mask: ArrayLike, p0: ArrayLike, p1: ArrayLike) -> Bernoulli:
    """Images of one known target, given as a mask of shape (height, width)."""
    return Bernoulli(jnp.where(jnp.asarray(mask), chance("p1", p1), chance("p0", p0)) * 1.0)


def clutter(shape: Size, p0: ArrayLike) -> Bernoulli:
    """Images with no target: H0."""
    return scene(np.zeros(_image_shape(shape), bool), p0, p0)


class RandomTargets(Pytree):
    """Images that each hold one ellipse or rectangle, to train on.

    The centre and angle are uniform, and the ratio of the sides lies between 1 and 3. The area is
    log-uniform between the two ``sizes``, in pixels, before the border cuts it.
    """

    static = ("shape",)

    def __init__(
        self, shape: Size, p0: ArrayLike, p1: ArrayLike, sizes: tuple[float, float] = (30, 400)
    ) -> None:
        traced = is_traced(sizes)
        if len(sizes) != 2 or not (traced or 1 <= sizes[0] <= sizes[1] < math.inf):
            raise ValueError(f"sizes must be (least, greatest) and at least 1 pixel; got {sizes}")
        self.shape = _image_shape(shape)
        self.p0, self.p1 = chance("p0", p0), chance("p1", p1)
        self.log_sizes: Any = tuple(map(jnp.log if traced else math.log, sizes))

    def masks(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        """The targets that ``sample`` draws with this key: (*sample_shape, height, width)."""
        shape, (low, high) = as_shape("sample_shape", sample_shape), self.log_sizes

        def mask(u: jax.Array) -> jax.Array:
            center = jnp.floor(u[:2] * np.array(self.shape))
            sides = jnp.exp((low + u[2] * (high - low)) / 2) * 3 ** (u[3] * jnp.array([0.5, -0.5]))
            return jnp.where(
                u[4] < 0.5,
                ellipse(self.shape, center, sides / math.sqrt(math.pi), u[5] * math.pi),
                rectangle(self.shape, center, sides / 2, u[5] * math.pi),
            )

        uniform = jax.random.uniform(jax.random.fold_in(key, 0), (math.prod(shape), 6))
        return jax.vmap(mask)(uniform).reshape(shape + self.shape)

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        targets = scene(self.masks(key, sample_shape), self.p0, self.p1)
        return targets.sample(jax.random.fold_in(key, 1))
