"""NumPyro distributions with their true support, and a density that is 0 outside it.

NumPyro's own cannot be relied on for either. ``log_prob`` is finite off the support once a
distribution has passed through ``jit``. The ``support`` of a transformed distribution is that of
its last transform, whatever went in, and a mixture's is that of its first component. Both are
worked out here from the innermost distributions outward.

This module imports NumPyro, which is optional: reach it through ``foreign.confined``.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from numpyro.distributions.util import sum_rightmost

from ldpjax.fingerprint import structure_fingerprint
from ldpjax.models.pytree import Fingerprinted

Ends = tuple[Any, Any]
_WRAPPERS = dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution
_MIXTURES = dist.MixtureSameFamily, dist.MixtureGeneral


def _steps(model: Any) -> list[Any]:
    """The transforms of a transformed distribution. NumPyro's named ones know their own support."""
    general = dist.TransformedDistribution, dist.FoldedDistribution
    named = type(model) not in general and type(model).__module__.startswith("numpyro")
    if named or type(model).log_prob not in [kind.log_prob for kind in general]:
        return []
    return _flat(model.transforms)


def _flat(steps: Sequence[Any]) -> list[Any]:
    nested = (_flat(s.parts) if isinstance(s, transforms.ComposeTransform) else [s] for s in steps)
    return [step for group in nested for step in group]


def _parts(model: Any) -> list[Any]:
    """The distributions whose draws make up this one's."""
    if isinstance(model, dist.MixtureGeneral):
        return list(model.component_distributions)
    if isinstance(model, dist.MixtureSameFamily):
        return [model.component_distribution]
    return [model.base_dist] if isinstance(model, _WRAPPERS) or _steps(model) else []


def _is_discrete(model: Any) -> bool:
    parts = _parts(model)
    return all(map(_is_discrete, parts)) if parts else model.support.is_discrete


def _has_density(model: Any) -> bool:
    """Whether ``log_prob`` is the law of the draws, on the integers or else without atoms."""
    parts, steps = _parts(model), _steps(model)
    if not parts:
        # A censored distribution's log_prob is a likelihood, which does not describe its draws.
        return not (isinstance(model, dist.Delta) or hasattr(model, "censored"))
    if any(isinstance(step, transforms.AbsTransform) for step in steps) and model.event_dim:
        return False
    kinds = set(map(_is_discrete, parts))
    return all(map(_has_density, parts)) and len(kinds) == 1 and not (steps and True in kinds)


def _moved(step: Any, ends: Ends) -> Ends:
    """The image of an interval under an elementwise transform, which is monotone or a fold."""
    images = []
    for end in ends:
        # An infinity would make the gradient NaN, even where it is not used.
        fixed = jax.lax.stop_gradient(step)(jax.lax.stop_gradient(end))
        finite = jnp.isfinite(end) & jnp.isfinite(fixed)
        images.append(jnp.where(finite, step(jnp.where(finite, end, 0.5)), fixed))
    low, high = jnp.minimum(*images), jnp.maximum(*images)
    if isinstance(step, transforms.AbsTransform):
        low = jnp.where((ends[0] < 0) & (ends[1] > 0), 0.0, low)
    return low, high


def _ends(model: Any) -> Ends | None:
    """The least and greatest value of each element; None if the support is not such a box."""
    parts, steps = _parts(model), _steps(model)
    if not parts:
        support = model.support
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        if support.event_dim:
            return None
        least = 0.0 if support.is_discrete else -jnp.inf
        low, high = getattr(support, "lower_bound", least), getattr(support, "upper_bound", jnp.inf)
        return jnp.asarray(low, float), jnp.asarray(high, float)
    boxes = [box for part in parts if (box := _ends(part)) is not None]
    if len(boxes) < len(parts) or any(step.codomain.event_dim for step in steps):
        return None
    lows, highs = zip(*boxes, strict=True)
    ends = functools.reduce(jnp.minimum, lows), functools.reduce(jnp.maximum, highs)
    if isinstance(model, dist.MixtureSameFamily):
        low, high = (jnp.broadcast_to(end, parts[0].shape()) for end in ends)
        return low.min(model.mixture_dim), high.max(model.mixture_dim)
    for step in steps:
        ends = _moved(step, ends)
    return ends


