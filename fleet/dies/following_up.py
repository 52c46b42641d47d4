"""A live check's way with doubts: measure those hosts again, then prove or clear the suspects."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fleet.analysis.verdicts.calibration import REPEATS
from fleet.campaign import runs
from fleet.campaign.events import OnEvent
from fleet.campaign.options import Options
from fleet.campaign.progress.summary import RunSummary
from fleet.dies.account import UNWRITABLE, Account
from fleet.dies.die import Die
from fleet.dies.incidents import BUSY, digest
from fleet.dies.judgement import Judgement, Question
from fleet.dies.sightings import Sighting, read_sighting
from fleet.errors import StoreError
from fleet.planning.jobs import load_job
from fleet.records import Host, Job, Plan, ProbeStep
from fleet.store.dataset import Dataset
from fleet.transport.bundle import builtin_probes, read_probe

if TYPE_CHECKING:
    from fleet.transport.connect import ConfirmKeys

_PUBLISHED = "published"


def fingerprint_job(replicates: int, protocol: str) -> Job:
    options = {"protocol": protocol, "channels": "verdict"}
    return load_job("active", builtin_probes(), read_probe, replicates=replicates, options=options)


def protocol_for(each_has: Iterable[Collection[str]]) -> str:
    """What to measure with, so that all can be compared: dies or GPUs, each with these protocols."""
    needed = {all(name.startswith(_PUBLISHED) for name in names) for names in each_has}
    return "both" if len(needed) > 1 else _PUBLISHED if needed == {True} else "tuned"


@dataclass(frozen=True)
class Live:
    """Hosts that can be measured now, into `store`. What is added to a run stays part of that run."""

    store: Dataset
    hosts: Sequence[Host]
    options: Options
    confirm_keys: "ConfirmKeys | None" = None
    on_event: OnEvent | None = None

    def measure(self, job: Job) -> str:
        plan = Plan(job, tuple(self.hosts))
        return runs.run(
            plan, self.store, self.options, confirm_keys=self.confirm_keys, on_event=self.on_event
        ).run_id

    def extend(
        self, run_id: str, job: Job, hosts: Sequence[Host], only: Collection[str] | None = None
    ) -> RunSummary:
        (step,) = job.steps
        assert isinstance(step, ProbeStep)
        told = {"confirm_keys": self.confirm_keys, "on_event": self.on_event}
        return runs.extend(run_id, step, hosts, self.store, self.options, only=only, **told)  # type: ignore[arg-type]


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
            measured = (gpu for gpu in sighting.gpus if gpu.place.host in doubted)
            protocol = protocol_for([each.kind.protocol] for gpu in measured for each in gpu.templates)
            live.extend(sighting.run_id, fingerprint_job(REPEATS, protocol), live.hosts, doubted)
            judgement = account.judge(read_sighting(live.store, sighting.run_id), question, dies)
        if question.proves and _prove(judgement, live):
            judgement = account.judge(judgement.sighting, question, dies)
    except StoreError as error:
        if error.code not in UNWRITABLE:
            raise
    return judgement


def _doubted(judgement: Judgement) -> set[str]:
    hosts = {each.host for each in judgement.news if each.kind in ("doubtful", "suspect")}
    hosts |= {link.second.host for link in judgement.census.suspects if link.first.host in hosts}
    # A card under two names may have looked busy to one of them, with the other's measurement.
    if len(judgement.sighting.gpus) + len(judgement.sighting.failures) > 1:
        hosts |= {each.host for each in judgement.incidents if each.cause == BUSY}
    return set(filter(None, hosts))


def _prove(judgement: Judgement, live: Live) -> bool:
    """Whether any suspect was settled."""
    links = [(link.first, link.second) for link in judgement.census.suspects]
    pairs = [((a.host, a.gpu_uuid), (b.host, b.gpu_uuid)) for a, b in links if a.host and b.host]
    if not pairs:
        return False
    from fleet.dies.proofs import settle

    run_id, hosts = judgement.sighting.run_id, runs.expand_hosts(live.hosts, live.options)
    settlements = settle(pairs, hosts, lambda plan: live.extend(run_id, plan.job, plan.hosts), live.store)
    now = datetime.now(UTC)
    rows = [
        {
            "run_id": run_id,
            "unit_id": digest(each.first, each.second, now),
            "source": "measured",
            "measured_at": now,
            **dict(
                zip(("host", "gpu_uuid", "other_host", "other_uuid"), each.first + each.second, strict=True)
            ),
            "outcome": each.outcome,
            "message": each.reason,
        }
        for each in settlements
        if each.run_id
    ]
    live.store.append("proofs", rows)
    return any(each.outcome != "unsettled" for each in settlements)
