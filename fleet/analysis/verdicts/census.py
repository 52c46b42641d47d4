"""How many dies stand behind a set of GPUs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fleet.analysis.verdicts.calibration import Calibration, Evidence, Thresholds, vouches_for
from fleet.analysis.verdicts.decision import clocks_differ, yardstick
from fleet.analysis.verdicts.identification import Check, Die, identify
from fleet.analysis.verdicts.neighbours import close_pairs
from fleet.analysis.verdicts.templates import Template, merit, preferred

MOST_SUSPECTS = 1000


@dataclass(frozen=True)
class Gpu:
    host: str | None
    gpu_uuid: str
    run_id: str | None


@dataclass(frozen=True)
class Link:
    """Two GPUs that may be one die. `matched`: the score says so, but among too many comparisons."""

    first: Gpu
    second: Gpu
    score: float
    matched: bool


@dataclass(frozen=True)
class Duplicate:
    """One die under several UUIDs, or on several hosts at once. `score` is that of its weakest link."""

    gpus: list[Gpu]
    score: float


@dataclass(frozen=True)
class Unjudged:
    gpu: Gpu
    reason: str


@dataclass(frozen=True)
class Population:
    """The GPUs of one model, and the thresholds that they were judged by."""

    model: str
    protocol: str
    comparisons: int
    threshold: float
    different_above: float
    calibrated: bool
    evidence: Evidence | None
    vouched: bool
    expected_false_links: float | None
    most_false_links: float | None


@dataclass
class Census:
    """There are `dies` dies, or as few as `fewest_dies` if every doubt is a duplicate."""

    gpus: int = 0
    dies: int = 0
    fewest_dies: int = 0
    duplicates: list[Duplicate] = field(default_factory=list)
    # For each UUID that shows several dies, a GPU for each of them.
    shared_uuids: list[list[Gpu]] = field(default_factory=list)
    watched: list[Check] = field(default_factory=list)
    suspect_pairs: int = 0
    # The likeliest first.
    suspects: list[Link] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    populations: list[Population] = field(default_factory=list)


class _Groups:
    """Connected components, grown a batch of links at a time."""

    def __init__(self, size: int) -> None:
        self.labels = np.arange(size)

    def join(self, rows: np.ndarray, columns: np.ndarray) -> None:
        left, right = self.labels[rows], self.labels[columns]
        if (new := left != right).any():
            from scipy.sparse import coo_array
            from scipy.sparse.csgraph import connected_components

            links = coo_array((new[new], (left[new], right[new])), shape=(len(self.labels),) * 2)
            self.labels = connected_components(links, directed=False)[1][self.labels]

    def members(self) -> list[list[int]]:
        found = defaultdict(list)
        for index, label in enumerate(self.labels.tolist()):
            found[label].append(index)
        return list(found.values())


def take_census(seen: Sequence[Template], dies: Sequence[Die], calibrations: Sequence[Calibration]) -> Census:
    gpus = preferred(seen)
    census = Census(gpus=len({(gpu.host, gpu.gpu_uuid) for gpu in gpus}))
    products = defaultdict(list)
    for gpu in gpus:
        if gpu.impairment:
            census.unjudged.append(Unjudged(_named(gpu), f"It {gpu.impairment}."))
        else:
            products[gpu.kind.product].append(gpu)
    behind_uuid = defaultdict(list)
    for members in products.values():
        for die in _count(census, members, calibrations):
            behind_uuid[die.gpu_uuid].append(die)
    census.shared_uuids = [each for each in behind_uuid.values() if len(each) > 1]
    census.dies += len({each.gpu.gpu_uuid for each in census.unjudged} - set(behind_uuid))
    census.fewest_dies = max(census.fewest_dies, len(products), min(census.gpus, 1))
    census.suspects = sorted(census.suspects, key=lambda link: link.score)[:MOST_SUSPECTS]
    if watched := [die for die in dies if die.watch]:
        census.watched = [
            check for check in identify(seen, watched, calibrations) if check.verdict != "different"
        ]
    return census


def _named(gpu: Template) -> Gpu:
    return Gpu(gpu.host, gpu.gpu_uuid, gpu.run_id)


def _count(census: Census, members: list[Template], calibrations: Sequence[Calibration]) -> list[Gpu]:
    """Adds one product's GPUs to the census. Returns a GPU for each die that each UUID shows."""

    def keep(gpus: list[Template], fits: Callable[[Template], bool], otherwise: str) -> list[Template]:
        census.unjudged += [Unjudged(_named(gpu), otherwise) for gpu in gpus if not fits(gpu)]
        return list(filter(fits, gpus))

    best = min(members, key=merit)
    members = keep(
        members, best.measured_like, "It was measured under another protocol than the rest of its model."
    )
    usual = sorted(members, key=lambda gpu: gpu.sm_clock_mhz or 0)[len(members) // 2]
    members = keep(
        members,
        lambda gpu: not clocks_differ(gpu, usual),
        "It ran at another clock than the rest of its model.",
    )
    thresholds, evidence = yardstick(members, calibrations)
    if thresholds:
        return _link(census, members, thresholds, evidence)
    if len(members) > 1:
        reason = "Its model has no calibration, and one measurement shows no spread. Measure at least twice."
        census.unjudged += [Unjudged(_named(gpu), reason) for gpu in members]
        return []
    census.dies += 1
    census.fewest_dies += 1
    return [_named(members[0])]


def _link(
    census: Census, gpus: list[Template], thresholds: Thresholds, evidence: Evidence | None
) -> list[Gpu]:
    names = [_named(gpu) for gpu in gpus]
    _, uuids, claims = np.unique([gpu.gpu_uuid for gpu in gpus], return_inverse=True, return_counts=True)
    comparisons = len(claims) * (len(claims) - 1) // 2
    population = Population(
        gpus[0].kind.model,
        gpus[0].kind.protocol,
        comparisons,
        thresholds.same,
        thresholds.different,
        evidence is not None,
        evidence,
        vouches_for(evidence, comparisons),
        expected_false_links=None,
        most_false_links=None,
    )
    if evidence:
        expected, most = evidence.expected_false_links(comparisons), comparisons * evidence.false_match.high
        population = replace(population, expected_false_links=expected, most_false_links=most)
    census.populations.append(population)

    sure, possible, of_one_uuid = (_Groups(len(gpus)) for _ in range(3))
    weakest, doubts = np.zeros(len(gpus)), np.zeros((3, 0))
    for rows, columns, scores in close_pairs(gpus, None, thresholds):
        # Under one UUID a pair is a claim that is checked, not a find among many.
        claimed = uuids[rows] == uuids[columns]
        confirmed = (scores <= thresholds.same) & (claimed | population.vouched)
        sure.join(rows[confirmed], columns[confirmed])
        possible.join(rows, columns)
        of_one_uuid.join(rows[claimed], columns[claimed])
        np.maximum.at(weakest, rows[confirmed], scores[confirmed])
        census.suspect_pairs += int((~confirmed).sum())
        doubts = np.hstack([doubts, np.array([scores, rows, columns])[:, ~confirmed]])
        doubts = doubts[:, doubts[0].argsort(kind="stable")[:MOST_SUSPECTS]]

    census.dies += len(sure.members())
    census.fewest_dies += len(possible.members())
    for value, row, column in doubts.T.tolist():
        if sure.labels[int(row)] == sure.labels[int(column)]:
            census.suspect_pairs -= 1
        else:
            census.suspects.append(Link(names[int(row)], names[int(column)], value, value <= thresholds.same))
    for members in sure.members():
        die = list(dict.fromkeys(names[index] for index in members))
        if len({gpu.gpu_uuid for gpu in die}) > 1 or len({gpu.run_id for gpu in die}) < len(die):
            census.duplicates.append(Duplicate(die, float(weakest[members].max())))
    return [names[members[-1]] for members in of_one_uuid.members()]
