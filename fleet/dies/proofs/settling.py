"""Plays rounds until every pair is settled, or nothing more can be learnt."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol

from fleet.dies.proofs.rounds import next_round
from fleet.dies.proofs.terms import Gpu, Pair, Settlement
from fleet.records import Host, Plan

if TYPE_CHECKING:
    from fleet.store.dataset import Dataset

MOST_ROUNDS_A_PAIR = 5
MOST_SETBACKS = 3


class Ran(Protocol):
    @property
    def run_id(self) -> str: ...


def settle(
    pairs: Sequence[Pair],
    hosts: Sequence[Host],
    run: Callable[[Plan], Ran],
    dataset: "Dataset",
    chance: random.Random | None = None,
) -> list[Settlement]:
    """A settlement for each pair, in order. `run` plays one round's plan into the dataset."""
    from fleet.dies.proofs.findings import read_round

    live = {host.name: host for host in hosts if not host.replay}
    known = {pair: Settlement(*pair, "unsettled", _obstacle(pair, live)) for pair in map(_ordered, pairs)}
    waiting = [pair for pair, settlement in known.items() if not settlement.reason]
    rounds: Counter[Pair] = Counter()
    setbacks: Counter[Pair] = Counter()
    while waiting:
        most = max(setbacks[pair] for pair in waiting)
        played, since = next_round(waiting, most, chance or random.SystemRandom()), datetime.now(UTC)
        run_id = run(played.plan(live)).run_id
        closed = set()
        for pair, finding in read_round(played, dataset, run_id, since):
            rounds[pair] += 1
            setbacks[pair] += finding.kind == "setback"
            known[pair] = replace(known[pair], reason=finding.reason, run_id=run_id)
            if finding.kind in ("duplicate", "distinct"):
                known[pair] = replace(known[pair], outcome=finding.kind)
            spent = rounds[pair] == MOST_ROUNDS_A_PAIR or setbacks[pair] == MOST_SETBACKS
            if spent or finding.kind == "hopeless":
                closed.add(pair)
        _join_names_of_one_die(known, run_id)
        waiting = [pair for pair in waiting if known[pair].outcome == "unsettled" and pair not in closed]
    return [replace(known[_ordered(pair)], first=pair[0], second=pair[1]) for pair in pairs]


def _ordered(pair: Pair) -> Pair:
    return min(pair), max(pair)


def _obstacle(pair: Pair, live: dict[str, Host]) -> str:
    if pair[0] == pair[1]:
        return "Both are one name, and a proof needs two."
    absent = [host for host, _ in pair if host not in live]
    return f"{absent[0]} cannot be measured live in this check." if absent else ""


def _join_names_of_one_die(known: dict[Pair, Settlement], run_id: str) -> None:
    """Two listeners that heard the same sender are one die too."""
    names: dict[Gpu, set[Gpu]] = {}
    for pair, settlement in known.items():
        if settlement.outcome == "duplicate":
            die = set().union(*(names.get(gpu, {gpu}) for gpu in pair))
            names.update(dict.fromkeys(die, die))
    for (first, second), settlement in known.items():
        if settlement.outcome == "unsettled" and second in names.get(first, ()):
            reason = "Each was proved to be the same die as a third GPU."
            known[first, second] = Settlement(first, second, "duplicate", reason, run_id)
