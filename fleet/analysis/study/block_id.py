"""Whether block IDs stayed what they were, and whether the observer could have seen otherwise."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fleet.analysis.measurements import is_set

# The ID that each patch writes.
WRITTEN = {"setctaid-rz": 0, "setctaid-r11": 7}


@dataclass(frozen=True)
class Launches:
    """`changed` counts blocks whose two reads differ; `read_back` is what their second read gave."""

    trial: str
    shared_load: bool
    launches: int
    failed: int
    blocks: int
    changed: int
    read_back: list[int]
    not_permutations: int


@dataclass(frozen=True)
class Observed:
    """`patched` is None unless patched code ran; "as-published" is a rewrite that shows only after a load."""

    model: str
    gpu_uuid: str
    host: str
    outcome: Literal["intact", "rewritten", "blind"]
    patched: Literal["as-published", "no-effect", "differs", "failed"] | None
    gpu_healthy: bool
    trials: list[Launches]


def observe_block_ids(rows: pd.DataFrame) -> list[Observed]:
    return [_observed(part) for _, part in rows.groupby(["model", "gpu_uuid"], observed=True)]


def _observed(rows: pd.DataFrame) -> Observed:
    rows = rows.assign(shared_load=is_set(rows, "shared_load"))
    trials = [
        _launches(trial, bool(load), part)
        for (trial, load), part in rows.groupby(["trial", "shared_load"], observed=True, sort=False)
    ]
    controls = [each for each in trials if each.trial == "control"]
    unpatched = [each for each in trials if each.trial == "unpatched"]
    outcome: Literal["intact", "rewritten", "blind"]
    if any(each.changed or each.not_permutations for each in unpatched):
        outcome = "rewritten"
    elif len(controls) == len(unpatched) == 2 and all(_became(0, each) for each in controls):
        outcome = "blind" if any(each.failed for each in unpatched) else "intact"
    else:
        outcome = "blind"
    model, uuid, host = rows.iloc[-1][["model", "gpu_uuid", "host"]]
    patched = _patched([each for each in trials if each.trial in WRITTEN])
    return Observed(model, uuid, host, outcome, patched, not rows["gpu_healthy"].isin([False]).any(), trials)


def _patched(trials: list[Launches]) -> Literal["as-published", "no-effect", "differs", "failed"] | None:
    if not trials:
        return None
    if any(each.failed for each in trials):
        return "failed"
    if not any(each.changed for each in trials):
        return "no-effect"
    expected = (
        _became(WRITTEN[each.trial], each) if each.shared_load else not each.changed for each in trials
    )
    return "as-published" if all(expected) else "differs"


def _became(value: int, trial: Launches) -> bool:
    """Every block read `value` the second time; one block in each launch may have had it all along."""
    return trial.read_back == [value] and not trial.failed and trial.changed >= trial.blocks - trial.launches


def _launches(trial: str, shared_load: bool, rows: pd.DataFrame) -> Launches:
    reads = [pair for pair in zip(rows["before"], rows["after"], strict=True) if _complete(*pair)]
    changed = [value for before, after in reads for value in after[before != after].tolist()]
    return Launches(
        trial,
        shared_load,
        launches=len(rows),
        failed=len(rows) - len(reads),
        blocks=sum(len(before) for before, _ in reads),
        changed=len(changed),
        read_back=sorted(set(changed))[:8],
        not_permutations=sum((np.sort(before) != np.arange(len(before))).any().item() for before, _ in reads),
    )


def _complete(before: Any, after: Any) -> bool:
    return np.ndim(before) == np.ndim(after) == 1 and len(before) == len(after) > 0
