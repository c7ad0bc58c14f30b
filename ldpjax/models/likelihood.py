"""The log-likelihood ratio (LLR), the score that no detector can beat: Braca et al. (9)."""

from __future__ import annotations

from typing import Any

import jax
from jax.typing import ArrayLike

from ldpjax.models.distributions import IID, Model, draw_of
from ldpjax.models.pytree import Pytree


def has_density(model: Any) -> bool:
    """Whether ``log_prob`` can be called."""
    return has_density(model.model) if isinstance(model, IID) else hasattr(model, "log_prob")


class Llr(Pytree):
    """log f1(x) − log f0(x). Make one with :func:`llr`."""

    static = ("axes",)

    def __init__(self, model0: Any, model1: Any) -> None:
        if not (has_density(model0) and has_density(model1)):
            raise ValueError("an LLR needs two models with log_prob")
        draws = draw_of(model0), draw_of(model1)
        if draws[0].shape != draws[1].shape:
            raise ValueError(f"the models draw shapes {draws[0].shape} and {draws[1].shape}")
        self.models = model0, model1
        self.axes = tuple(
            tuple(range(-jax.eval_shape(lambda x, m=m: m.log_prob(x), draw).ndim, 0))
            for m, draw in zip(self.models, draws, strict=True)
        )

    def __call__(self, x: ArrayLike) -> jax.Array:
        null, alternative = (model.log_prob(x) for model in self.models)
        if self.axes[0] == self.axes[1]:
            return (alternative - null).sum(self.axes[0])
        return alternative.sum(self.axes[1]) - null.sum(self.axes[0])


def llr(model0: Model, model1: Model) -> Llr:
    """The LLR of one draw, as a score: (..., *shape of a draw) → (...).

    Example:
        >>> import ldpjax as ldp
        >>> score = ldp.llr(ldp.models.Normal(0, 1), ldp.models.Normal(2, 1))
        >>> round(float(score(3.0)), 4)
        4.0
    """
    return Llr(model0, model1)
