"""The coordinates in which chains move.

Nearly every model is a function of standard normal noise: by its quantile function if its elements
are independent, or by construction if it is a simulator. In that noise, constraints and heavy tails
are gone and every coordinate has unit scale, so one family of kernels serves all models. Binary
images keep their pixels, and any other density is whitened, which leaves it nearly normal.

A point ``z`` is always a flat vector of length ``space.size``.
"""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from ldpjax.devices import uncommitted
from ldpjax.models import (
    IID,
    Bernoulli,
    Laplace,
    Model,
    Normal,
    Simulator,
    draw_of,
    pure_model,
    quantiles,
)
from ldpjax.models.pytree import Pytree
from ldpjax.models.variates import bulk_normal, far_normal, unit
from ldpjax.sampling import noise
from ldpjax.theory.lmgf import is_traced

_PILOT_DRAWS = 16_384
_FULL_WHITENING = 256


class Space(Pytree):
    """Independent ``copies`` of one observation, whose coordinates have shape ``shape``."""

    static = ("shape", "dtype", "copies")
    shape: tuple[int, ...]
    dtype: Any
    copies: tuple[int, ...]

    def _describe(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.copies = tuple(shape), ()
        self.dtype = jax.dtypes.canonicalize_dtype(jnp.promote_types(dtype, jnp.float32))

    @property
    def size(self) -> int:
        return math.prod(self.copies + self.shape)

    def with_copies(self, copies: tuple[int, ...]) -> Space:
        space = copy.copy(self)
        space.copies = copies
        return space

    def _each(self, fn: Callable[[jax.Array], Any], z: jax.Array) -> Any:
        for _ in self.copies:
            fn = jax.vmap(fn)
        return fn(z.reshape(self.copies + self.shape))

    def draw(self, state: noise.State, count: int, far: bool = False) -> tuple[Any, jax.Array]:
        """The next state, and points of shape (count, size). With ``far``, to 1e-19 each."""
        state, words = noise.bits(state, (count, self.size))
        if not far:
            return state, bulk_normal(words, self.dtype)
        return state, far_normal(words, lambda: noise.bits(~state, words.shape)[1], self.dtype)

    def decode(self, z: jax.Array) -> Any:
        """The data at one point."""
        return z.reshape(self.copies + self.shape)

    def excess(self, z: jax.Array) -> jax.Array:
        """The log of the model's density at one point, over that of a standard normal."""
        return jnp.zeros((), z.dtype)


class Noise(Space):
    """Data that are a function of standard normal noise."""

    def __init__(self, decoder: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.decoder = decoder
        self._describe(shape, dtype)

    def decode(self, z: jax.Array) -> Any:
        return self._each(lambda one: self.decoder(one), z)


class Pixels(Space):
    """Independent zeros and ones."""

    def __init__(self, probs: Any, shape: tuple[int, ...]) -> None:
        self._describe(shape, jnp.result_type(probs))
        xp: Any = jnp if is_traced(probs) else np
        probs = xp.asarray(probs, float)
        with np.errstate(divide="ignore"):
            self.log_odds = (xp.log(probs) - xp.log1p(-probs)).astype(self.dtype)

    @property
    def logits(self) -> jax.Array:
        """Shape (size,), and infinite for a pixel that is certain."""
        return jnp.broadcast_to(self.log_odds, self.copies + self.shape).ravel()

    def draw(self, state: noise.State, count: int, far: bool = False) -> tuple[Any, jax.Array]:
        state, words = noise.bits(state, (count, self.size))
        chance = jax.nn.sigmoid(-jnp.abs(self.logits))

        def rare(more: Any) -> jax.Array:
            return unit(words, self.dtype, more) < chance

        def finely() -> jax.Array:
            return rare(unit(noise.bits(~state, words.shape)[1], self.dtype))

        # Further bits matter only to a pixel whose first 32 are nearly all zero.
        lit = jax.lax.cond(words.min() < 2**10, finely, lambda: rare(0.5)) if far else rare(0.5)
        return state, (lit != (self.logits > 0)).astype(self.dtype)


class Draws(Space):
    """A model's own draws. That is enough for counting, though no chain can move in them."""

    def __init__(self, model: Model) -> None:
        self.model = pure_model(model)
        draw = draw_of(model)
        self._describe(draw.shape, draw.dtype)
        self.dtype = draw.dtype

    def draw(self, state: noise.State, count: int, far: bool = False) -> tuple[Any, jax.Array]:
        state, words = noise.bits(state, (2,))
        return state, self.model.sample(noise.keys(words), (count, *self.copies)).reshape(count, -1)


class Density(Space):
    """Any continuous density, mapped to the real line and whitened."""

    def __init__(self, model: Any) -> None:
        self.model = uncommitted(pure_model(model))
        draws = _pilot(self.model, max(64, min(_PILOT_DRAWS, 2**22 // draw_of(model).size)))
        if not hasattr(self.model, "log_prob") or np.array_equal(draws, np.rint(draws)):
            raise ValueError(
                f"chains cannot move in a {type(model).__name__}: it needs continuous draws and a "
                "log_prob. Write it as models.Simulator(fn, noise_shape) instead"
            )
        free = np.asarray(self._bijection.inv(draws) if self._bijection else draws, np.float64)
        self._describe(free.shape[1:], draws.dtype)
        free = free.reshape(len(free), -1)
        low, center, high = np.quantile(free, [0.158655, 0.5, 0.841345], axis=0)
        self.center, self.scale = center.astype(self.dtype), ((high - low) / 2).astype(self.dtype)
        self.mixing = None
        if 1 < self.size <= _FULL_WHITENING:
            scores = np.clip((free - center) / self.scale, -5, 5)
            correlation = np.corrcoef(scores, rowvar=False) + 1e-6 * np.eye(self.size)
            self.mixing = np.linalg.cholesky(correlation).astype(self.dtype)

    @property
    def _bijection(self) -> Any:
        numpyro = _numpyro(self.model)
        return numpyro and numpyro.biject_to(self.model.support)

    def _free(self, z: jax.Array) -> jax.Array:
        z = z.ravel()
        mixed = z if self.mixing is None else jnp.dot(self.mixing, z, precision="highest")
        return (self.center + self.scale * mixed).reshape(self.shape)

    def _data(self, z: jax.Array) -> jax.Array:
        return self._bijection(self._free(z)) if self._bijection else self._free(z)

    def draw(self, state: noise.State, count: int, far: bool = False) -> tuple[Any, jax.Array]:
        state, words = noise.bits(state, (2,))
        x = self.model.sample(noise.keys(words), (count * math.prod(self.copies),))
        free = self._bijection.inv(x) if self._bijection else x
        z = (free.reshape(len(x), -1) - self.center) / self.scale
        if self.mixing is not None:
            z = jax.scipy.linalg.solve_triangular(self.mixing, z.T, lower=True).T
        return state, z.reshape(count, self.size).astype(self.dtype)

    def decode(self, z: jax.Array) -> jax.Array:
        return self._each(self._data, z)

    def excess(self, z: jax.Array) -> jax.Array:
        def one(z: jax.Array) -> jax.Array:
            x = self._data(z)
            value = self.model.log_prob(x).sum() + jnp.log(self.scale).sum()
            if self._bijection:
                value += self._bijection.log_abs_det_jacobian(self._free(z), x).sum()
            if self.mixing is not None:
                value += jnp.log(jnp.diag(self.mixing)).sum()
            return value + jnp.sum(z**2 + math.log(2 * math.pi)) / 2

        total = self._each(one, z).sum().astype(z.dtype)
        return jnp.where(jnp.isfinite(total), total, -jnp.inf)


@jax.jit(static_argnums=1)
def _draws(model: Any, count: int) -> jax.Array:
    # The draws only choose coordinates, and no answer's law depends on that choice.
    return model.sample(jax.random.key(0), (count,))


def _pilot(model: Any, count: int) -> NDArray[Any]:
    if is_traced(model):
        raise ValueError(
            "the sampler cannot follow this model's traced parameters: put it in "
            "models.Product([...]), or write it as models.Simulator(fn, noise_shape)"
        )
    return np.asarray(_draws(model, count))


def _numpyro(model: Any) -> Any:
    """NumPyro's distributions module, if the model is one of them."""
    module = sys.modules.get("numpyro.distributions")
    return module if module and isinstance(model, module.Distribution) else None


def _located(law: Any, loc: jax.Array, scale: jax.Array, z: jax.Array) -> jax.Array:
    return loc + scale * law.standard_from_noise(z)


_LOCATED = {law: functools.partial(_located, law) for law in (Normal, Laplace)}


def _correlated(loc: jax.Array, root: jax.Array, z: jax.Array) -> jax.Array:
    return loc + jnp.einsum("...ij,...j->...i", root, z, precision="highest")


def _from(fn: Callable[..., jax.Array], shape: tuple[int, ...], *parameters: Any) -> Noise:
    dtype = jnp.result_type(*parameters, float)
    arrays = (p.astype(dtype) if is_traced(p) else np.asarray(p, dtype) for p in parameters)
    return Noise(Partial(fn, *arrays), shape, dtype)


def _of_numpyro(model: Any, numpyro: Any) -> Space | None:
    shape = model.shape()
    while isinstance(model, numpyro.Independent | numpyro.ExpandedDistribution):
        model = model.base_dist
    if type(model) is numpyro.Normal:
        return _from(_LOCATED[Normal], shape, model.loc, model.scale)
    if type(model) is numpyro.MultivariateNormal:
        return _from(_correlated, shape, model.loc, model.scale_tril)
    if isinstance(model, numpyro.BernoulliProbs):
        return Pixels(model.probs, shape)
    if isinstance(model, numpyro.BernoulliLogits):
        pixels = Pixels(model.probs, shape)
        pixels.log_odds = jnp.asarray(model.logits, pixels.dtype)  # Its probs round to 1.
        return pixels
    if model.event_shape or math.prod(model.batch_shape) > quantiles.MAX_TABLES:
        return None
    if not hasattr(model := pure_model(model), "log_prob"):
        return None
    decoder = quantiles.decoder(model, numpyro, _pilot(model, 256))
    return Noise(decoder, shape, jnp.result_type(float)) if decoder else None


def space_of(model: Model, *, chains: bool) -> Space:
    """The best coordinates for a model. Without ``chains``, its own draws will do."""
    if isinstance(model, IID):
        one = space_of(model.model, chains=chains)
        return one.with_copies((model.n, *one.copies))
    if type(model) in (Normal, Laplace):
        law: Any = model
        return _from(_LOCATED[type(law)], law.shape, law.loc, law.scale)
    if type(model) is Bernoulli:
        return Pixels(model.probs, model.shape)
    if isinstance(model, Simulator):
        return Noise(pure_model(model), model.noise_shape, jnp.result_type(float))
    numpyro = _numpyro(model)
    with jax.ensure_compile_time_eval():
        space = numpyro and _of_numpyro(model, numpyro)
        return space or (Density(model) if chains else Draws(model))
