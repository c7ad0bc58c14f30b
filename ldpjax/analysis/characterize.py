"""From a detector and held-out data to an Analysis, and to its share of the best exponent."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from ldpjax import checks, theory
from ldpjax.analysis import exponents
from ldpjax.analysis.scores import ScoreAnalysis, analyze
from ldpjax.detectors.scoring import score_blocks
from ldpjax.inference.summary import Summary
from ldpjax.models import Model, draw_of, llr, quadrature_lmgf
from ldpjax.models.functions import Function
from ldpjax.results import CONFIDENCE, Status
from ldpjax.sources.independent import Independent


def characterize(detector: Function, x0: Any, x1: Any = None, **options: Any) -> ScoreAnalysis:
    """Score held-out rows in bounded batches, then ``analyze`` the scores.

    Args:
        detector: Any JAX callable that gives one number for one row, or a ``black_box``. Dropout
            and batch statistics are frozen, in a copy.
        x0: Rows from H0 that were not used in training, of shape (m0, ...); (m0,) for one feature.
            A real or complex array, which may be memory-mapped, or an iterator of arrays.
        x1: The same from H1, if there are any.
        **options: Those of ``analyze``.

    Example:
        >>> import numpy as np, ldpjax as ldp
        >>> x0, x1 = np.random.default_rng(0).normal([[[0]], [[1]]], size=(2, 50_000, 2))
        >>> a = ldp.characterize(lambda row: row.sum(), x0, x1)
        >>> bool(a.miss(50, 1.0).ok)
        True
    """
    classes: list[Any] = []
    for k, x in enumerate((x0,) if x1 is None else (x0, x1)):
        blocks = score_blocks(detector, x, f"x{k}")
        labelled = any(options.get(f"{name}{k}") is not None for name in ("groups", "subjects"))
        classes.append(np.concatenate(list(blocks)) if labelled else _summarized(blocks))
    return analyze(*classes, **options)


def _summarized(blocks: Iterable[ArrayLike]) -> Summary:
    return functools.reduce(Summary.add, blocks, Summary())


class Efficiency(NamedTuple):
    """A detector's exponents as shares of the LLR's. At 0.9 it needs 1/0.9 times the observations.

    Attributes:
        chernoff: The share of the Chernoff information, the exponent of both errors at once.
        stein: The share of the Stein exponent, that of a miss with α held fixed.
        best_chernoff: The LLR's Chernoff information.
        best_stein: The LLR's Stein exponent, KL(f0‖f1).
        status: Why a share is NaN, if one is.
    """

    chernoff: float
    stein: float
    best_chernoff: float
    best_stein: float
    status: Status


class _Exponents(NamedTuple):
    chernoff: float
    stein: float
    null_mean: float
    status: Status


@jax.jit
def _both(lmgf0: theory.Lmgf, lmgf1: theory.Lmgf) -> tuple[jax.Array, ...]:
    return theory.chernoff_information(lmgf0, lmgf1), theory.miss_exponent(lmgf0, lmgf1), lmgf0.mean


def _by_quadrature(score: Function, models: tuple[Model, Model]) -> _Exponents:
    chernoff, stein, mean = map(float, _both(*(quadrature_lmgf(score, m) for m in models)))
    return _Exponents(chernoff, stein, mean, Status.OUTSIDE_TILTS)


def _by_sampling(score: Function, models: tuple[Model, Model], key: Any, count: int) -> _Exponents:
    def chunks(model: Model, key: jax.Array) -> Any:
        size = min(count, max(1, 2**22 // draw_of(model).size))
        for start in range(0, count, size):
            yield model.sample(jax.random.fold_in(key, start), (size,))[: count - start]

    h0, h1 = (
        Independent(_summarized(score_blocks(score, draws, f"model{k}'s draws")))
        for k, draws in enumerate(map(chunks, models, jax.random.split(key)))
    )
    mean = h0.limit_mean()
    if h1.limit_mean() <= mean:
        return _Exponents(0.0, 0.0, mean, Status.OK)
    chernoff = exponents.chernoff(h0, h1)
    stein = exponents.Exponent.of(exponents.exponent(h1, mean, -1, CONFIDENCE), mean)
    return _Exponents(chernoff.value, stein.value, mean, chernoff.status or stein.status)


def efficiency(
    detector: Function,
    model0: Model,
    model1: Model,
    *,
    key: jax.Array | None = None,
    samples: int = 200_000,
) -> Efficiency:
    """How near a detector comes to the best possible test, when both densities are known.

    Args:
        detector: Scores one observation.
        model0: The law of one observation under H0, with ``log_prob``.
        model1: The same under H1.
        key: Without a key the exponents come from quadrature, which takes up to 3 dimensions. With
            one, the detector and the LLR score the same random draws.
        samples: The number of those draws from each model.

    Example:
        >>> import jax.numpy as jnp, ldpjax as ldp
        >>> h0, h1 = ldp.models.Normal(-0.1, 1), ldp.models.Normal(0.1, 1)
        >>> round(ldp.efficiency(jnp.sign, h0, h1).chernoff, 2)  # 2/π
        0.64
    """
    models, count = (model0, model1), int(checks.observations(samples))
    own, best = (
        _by_quadrature(score, models) if key is None else _by_sampling(score, models, key, count)
        for score in (detector, llr(*models))
    )
    if best.null_mean >= 0 or best.chernoff <= 0:
        return Efficiency(math.nan, math.nan, 0.0, 0.0, Status.NOT_SEPARATED)
    shares = own.chernoff / best.chernoff, own.stein / -best.null_mean
    status = (own.status or best.status) if np.isnan(shares).any() else Status.OK
    return Efficiency(*shares, best.chernoff, -best.null_mean, status)
