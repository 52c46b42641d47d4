"""The stored verdict on each visit, as an answer to one question: do UUID and fingerprint agree?"""

import numpy as np
import pandas as pd

_KEY = ["run_id", "host", "gpu_uuid", "boot"]
_FIGURES = ["earlier_run_id", "score", "threshold", "calibrated", "matches", "notes"]
VERDICT_COLUMNS = [*_KEY, "verdict", "found_id", *_FIGURES]
# The most urgent first.
OUTCOMES = ["swapped", "renamed", "inconclusive", "new", "agrees"]
UNKNOWN_DIE = -1


def with_verdicts(visits: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The visits, under their own index. Imported ones name no boot, and are paired in order."""

    def numbered(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(turn=rows.groupby(_KEY, dropna=False, sort=False, observed=True).cumcount())

    return numbered(visits).merge(numbered(verdicts), "left", [*_KEY, "turn"]).set_axis(visits.index)


def outcomes(judged: pd.DataFrame) -> pd.DataFrame:
    """The visits that were compared with an earlier one, and those of a UUID that is new to a known host."""
    compared, restarted = judged["earlier_run_id"].notna(), judged["restart"].notna()
    same, different = (judged["verdict"].isin([name]) for name in ("same", "different"))
    first_run = judged.groupby("host", dropna=False, observed=True)["run_id"].transform("first")
    on_known_host = (judged["run_id"] != first_run) & ~judged["source"].isin(["imported"])
    stranger = ~judged["gpu_uuid"].duplicated() & (restarted | on_known_host)
    # An enrolment's own run is judged against the enrolment.
    itself = same & ~restarted & (judged["earlier_run_id"] == judged["run_id"])
    doubtful = judged["verdict"].isin(["inconclusive"])
    tests = [different & compared, same & judged["matches"].notna(), doubtful, ~same]
    outcome = pd.Categorical.from_codes(np.select(tests, range(len(tests)), len(tests)), OUTCOMES)
    columns = ["host", "gpu_uuid", "model", "run_id", "measured_at", "restart", "outcome", *_FIGURES]
    shown = judged.assign(outcome=outcome).loc[
        judged["verdict"].notna() & (compared | stranger) & ~itself, columns
    ]
    order = ["outcome", "run_id", "host"]
    return shown.sort_values(order, ascending=[True, False, True], kind="stable").reset_index(drop=True)


def found_dies(judged: pd.DataFrame) -> np.ndarray:
    """A number for the die of each visit. One that is only known not to be the expected die has its own."""
    numbers = pd.factorize(judged["found_id"])[0]
    displaced = judged["verdict"].isin(["different"]) & judged["earlier_run_id"].notna()
    return np.where((numbers == UNKNOWN_DIE) & displaced, UNKNOWN_DIE - 1, numbers)
