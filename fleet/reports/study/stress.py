"""The stress report: hot against cold."""

from itertools import groupby

import pandas as pd

from fleet.analysis.measurements import is_set
from fleet.analysis.study.stress import hot_against_cold
from fleet.reports.document import Block, Finding, Note, Report, Section, Table, number, tally
from fleet.reports.groups import channel_notes, family, family_title
from fleet.reports.source import Source
from fleet.reports.study.wording import not_run, trial_finding
from fleet.text import counted

TITLE = "After a full load"
PUBLISHED = "As published, for 6 A40s after 60 s of load: 18/18 on p2, and 23/24 among the cold measurements."
_TOPICS = ("matched hot", "partly matched hot", "not matched hot")
_LOAD = {
    "load_seconds": "Load (s)",
    "load_peak_temperature_c": "Peak (C)",
    "load_sm_clock_mhz": "Clock (MHz)",
    "load_power_w": "Power (W)",
    "temperature_c": "At the probe (C)",
}


def build(source: Source) -> Report:
    loads = _loads(source)
    results = [
        result for group in (source.measurements if len(loads) else []) if (result := hot_against_cold(group))
    ]
    if not results:
        return not_run(TITLE, "stressed")
    findings, sections = [], []
    for _, members in groupby(results, family):
        channels = list(members)
        # Fixed beforehand: the analogue channel that this protocol's verdicts rest on.
        measured = {each.channel for each in channels}
        lead = next((name for name in ("burst", "sag") if name in measured), "p2")
        findings.append(trial_finding(channels, lead, "after the load", _TOPICS))
        rows = [
            [
                each.channel,
                each.chips,
                tally(each.correct, each.total),
                number(each.margin),
                tally(each.baseline_correct, each.baseline_total),
            ]
            for each in channels
        ]
        columns = ["Channel", "Enrolled dies", "Right when hot", "Margin", "Right when cold"]
        blocks: list[Block] = [Table("Enrolled cold, matched hot", columns, rows), *channel_notes(channels)]
        sections.append(Section(family_title(channels[0]), [*blocks, Note(PUBLISHED)]))

    if cut_short := is_set(loads, "load_hit_limit").sum():
        text = f"The temperature limit ended {counted(cut_short, 'load')} early."
        findings.append(Finding("warning", "too hot", text))
    records = loads.to_dict("records")
    rows = [[load["gpu_uuid"], *(number(load[name], 0) for name in _LOAD)] for load in records]
    sections.append(Section("The loads", [Table("", ["GPU", *_LOAD.values()], rows)]))
    return Report(TITLE, {"groups": results, "loads": records}, findings, sections)


def _loads(source: Source) -> pd.DataFrame:
    columns = ["run_id", "unit_id", "gpu_uuid", "model", *_LOAD, "load_hit_limit"]
    rows = source.read("fingerprints", columns, condition="stressed")
    return rows.drop_duplicates(["run_id", "unit_id", "gpu_uuid"]).drop(columns="unit_id")