class _OntoInterval(transforms.Transform):
    """From the real line onto an interval. Which ends are finite may be unknown until run time."""

    def __init__(self, low: jax.Array, high: jax.Array) -> None:
        self.low, self.high = low, high

    def _by_case(self, value: jax.Array, inside: Any, *formulas: Any) -> jax.Array:
        """Formulas of (value, low, high): for two ends, a low one, a high one, and none."""
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        cases = has_low & has_high, has_low & ~has_high, ~has_low & has_high, ~has_low & ~has_high
        # A formula that does not apply gets harmless numbers, or its gradient would be NaN.
        result = jnp.zeros_like(value)
        for formula, case in zip(formulas, cases, strict=True):
            low = jnp.where(case & has_low, self.low, 0.0)
            high = jnp.where(case & has_high, self.high, 1.0)
            result = jnp.where(case, formula(jnp.where(case, value, inside), low, high), result)
        return result

    def __call__(self, y: Any) -> jax.Array:
        def between(y: Any, low: Any, high: Any) -> Any:
            gap = (high - low) * jax.nn.sigmoid(jnp.where(y < 0, y, -y))  # From the nearer end.
            return jnp.where(y < 0, low + gap, high - gap)

        return self._by_case(
            y,
            0.0,
            between,
            lambda y, low, _: low + jnp.exp(y),
            lambda y, _, high: high - jnp.exp(-y),
            lambda y, *_: y,
        )

    def _inverse(self, x: Any) -> jax.Array:
        def log(gap: Any) -> jax.Array:  # A draw may round to an end.
            return jnp.log(jnp.maximum(gap, jnp.finfo(gap.dtype).tiny))

        return self._by_case(
            x,
            0.5,
            lambda x, low, high: log(x - low) - log(high - x),
            lambda x, low, _: log(x - low),
            lambda x, _, high: -log(high - x),
            lambda x, *_: x,
        )

    def log_abs_det_jacobian(self, y: Any, x: Any, intermediates: Any = None) -> jax.Array:
        return self._by_case(
            y,
            0.0,
            lambda y, low, high: jnp.log(high - low) - jax.nn.softplus(y) - jax.nn.softplus(-y),
            lambda y, *_: y,
            lambda y, *_: -y,
            lambda y, *_: jnp.zeros_like(y),
        )

    def tree_flatten(self) -> Any:
        return (self.low, self.high), (("low", "high"), {})


class _Image(constraints.Constraint):
    """The range of a bijection from unconstrained numbers."""

    def __init__(self, bijection: Any) -> None:
        self.bijection = bijection

    @property
    def event_dim(self) -> int:
        return self.bijection.codomain.event_dim

    @property
    def unbounded(self) -> Any:
        """Whether it is the whole real line."""
        onto = getattr(self.bijection, "base_transform", self.bijection)
        if not isinstance(onto, _OntoInterval):
            return False
        return jnp.all(jnp.isinf(onto.low) & jnp.isinf(onto.high))

    def tree_flatten(self) -> Any:
        return (self.bijection,), (("bijection",), {})


transforms.biject_to.register(_Image, lambda image: image.bijection)


def _support(model: Any) -> Any:
    parts, steps = _parts(model), _steps(model)
    if not parts:
        return model.support
    if (ends := _ends(model)) is None:
        inner = transforms.biject_to(_support(parts[0]))
        onto = transforms.ComposeTransform([inner, *steps]) if steps else inner
    elif _is_discrete(model):
        return constraints.independent(constraints.integer_interval(*ends), model.event_dim)
    else:
        onto = _OntoInterval(*ends)
    extra = model.event_dim - onto.codomain.event_dim
    return _Image(transforms.IndependentTransform(onto, extra) if extra else onto)


