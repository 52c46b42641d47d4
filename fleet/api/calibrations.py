"""Calibrations from the user's own dies."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from fleet.analysis.verdicts import verification
from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.matchers import VERDICT_CHANNELS
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import COLUMNS, templates
from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset


@dataclass(frozen=True)
class Calibrated:
    """What came of one model and protocol: a calibration, or the reason for none."""

    model: str
    protocol: str
    calibration: Calibration | None
    reason: str | None


def calibrate(*, run: Sequence[str] | None = None, dataset: str | Path = DEFAULT_DATASET) -> list[Calibrated]:
    """Fit and store thresholds for each model that has enough dies. Their UUIDs are taken as true."""
    store = Dataset(dataset)
    rows = store.read(
        "fingerprints",
        COLUMNS,
        run_id=store.named_runs(run),
        channel=VERDICT_CHANNELS,
        source=["measured", "imported"],
    )
    outcomes = []
    for kind, cohort in verification.cohorts(templates(rows)):
        reason = verification.why_not_calibrate(cohort)
        fitted = None if reason else verification.calibrate(cohort, verification.matchers_of(cohort)[0])
        if fitted:
            origin = {
                "run_id": cohort.tests[-1].run_id,
                "unit_id": secrets.token_hex(8),
                "source": "measured",
            }
            store.append("calibrations", [{**asdict(fitted), **origin, "measured_at": datetime.now(UTC)}])
        outcomes.append(Calibrated(kind.model, kind.protocol, fitted, reason))
    return outcomes


def known_calibrations(store: Dataset) -> list[Calibration]:
    """The first that fits is used: the dataset's own, newest first, and then the shipped ones."""
    if not store.storage.exists() or not store.files("calibrations"):
        return list(SHIPPED)
    from pydantic import TypeAdapter

    rows = store.arrow("calibrations").sort_by([("measured_at", "descending")]).to_pylist()
    return [*TypeAdapter(list[Calibration]).validate_python(rows), *SHIPPED]
