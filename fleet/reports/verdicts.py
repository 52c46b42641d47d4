"""Enrolments, checks and calibrations, for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet.reports.document import Block, Finding, Note, Report, Section, Table, counted, number
from fleet.reports.evidence import basis

if TYPE_CHECKING:
    from fleet.analysis.verdicts.identification import Check
    from fleet.api.calibrations import Calibrated
    from fleet.api.verdicts import Enrolled

_WORDING = {"same": "is", "different": "is not", "inconclusive": "may or may not be"}
_LEVELS = {"different": "alert", "inconclusive": "warning", "same": "info"}


def enrolment_report(gpus: Sequence["Enrolled"]) -> Report:
    rows = [
        [gpu.label, gpu.host, gpu.gpu_uuid, gpu.model, "watched" if gpu.watch else "", gpu.note or ""]
        for gpu in gpus
    ]
    table = Table("", ["Die", "Host", "GPU", "Model", "", ""], rows)
    title = f"Enrolled {counted(sum(gpu.die_id is not None for gpu in gpus), 'die')}"
    return Report(title, {}, sections=[Section("Dies", [table])] if gpus else [])


def checks_report(title: str, checks: Sequence["Check"]) -> Report:
    ordered = sorted(checks, key=lambda check: list(_LEVELS).index(check.verdict))
    findings = [Finding(_LEVELS[check.verdict], check.verdict, _sentence(check)) for check in ordered]  # type: ignore[arg-type]
    bases = {
        f"{check.model}: {basis(check.threshold, check.different_above, check.evidence)}": None
        for check in checks
        if check.threshold and check.different_above
    }
    notes: list[Block] = [Note(text) for text in bases]
    return Report(title, {}, findings, [Section("Basis", notes)])


def _sentence(check: "Check") -> str:
    gpu = f"{check.gpu_uuid} on {check.host}" if check.host else check.gpu_uuid
    die = f"{check.label}{' (watched)' if check.watch else ''}"
    if check.comparisons > 1 and check.verdict == "different":
        text = f"No match in {check.comparisons:,} comparisons; the nearest was {gpu} against {die}"
    else:
        text = f"{gpu} {_WORDING[check.verdict]} {die}"
    if check.score is not None:
        text += f" (score {number(check.score)}, threshold {number(check.threshold)})"
    notes = list(check.notes)
    if check.comparisons > 1 and check.expected_false_links is not None and check.verdict != "different":
        notes.append(
            f"Expect {check.expected_false_links:.2f} false matches in {check.comparisons:,} comparisons."
        )
    return " ".join([text + ".", *notes])


def calibration_report(outcomes: Sequence["Calibrated"]) -> Report:
    findings = []
    for each in outcomes:
        name = f"{each.model}, {each.protocol}"
        if fitted := each.calibration:
            text = basis(fitted.thresholds.same, fitted.thresholds.different, fitted.evidence)
            findings.append(Finding("info", "calibrated", f"{name}: {text}"))
        else:
            findings.append(Finding("warning", "not calibrated", f"{name}: {each.reason}"))
    return Report("Calibration", {}, findings, reason=None if outcomes else "There are no real fingerprints.")
