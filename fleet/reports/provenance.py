"""Where a report's data came from."""

from functools import partial

from fleet.reports.document import Finding, ForThePage, Note, Report, Section, Table, moment
from fleet.reports.source import REPLAYED, Source
from fleet.text import counted, listed

TITLE = "Where the data came from"
LIMITS = (
    "A UUID is only what a host claims. A fingerprint shows which die answered, "
    "but a hostile host can replay a recorded answer."
)


def provenance(source: Source) -> Report:
    filters = {name: value for name, value in source.filters.items() if value is not None}
    set_aside = 0 if source.replayed else sum(each.rows for each in source.origins if each.source in REPLAYED)
    runs = [
        {name: value for name, value in vars(each).items() if name != "rows"}
        for each in source.origins
        if each.source in source.sources
    ]
    skipped = source.datasets.skipped

    findings = [
        Finding("warning", "damaged", f"{damage.message} This report is without its rows. {damage.hint}")
        for damage in skipped
    ]
    if source.replayed:
        findings.append(
            Finding("warning", "replay", "These are recorded dies, replayed. No GPU was measured.")
        )
    if set_aside:
        text = f"{counted(set_aside, 'replayed row')} left out, since they never mix with real ones."
        findings.append(Finding("info", "left out", f"{text} Choose their run with --run to see them."))
    if filters and not runs:
        findings.append(Finding("warning", "no data", f"Nothing matches {_described(filters)}."))

    selection = f"Rows were chosen by {_described(filters)}." if filters else "No filter was applied."
    rows = [
        [
            run["run_id"],
            run["source"],
            moment(run["first"]),
            run["hosts"],
            run["gpus"],
            listed(run["models"], most=3),
            listed(run["drivers"], most=3),
            listed(run["tables"]),
        ]
        for run in reversed(runs)
    ]
    table = Table(
        "Runs", ["Run", "Source", "Stored from", "Hosts", "GPUs", "Models", "Drivers", "Tables"], rows
    )
    # The terminal is read by the person who chose the data.
    section = Section(
        TITLE, [ForThePage(partial(list, [Note(selection), *([table] if rows else []), Note(LIMITS)]))]
    )
    data = {
        "datasets": [member.location for member in source.datasets.members],
        "filters": filters,
        "replayed_rows_left_out": set_aside,
        "runs": runs,
        "skipped": [damage.summary() for damage in skipped],
    }
    return Report(TITLE, {"provenance": data}, findings, [section])


def _described(filters: dict) -> str:
    return "; ".join(
        f"{name} {listed(value) if isinstance(value, list) else moment(value)}"
        for name, value in filters.items()
    )
