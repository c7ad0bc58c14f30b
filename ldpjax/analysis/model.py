"""The analysis of any statistic, from models of the data under both hypotheses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import numpy as np

from ldpjax import checks
from ldpjax.analysis.core import Analysis
from ldpjax.models import Model, pure
from ldpjax.models.snapshot import Snapshot
from ldpjax.models.variates import one_key
from ldpjax.sampling.sampler import check_effort
from ldpjax.sampling.target import Statistic
from ldpjax.sources.model import ModelSource


def analyze_model(
    key: jax.Array,
    statistic: Statistic,
    model0: Callable[[int], Model],
    model1: Callable[[int], Model],
    *,
    rel_error: float = 0.1,
    budget: float | None = None,
    sizes: Sequence[int] | None = None,
) -> Analysis:
    """The errors of any statistic, by tilted sampling from a model of each hypothesis.

    Intervals cover the sampling error, and take the models as true. Histograms, ``lmgf0``,
    ``lmgf1`` and exponents are those at n = 64, or at the largest of ``sizes``. Answers are for
    the functions as they are now: the variables, arrays and networks that they read are copied. If
    something that cannot be copied changes, such as a class's attribute, new questions are refused.

    Args:
        key: A random key.
        statistic: ``statistic(x, n)`` is T for one draw x, with larger values pointing to H1. Pass
            a ``MeanOf`` itself to take the shortcut for ``IID`` models.
        model0: ``model0(n)`` is the model of all n observations under H0.
        model1: The same under H1.
        rel_error: The relative standard error of each probability.
        budget: As for :func:`tilted_tail`.
        sizes: The only values of n that make sense, if not all do.

    Example:
        >>> import jax, ldpjax as ldp
        >>> from ldpjax.models import IID, Normal
        >>> h0, h1 = (lambda n: IID(Normal(0, 1), n)), (lambda n: IID(Normal(1, 1), n))
        >>> a = ldp.analyze_model(jax.random.key(0), ldp.MeanOf(lambda x: x), h0, h1)
        >>> round(float(a.threshold(100, 1e-9)), 1)
        0.6
    """
    check_effort(rel_error, budget)
    for name, model in (("model0", model0), ("model1", model1)):
        if not callable(model) or hasattr(model, "sample"):
            raise ValueError(
                f"{name} must be a function from n to a model, such as lambda n: IID(model, n)"
            )
    pure(statistic)  # It refuses what cannot be called.
    allowed = None if sizes is None else tuple(np.unique(checks.observations(sizes)).tolist())
    if allowed == ():
        raise ValueError("sizes must not be empty")
    keys, snapshot = jax.random.split(one_key(key)), Snapshot(statistic, model0, model1)
    h0 = ModelSource(keys[0], snapshot, 1, (rel_error, budget), allowed)
    h1 = ModelSource(keys[1], snapshot, -1, (rel_error, budget), allowed)
    h0.rival, h1.rival = h1, h0
    notes = [
        "The models are taken as true: intervals cover the sampling error alone.",
        f"Each probability is sampled to a relative standard error of {rel_error:g}.",
        f"Moments, histograms and exponents describe T at n = {h0.reference}.",
    ]
    return Analysis(h0, h1, notes=notes)
