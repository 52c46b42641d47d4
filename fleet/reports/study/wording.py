"""Wording shared by the study's reports."""

from collections.abc import Sequence
from typing import Any

from fleet.analysis.matching import SIGNIFICANT
from fleet.analysis.study.trials import ChannelTrial
from fleet.reports.document import Finding, Report, tally
from fleet.text import counted


def not_run(title: str, job: str, **data: Any) -> Report:
    reason = f"There are no results of the {job} job. Take some with `fleet run {job}`."
    return Report(title, {**data, "groups": []}, reason=reason)


def trial_finding(
    results: Sequence[ChannelTrial], channel: str, what: str, topics: tuple[str, str, str]
) -> Finding:
    """On `channel`, or without it the most accurate. `topics` are for all matched, some, and chance."""
    result = max(results, key=lambda each: (bool(each.total), each.channel == channel, each.correct or 0))
    subject = f"{result.model}, {result.protocol}"
    if result.p_value is None:
        return Finding("info", "not tested", f"{subject}: {result.reason}")
    text = (
        f"{subject}: {what}, {result.channel} named the right one of {counted(result.chips, 'die')} "
        f"in {tally(result.correct, result.total)} measurements."
    )
    perfect = result.correct == result.total
    if result.p_value <= SIGNIFICANT:
        return Finding("info", topics[0], text) if perfect else Finding("warning", topics[1], text)
    text += f" Guessing could do as well (p = {result.p_value:.2f})."
    return Finding("info", "too few", text) if perfect else Finding("warning", topics[2], text)
