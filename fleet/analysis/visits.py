"""Visits: the measurements of one GPU in one run, on one boot of its host."""

import numpy as np
import pandas as pd

from fleet.analysis.distances import centroids
from fleet.analysis.measurements import Measurements

VISIT = ["gpu_uuid", "host", "run_id", "boot", "condition"]
AT_REST = ("baseline", "restarted")
RESTARTS = ("host-rebooted", "container-restarted")


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """By run, then step. Imported rows have no time: they come first, those after a restart last of them."""
    started = rows.groupby("run_id")["measured_at"].transform("min")
    after = started.isna() & rows.reindex(columns=["condition"])["condition"].isin(["restarted"])
    order = ["started", "after", "run_id", "step", "measured_at"]
    ordered = rows.assign(started=started, after=after).sort_values(order, na_position="first", kind="stable")
    return ordered.drop(columns=["started", "after"])


def find_visits(rows: pd.DataFrame, reboots: pd.DataFrame) -> pd.DataFrame:
    """One row for each visit at rest, oldest first, numbered by its index.

    `restart` is the kind of restart that the visit followed within its run, if any.
    """
    columns = [*VISIT, "model", "step", "measured_at", "source"]
    rows = rows.loc[rows["condition"].isin(AT_REST) & rows["gpu_uuid"].notna(), columns]
    visits = in_order(rows).drop_duplicates(VISIT).reset_index(drop=True)
    history: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for reboot in reboots[reboots["outcome"].isin(RESTARTS)].itertuples():
        history.setdefault((reboot.run_id, reboot.host), []).append((reboot.step, reboot.outcome))

    def restart(run_id: str, host: str, step: int, source: str) -> str:
        if earlier := [entry for entry in history.get((run_id, host), []) if entry[0] < step]:
            return max(earlier)[1]
        # The published study's t3 files were all taken after a container restart.
        return "container-restarted" if source == "imported" else "unknown"

    kinds = [
        restart(visit.run_id, visit.host, visit.step, visit.source)
        if visit.condition == "restarted"
        else None
        for visit in visits.itertuples()
    ]
    return visits.assign(restart=pd.Series(kinds, dtype=object))


def visit_numbers(rows: pd.DataFrame, visits: pd.DataFrame) -> np.ndarray:
    """The visit that each row belongs to, or -1."""
    numbered = visits[VISIT].astype(object).assign(visit=visits.index)
    return rows[VISIT].astype(object).merge(numbered, how="left")["visit"].fillna(-1).to_numpy(np.int64)


def visit_means(group: Measurements, visits: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the visits that have this channel, ascending, and the mean vector of each."""
    numbers, means = centroids(group.vectors, visit_numbers(group.about, visits))
    numbers = numbers.astype(np.int64)
    return (numbers, means) if (numbers >= 0).all() else (numbers[1:], means[1:])
