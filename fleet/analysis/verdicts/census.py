"""How many dies stand behind a set of GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from fleet.analysis.verdicts.calibration import Calibration, Evidence, vouches_for
from fleet.analysis.verdicts.decision import clocks_differ, comparable, decide
from fleet.analysis.verdicts.neighbours import alike
from fleet.analysis.verdicts.templates import Template, merit

# Far more than an honest fleet has, but one answer replayed everywhere would make every pair a suspect.
MOST_SUSPECTS = 20_000
# A GPU by its host and UUID. Two of them make a pair, which a live proof found to be one die, or two.
Name = tuple[str | None, str]
Proofs = Mapping[frozenset[Name], bool]


@dataclass(frozen=True)
class Gpu:
    host: str | None
    gpu_uuid: str
    run_id: str | None

    @property
    def name(self) -> Name:
        return self.host, self.gpu_uuid


@dataclass(frozen=True)
class Link:
    """Two GPUs that may be one die. `matched`: the score says so, but among too many comparisons.

    With no score, they could not be compared, but share a UUID or took turns with something.
    """

    first: Gpu
    second: Gpu
    score: float | None
    matched: bool


@dataclass(frozen=True)
class Duplicate:
    """One die under several UUIDs, or on several hosts at once. `score` is that of its weakest link."""

    gpus: list[Gpu]
    score: float | None
    proved: bool = False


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
    threshold: float | None
    different_above: float | None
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
    # The checks of the GPUs that are, or may be, a watched die.
    watched: list = field(default_factory=list)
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
        while (apart := (left := self.labels[rows]) != (right := self.labels[columns])).any():
            parents = np.arange(len(self.labels))
            np.minimum.at(parents, np.maximum(left, right)[apart], np.minimum(left, right)[apart])
            while (parents != parents[parents]).any():
                parents = parents[parents]
            self.labels = parents[self.labels]

    def members(self) -> list[list[int]]:
        found = defaultdict(list)
        for index, label in enumerate(self.labels.tolist()):
            found[label].append(index)
        return list(found.values())


def take_census(
    gpus: Sequence[Template],
    calibrations: Sequence[Calibration],
    proofs: Proofs | None = None,
    identities: Sequence[str | None] = (),
) -> Census:
    """`gpus` has one template for each sitting. Those that share an identity are one known die."""
    names = [Gpu(gpu.host, gpu.gpu_uuid, gpu.run_id) for gpu in gpus]
    left_out = _left_out(gpus)
    populations = _populations(gpus, calibrations)
    vouched = np.array([bool(not gpu.impairment and populations[gpu.kind.model].vouched) for gpu in gpus])
    uuids = np.unique([gpu.gpu_uuid for gpu in gpus], return_inverse=True)[1]
    proved, cleared = _settled(names, proofs or {})
    sure, possible, of_one_uuid = (_Groups(len(gpus)) for _ in range(3))
    for groups in (sure, possible):
        groups.join(*_pairs_array(_chained(identities)))

    weakest, doubts, doubted = np.zeros(len(gpus)), np.zeros((4, 0)), 0
    unscored = ((*_pairs_array([pair]), np.array([np.nan]), np.array([False])) for pair in _unscored(gpus))
    for batches in (alike(gpus, None, calibrations), unscored):
        for batch in batches:
            codes = _code(batch[0], batch[1], len(gpus))
            unsettled = ~np.isin(codes, cleared)
            rows, columns, scores, matched, codes = (each[unsettled] for each in (*batch, codes))
            # Under one UUID a pair is a claim that is checked, not a find among many.
            claimed = uuids[rows] == uuids[columns]
            confirmed = matched & (claimed | vouched[rows] & vouched[columns]) | np.isin(codes, proved)
            sure.join(rows[confirmed], columns[confirmed])
            possible.join(rows, columns)
            of_one_uuid.join(rows[claimed], columns[claimed])
            np.fmax.at(weakest, rows[confirmed], scores[confirmed])
            doubted += int((~confirmed).sum())
            doubts = np.hstack([doubts, np.array([scores, rows, columns, matched])[:, ~confirmed]])
            if doubts.shape[1] > 2 * MOST_SUSPECTS:
                doubts = _likeliest(doubts)

    doubts = _likeliest(doubts)
    suspects = [
        Link(names[int(column)], names[int(row)], None if np.isnan(score) else score, bool(matched))
        for score, row, column, matched in doubts.T.tolist()
        if sure.labels[int(row)] != sure.labels[int(column)]
    ]
    duplicates = []
    in_proof = {index for code in proved.tolist() for index in divmod(code, len(gpus))}
    for members in sure.members():
        die = list(dict.fromkeys(names[index] for index in members))
        if len({gpu.gpu_uuid for gpu in die}) > 1 or len({gpu.run_id for gpu in die}) < len(die):
            score = float(weakest[members].max()) or None
            duplicates.append(Duplicate(die, score, not in_proof.isdisjoint(members)))
    behind_uuid = defaultdict(list)
    for members in of_one_uuid.members():
        behind_uuid[gpus[members[-1]].gpu_uuid].append(names[members[-1]])
    told_apart = sum(not set(members) <= left_out.keys() for members in possible.members())
    return Census(
        gpus=len({gpu.name for gpu in names}),
        dies=len(sure.members()),
        fewest_dies=max(told_apart, min(len(gpus), 1)),
        duplicates=duplicates,
        shared_uuids=[each for each in behind_uuid.values() if len(each) > 1],
        suspect_pairs=doubted - doubts.shape[1] + len(suspects),
        suspects=suspects,
        unjudged=[Unjudged(names[index], reason) for index, reason in left_out.items()],
        populations=list(populations.values()),
    )


def _left_out(gpus: Sequence[Template]) -> dict[int, str]:
    """The GPUs that may be a duplicate although no score shows it."""
    reasons, models = {}, defaultdict(list)
    for index, gpu in enumerate(gpus):
        if gpu.impairment:
            reasons[index] = f"It {gpu.impairment}."
        else:
            models[gpu.kind.model, gpu.kind.sm_count].append(index)
    for members in models.values():
        best = min((gpus[index] for index in members), key=merit)
        usual = sorted((gpus[index] for index in members), key=lambda gpu: gpu.sm_clock_mhz or 0)
        for index in members:
            if gpus[index].kind != best.kind and not comparable(best, gpus[index]):
                reasons[index] = "It was measured under another protocol than the rest of its model."
            elif clocks_differ(gpus[index], usual[len(usual) // 2]):
                reasons[index] = "It ran at another clock than the rest of its model."
    return reasons


def _populations(gpus: Sequence[Template], calibrations: Sequence[Calibration]) -> dict[str, Population]:
    sound = sorted((gpu for gpu in gpus if not gpu.impairment), key=merit, reverse=True)
    sizes = Counter(sm_count for sm_count, _ in {(gpu.kind.sm_count, gpu.gpu_uuid) for gpu in sound})
    found = {}
    for model, gpu in sorted({gpu.kind.model: gpu for gpu in sound}.items()):
        comparisons = sizes[gpu.kind.sm_count] * (sizes[gpu.kind.sm_count] - 1) // 2
        basis = decide(gpu, gpu, calibrations)
        evidence = basis.evidence
        found[model] = Population(
            model,
            gpu.kind.protocol,
            comparisons,
            basis.threshold,
            basis.different_above,
            basis.calibrated,
            evidence,
            vouches_for(evidence, comparisons),
            evidence.expected_false_links(comparisons) if evidence else None,
            comparisons * evidence.false_match.high if evidence else None,
        )
    return found


def _unscored(gpus: Sequence[Template]) -> Iterator[tuple[int, int]]:
    """Pairs that no score can part: under one UUID, or both taking turns with something, as duplicates do."""
    by_uuid = defaultdict(list)
    for index, gpu in enumerate(gpus):
        by_uuid[gpu.gpu_uuid].append(index)
    pairs = {
        (earlier, later)
        for members in by_uuid.values()
        for earlier, later in islice(combinations(members, 2), MOST_SUSPECTS)
        if _untold(gpus[earlier], gpus[later])
    }
    disturbed = [index for index, gpu in enumerate(gpus) if gpu.impairment and "turns" in gpu.impairment]
    pairs.update(islice(combinations(disturbed, 2), MOST_SUSPECTS))
    return ((later, earlier) for earlier, later in sorted(pairs))


def _untold(one: Template, other: Template) -> bool:
    alike_in_size = one.kind.sm_count == other.kind.sm_count
    return alike_in_size and (not comparable(one, other) or clocks_differ(one, other))


def _chained(identities: Sequence[str | None]) -> list[tuple[int, int]]:
    first: dict[str, int] = {}
    return [(index, first.setdefault(die, index)) for index, die in enumerate(identities) if die]


def _settled(names: Sequence[Gpu], proofs: Proofs) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the pairs that were proved one die, and of those that were cleared."""
    index = {gpu.name: number for number, gpu in enumerate(names)}
    pairs: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
    for pair, is_one in proofs.items():
        if len(pair) == 2 and pair <= index.keys():
            one, other = pair
            pairs[is_one].append((index[one], index[other]))
    return _code(*_pairs_array(pairs[True]), len(names)), _code(*_pairs_array(pairs[False]), len(names))


def _pairs_array(pairs: Sequence[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return rows, columns


def _code(rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    return np.minimum(rows, columns) * size + np.maximum(rows, columns)


def _likeliest(doubts: np.ndarray) -> np.ndarray:
    return doubts[:, doubts[0].argsort(kind="stable")[:MOST_SUSPECTS]]
