"""Distributions to draw from.

A model has ``sample(key, sample_shape=())`` and, if it has a density, an elementwise ``log_prob``.
NumPyro's distributions have both, and serve wherever these do. Every model here is a pytree, and
continuous draws are differentiable in its parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax import checks
from ldpjax.devices import full_precision
from ldpjax.models import variates
from ldpjax.models.foreign import confined, is_numpyro
from ldpjax.models.functions import Function, as_child, call, pure
from ldpjax.models.pytree import Fingerprinted, Pytree
from ldpjax.theory.lmgf import is_traced

Shape = tuple[int, ...]


class Model(Protocol):
    """Anything that can be sampled."""

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        """Independent draws, of shape ``sample_shape`` followed by the shape of one."""


def as_shape(name: str, shape: int | Sequence[int]) -> Shape:
    """One length or several, as a tuple."""
    lengths = np.atleast_1d(shape)
    if lengths.size and (lengths.ndim > 1 or lengths.dtype.kind not in "iu" or lengths.min() < 0):
        raise ValueError(f"{name} must be a tuple of whole numbers; got {shape!r}")
    return tuple(lengths.tolist())


def parameter(name: str, value: Any, rule: str, holds: Callable[[Any], Any]) -> Any:
    """A parameter as floats, checked unless it is being traced. JAX arrays keep their precision."""
    if is_traced(value):
        return jnp.asarray(value) * 1.0
    array = checks.numbers(name, value)
    if not np.all(holds(array)):
        raise ValueError(f"{name} must be {rule}; got {array[~holds(array)].flat[0]:g}")
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return array.copy() if array.ndim else float(array)


def chance(name: str, value: Any) -> Any:
    """A parameter that is a probability."""
    return parameter(name, value, "between 0 and 1", lambda p: (p >= 0) & (p <= 1))


def laplace_score(z: jax.Array) -> jax.Array:
    """The standard Laplace quantile at Φ(z), with the digits of both tails."""
    sign = jnp.where(z < 0, -1, 1)
    return -sign * (jax.scipy.special.log_ndtr(-sign * z) + math.log(2))


class LocationScale(Pytree):
    """loc + scale · z, with independent elements z of a standard law."""

    static = ("_shape",)
    standard: Callable[..., jax.Array]
    standard_log_prob: Callable[[jax.Array], jax.Array]
    standard_from_noise: Callable[[jax.Array], jax.Array]

    def __init__(self, loc: ArrayLike, scale: ArrayLike, shape: int | Sequence[int] = ()) -> None:
        self.loc = parameter("loc", loc, "finite", np.isfinite)
        self.scale = parameter("scale", scale, "positive", lambda s: np.isfinite(s) & (s > 0))
        self._shape = as_shape("shape", shape)
        self._shape = self.shape

    @property
    def shape(self) -> Shape:
        """The shape of one draw: ``shape``, broadcast with those of the parameters."""
        return np.broadcast_shapes(self._shape, np.shape(self.loc), np.shape(self.scale))

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        shape = as_shape("sample_shape", sample_shape) + self.shape
        dtype = jnp.result_type(self.loc, self.scale)
        return self.standard(key, shape, dtype) * self.scale + self.loc

    def from_noise(self, z: jax.Array) -> jax.Array:
        """The draw at standard normal noise z, element by element."""
        return self.standard_from_noise(z) * self.scale + self.loc

    def log_prob(self, x: ArrayLike) -> jax.Array:
        """The log density of each element."""
        z = (jnp.asarray(x) - self.loc) / self.scale
        return self.standard_log_prob(z) - jnp.log(self.scale)


class Normal(LocationScale):
    """Independent normal elements with mean ``loc`` and standard deviation ``scale``.

    Example:
        >>> import jax, ldpjax as ldp
        >>> ldp.models.Normal(0.0, 1.0, shape=(3,)).sample(jax.random.key(0), (5,)).shape
        (5, 3)
    """

    standard = staticmethod(variates.normal)
    standard_log_prob = staticmethod(lambda z: -(z**2 + math.log(2 * math.pi)) / 2)
    standard_from_noise = staticmethod(lambda z: z)


class Laplace(LocationScale):
    """Independent elements with density exp(−|x − loc|/scale)/(2·scale)."""

    standard = staticmethod(variates.laplace)
    standard_log_prob = staticmethod(lambda z: -jnp.abs(z) - math.log(2))
    standard_from_noise = staticmethod(laplace_score)


class Bernoulli(Pytree):
    """Independent pixels, each 1.0 with its probability in ``probs`` and otherwise 0.0."""

    def __init__(self, probs: ArrayLike) -> None:
        self.probs = chance("probs", probs)

    @property
    def shape(self) -> Shape:
        return np.shape(self.probs)

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        probs, shape = jnp.asarray(self.probs), as_shape("sample_shape", sample_shape) + self.shape
        # One float32 uniform would turn every probability below 1e-7 into 1e-7.
        return jax.random.bernoulli(key, probs, shape, mode="high").astype(probs.dtype)

    def from_noise(self, z: jax.Array) -> jax.Array:
        """The draw at standard normal noise z: a pixel is lit where Q(z) is below its chance."""
        return (z > -jax.scipy.special.ndtri(jnp.asarray(self.probs))).astype(z.dtype)

    def log_prob(self, x: ArrayLike) -> jax.Array:
        """The log probability of each pixel; −∞ for what cannot occur."""
        lit, dark = jnp.asarray(x) == 1, jnp.asarray(x) == 0
        value = jnp.log(jnp.where(lit, self.probs, 1)) + jnp.log1p(-jnp.where(dark, self.probs, 0))
        return jnp.where(lit | dark, value, -jnp.inf)


class Simulator(Pytree):
    """x = fn(z), with z standard normal of shape ``noise_shape``: a filter, a VAE or a GAN.

    It has no density. Calling it maps one z to one draw.
    """

    static: ClassVar[tuple[str, ...]] = ("noise_shape",)

    def __init__(self, fn: Function, noise_shape: int | Sequence[int]) -> None:
        self.fn = as_child(fn)
        self.noise_shape = as_shape("noise_shape", noise_shape)

    @full_precision()
    def __call__(self, noise: jax.Array) -> jax.Array:
        return call(self.fn, noise)

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        shape = as_shape("sample_shape", sample_shape)
        noise = variates.normal(key, (math.prod(shape), *self.noise_shape), jnp.result_type(float))
        draws = jax.vmap(lambda z: self(z))(noise)
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), draws)


class IID(Pytree):
    """n independent observations of a model, along a new first axis of each draw."""

    static = ("n",)

    def __init__(self, model: Model, n: int) -> None:
        if np.ndim(n):
            raise ValueError(f"n must be one whole number; got shape {np.shape(n)}")
        self.model: Any = _checked(model)
        self.n = int(checks.observations(n))

    @property
    def shape(self) -> Shape:
        return draw_of(self).shape

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        return self.model.sample(key, (*as_shape("sample_shape", sample_shape), self.n))

    def log_prob(self, x: ArrayLike) -> jax.Array:
        """The inner model's ``log_prob``, which broadcasts over the observations."""
        return self.model.log_prob(x)


