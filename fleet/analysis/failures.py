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
    """A failure that a retry or a resume made good is not one. The commonest cause comes first."""
    units = units.sort_values("measured_at", kind="stable")
    good = units["status"] == "ok"
    repaired = good.groupby([units["run_id"], units["unit_id"]], dropna=False).transform("any")
    # When a whole host fails, its GPUs are not known; the units that it later completes have other ids.
    step = [units["run_id"], units["host"], units["step"]]
    last_result = units["measured_at"].where(good).groupby(step, dropna=False).transform("max")
    repaired |= units["gpu_uuid"].isna() & (last_result > units["measured_at"])
    failed = units[~repaired].drop_duplicates(["run_id", "unit_id"], keep="last")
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
