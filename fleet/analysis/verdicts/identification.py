"""GPUs against enrolled dies: is this the die, and if not, which is it?"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet.analysis.verdicts.calibration import Calibration, vouches_for
from fleet.analysis.verdicts.decision import Verdict, clocks_differ, decide, verdict_at, yardstick
from fleet.analysis.verdicts.neighbours import close_pairs
from fleet.analysis.verdicts.templates import Template, preferred


@dataclass(frozen=True)
class Die:
    """An enrolled die under one protocol. `die_id` is ours: a UUID is only what a node claims."""

    die_id: str
    label: str
    watch: bool
    template: Template


@dataclass(frozen=True, kw_only=True)
class Check(Verdict):
    """A verdict on one GPU. The die is the one that it was judged against: of several, the nearest."""

    host: str | None
    gpu_uuid: str
    model: str
    measurements: int
    die_id: str | None
    label: str | None
    watch: bool
    comparisons: int
    expected_false_links: float | None


def comparable(seen: Sequence[Template], dies: Sequence[Die]) -> list[Template]:
    """One template for each sitting: of the best protocol that the dies were enrolled under."""
    enrolled = {die.template.kind for die in dies}
    known = [template for template in seen if template.kind in enrolled]
    covered = {template.sitting for template in known}
    return preferred([each for each in seen if each.kind in enrolled or each.sitting not in covered])


def identify(
    seen: Sequence[Template], dies: Sequence[Die], calibrations: Sequence[Calibration]
) -> list[Check]:
    """Each GPU against every die. "different" means none of them."""
    gpus = comparable(seen, dies)
    batches = defaultdict(list)
    for index, gpu in enumerate(gpus):
        batches[gpu.kind, gpu.matcher, gpu.impairment].append(index)
    checks: dict[int, Check] = {}
    for indices in batches.values():
        checks |= zip(indices, _search([gpus[index] for index in indices], dies, calibrations), strict=True)
    return [checks[index] for index in range(len(gpus))]


def verify(
    seen: Sequence[Template],
    dies: Sequence[Die],
    calibrations: Sequence[Calibration],
    only_claimed: bool = False,
) -> list[Check]:
    """Each GPU against the die enrolled under its UUID, or else its host's dies, or else all.

    The UUID and the host choose the question. They have no part in the answer.
    """
    by_uuid, by_host = defaultdict(list), defaultdict(list)
    for die in dies:
        by_uuid[die.template.gpu_uuid].append(die)
        by_host[die.template.host].append(die)
    sittings = defaultdict(list)
    for template in seen:
        sittings[template.sitting].append(template)
    checks: list[Check] = []
    # The checks that found one die on one host at one time.
    found = defaultdict(list)
    for sitting in sittings.values():
        gpu = sitting[0]
        claimants = by_uuid[gpu.gpu_uuid]
        expected = _latest(
            [die for die in claimants if die.template.host == gpu.host] or claimants or by_host[gpu.host]
        )
        if only_claimed and not expected:
            continue
        (check,) = identify(sitting, expected or dies, calibrations)
        if not claimants:
            among = "this host's dies" if expected else "every enrolled die"
            check = _noting(check, f"No die is enrolled under this UUID, so it was compared with {among}.")
        if check.verdict == "different" and expected:
            (other,) = identify(sitting, dies, calibrations)
            if other.verdict == "same":
                check = _noting(
                    check, f"It matches the enrolled die {other.label} (score {other.score:.2f})."
                )
        if check.verdict == "same":
            found[gpu.run_id, gpu.host, gpu.boot, check.die_id].append(len(checks))
        checks.append(check)
    for twins in found.values():
        holder, *others = sorted(twins, key=lambda index: not by_uuid[checks[index].gpu_uuid])
        for index in others:
            if checks[index].gpu_uuid != checks[holder].gpu_uuid:
                note = f"{checks[holder].gpu_uuid} matches that die too: one die may be showing as two GPUs."
                checks[index] = _doubting(checks[index], note)
    return checks


def missing(seen: Sequence[Template], dies: Sequence[Die], checks: Sequence[Check]) -> list[Die]:
    """On hosts that show fewer GPUs than were last enrolled there, the dies that no GPU was taken for."""
    shown = Counter(host for host, _ in {(gpu.host, gpu.gpu_uuid) for gpu in seen} if host)
    present = {check.die_id for check in checks}
    by_host = defaultdict(list)
    for die in dies:
        by_host[die.template.host].append(die)
    absent = []
    for host, count in shown.items():
        expected = {die.die_id: die for die in _latest(by_host[host])}
        if count < len(expected):
            absent += [die for die_id, die in expected.items() if die_id not in present]
    return absent


def find(seen: Sequence[Template], die: Sequence[Die], calibrations: Sequence[Calibration]) -> Check:
    """Whether one die, given under each of its protocols, is among the GPUs: the check of the likeliest."""
    checks = identify(seen, die, calibrations)
    order = ("same", "inconclusive", "different")
    best = min(checks, key=lambda check: (order.index(check.verdict), check.score is None, check.score))
    return _allowing_for(best, len(checks))


def _latest(dies: list[Die]) -> list[Die]:
    """Those of the run that was enrolled last."""
    return [die for die in dies if die.template.run_id == dies[-1].template.run_id]


def _search(gpus: list[Template], dies: Sequence[Die], calibrations: Sequence[Calibration]) -> list[Check]:
    first = gpus[0]
    alike = [die for die in dies if die.template.kind.product == first.kind.product]
    gallery = [die for die in alike if die.template.measured_like(first)]
    enrolled = [die.template for die in gallery]
    thresholds = evidence = None
    if gallery and not first.impairment:
        thresholds, evidence = yardstick([*enrolled, *gpus], calibrations)
    if thresholds is None:
        # No score can be had, and `decide` knows why.
        die = (gallery or alike or dies)[0]
        return [_check(decide(die.template, gpu, calibrations), gpu, die) for gpu in gpus]

    near: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for rows, columns, scores in close_pairs(gpus, enrolled, thresholds):
        for row, column, value in zip(rows.tolist(), columns.tolist(), scores.tolist(), strict=True):
            near[row] = sorted([*near[row], (value, column)])[:2]
    unreachable = len({die.die_id for die in alike}) - len(gallery)
    clocks = list({each.sm_clock_mhz: each for each in enrolled}.values())
    checks = []
    for row, gpu in enumerate(gpus):
        (value, column), *others = near[row]
        check = _check(verdict_at(value, enrolled[column], gpu, thresholds, evidence), gpu, gallery[column])
        if others and others[0][0] <= thresholds.same:
            check = _doubting(
                check, f"It matches {gallery[others[0][1]].label} too; those two may be one die."
            )
        if check.verdict == "different" and (unreachable or any(clocks_differ(each, gpu) for each in clocks)):
            check = _doubting(
                check, "Some dies were enrolled under another protocol or clock, and it may be one."
            )
        if enrolled[column].sitting == gpu.sitting and gpu.run_id:
            check = _noting(check, "It was enrolled from these very fingerprints.")
        # A match with the die of its own UUID is a claim that is checked, not a find among many.
        claimed = check.verdict == "same" and enrolled[column].gpu_uuid == gpu.gpu_uuid
        checks.append(_allowing_for(check, 1 if claimed else len(gallery)))
    return checks


def _check(verdict: Verdict, gpu: Template, die: Die) -> Check:
    return Check(
        **vars(verdict),
        host=gpu.host,
        gpu_uuid=gpu.gpu_uuid,
        model=gpu.kind.model,
        measurements=len(gpu),
        die_id=die.die_id,
        label=die.label,
        watch=die.watch,
        comparisons=1,
        expected_false_links=None,
    )


def _allowing_for(check: Check, comparisons: int) -> Check:
    expected = check.evidence.expected_false_links(comparisons) if check.evidence else None
    check = replace(check, comparisons=comparisons, expected_false_links=expected)
    if check.verdict == "same" and not vouches_for(check.evidence, comparisons):
        return _doubting(
            check, f"It is the best of {comparisons:,} comparisons, more than the thresholds were tested on."
        )
    return check


def _noting(check: Check, note: str) -> Check:
    return replace(check, notes=(*check.notes, note))


def _doubting(check: Check, note: str) -> Check:
    return replace(_noting(check, note), verdict="inconclusive")