class _UserModel(Pytree):
    """A user's own model object, whose methods may read anything."""

    def __init__(self, model: Any) -> None:
        self.sample = pure(model.sample)
        if hasattr(model, "log_prob"):
            self.log_prob = pure(model.log_prob)


class _TracedUserModel(Pytree):
    """A user's own model object that reads tracers. Its methods are traced for a single draw."""

    static = ("shape",)

    def __init__(self, model: Any) -> None:
        draw = draw_of(model)
        self.shape, self.one = draw.shape, pure(lambda key: model.sample(key, ()), _any_key())
        self.density: Any = pure(model.log_prob, draw) if hasattr(model, "log_prob") else None

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        shape = as_shape("sample_shape", sample_shape)
        words = jax.random.bits(key, (math.prod(shape), 2), jnp.uint32)
        keys = jax.random.wrap_key_data(words, impl="threefry2x32")
        return jax.vmap(self.one)(keys).reshape(shape + self.shape)

    @property
    def log_prob(self) -> Callable[[ArrayLike], jax.Array]:
        if self.density is None:
            raise AttributeError("this model has no log_prob")
        return self._log_prob

    def _log_prob(self, x: ArrayLike) -> jax.Array:
        values = jax.vmap(self.density)(jnp.reshape(x, (-1, *self.shape)))
        return values.reshape(np.shape(x)[: np.ndim(x) - len(self.shape)] + values.shape[1:])


def _any_key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


def _reads_tracers(model: Any) -> bool:
    return is_traced(jax.make_jaxpr(lambda key: call(model.sample, key, ()))(_any_key()).consts)


def _checked(model: Any) -> Any:
    if not callable(getattr(model, "sample", None)):
        raise ValueError(
            f"a model needs sample(key, sample_shape); got {type(model).__name__}. Put a SciPy "
            "distribution in Product([...]), and NumPy code in Simulator(black_box(fn), ...)"
        )
    return model


def draw_of(model: Model) -> jax.ShapeDtypeStruct:
    """The shape and dtype of one draw, found without drawing."""
    draw = jax.eval_shape(lambda: call(_checked(model).sample, jax.random.key(0), ()))
    return jax.ShapeDtypeStruct(draw.shape, draw.dtype)


@full_precision()
def pure_model(model: Model) -> Any:
    """A model as it is now, as a pytree to pass to ``jit``: what :func:`pure` is to a function."""
    if isinstance(model, IID):
        return IID(pure_model(model.model), model.n)
    if isinstance(model, Simulator) and hasattr(model, "fn"):  # Else it has parameters of its own.
        noise = jax.ShapeDtypeStruct(model.noise_shape, jnp.result_type(float))
        return Simulator(pure(model.fn, noise), model.noise_shape)
    if is_numpyro(model) or isinstance(model, Pytree):
        return confined(model)
    if jax.tree_util.all_leaves([_checked(model)]):
        return _TracedUserModel(model) if _reads_tracers(model) else _UserModel(model)
    return Fingerprinted(model, ("sample", "log_prob", "support"))
