"""A vector of independent components, each with a law of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax.models.distributions import Shape, Simulator
from ldpjax.models.marginals import Marginal, marginal


def _draw_of(part: Marginal) -> Any:
    return jax.eval_shape(lambda: part(jnp.zeros(part.noise_shape)))


def _pieces(x: jax.Array, shapes: Iterable[Shape]) -> list[jax.Array]:
    """The last axis, cut into consecutive arrays of these shapes."""
    shapes = list(shapes)
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    if x.shape[-1:] != (ends[-1],):
        raise ValueError(f"expected shape (..., {ends[-1]}); got {x.shape}")
    pieces = zip(jnp.split(x, ends[:-1], axis=-1), shapes, strict=True)
    return [piece.reshape(x.shape[:-1] + shape) for piece, shape in pieces]


class Product(Simulator):
    """A vector of independent, unlike marginals. Calling it maps standard normal noise to a draw.

    Args:
        marginals: Built-in models, NumPyro distributions or frozen SciPy distributions, continuous
            or discrete. One whose draw is an array adds all its elements to the vector, in order.
            Built-in and NumPyro parameters may be traced. The draws of a discrete marginal have
            zero derivative in them, so differentiate ``log_prob`` there.

    Example:
        >>> import jax, ldpjax as ldp
        >>> from scipy import stats
        >>> model = ldp.models.Product([ldp.models.Normal(0, 1), stats.gamma(2), stats.poisson(3)])
        >>> model.sample(jax.random.key(0), (5,)).shape
        (5, 3)
    """

    def __init__(self, marginals: Iterable[Any]) -> None:
        laws = list(marginals) if isinstance(marginals, Iterable) else []
        if not laws:
            raise ValueError(f"a Product needs a list of one marginal or more; got {marginals!r}")
        distinct = {key: marginal(law) for key, law in {id(law): law for law in laws}.items()}
        self.marginals = [distinct[id(law)] for law in laws]
        self.noise_shape = (sum(math.prod(part.noise_shape) for part in self.marginals),)

    @property
    def shape(self) -> Shape:
        return (sum(_draw_of(part).size for part in self.marginals),)

    def __call__(self, noise: jax.Array) -> jax.Array:
        own = _pieces(jnp.asarray(noise), (part.noise_shape for part in self.marginals))
        draws = [part(z).ravel() for part, z in zip(self.marginals, own, strict=True)]
        return jnp.concatenate(draws, dtype=jnp.result_type(float, *draws))

    @property
    def log_prob(self) -> Callable[[ArrayLike], jax.Array]:
        """The log density or mass of each element. It is absent unless every marginal has one."""
        if not all(part.has_density for part in self.marginals):
            raise AttributeError("a Product that holds a Simulator has no log_prob")
        return self._log_prob

    def _log_prob(self, x: ArrayLike) -> jax.Array:
        x, draws = jnp.asarray(x) * 1.0, list(map(_draw_of, self.marginals))
        values = []
        pieces = _pieces(x, (draw.shape for draw in draws))
        for part, draw, piece in zip(self.marginals, draws, pieces, strict=True):
            value = part.law.log_prob(piece if draw.dtype.kind == "c" else piece.real)
            values.append(value.reshape(*x.shape[:-1], draw.size))
        return jnp.concatenate(values, axis=-1)
