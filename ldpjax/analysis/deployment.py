"""What a summary says of the rule to deploy, or of what can be reached without one."""

from __future__ import annotations

import math

from ldpjax.analysis import findings
from ldpjax.analysis.designer import Designer
from ldpjax.analysis.floor import best_limit
from ldpjax.analysis.search import RequiredN
from ldpjax.analysis.trials import MEDIAN, Trial, Trials
from ldpjax.report.numbers import Findings
from ldpjax.results import Status
from ldpjax.rules.storage import described


def _judged(trial: Trial) -> Findings:
    """The mapped scores of each class that judged the trial."""
    both = findings.classes(trial.judged)
    return {name: both[name] for name in ("h0", "h1")}


def deployment(
    a: Designer, alpha: float, beta: float, sequential: bool, run_length: float | None
) -> Findings:
    """The keys for the rule, and for an alarm if a run length is given."""
    found: Findings = {"rule": None, "rule_status": None, "sequential": sequential}
    if a.has_h1 or sequential:
        rule = a.rule(alpha, beta, sequential)
        found["rule_status"] = rule.status
        if trial := a.designed(alpha, beta, sequential).trial:
            found["rule"] = described(rule) | _judged(trial)
            # For a sequential rule, these are the windows of its last decision.
            required = RequiredN(rule.n, rule.threshold, Status.OK)
            found["rule"]["counted"] = findings.counted(trial.whole, required, alpha, beta)
    if run_length is not None:
        alarm = a.alarm(run_length)
        found |= {"alarm": None if alarm.status else described(alarm), "alarm_status": alarm.status}
        found["run_length"] = float(run_length)
    return found


def reached(trials: Trials) -> Findings | None:
    """The lowest limit on both errors, by no more observations than the smaller class has rows."""
    raw = trials.raw.judged
    rows = min(h.source.histogram().total for h in raw.hypotheses)
    any_dependence = "unknown" in trials.readings  # More observations never lower that limit.
    sizes = [1] if any_dependence else [10**k for k in range(int(math.log10(rows)) + 1)]
    found: list[Findings] = []
    for trial in filter(None, [trials.raw, None if any_dependence else trials.clip(MEDIAN)]):
        clip = trial.score_map.clip if trial.method == "clip" else None
        found.append(best_limit(trial.judged, sizes) | _judged(trial) | {"clip": clip})
    best = min(found, key=lambda item: item["log10_upper"])
    return best if best["log10_upper"] < math.log10(0.5) else None
