"""The units that never got a result, folded by cause."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from fleet.store.units import still_failed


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
    """The commonest cause first."""
    keys = ["run_id", "host", "step"]
    troubled = units.merge(units.loc[units["status"] != "ok", keys].drop_duplicates(), on=keys)
    troubled = troubled.sort_values("measured_at", kind="stable")
    rows = troubled.astype(object).where(troubled.notna(), None).to_dict("records")
    by_code = defaultdict(list)
    for row in still_failed(rows):  # type: ignore[arg-type]
        by_code[row["error_code"] or "unknown"].append(row)
    causes = [
        Cause(
            code,
            len(failed),
            sorted({row["host"] for row in failed if row["host"]}),
            list(dict.fromkeys(row["run_id"] for row in failed)),
            failed[-1]["message"] or "",
            failed[-1]["hint"] or "",
        )
        for code, failed in sorted(by_code.items())
    ]
    return sorted(causes, key=lambda cause: -cause.units)
