"""The failures report: what could not be measured, and why."""

from fleet.analysis.failures import lasting_failures
from fleet.reports.document import Finding, Report, Section, Table
from fleet.reports.source import Source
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


def build(source: Source) -> Report:
    causes = lasting_failures(source.read("units", COLUMNS))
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
