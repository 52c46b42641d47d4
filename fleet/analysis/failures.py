"""The units that never got a result, folded by cause."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Cause:
    """`message` and `hint` are those of the latest failure with this code."""

    error_code: str
    units: int
    hosts: list[str]
    runs: list[str]
    message: str
    hint: str


def lasting_failures(units: pd.DataFrame) -> list[Cause]:
    """The commonest cause first. An attempt at a step tries all that is owed, so only the last one counts."""
    units = units.sort_values("measured_at", kind="stable").fillna({"attempt": 1})
    latest = units.groupby(["run_id", "host", "step"], dropna=False)["attempt"].transform("max")
    done = (
        (units["status"] == "ok").groupby([units["run_id"], units["unit_id"]], dropna=False).transform("any")
    )
    failed = units[(units["attempt"] == latest) & ~done].drop_duplicates(["run_id", "unit_id"], keep="last")
    failed = failed.fillna({"error_code": "unknown", "message": "", "hint": ""})
    causes = [
        Cause(
            code,
            len(rows),
            sorted(rows["host"].dropna().unique()),
            list(rows["run_id"].unique()),
            rows["message"].iloc[-1],
            rows["hint"].iloc[-1],
        )
        for code, rows in failed.groupby("error_code")
    ]
    return sorted(causes, key=lambda cause: -cause.units)
