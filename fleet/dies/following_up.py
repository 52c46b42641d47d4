"""A live check's way with doubts: measure those hosts again, then prove or clear the suspects."""

from collections.abc import Callable, Collection, Iterator, Sequence

from fleet.analysis.verdicts.calibration import REPEATS
from fleet.campaign import runs
from fleet.dies.account import Account
from fleet.dies.die import Die
from fleet.dies.incidents import BUSY
from fleet.dies.judgement import Judgement, Question
from fleet.dies.measuring import UNWRITABLE, Live, fingerprint_job, protocol_for
from fleet.dies.settled import store_settled
from fleet.dies.sightings import Sighting, read_sighting
from fleet.errors import StoreError
from fleet.store.dataset import Dataset


def follow_up(
    account: Account,
    sighting: Sighting,
    question: Question,
    live: Live | None,
    dies: Sequence[Die] | None = None,
    also_doubted: Callable[[Judgement], set[str]] = lambda _: set(),
) -> Judgement:
    """The run's judgement, once the hosts have had their say. Only measurements and proofs are stored."""
    judgement = account.judge(sighting, question, dies)
    if live is None:
        return judgement
    try:
        if doubted := _doubted(judgement) | also_doubted(judgement):
            protocol = protocol_for(_protocols(judgement, doubted))
            live.extend(sighting.run_id, fingerprint_job(REPEATS, protocol), live.hosts, doubted)
            judgement = account.judge(read_sighting(Dataset(live.dataset), sighting.run_id), question, dies)
        if question.proves and _prove(judgement, live):
            judgement = account.judge(judgement.sighting, question, dies)
    except StoreError as error:
        if error.code not in UNWRITABLE:
            raise
    return judgement


def _doubted(judgement: Judgement) -> set[str]:
    hosts = {each.host for each in judgement.news if each.kind in ("doubtful", "suspect")}
    # A card under two names may have looked busy to one of them, with the other's measurement.
    if len(judgement.sighting.gpus) + len(judgement.sighting.failures) > 1:
        hosts |= {each.host for each in judgement.incidents if each.cause == BUSY}
    return set(filter(None, hosts))


def _protocols(judgement: Judgement, hosts: set[str]) -> Iterator[Collection[str]]:
    """Those that these hosts' GPUs were measured under, and those that their dies can be compared under."""
    for each in (each for each in judgement.matches if each.gpu.place.host in hosts):
        yield from ([template.kind.protocol] for template in each.gpu.templates)
        if each.expected and each.expected.die.enrolled:
            yield each.expected.die.protocols
    yield from (each.comparison.die.protocols for each in judgement.watched)


def _prove(judgement: Judgement, live: Live) -> bool:
    """Whether any suspect was settled."""
    links = [(link.first, link.second) for link in judgement.census.suspects]
    pairs = [((a.host, a.gpu_uuid), (b.host, b.gpu_uuid)) for a, b in links if a.host and b.host]
    if not pairs:
        return False
    from fleet.dies.proofs import settle

    run_id, hosts = judgement.sighting.run_id, runs.expand_hosts(live.hosts, live.options)
    store = Dataset(live.dataset)
    settlements = settle(pairs, hosts, lambda plan: live.extend(run_id, plan.job, plan.hosts), store)
    store_settled(store, run_id, ((e.first, e.second, e.outcome, e.reason) for e in settlements if e.run_id))
    return any(each.outcome != "unsettled" for each in settlements)