def _pulled_back(base: Any, steps: list[Any], y: jax.Array, event_dim: int) -> jax.Array:
    """The log density of ``base`` after the transforms, by the change of variables."""
    if not steps:
        return sum_rightmost(_log_density(base, y), event_dim - base.event_dim)
    *earlier, last = steps
    if isinstance(last, transforms.AbsTransform):
        sides = [_pulled_back(base, earlier, sign * y, event_dim) for sign in (1, -1)]
        return jnp.where(y >= 0, _log_sum(jnp.stack(sides, -1)), -jnp.inf)
    x, batch = last.inv(y), event_dim - last.codomain.event_dim
    stretch = sum_rightmost(last.log_abs_det_jacobian(x, y), batch)
    return _pulled_back(base, earlier, x, last.domain.event_dim + batch) - stretch


def _log_sum(terms: jax.Array) -> jax.Array:
    """Over the last axis, with a gradient of 0 where every term is −∞."""
    possible = (terms > -jnp.inf).any(-1, keepdims=True)
    total = jax.nn.logsumexp(jnp.where(possible, terms, 0.0), -1)
    return jnp.where(possible[..., 0], total, -jnp.inf)


def _log_density(model: Any, x: jax.Array) -> jax.Array:
    parts, inside = _parts(model), jnp.array(True)
    if not parts and model.support.is_discrete:
        inside = model.support(x)
    elif (ends := _ends(model)) is not None and not _is_discrete(model):
        within = (ends[0] <= x) & (x <= ends[1])
        inside = within.all(tuple(range(-model.event_dim, 0)))
        x = jnp.where(within, x, _OntoInterval(*jax.lax.stop_gradient(ends))(0.0))
    if steps := _steps(model):
        value = _pulled_back(parts[0], steps, x, model.event_dim)
    elif isinstance(model, _MIXTURES):
        if isinstance(model, dist.MixtureSameFamily):
            each = _log_density(parts[0], jnp.expand_dims(x, model.mixture_dim))
        else:
            each = jnp.stack(jnp.broadcast_arrays(*(_log_density(part, x) for part in parts)), -1)
        value = _log_sum(each + jax.nn.log_softmax(model.mixing_distribution.logits))
    elif parts:
        value = sum_rightmost(_log_density(parts[0], x), model.event_dim - parts[0].event_dim)
    else:
        value = model.log_prob(x)
    value = jnp.where(inside & ~jnp.isnan(value), value, -jnp.inf)
    return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, model.batch_shape))


def _innermost(model: Any) -> list[Any]:
    return [inner for part in _parts(model) for inner in _innermost(part)] or [model]


class Confined(dist.Distribution):
    """The same draws, with the true support and density, inside ``jit`` as outside."""

    pytree_data_fields = ("model", "supports")
    pytree_aux_fields = ("reads",)

    def __init__(self, model: Any) -> None:
        self.model, self.reads = model, structure_fingerprint(model)
        # Some distributions, such as Levy, leave their own support behind when they are flattened.
        self.supports = [
            {name: value for name, value in vars(inner).items() if name in ("support", "_support")}
            for inner in _innermost(model)
        ]
        super().__init__(model.batch_shape, model.event_shape, validate_args=False)

    def _restored(self) -> Any:
        for inner, support in zip(_innermost(self.model), self.supports, strict=True):
            vars(inner).update(support)
        return self.model

    @property
    def support(self) -> Any:
        support = _support(self._restored())
        return support if support.event_dim else getattr(support, "base_constraint", support)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.model.sample(key, sample_shape)

    def log_prob(self, value: Any) -> jax.Array:
        return _log_density(self._restored(), jnp.asarray(value))


def confine(model: Any) -> Any:
    """The distribution as a model. It has no ``log_prob`` unless that is the law of its draws."""
    if isinstance(model, Confined):
        return model
    return Confined(model) if _has_density(model) else Fingerprinted(model, ("sample",))
