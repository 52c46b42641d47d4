"""The part of the forgery report that is about the channels of a verdict."""

from fleet.analysis.study.verdict_forgery import VerdictForgery
from fleet.reports.document import Finding, Note, Section, Table, number
from fleet.text import counted

MOST_ATTEMPTS = 8


def finding(result: VerdictForgery) -> Finding:
    forged, honest = result.closest(forged=True), result.closest(forged=False)
    if forged is None:
        reason = "A forgery takes a changed setting, and a fingerprint of another die of the model."
        return Finding("info", "not tested", f"{result.model}, verdicts: {reason}")
    text = (
        f"{result.model}: {result.passed} of {counted(result.tried, 'changed setting')} on "
        f"{counted(result.chips, 'die')} passed a verdict as another of {result.victims} dies. "
        f"The closest scored {number(forged.score)}, where a match is at most {number(forged.threshold)}."
    )
    if honest:
        text += f" With no forging the closest scored {number(honest.score)}."
    if result.passed:
        return Finding("warning", "verdict forged", text)
    return Finding("info", "verdict not forged", text)


def section(result: VerdictForgery) -> Section:
    rows = [
        [each.setting, number(each.score), each.verdict, each.attacker, each.victim]
        for each in result.attempts[:MOST_ATTEMPTS]
    ]
    return Section(
        f"{result.model}: the channels of a verdict",
        [
            Table("The nearest to another die", ["Setting", "Score", "Verdict", "Attacker", "Victim"], rows),
            Note(
                f"Under {result.still_itself} of {result.tried} changed settings a die still matched itself."
            ),
        ],
    )
