"""The log-likelihood ratio (LLR), the score that no detector can beat: Braca et al. (9).

Its LMGF under H0 is φ0(t) = log ∫ f1^t f0^(1−t), and under H1 it is φ0(t + 1). That integral has a
closed form for two normal, two Laplace or two Bernoulli laws, and adds over independent elements.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ldpjax.models.distributions import IID, Bernoulli, Laplace, Model, Normal, draw_of
from ldpjax.models.foreign import confined
from ldpjax.models.pytree import Pytree
from ldpjax.theory import Lmgf, analytic_lmgf
from ldpjax.theory.lmgf import is_traced


def within_support(model: Any) -> Any:
    """The model, with a ``log_prob`` that is −∞ wherever it has no mass."""
    return IID(within_support(model.model), model.n) if isinstance(model, IID) else confined(model)


def has_density(model: Any) -> bool:
    """Whether ``log_prob`` can be called."""
    return hasattr(_innermost(model), "log_prob")


def _normal(t: jax.Array, f0: Normal, f1: Normal) -> jax.Array:
    excess = (f0.scale - f1.scale) * (f0.scale + f1.scale) / f1.scale**2
    shift = t * (t - 1) * ((f1.loc - f0.loc) / f1.scale) ** 2 / (1 + t * excess)
    return (shift + t * jnp.log1p(excess) - jnp.log1p(t * excess)) / 2


def _laplace(t: jax.Array, f0: Laplace, f1: Laplace) -> jax.Array:
    """The integrand is exponential on each side of the two peaks, and between them."""
    distance, a, b = jnp.abs(f1.loc - f0.loc), (1 - t) / f0.scale, t / f1.scale
    decay = 1 / f0.scale + t * (1 / f1.scale - 1 / f0.scale)
    slow, gap = jnp.where(a < b, a, b), jnp.where(a < b, b - a, a - b) * distance
    # (1 − exp(−gap))/gap is 0/0 where the Chernoff tilt lies. As the integral of exp(−gap·u) it is
    # not, and its high derivatives stay short. The Gauss rule is exact to rounding.
    nodes, weights = np.polynomial.legendre.leggauss(32)
    reach = jax.lax.stop_gradient(40 / jnp.maximum(gap, 40))
    between = reach * jnp.sum(
        weights / 2 * jnp.exp(-(gap * reach)[..., None] * (nodes + 1) / 2), -1
    )
    integral = (1 + jnp.exp(-gap)) / decay + distance * between
    constant = t * jnp.log(f0.scale / f1.scale) - jnp.log(2 * f0.scale)
    return jnp.where(decay > 0, constant - slow * distance + jnp.log(integral), jnp.nan)


def _pixel_scores(f0: Bernoulli, f1: Bernoulli) -> tuple[jax.Array, jax.Array, jax.Array]:
    """p0, and the LLR of a dark pixel and of a lit one. A pixel that never varies scores 0."""
    certain = (f0.probs == f1.probs) & (f0.probs * (1 - f0.probs) == 0)
    p0, p1 = (jnp.where(certain, 0.5, f.probs) for f in (f0, f1))
    return p0, jnp.log1p(-p1) - jnp.log1p(-p0), jnp.log(p1) - jnp.log(p0)


def _bernoulli(t: jax.Array, f0: Bernoulli, f1: Bernoulli) -> jax.Array:
    p0, dark, lit = _pixel_scores(f0, f1)
    return jnp.logaddexp(jnp.log1p(-p0) + t * dark, jnp.log(p0) + t * lit)


_CLOSED_FORMS: dict[type, Any] = {Normal: _normal, Laplace: _laplace, Bernoulli: _bernoulli}


def _total(t: jax.Array, hypothesis: int, copies: int, f0: Any, f1: Any) -> jax.Array:
    return (
        copies * jnp.broadcast_to(_CLOSED_FORMS[type(f0)](t + hypothesis, f0, f1), f0.shape).sum()
    )


def _edges(hypothesis: int, copies: int, f0: Any, f1: Any) -> dict[str, Any]:
    """The LLR's support, the mass of its two ends, and its lattice, as fields of an Lmgf."""
    if isinstance(f0, Normal):
        return {}

    def total(value: ArrayLike) -> jax.Array:
        return copies * jnp.broadcast_to(value, f0.shape).sum()

    lattice = {}
    if isinstance(f0, Laplace):
        d, bounded = jnp.abs(f1.loc - f0.loc) / f0.scale, jnp.all(f0.scale == f1.scale)
        ends = [-d, d]
        masses = [jnp.where(d > 0, math.log(0.5) - far * d, 0.0) for far in (0, 1)]
    else:
        (p0, dark, lit), bounded = _pixel_scores(f0, f1), jnp.array(True)
        ends, steps = [jnp.minimum(dark, lit), jnp.maximum(dark, lit)], jnp.abs(lit - dark)
        chances = [jnp.where(dark == end, 1 - p0, 0) + jnp.where(lit == end, p0, 0) for end in ends]
        masses = [jnp.log(chance) for chance in chances]
        regular = jnp.all((steps == 0) | jnp.isclose(steps, steps.max(), rtol=1e-6, atol=0))
        lattice = {"span": jnp.where(regular, steps.max(), 0.0), "offset": total(ends[0])}
    support = (
        jnp.where(bounded, total(e), far) for e, far in zip(ends, (-jnp.inf, jnp.inf), strict=True)
    )
    log_masses = (
        jnp.where(bounded, total(m + hypothesis * e), jnp.nan)
        for m, e in zip(masses, ends, strict=True)
    )
    return {"support": tuple(support), "edge_log_mass": tuple(log_masses), **lattice}


