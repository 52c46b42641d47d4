"""The pooled report: how well the dies of each model are told apart."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fleet.analysis.pooled import Pooled
from fleet.reports.die_charts import die_charts
from fleet.reports.document import (
    Block,
    Finding,
    Note,
    Report,
    Section,
    Table,
    counted,
    number,
    percent,
    tally,
)
from fleet.reports.groups import channel_notes, family, family_title, headline
from fleet.reports.source import Source

TITLE = "How well the dies are told apart"
SIGNIFICANT = 0.05


def build(source: Source) -> Report:
    if not source.pooled:
        return nothing_to_pool(TITLE, source)
    findings, sections = [], []
    for key, members in groupby(source.pooled, family):
        results = list(members)
        findings.append(_finding(headline(results)))
        blocks = list(_evidence(results))
        if source.charts and headline(results).total:
            groups = [
                group.under(*source.conditions) for group in source.measurements if family(group) == key
            ]
            blocks += die_charts(groups, headline(results).channel)
        sections.append(Section(family_title(results[0]), blocks))
    return Report(TITLE, {"groups": source.pooled}, findings, sections)


def nothing_to_pool(title: str, source: Source) -> Report:
    found = sorted({name for group in source.measurements for name in group.about["condition"].dropna()})
    reason = f"There are no {' or '.join(source.conditions)} fingerprints."
    if found:
        return Report(title, {"groups": []}, reason=f"{reason} Choose with --condition: {', '.join(found)}.")
    return Report(title, {"groups": []}, reason=f"{reason} Take some with `fleet run active`.")


def _finding(result: Pooled) -> Finding:
    subject = f"{result.model}, {result.protocol}"
    if result.p_value is None:
        return Finding("info", "not tested", f"{subject}: {result.reason}")
    figures = (
        f"{result.channel} named the right one of {counted(result.chips, 'die')} in "
        f"{tally(result.correct, result.total)} measurements; chance is {percent(result.chance)}"
    )
    if result.p_value <= SIGNIFICANT:
        return Finding("info", "told apart", f"{subject}: {figures}.")
    if result.correct == result.total:
        luck = (
            f"With so few measurements that could be luck (p = {result.p_value:.2f}); take more replicates."
        )
        return Finding("info", "too few", f"{subject}: {figures}. {luck}")
    doubt = f"That is no better than shuffled labels do (p = {result.p_value:.2f})."
    return Finding("warning", "not told apart", f"{subject}: {figures}. {doubt}")


def _evidence(results: Sequence[Pooled]) -> Iterator[Block]:
    yield Table(
        "Leave-one-out nearest centroid",
        ["Channel", "Dies", "Right", "Chance", "Separation", "Pairwise", "p", "GPU time"],
        [
            [
                result.channel,
                result.chips,
                tally(result.correct, result.total),
                percent(result.chance),
                number(result.separation),
                number(result.pairwise_separation),
                number(result.p_value, 4),
                None if result.gpu_seconds is None else f"{result.gpu_seconds:.3g} s",
            ]
            for result in results
        ],
    )
    yield from channel_notes(results)
    yield from _same_driver(results)
    if confusions := [
        [result.channel, confusion.gpu_uuid, confusion.taken_for, confusion.count]
        for result in sorted(results, key=lambda result: -(result.accuracy or 0))
        for confusion in result.confusions
    ]:
        yield Table("Confusions", ["Channel", "Die", "Taken for", "Times"], confusions)


def _same_driver(results: Sequence[Pooled]) -> Iterator[Block]:
    checks = [(result.channel, check) for result in results for check in result.same_driver if check.total]
    drivers = {driver for result in results for driver in result.drivers}
    if checks and len(drivers) == 1:
        yield Note(f"All ran on driver {drivers.pop()}, so the driver is not what differs.")
    elif checks:
        yield Table(
            "Among dies on the same driver",
            ["Channel", "Driver", "Dies", "Right", "Separation", "Pairwise"],
            [
                [
                    channel,
                    check.driver,
                    check.chips,
                    tally(check.correct, check.total),
                    number(check.separation),
                    number(check.pairwise_separation),
                ]
                for channel, check in checks
            ],
        )
