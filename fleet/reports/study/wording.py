"""Wording shared by the study's reports."""

from collections.abc import Sequence
from typing import Any

from fleet.analysis.study.trials import SIGNIFICANT
from fleet.reports.document import Finding, Report, counted, tally
from fleet.reports.groups import HEADLINE_CHANNEL


def not_run(title: str, job: str, **data: Any) -> Report:
    reason = f"There are no results of the {job} job. Take some with `fleet run {job}`."
    return Report(title, {**data, "groups": []}, reason=reason)


def trial_finding(results: Sequence[Any], what: str, topics: tuple[str, str]) -> Finding:
    """For the channels of one probe: the published headline channel or, without it, the most accurate."""
    result = max(
        results, key=lambda each: (bool(each.total), each.channel == HEADLINE_CHANNEL, each.correct or 0)
    )
    subject = f"{result.model}, {result.protocol}"
    if not result.total:
        return Finding("info", "not tested", f"{subject}: {result.reason}")
    figures = (
        f"{subject}: {what}, {result.channel} named the right one of {counted(result.chips, 'die')} "
        f"in {tally(result.correct, result.total)} measurements"
    )
    luck = f"Guessing could do as well (p = {result.p_value:.2f})."
    if result.p_value <= SIGNIFICANT:
        return Finding("info" if result.correct == result.total else "warning", topics[0], f"{figures}.")
    if result.correct == result.total:
        return Finding("info", "too few", f"{figures}. {luck}")
    return Finding("warning", topics[1], f"{figures}. {luck}")
