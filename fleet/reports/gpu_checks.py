"""The part of the temporal report that sets each GPU's UUID against its fingerprint."""

from collections.abc import Iterator, Sequence

from fleet.analysis.continuity import GpuCheck
from fleet.reports.document import Finding, Note, Report, Section, Table, moment, number
from fleet.text import counted

TITLE = "Do UUID and fingerprint agree?"
RESTART_NAMES = {
    "host-rebooted": "a host reboot",
    "container-restarted": "a container restart",
    "unknown": "a restart of unknown kind",
}
_ANSWERS = {
    "swapped": "no: die swapped",
    "renamed": "no: new UUID, known die",
    "inconclusive": "cannot tell",
    "new": "not seen before",
    "agrees": "yes",
}
UNCALIBRATED = "* Uncalibrated: judged against the die's own spread, with no known error rate."


def gpu_checks(checks: Sequence[GpuCheck]) -> Report:
    if not checks:
        return Report(TITLE, {"gpus": []})
    ordered = sorted(checks, key=lambda check: check.host or "")
    ordered.sort(key=lambda check: check.run_id, reverse=True)
    ordered.sort(key=lambda check: list(_ANSWERS).index(check.outcome))
    table = Table(
        "",
        ["Host", "GPU", "Measured", "After", "Agree", "Score", "Threshold"],
        [
            [
                check.host,
                check.gpu_uuid,
                _when(check),
                RESTART_NAMES[check.restart] if check.restart else "an earlier visit",
                _ANSWERS[check.outcome] + ("*" if check.calibrated is False else ""),
                number(check.score),
                number(check.threshold),
            ]
            for check in ordered
        ],
    )
    notes = [Note(UNCALIBRATED)] if any(check.calibrated is False for check in checks) else []
    return Report(TITLE, {"gpus": ordered}, list(_findings(ordered)), [Section(TITLE, [table, *notes])])


def _findings(checks: Sequence[GpuCheck]) -> Iterator[Finding]:
    for check in checks:
        gpu = check.gpu_uuid if check.host is None else f"{check.gpu_uuid} on {check.host}"
        when = f"after {RESTART_NAMES[check.restart]}" if check.restart else "since it was last measured"
        when += f" ({_when(check)})"
        if check.outcome == "swapped":
            known = f"the die seen before as {check.matches}" if check.matches else "no die seen before"
            text = f"{gpu} is a different die {when}, although its UUID is unchanged."
            yield Finding("alert", "swapped", " ".join([text, f"It matches {known}.", *check.notes]))
        elif check.outcome == "renamed":
            text = f"{gpu} is a new UUID ({_when(check)}), but its fingerprint matches {check.matches}."
            yield Finding("warning" if check.notes else "alert", "renamed", " ".join([text, *check.notes]))
        elif check.outcome == "inconclusive":
            text = f"It cannot be told whether {gpu} is the same die {when}."
            yield Finding("warning", "inconclusive", " ".join([text, *check.notes]))
    for kind, name in [*RESTART_NAMES.items(), (None, "")]:
        compared = [check for check in checks if check.restart == kind and check.earlier_run_id]
        doubted = {check.gpu_uuid for check in compared if check.outcome != "agrees"}
        gpus = {check.gpu_uuid for check in compared}
        if gpus - doubted:
            when = f"After {name}" if kind else "From run to run"
            share = f"{len(gpus - doubted):,} of {counted(len(gpus), 'GPU')}"
            yield Finding("info", "unchanged", f"{when}, UUID and fingerprint agree for {share}.")


def _when(check: GpuCheck) -> str:
    return moment(check.measured_at) if check.measured_at else check.run_id
