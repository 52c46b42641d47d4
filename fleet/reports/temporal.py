"""The temporal report: are these the same dies after a restart, and from run to run?"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from fleet.analysis.continuity import check_gpus
from fleet.analysis.temporal import AcrossRestart, Drift, across_restarts, drift
from fleet.analysis.visits import find_visits
from fleet.reports.die_charts import PER_SM_CHANNEL, short_names
from fleet.reports.document import Block, Lines, Note, Report, Section, Table, number, tally
from fleet.reports.gpu_checks import RESTART_NAMES, gpu_checks
from fleet.reports.groups import channel_notes, family, family_title
from fleet.reports.host_history import host_history
from fleet.reports.source import Source
from fleet.text import counted

TITLE = "Across restarts and over time"
PUBLISHED = (
    "As published, for 4 A40s across a container restart: 12/12, with margins of 5.07 (p3) and 5.03 (p2)."
)
NOTHING = (
    "No GPU was measured after a restart or in a second run. Try `fleet run reboot`, or run a job again."
)


def build(source: Source) -> Report:
    # A verdict weighs all the channels, whichever the tables are to show.
    rows, reboots = source.read("fingerprints", channel=None), source.read("reboots")
    visits = find_visits(rows, reboots)
    matched = [result for group in source.measurements for result in across_restarts(group, visits)]
    checks, origins = check_gpus(rows, source.measurements, visits, source.calibrations)
    drifts = [result for group in source.measurements if (result := drift(group, visits, origins))]
    gpus = gpu_checks(checks)
    hosts = host_history(source, rows, reboots)

    sections = list(gpus.sections)
    for kind, name in RESTART_NAMES.items():
        if results := [result for result in matched if result.restart == kind]:
            sections.append(Section(f"Enrolled before, matched after {name}", list(_matching(results))))
    if drifts:
        sections.append(Section("Drift", list(_drift(drifts))))
    sections += hosts.sections
    data = {"groups": matched, **gpus.data, "drift": drifts, **hosts.data}
    reason = None if matched or gpus.sections or hosts.sections else NOTHING
    return Report(TITLE, data, [*gpus.findings, *hosts.findings], sections, reason)


def _matching(results: Sequence[AcrossRestart]) -> Iterator[Block]:
    for _, members in groupby(results, family):
        channels = list(members)
        yield Table(
            family_title(channels[0]),
            ["Channel", "Enrolled dies", "Right", "Margin"],
            [
                [each.channel, each.chips, tally(each.correct, each.total), number(each.margin)]
                for each in channels
            ],
        )
        yield from channel_notes(channels)
    if results[0].restart == "container-restarted":
        yield Note(PUBLISHED)


def _drift(drifts: Sequence[Drift]) -> Iterator[Block]:
    yield Note(
        "RMS distance from each GPU's first visit, beside the median distance to the nearest other die."
    )
    for _, members in groupby(drifts, family):
        channels = list(members)
        yield Table(
            family_title(channels[0]),
            ["Channel", "GPUs", "Later visits", "Median", "Largest", "Nearest other die"],
            [
                [
                    each.channel,
                    each.chips,
                    each.later_visits,
                    *map(_distance, [each.median_distance, each.largest_distance, each.neighbour_distance]),
                ]
                for each in channels
            ],
        )
        if others := max(each.other_die_visits for each in channels):
            yield Note(f"Not counted as drift: {counted(others, 'visit')} of another die under a known UUID.")
        yield _drift_chart(max(channels, key=_clarity))


def _distance(value: float | None) -> str | None:
    return None if value is None else f"{value:.3g}"


def _clarity(result: Drift) -> tuple[float, bool]:
    """Drift is drawn for the channel in which it is least, relative to the distance between dies."""
    return (result.neighbour_distance or 0) / (
        result.median_distance or np.inf
    ), result.channel == PER_SM_CHANNEL


def _drift_chart(result: Drift) -> Lines:
    points = pd.DataFrame(map(vars, result.points))
    points["time"] = points["measured_at"].dt.tz_convert(None)
    points["name"] = short_names(points["gpu_uuid"])
    series = {
        name: (gpu["time"].to_numpy(), gpu["distance"].to_numpy()) for name, gpu in points.groupby("name")
    }
    # One mark for each run: a rolling restart of many hosts would otherwise black the chart out.
    marks = {
        f"after {RESTART_NAMES[kind]}": np.array(after.groupby("run_id")["time"].min())
        for kind, after in points.groupby("restart")
    }
    caption = "One line for each GPU. A jump to the distance of other dies suggests that the die was changed."
    levels = (
        {} if result.neighbour_distance is None else {"nearest other die (median)": result.neighbour_distance}
    )
    title, unit = f"Drift over time, {result.channel}", "RMS distance from the first visit"
    return Lines(title, caption, "time (UTC)", unit, dict(series), dict(marks), levels)
