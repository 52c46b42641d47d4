"""Enrolments, checks and calibrations, for the terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet.reports.document import Block, Finding, Note, Report, Section, Table
from fleet.reports.evidence import basis, scored
from fleet.text import counted

if TYPE_CHECKING:
    import pandas as pd

    from fleet.analysis.verdicts.identification import Check
    from fleet.api.calibrations import Calibrated
    from fleet.api.enrolling import Enrolled
    from fleet.api.verdicts import Checks

_WORDING = {"same": "is", "different": "is not", "inconclusive": "may or may not be"}
_LEVELS = {"different": "alert", "inconclusive": "warning", "same": "info"}


def enrolment_report(gpus: Sequence["Enrolled"]) -> Report:
    rows = [
        [gpu.label, gpu.host, gpu.gpu_uuid, gpu.model, "watched" if gpu.watch else "", gpu.note or ""]
        # Those with something to say come first, since a long table is cut.
        for gpu in sorted(gpus, key=lambda gpu: (gpu.die_id is not None, gpu.note in (None, "Refreshed.")))
    ]
    table = Table("", ["Die", "Host", "GPU", "Model", "", ""], rows)
    title = f"Enrolled {counted(sum(gpu.die_id is not None for gpu in gpus), 'die')}"
    return Report(title, {}, sections=[Section("Dies", [table])] if gpus else [])


def dies_report(dies: "pd.DataFrame") -> Report:
    if dies.empty:
        return Report("No die is enrolled.", {})
    shown = dies.assign(watch=dies["watch"].map({True: "watched", False: ""})).fillna({"host": ""})
    columns = {"label": "Die", "die_id": "Id", "host": "Host", "gpu_uuid": "GPU", "model": "Model"}
    columns |= {"protocol": "Protocol", "watch": ""}
    table = Table("", list(columns.values()), shown[list(columns)].to_numpy().tolist())
    return Report(
        f"{counted(dies['die_id'].nunique(), 'die')} enrolled", {}, sections=[Section("Dies", [table])]
    )


def checks_report(title: str, answer: "Checks") -> Report:
    checks = sorted(
        answer.checks,
        key=lambda check: (list(_LEVELS).index(check.verdict), check.host or "", check.gpu_uuid),
    )
    findings = [
        Finding("warning", "missing", f"{die.host} no longer shows {die.label} ({die.gpu_uuid}).")
        for die in answer.missing
    ]
    findings += [Finding(_LEVELS[check.verdict], check.verdict, _sentence(check)) for check in checks]  # type: ignore[arg-type]
    if len(checks) > 1:
        counts = Counter(check.verdict for check in checks)
        title += f" ({', '.join(f'{count:,} {verdict}' for verdict, count in counts.items())})"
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
        text = f"{gpu} is not {die}, and that is the closest of {check.comparisons:,} comparisons"
    else:
        text = f"{gpu} {_WORDING[check.verdict]} {die}"
    if check.score is not None:
        text += f" ({scored(check)})"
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
