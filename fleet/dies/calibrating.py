"""Calibrations from the user's own dies, leaving out those whose identity is in dispute."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from fleet.analysis.verdicts import verification
from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.templates import Template
from fleet.dies.account import Account
from fleet.dies.calibrations import KEY, stored_calibrations
from fleet.dies.rows import Record, incidents_of
from fleet.dies.sightings import read_templates
from fleet.store.arrays import to_rows
from fleet.store.dataset import Dataset


@dataclass(frozen=True)
class Disputed:
    gpu_uuid: str
    host: str | None
    run_id: str
    reason: str


@dataclass(frozen=True)
class Calibrated:
    """What came of one model and protocol: a calibration, or the reason for none."""

    model: str
    protocol: str
    calibration: Calibration | None
    reason: str | None
    left_out: list[Disputed] = field(default_factory=list)


def calibrate(store: Dataset, run_ids: Sequence[str] | None, dry_run: bool) -> list[Calibrated]:
    account = Account(store, store, stores=not dry_run)
    runs = [run for run in account.checked_runs() if run_ids is None or run in run_ids]
    record = account.record(
        runs, ["host", "gpu_uuid", "verdict", "score", "found_id", "matches", "earlier_run_id"]
    )
    disputed = _disputed(record)
    found: list[Template] = []
    left_out: dict[tuple, dict[str, Disputed]] = {}
    for template in (each for run in runs for each in read_templates(store, run) if not each.kind.replayed):
        of_kind = left_out.setdefault(template.kind, {})
        if template.gpu_uuid in disputed:
            of_kind[template.gpu_uuid] = disputed[template.gpu_uuid]
        else:
            found.append(template)
    cohorts, outcomes, rows = dict(verification.cohorts(found)), [], []
    for kind, gpus in left_out.items():
        outcome = Calibrated(kind[0], kind[2], None, "All its GPUs are in dispute.", list(gpus.values()))
        if cohort := cohorts.get(kind):  # type: ignore[call-overload]
            reason = verification.why_not_calibrate(cohort)
            fitted = None if reason else verification.calibrate(cohort, verification.matchers_of(cohort)[0])
            reason = verification.why_useless(fitted) if fitted else reason
            outcome = replace(outcome, calibration=None if reason else fitted, reason=reason)
            if outcome.calibration:
                rows.append({**asdict(outcome.calibration), **_origin(cohort.tests[-1].run_id)})
        outcomes.append(outcome)
    if not dry_run:
        store.append("calibrations", rows)
    return outcomes


def reset(store: Dataset, dry_run: bool) -> list[Calibrated]:
    """Withdraws the dataset's own calibrations."""
    with store.reading():
        rows = stored_calibrations(store)
    if not dry_run:
        store.append(
            "calibrations", [{name: row[name] for name in KEY} | _origin(row["run_id"]) for row in rows]
        )
    reason = f"Its calibration {'would be' if dry_run else 'is'} withdrawn."
    return [Calibrated(row["model"], row["protocol"], None, reason) for row in rows]


def _origin(run_id: str | None) -> dict[str, object]:
    return {
        "run_id": run_id,
        "unit_id": secrets.token_hex(8),
        "source": "measured",
        "measured_at": datetime.now(UTC),
    }


def _disputed(record: Record) -> dict[str, Disputed]:
    """The UUIDs that may not have stood for one die each, and the same die throughout."""
    disputed: dict[str, Disputed] = {}
    for each in incidents_of(record["incidents"]):
        if each.gpu_uuid and each.kind in ("duplicate", "swapped"):
            disputed.setdefault(each.gpu_uuid, Disputed(each.gpu_uuid, each.host, each.run_id, each.kind))
    dies: dict[str, str] = {}
    uuids: dict[str, str] = {}
    for row in to_rows(record["verdicts"]):
        uuid, die_id, reason = row["gpu_uuid"], row["found_id"], None
        if die_id and dies.setdefault(uuid, die_id) != die_id and row["verdict"] != "new":
            reason = "swapped"
        elif die_id and uuids.setdefault(die_id, uuid) != uuid:
            reason = "renamed"
        elif row["verdict"] == "inconclusive" and row["score"] is not None and row["earlier_run_id"]:
            reason = "doubtful"
        if reason:
            disputed.setdefault(uuid, Disputed(uuid, row["host"], row["run_id"], reason))
    return disputed
