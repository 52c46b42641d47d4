"""Where a report's data came from."""

import pandas as pd

from fleet.reports.document import Finding, Note, Report, Section, Table, moment
from fleet.reports.source import REPLAYED, Source
from fleet.text import counted, listed

TITLE = "Where the data came from"
LIMITS = (
    "A UUID is only what a host claims. A fingerprint shows which die answered, "
    "but a hostile host can replay a recorded answer."
)


def provenance(source: Source) -> Report:
    filters = {name: value for name, value in source.filters.items() if value is not None}
    used = source.origins["source"].isin(source.sources)
    set_aside = int(source.origins["source"][~used].isin(REPLAYED).sum())
    runs = _runs(source.origins[used])

    findings = []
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
    section = Section(TITLE, [Note(selection), *([table] if rows else []), Note(LIMITS)])
    data = {"filters": filters, "replayed_rows_left_out": set_aside, "runs": runs}
    return Report(TITLE, {"provenance": data}, findings, [section])


def _runs(rows: pd.DataFrame) -> list[dict]:
    return [
        {
            "run_id": run_id,
            "source": origin,
            "first": run["measured_at"].min() if run["measured_at"].count() else None,
            "last": run["measured_at"].max() if run["measured_at"].count() else None,
            "hosts": run["host"].nunique(),
            "gpus": run["gpu_uuid"].nunique(),
            "models": sorted(run["model"].dropna().unique()),
            "drivers": sorted(run["driver"].dropna().unique()),
            "tables": sorted(run["table"].unique()),
        }
        for (run_id, origin), run in rows.groupby(["run_id", "source"], observed=True)
    ]


def _described(filters: dict) -> str:
    return "; ".join(
        f"{name} {listed(value) if isinstance(value, list) else moment(value)}"
        for name, value in filters.items()
    )