def _innermost(model: Any) -> Any:
    return _innermost(model.model) if isinstance(model, IID) else model


class Llr(Pytree):
    """log f1(x) − log f0(x). Make one with :func:`llr`."""

    static = ("axes", "shape")

    def __init__(self, model0: Any, model1: Any) -> None:
        model0, model1 = within_support(model0), within_support(model1)
        if not (has_density(model0) and has_density(model1)):
            raise ValueError("an LLR needs two models with log_prob")
        draws = draw_of(model0), draw_of(model1)
        if draws[0].shape != draws[1].shape:
            raise ValueError(f"the models draw shapes {draws[0].shape} and {draws[1].shape}")
        self.models, self.shape = (model0, model1), draws[0].shape
        self.axes = tuple(
            tuple(range(-jax.eval_shape(lambda x, m=m: m.log_prob(x), draw).ndim, 0))
            for m, draw in zip(self.models, draws, strict=True)
        )

    def __call__(self, x: ArrayLike) -> jax.Array:
        if self.shape and np.shape(x)[-len(self.shape) :] != self.shape:
            raise ValueError(f"the models draw shape {self.shape}; got x of shape {np.shape(x)}")
        null, alternative = (model.log_prob(x) for model in self.models)
        if self.axes[0] == self.axes[1]:
            return (alternative - null).sum(self.axes[0])
        return alternative.sum(self.axes[1]) - null.sum(self.axes[0])

    @property
    def has_closed_form(self) -> bool:
        """Whether :meth:`lmgfs` knows these two models."""
        f0, f1 = map(_innermost, self.models)
        return type(f0) is type(f1) and type(f0) in _CLOSED_FORMS and f0.shape == f1.shape

    def lmgfs(self) -> tuple[Lmgf, Lmgf]:
        """The LLR's exact LMGFs under H0 and H1, differentiable in the models' parameters."""
        if not self.has_closed_form:
            raise ValueError(
                "closed forms need two Normal, two Laplace or two Bernoulli models: "
                "use quadrature_lmgf"
            )
        f0, f1 = map(_innermost, self.models)
        if isinstance(f0, Bernoulli):
            finite = jnp.isfinite(jnp.stack(_pixel_scores(f0, f1))).all()
            if not is_traced(finite) and not finite:
                raise ValueError("the LLR is infinite: a pixel is certain under one model only")
        copies = math.prod(self.models[0].shape) // math.prod(f0.shape)
        null, alternative = (
            dataclasses.replace(analytic_lmgf(_total, args=args), **_edges(*args))
            for args in ((0, copies, f0, f1), (1, copies, f0, f1))
        )
        return null, alternative


def llr(model0: Model, model1: Model) -> Llr:
    """The LLR of one draw, as a score: (..., *shape of a draw) → (...).

    Example:
        >>> import ldpjax as ldp
        >>> score = ldp.llr(ldp.models.Normal(0, 1), ldp.models.Normal(2, 1))
        >>> round(float(score(3.0)), 4)
        4.0
    """
    return Llr(model0, model1)
