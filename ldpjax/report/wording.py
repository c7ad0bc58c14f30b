"""The sentences after the headline, which the text summary and the page share."""

from __future__ import annotations

import math

from ldpjax.report import numbers
from ldpjax.report.headline import against_input, needs
from ldpjax.report.numbers import Findings
from ldpjax.results import Status
from ldpjax.rules.deployed import Alarm

READINGS_TITLE = "Where will your n observations come from? None of these readings is promised"

_OTHER_READINGS = {
    "series": "If they will be consecutive rows of one stationary process, which no subject or "
    "condition outlasts (--dependence series)",
    "independent": "If the file is merely ordered, and the observations that you combine will be "
    "unrelated (--dependence independent)",
}


def _best_under(found: Findings, other: Findings) -> str:
    """Another reading's required n, with the suggested clip where that lowers it."""
    answer, clip = other.get("suggested_clip", other), ""
    if answer is not other:
        clip = f", each clipped first (--clip {answer['low']:.15g} {answer['high']:.15g})"
    doubt = against_input(found, answer["required_n"], answer["counted"])
    return f"{needs(found, answer)}{clip}.{doubt}"


def other_readings(found: Findings) -> list[str]:
    """What each reading of dependent rows would give, each with its condition and its option."""
    readings = []
    if "series" in found:
        hints = found["subject_hints"]
        option = f"{hints[0]} looks like one" if hints else "--subject COL"
        readings.append(
            f"If they will share a subject, a document or a scene, name it ({option}). Errors then "
            "level off, often far above what the next two readings give."
        )
    for name, condition in _OTHER_READINGS.items():
        if not (other := found.get(name)):
            continue
        if found["h1"]:
            answer = _best_under(found, other)
        else:
            n, at = other["curve"][-1]["n"], other["curve"][-1]["threshold"]
            answer = f"the threshold for n = {n:,} is {numbers.threshold(found, at, n)}."
            if not numbers.is_usable(found, at):
                answer = f"there is no useful threshold for n = {n:,}."
        readings.append(f"{condition}: {answer}")
    return readings


def next_steps(found: Findings) -> list[str]:
    """What would improve the answer."""
    steps = []
    asked = "alarm" if "alarm" in found else "rule"
    if found[asked]:
        steps.append(
            f"To deploy the {asked}, write it with --save-rule {asked}.json and run ldpjax apply; "
            f"in Python, use {asked}() and ldpjax.save."
        )
    elif asked == "alarm":
        steps.append(f"For an alarm: {Alarm(status=found['alarm_status']).remedy}.")
    if (certified := found.get("certified")) and not certified["status"]:
        steps.append(
            "Certified, assuming only independent scores within the clip: "
            f"{needs(found, certified)}."
        )
    explained = "floor" in found or "series" in found
    status = found["status"] if found["rule_status"] == Status.NOT_A_MEAN else found["rule_status"]
    if status and (status == Status.DEPENDENT_STEPS or not explained):
        steps.append(f"What would help: {status.remedy}.")
    if found["rule"] and found["rule"]["method"] != "raw":
        return steps  # The rest is about the plain mean's table.
    short = [row for row in found["curve"] if row["scores_needed"]]
    if short and not explained:
        counts = " and ".join(
            f"{numbers.rough(count)} {name.upper()} scores"
            for name, count in short[-1]["scores_needed"].items()
        )
        steps.append(f"To test these targets at n = {short[-1]['n']:,} would take about {counts}.")
    shown = [row for row in found["curve"] if not math.isnan(row["threshold"]) and not explained]
    errors = (row[name] for row in shown for name in ("false_alarm", "miss") if row[name])
    statuses = {error.status for error in errors if not error.extrapolated}
    steps += [
        f"Where a bound says “{status.reason}”: {status.remedy}."
        for status in sorted(statuses - {Status.OK, Status.NO_THRESHOLD})
    ]
    return steps


def remarks(found: Findings) -> list[str]:
    """The count that the answer was held against, and the Chernoff information."""
    sentences = []
    answer = found["rule"] or found
    counts = [
        f"{count['events']:,} of {count['windows']:,} under {name.upper()}"
        for name, count in answer.get("counted", {}).items()
        if count["windows"] and answer.get("kind") != "sequential"
    ]
    if counts:
        sentences.append(
            f"Of the input's own windows of the test's length, these err: {', '.join(counts)}."
        )
    if found["rule"] and answer["method"] == "learned":
        sentences.append("The rule's map was fitted to other rows than those that judged it.")
    if chernoff := found["chernoff"]:
        interval = f" [{chernoff['lower']:.3g}, {chernoff['upper']:.3g}]"
        known = math.isfinite(chernoff["lower"] + chernoff["upper"])
        sentences.append(
            f"The Chernoff information is withheld ({chernoff['status'].reason})."
            if math.isnan(chernoff["value"])
            else f"The Chernoff information is {chernoff['value']:.4g}{interval * known} nats an "
            "observation."
        )
    return sentences
