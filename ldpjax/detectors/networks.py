"""The three detectors of Braca et al., as Flax NNX modules.

Trained by cross-entropy on balanced classes, a network's logit estimates the log-likelihood ratio
of its input. The MLP scores one observation, and the test averages n scores (13). The mixture has
one MLP for each value of an unknown parameter (35). The CNN scores a whole image (41).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from ldpjax import checks, devices
from ldpjax.detectors.rows import real_parts
from ldpjax.models.distributions import as_shape


def _damping(x: jax.Array) -> jax.Array:
    return jax.lax.rsqrt(jnp.sqrt(1 + x**4))


@jax.custom_jvp
def _soft_clip(x: jax.Array) -> jax.Array:
    """x/(1 + x⁴)^¼: smooth and bounded like tanh, but straighter, as many LLRs are."""
    x = jnp.clip(x, -1e3, 1e3)
    return x * _damping(x)


_soft_clip.defjvps(lambda tangent, _, x: tangent * _damping(jnp.clip(x, -1e3, 1e3)) ** 5)

ACTIVATIONS: dict[str, Any] = {
    "soft_clip": _soft_clip,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
}
MAX_COMPONENTS = 64
_PATCH = 4


def _widths(name: str, value: int | Sequence[int]) -> tuple[int, ...]:
    widths = as_shape(name, value)
    if 0 in widths:
        raise ValueError(f"{name} must be at least 1; got {value}")
    return widths


@jax.jit(static_argnums=1)
def _lecun(uniform: jax.Array, shape: tuple[int, int]) -> jax.Array:
    return (2 * uniform[: math.prod(shape)].reshape(shape) - 1) * math.sqrt(3 / shape[0])


def _kernel(key: jax.Array, shape: Any, dtype: Any = float) -> jax.Array:
    """Random draws are slow to compile, so small layers all use draws of one length."""
    return _lecun(jax.random.uniform(key, (max(1024, math.prod(shape)),), dtype), shape)


def _linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    # A GPU's default precision would move a score in its third digit.
    dtype = jnp.result_type(float)
    return nnx.Linear(
        inputs, outputs, kernel_init=_kernel, precision="highest", param_dtype=dtype, rngs=rngs
    )


class Standardize(nnx.Module):
    """(x − shift)/scale. The first ``train`` sets both from the data, and they then stay fixed.

    Make it the first layer of your own module, and its features need no scaling either.

    Args:
        shape: The trailing axes that get their own shift and scale; () for one of each.
    """

    def __init__(self, shape: int | Sequence[int] = ()) -> None:
        self.shift = nnx.Variable(jnp.asarray(np.zeros(shape)))
        self.scale = nnx.Variable(jnp.asarray(np.ones(shape)))
        self.fitted = nnx.Variable(jnp.asarray(False))

    def __call__(self, x: ArrayLike) -> jax.Array:
        return (jnp.asarray(x) - self.shift[...]) / self.scale[...]


def complex_features(features: int, shape: tuple[int, ...]) -> str:
    """Why a network of that many features cannot take complex rows of this shape."""
    return (
        f"a complex number counts as two features, so rows of shape {shape} need "
        f"in_features={2 * shape[-1]}; got {features}"
    )


class MLP(nnx.Module):
    """A perceptron that scores single observations: (..., features) → (...).

    With one feature the last axis may be left out. The default activation is bounded, and so is
    the score, which therefore has no heavy tail whatever the data.

    Args:
        in_features: The number of features in one observation. A complex number counts as two.
        hidden: The widths of the hidden layers; () gives a linear score.
        activation: "soft_clip", "tanh", "relu" or "gelu".
        rngs: Draws the first weights.

    Example:
        >>> import numpy as np, ldpjax as ldp
        >>> from flax import nnx
        >>> ldp.detectors.MLP(3, rngs=nnx.Rngs(0))(np.zeros((5, 3))).shape
        (5,)
    """

    def __init__(
        self,
        in_features: int,
        hidden: Sequence[int] = (10, 10),
        *,
        activation: str = "soft_clip",
        rngs: nnx.Rngs,
    ) -> None:
        checks.one_of("activation", activation, ACTIVATIONS)
        (self.in_features,) = _widths("in_features", in_features)
        self.hidden, self.activation = _widths("hidden", hidden), activation
        self.standardize = Standardize(self.in_features)
        sizes = itertools.pairwise((self.in_features, *self.hidden, 1))
        self.layers = nnx.List([_linear(a, b, rngs) for a, b in sizes])

    def __call__(self, x: ArrayLike) -> jax.Array:
        x = jnp.asarray(x)
        if jnp.iscomplexobj(x):
            x = jnp.atleast_1d(x)
            if 2 * x.shape[-1] != self.in_features:
                raise ValueError(complex_features(self.in_features, x.shape))
            x = real_parts(x)
        if x.shape[-1:] != (self.in_features,):
            if self.in_features > 1:
                raise ValueError(f"expected shape (..., {self.in_features}); got {x.shape}")
            x = x[..., None]
        x = self.standardize(x)
        *hidden, last = self.layers
        for layer in hidden:
            x = ACTIVATIONS[self.activation](layer(x))
        return last(x)[..., 0]


def _log_prior(name: str, prior: ArrayLike | None, count: int) -> nnx.Variable:
    weights = np.ones(count) if prior is None else checks.numbers(name, prior)
    if weights.shape != (count,) or not np.all((weights > 0) & np.isfinite(weights)):
        raise ValueError(f"{name} must be {count} positive weights; got {prior}")
    return nnx.Variable(jnp.asarray(np.log(weights) - np.log(weights.sum())))


class Mixture(nnx.Module):
    """The statistic for a composite H1: T = (1/n) log Σ_θ w_θ exp Σᵢ s_θ(xᵢ).

    Each s_θ is an MLP that estimates the LLR of θ against H0. If H0 is composite too, every LLR is
    taken against its first component, and the same expression over H0's components is subtracted.

    Args:
        in_features: The number of features in one observation.
        components: The number of values of θ under H1.
        hidden: The hidden widths of each network.
        prior: The weights w_θ. By default, ``train`` sets them to the shares of the training rows.
        null_components: The number of values under H0.
        null_prior: Their weights, likewise.
        activation: As for :class:`MLP`.
        rngs: Draws the first weights.
    """

    def __init__(
        self,
        in_features: int,
        components: int,
        hidden: Sequence[int] = (10, 10),
        *,
        prior: ArrayLike | None = None,
        null_components: int = 1,
        null_prior: ArrayLike | None = None,
        activation: str = "soft_clip",
        rngs: nnx.Rngs,
    ) -> None:
        self.components, self.null_components = _widths("components", (components, null_components))
        if (count := components + null_components - 1) > MAX_COMPONENTS:
            raise ValueError(f"a mixture holds at most {MAX_COMPONENTS} networks; got {count}")
        self.log_prior = _log_prior("prior", prior, components)
        self.null_log_prior = _log_prior("null_prior", null_prior, null_components)
        self.priors_given = nnx.Variable(jnp.asarray([null_prior is not None, prior is not None]))
        networks = [
            MLP(in_features, hidden, activation=activation, rngs=rngs) for _ in range(count)
        ]
        first = networks[0]
        self.in_features, self.hidden, self.activation = first.in_features, first.hidden, activation
        self.networks = jax.tree.map(lambda *leaves: jnp.stack(leaves), *networks)

    def scores(self, x: ArrayLike) -> jax.Array:
        """Every component's score: (..., features) → (..., null_components + components).

        H0's components come first, and the first of them scores 0.
        """
        scores = jax.vmap(lambda network: network(x), out_axes=-1)(self.networks)
        return jnp.concatenate([jnp.zeros_like(scores[..., :1]), scores], axis=-1)

    def __call__(self, x: ArrayLike, n: int | None = None) -> jax.Array:
        """T of n observations: (..., n, features) → (...). The shape gives n, as for ``MeanOf``."""
        scores = jnp.atleast_2d(self.scores(x))
        null, alternative = jnp.split(scores.sum(-2), [self.null_components], axis=-1)
        numerator = jax.nn.logsumexp(alternative + self.log_prior[...], axis=-1)
        denominator = jax.nn.logsumexp(null + self.null_log_prior[...], axis=-1)
        return (numerator - denominator) / scores.shape[-2]


def named_classes(detector: Any, x0: Any, x1: Any) -> dict[str, Any]:
    """The data of each class by name. A mixture has one class for each of its components."""
    if not isinstance(detector, Mixture):
        return {"x0": x0, "x1": x1}
    classes: dict[str, Any] = {}
    for name, x, count in (("x0", x0, detector.null_components), ("x1", x1, detector.components)):
        listed = isinstance(x, list | tuple) and len(x) == count
        if count > 1 and not listed:
            raise ValueError(f"{name} must be a list of {count} data sets, one for each component")
        classes |= {f"{name}[{k}]": part for k, part in enumerate(x)} if listed else {name: x}
    return classes


def _blocks(x: jax.Array, side: int) -> jax.Array:
    """(batch, h, w, c) → (batch, h/side, w/side, side², c), padded with zeros to fit."""
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
    batch, height, width, channels = x.shape
    grid = batch, height // side, width // side
    split = x.reshape(*grid[:2], side, grid[2], side * channels)
    return split.swapaxes(2, 3).reshape(*grid, side**2, channels)


def _convolved(layer: nnx.Linear, x: jax.Array) -> jax.Array:
    """A linear layer on the 3×3 cells around each, with zeros outside: (batch, h, w, c) → (..., d).

    On an accelerator XLA's convolution, which ``nnx.Conv`` calls, scores faster and compiles
    sooner. On a CPU its gradients are up to ten times slower than a product with the shifted cells.
    """
    _, height, width, channels = x.shape
    if devices.memory() is None:
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = itertools.product(range(3), repeat=2)
        cells = [padded[:, i : i + height, j : j + width] for i, j in shifts]
        return layer(jnp.concatenate(cells, axis=-1))
    x, kernel, bias = layer.promote_dtype((x, layer.kernel[...], cast(Any, layer.bias)[...]))
    return bias + jax.lax.conv_general_dilated(
        x,
        kernel.reshape(3, 3, channels, -1),
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=layer.precision,
    )


class CNN(nnx.Module):
    """A detector of extended targets in images of any size: (..., height, width) → (...).

    It reads 4×4 patches, convolves them at successively halved resolutions, and adds up the
    evidence from every position. A sum, unlike a maximum or a mean, keeps growing with the
    target's area, so T = logit/n settles as n grows (42). Under H0 the logit's law depends on the
    image's size, so characterize at the size that you deploy.

    Args:
        channels: The width of the patch layer, then of each convolution.
        rngs: Draws the first weights.
    """

    def __init__(self, channels: Sequence[int] = (4, 8, 8), *, rngs: nnx.Rngs) -> None:
        self.channels = _widths("channels", channels)
        if len(self.channels) < 2:
            raise ValueError(f"channels must give at least two widths; got {channels}")
        self.standardize = Standardize()
        self.patches = _linear(_PATCH**2, self.channels[0], rngs)
        sizes = itertools.pairwise(self.channels)
        self.convolutions = nnx.List([_linear(9 * a, b, rngs) for a, b in sizes])
        self.readout = _linear(sum(self.channels[1:]), 1, rngs)

    def __call__(self, x: ArrayLike) -> jax.Array:
        if jnp.iscomplexobj(x):
            raise ValueError("a CNN takes real images: pass abs(x) for complex ones")
        x = self.standardize(x)
        if x.ndim > 2 and x.shape[-1] == 1:
            x = x[..., 0]
        if x.ndim < 2:
            raise ValueError(f"expected images of shape (..., height, width); got {x.shape}")
        maps = self.patches(_blocks(x.reshape(-1, *x.shape[-2:], 1), _PATCH)[..., 0])
        evidence = []
        for convolution in self.convolutions:
            maps = jax.nn.relu(_convolved(convolution, maps))
            evidence.append(maps.sum((1, 2)) / 16)
            maps = _blocks(maps, 2).mean(-2)
        return self.readout(jnp.concatenate(evidence, -1)).reshape(x.shape[:-2])
