"""The pooled report: how well the dies of each model are told apart."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from fleet.analysis.pooled import Pooled, told_apart
from fleet.reports.die_charts import die_charts
from fleet.reports.document import (
    Block,
    Finding,
    ForThePage,
    Note,
    Report,
    Section,
    Table,
    number,
    percent,
    tally,
)
from fleet.reports.groups import HEADLINE_CHANNEL, channel_notes, family, family_title
from fleet.reports.source import Source
from fleet.text import counted

TITLE = "How well the dies are told apart"
TERMS = Note(
    "Right: measurements that lie nearest to the mean of their own die's other measurements. Separation: "
    "how many times further apart dies lie than repeats of one die, between means and between pairs. "
    "p: how often shuffled labels do as well."
)


def build(source: Source) -> Report:
    if not source.pooled:
        return nothing_to_pool(TITLE, source)
    findings, sections = [], []
    for key, members in groupby(source.pooled, family):
        results = list(members)
        best = max(results, key=_merit)
        findings.append(_finding(best, results))
        blocks = list(_evidence(best, results))
        if best.total:
            groups = [group for group in source.measurements if family(group) == key]
            blocks.append(ForThePage(partial(die_charts, groups, source.conditions, best.channel)))
        sections.append(Section(family_title(results[0]), blocks))
    if any(result.total for result in source.pooled):
        sections.append(Section("Reading the tables", [TERMS]))
    return Report(TITLE, {"groups": source.pooled}, findings, sections)


def nothing_to_pool(title: str, source: Source) -> Report:
    found = sorted(
        {name for group in source.measurements for name in group.about["condition"].dropna().unique()}
    )
    reason = f"There are no {' or '.join(source.conditions)} fingerprints."
    if found:
        return Report(title, {"groups": []}, reason=f"{reason} Choose with --condition: {', '.join(found)}.")
    return Report(title, {"groups": []}, reason=f"{reason} Take some with `fleet run active`.")


def _merit(result: Pooled) -> tuple[bool, float, float]:
    return result.total is not None, result.accuracy or 0, result.separation or 0


def _finding(best: Pooled, results: Sequence[Pooled]) -> Finding:
    subject = f"{best.model}, {best.protocol}"
    tested = [result for result in results if result.total]
    if not tested:
        return Finding("info", "not tested", f"{subject}: {best.reason}")
    channel = best.channel if len(tested) == 1 else f"{best.channel}, the best of {len(tested)} channels,"
    text = (
        f"{subject}: {channel} named the right one of {counted(best.chips, 'die')} in "
        f"{tally(best.correct, best.total)} measurements; chance is {percent(best.chance)}."
    )
    for result in tested:
        if result.channel == HEADLINE_CHANNEL and result is not best:
            text += (
                f" {result.channel}, from numerical output alone, got {tally(result.correct, result.total)}."
            )
    if told_apart(tested):
        return Finding("info", "told apart", text)
    if best.correct == best.total:
        return Finding("info", "too few", f"{text} With so few measurements, that could be luck.")
    return Finding("warning", "not told apart", f"{text} Shuffled labels could do as well.")


def _evidence(best: Pooled, results: Sequence[Pooled]) -> Iterator[Block]:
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
                _duration(result.gpu_seconds),
            ]
            for result in results
        ],
    )
    yield from channel_notes(results)
    yield from _same_driver(results)
    # A weak channel's many confusions would bury those that matter. The JSON has them all.
    shown = [best, *(each for each in results if each.channel == HEADLINE_CHANNEL and each is not best)]
    if confusions := [
        [result.channel, confusion.gpu_uuid, confusion.taken_for, confusion.count]
        for result in shown
        for confusion in result.confusions
    ]:
        title = f"Confusions in {' and '.join(result.channel for result in shown if result.confusions)}"
        yield Table(title, ["Channel", "Die", "Taken for", "Times"], confusions)


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{1000 * seconds:.3g} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def _same_driver(results: Sequence[Pooled]) -> Iterator[Block]:
    checks = [(result.channel, check) for result in results for check in result.same_driver if check.total]
    drivers = {driver for result in results for driver in result.drivers}
    everyone = all(check.total == result.total for result in results for check in result.same_driver)
    if checks and len(drivers) == 1 and everyone:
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
