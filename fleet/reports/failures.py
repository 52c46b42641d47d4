"""The failures report: what could not be measured, and why."""

from collections.abc import Iterator

from fleet.analysis.failures import lasting_failures
from fleet.records import Row
from fleet.reports.document import Finding, Report, Section, Table
from fleet.reports.source import Source
from fleet.store.arrays import to_rows
from fleet.store.units import still_failed
from fleet.text import counted, listed

TITLE = "Failures"
COLUMNS = [
    "run_id",
    "host",
    "step",
    "gpu_uuid",
    "replicate",
    "attempt",
    "measured_at",
    "status",
    "error_code",
    "message",
    "hint",
]


def _still_failed(source: Source) -> Iterator[Row]:
    runs = source.read("units", ["run_id"], status="failed")["run_id"].unique()
    for units in source.batches("units", COLUMNS, run_id=runs):
        yield from still_failed(to_rows(units.sort_by("measured_at")))


def build(source: Source) -> Report:
    causes = lasting_failures(_still_failed(source))
    if not causes:
        return Report(TITLE, {"failures": []}, reason="No unit failed, or each that did was completed later.")
    findings = [
        Finding(
            "warning",
            "failed",
            f"{counted(cause.units, 'unit')} on {listed(cause.hosts)} gave no result ({cause.error_code}). "
            f"The latest said: {cause.message} {cause.hint}".strip(),
        )
        for cause in causes
    ]
    table = Table(
        "",
        ["Cause", "Units", "Hosts", "Latest run"],
        [[cause.error_code, cause.units, listed(cause.hosts, most=50), cause.runs[-1]] for cause in causes],
    )
    return Report(TITLE, {"failures": causes}, findings, [Section(TITLE, [table])])
