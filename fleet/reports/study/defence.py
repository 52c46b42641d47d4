"""The defence report: what deterministic mode removes, what it costs, and what it leaves."""

from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from fleet.analysis.study.defence import Cost, Leak, active_probe, costs, leaks
from fleet.analysis.study.trials import ChannelTrial
from fleet.reports.document import Finding, Note, Report, Section, Table, number, percent, tally
from fleet.reports.groups import family
from fleet.reports.source import Source
from fleet.reports.study.wording import not_run, trial_finding
from fleet.text import counted

TITLE = "Deterministic mode as a defence"
PUBLISHED_LEAK = (
    "As published, for 2 dies: 91.2% of bins are steady in normal mode and 100% in deterministic mode, "
    "where no sign differs between any two measurements."
)
PUBLISHED_COST = "As published: 2.5 to 3.6 times for the backward pass, with the modes in separate processes."
PUBLISHED_ACTIVE = "As published: unaffected, with no figure given."
_TOPICS = ("unaffected", "partly matched", "affected")
_SAID = {
    "removed": ("removed", "deterministic mode made index_add_'s output the same on {dies}"),
    "remains": ("not removed", "index_add_'s output still differed in deterministic mode, on {dies}"),
    "no-leak": ("no leak", "index_add_'s output was the same on {dies} even in normal mode"),
    "not-tested": ("not tested", "it takes two dies, each in both modes, to see the passive leak removed"),
}


def build(source: Source) -> Report:
    rows = source.read("defence")
    # The published study timed the two modes in its boundary files.
    timed = costs(pd.concat([rows, source.read("boundary")], ignore_index=True))
    found, active = leaks(rows), active_probe(rows)
    if not (found or timed or active):
        return not_run(TITLE, "defence", costs=[], active=[])
    findings = [
        *map(_leak_finding, found),
        *(_cost_finding(each) for each in timed if each.workload == "backward"),
    ]
    for _, channels in groupby(active, family):
        findings.append(trial_finding(list(channels), "p3", "in deterministic mode", _TOPICS))
    sections = [
        *([_leak_section(found)] if found else []),
        *([_cost_section(timed)] if timed else []),
        *([_active_section(active)] if active else []),
    ]
    return Report(TITLE, {"groups": found, "costs": timed, "active": active}, findings, sections)


def _leak_finding(leak: Leak) -> Finding:
    topic, said = _SAID[leak.outcome]
    text = f"{leak.model}: {said.format(dies=counted(leak.deterministic.chips, 'die'))}."
    return Finding("warning" if leak.outcome == "remains" else "info", topic, text)


def _cost_finding(cost: Cost) -> Finding:
    times = f"{cost.least:.2f} to {cost.most:.2f} times"
    text = f"{cost.model}: the backward pass took {times} as long in deterministic mode."
    return Finding("info", "cost", text)


def _leak_section(found: Sequence[Leak]) -> Section:
    rows = [
        [
            leak.model,
            name,
            mode.chips,
            percent(mode.deterministic_share),
            percent(mode.own_die_differs),
            percent(mode.other_die_differs),
            "yes" if mode.all_equal else "no",
        ]
        for leak in found
        for name, mode in (("normal", leak.normal), ("deterministic", leak.deterministic))
    ]
    columns = ["Model", "Mode", "Dies", "Steady bins", "Own die", "Other dies", "All equal"]
    table = Table("Signatures, with the share of signs that differ", columns, rows)
    return Section("The passive leak", [table, Note(PUBLISHED_LEAK)])


def _cost_section(timed: Sequence[Cost]) -> Section:
    rows = [
        [
            each.model,
            each.protocol,
            each.chips,
            *(f"{ratio:.2f}x" for ratio in (each.least, each.median, each.most)),
        ]
        for each in timed
    ]
    columns = ["Model", "Workload", "Dies", "Least", "Median", "Most"]
    return Section(
        "The cost", [Table("Deterministic time over normal time", columns, rows), Note(PUBLISHED_COST)]
    )


def _active_section(active: Sequence[ChannelTrial]) -> Section:
    rows = [
        [each.model, each.channel, each.chips, tally(each.correct, each.total), number(each.margin)]
        for each in active
    ]
    columns = ["Model", "Channel", "Dies", "Right", "Margin"]
    table = Table("Enrolled with the mode off, matched with it on", columns, rows)
    return Section("The active probe", [table, Note(PUBLISHED_ACTIVE)])
