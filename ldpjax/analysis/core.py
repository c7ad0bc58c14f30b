"""The one Analysis, whether it comes from scores, whole statistics or a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ldpjax.analysis import findings, tables
from ldpjax.analysis.deployment import deployment
from ldpjax.analysis.designer import Designer
from ldpjax.report.numbers import Findings
from ldpjax.report.text import as_text
from ldpjax.results import CONFIDENCE, strict

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes


class Analysis(Designer):
    """The errors of the test "decide H1 when T ≥ γ", for any number n of observations.

    Thresholds apply to T, the mean, and are in the scores' own units and sign. Every ``method`` is
    ``"auto"``, ``"certified"``, ``"pareto"`` or the name of a formula in ``ldpjax.theory.METHODS``.
    Every ``confidence`` is a two-sided level.
    """

    def curve(
        self,
        n: ArrayLike,
        alpha: ArrayLike | None = None,
        threshold: ArrayLike | None = None,
        method: str = "auto",
        confidence: float | None = CONFIDENCE,
    ) -> xr.Dataset:
        """Both errors against n, at a fixed α or a fixed threshold (or one for each n).

        The variables are ``threshold`` and, after ``false_alarm_`` and ``miss_``, an Estimate's
        ``log_p``, ``log_lower``, ``log_upper``, ``log_plugin``, ``status`` (by name) and
        ``extrapolated``.
        """
        return tables.curve(self, n, alpha, threshold, method, confidence)

    def det(self, n: ArrayLike, points: int = 41) -> xr.Dataset:
        """Misses against false alarms as the threshold moves; variables as in :meth:`curve`."""
        return tables.det(self, n, points)

    def tradeoff(self, points: int = 41) -> xr.Dataset:
        """Both error exponents, for thresholds from one mean to the other."""
        return tables.tradeoff(self, points)

    def moments(self, n: ArrayLike) -> xr.Dataset:
        """The ``mean`` and ``std`` of T under each hypothesis, and ``sigma``, which is std·√n."""
        return tables.moments(self, n)

    def by_group(
        self, n: int | None = None, threshold: float | None = None, alpha: float | None = None
    ) -> xr.Dataset:
        """Each group's size, moments and exponent, and which is the worst of its hypothesis.

        Given n, and a threshold or an overall α, also each group's error as ``error_log_p`` etc.
        """
        return tables.by_group(self, n, threshold, alpha)

    def gather(
        self,
        alpha: float,
        beta: float,
        n: ArrayLike | None,
        threshold: float | None,
        sequential: bool = False,
        run_length: float | None = None,
    ) -> Findings:
        """The findings, before they are made plain for JSON."""
        found = findings.findings(self, alpha, beta, n, threshold)
        found |= deployment(self, found["alpha"], found["beta"], bool(sequential), run_length)
        return found | self._own_findings(found, n)

    def _own_findings(self, found: Findings, n: ArrayLike | None) -> Findings:
        """The findings that only this kind of analysis has."""
        return {}

    def findings(
        self,
        alpha: float = 1e-6,
        beta: float = 1e-6,
        n: ArrayLike | None = None,
        threshold: float | None = None,
        *,
        sequential: bool = False,
        run_length: float | None = None,
    ) -> dict[str, Any]:
        """All that the summary and the report say, as a dictionary that is strict JSON."""
        return strict(self.gather(alpha, beta, n, threshold, sequential, run_length))

    def summary(
        self,
        alpha: float = 1e-6,
        beta: float = 1e-6,
        n: ArrayLike | None = None,
        *,
        sequential: bool = False,
        run_length: float | None = None,
    ) -> str:
        """The best rule for these targets as text, and an alarm if one is asked for."""
        return as_text(self.gather(alpha, beta, n, None, sequential, run_length))

    def plot(
        self,
        kind: str | None = None,
        ax: Axes | None = None,
        *,
        alpha: float = 1e-6,
        n: ArrayLike | None = None,
    ) -> Any:
        """Draw one panel on the given axes and return them, or the main ones on a new figure.

        The kinds are ``errors``, ``det``, ``histograms``, ``lmgf``, ``rates`` and ``tradeoff``, and
        for single scores ``single_det``, ``tail`` and ``levels``.
        """
        from ldpjax.analysis.views import plot

        return plot(self, kind, ax, alpha, n)

    def report(
        self,
        path: str | os.PathLike[str],
        alpha: float = 1e-6,
        beta: float = 1e-6,
        n: ArrayLike | None = None,
        threshold: float | None = None,
        compare: Mapping[str, Analysis] | None = None,
        *,
        sequential: bool = False,
        run_length: float | None = None,
    ) -> None:
        """Write a self-contained HTML report, with other detectors beside this one if given."""
        from ldpjax.analysis.views import report

        found = self.gather(alpha, beta, n, threshold, sequential, run_length)
        report(self, path, found, compare or {})

    def __repr__(self) -> str:
        return "\n".join([f"{type(self).__name__}(", *(f"  {note}" for note in self.notes), ")"])

    def _repr_html_(self) -> str:
        from ldpjax.report.html import card

        return card(findings.classes(self), self.notes)
