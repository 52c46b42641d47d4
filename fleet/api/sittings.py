"""Where a verdict's fingerprints come from: stored runs, or hosts measured now."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import pandas as pd

from fleet.analysis.verdicts.matchers import VERDICT_CHANNELS
from fleet.analysis.verdicts.templates import COLUMNS, Template, templates
from fleet.analysis.verdicts.verification import REPEATS
from fleet.api import campaigns
from fleet.campaign.events import OnEvent
from fleet.campaign.ledger import Ledger
from fleet.campaign.summary import FoldedFailure, fold
from fleet.errors import InputError
from fleet.store.dataset import Dataset
from fleet.transport.connect import ConfirmKeys

Outcome = TypeVar("Outcome")
Runs = str | Sequence[str] | None


@dataclass(frozen=True)
class Answer:
    """What every verdict rests on, and the hosts and GPUs that gave nothing."""

    run_ids: list[str]
    failures: list[FoldedFailure]
    replayed: bool


class Reach(TypedDict, total=False):
    """How to reach the hosts. Each is as in `fleet.run`."""

    inventory: str | Path | None
    limit: str | None
    ssh_config: str | Path | None
    accept_new: bool
    ray_address: str | None
    allow_busy: bool
    confirm_keys: ConfirmKeys | None
    on_event: OnEvent | None


@dataclass
class Sittings:
    """Stored runs if any are named, and otherwise the hosts. Given both, the hosts serve to settle doubts."""

    store: Dataset
    stored_runs: Runs
    hosts: Sequence[str]
    reach: Reach
    protocol: str = "tuned"
    run_ids: list[str] = field(default_factory=list)
    failures: list[FoldedFailure] = field(default_factory=list)
    replayed: bool = False

    def judged(
        self,
        replicates: int,
        judge: Callable[[list[Template]], Outcome],
        doubtful_hosts: Callable[[Outcome], Collection[str | None]] = lambda _: (),
    ) -> Outcome:
        """Judges once, and if that leaves hosts in doubt, measures those again and judges it all."""
        reachable = not self.stored_runs or self.hosts or self.reach.get("inventory")
        if self.reach.get("limit") and not reachable:
            hint = "Leave it out: --run judges all the run's hosts."
            raise InputError(
                "bad-option", "--limit chooses among the hosts to measure, and none is given.", hint
            )
        if self.stored_runs:
            self.run_ids += self.store.named_runs(self.stored_runs) or []
        else:
            self._measure(replicates, None)
        rows = read_fingerprints(self.store, self.run_ids)
        if self.stored_runs and rows.empty:
            raise InputError(
                "no-fingerprints", "That run has no fingerprints.", "Name a run of the `active` job."
            )
        # Replayed rows never mix with real ones.
        self.replayed = set(rows["source"]) == {"replayed"}
        rows = rows[(rows["source"] == "replayed") == self.replayed]
        outcome = judge(templates(rows))
        if self.stored_runs:
            self.failures += self._stored_failures(rows)
        if reachable and (doubted := doubtful_hosts(outcome)) and self._measure(REPEATS, doubted):
            more = read_fingerprints(self.store, self.run_ids[-1:])
            # They lengthen the sitting before them.
            more = more.assign(run_id=self.run_ids[-2], unit_id="again-" + more["unit_id"])
            outcome = judge(templates(pd.concat([rows, more])))
        return outcome

    def _stored_failures(self, rows: pd.DataFrame) -> tuple[FoldedFailure, ...]:
        """Those that left a host or a GPU with no fingerprint."""
        measured = {
            *zip(rows["host"], rows["gpu_uuid"], strict=True),
            *((host, None) for host in rows["host"]),
        }
        return fold(
            failure
            for run_id in self.run_ids
            for account in Ledger.read(self.store, run_id).accounts.values()
            for failure in account.failed.values()
            if (failure.host, failure.gpu) not in measured
        )

    def _measure(self, replicates: int, only: Collection[str | None] | None) -> bool:
        reach: dict[str, Any] = dict(self.reach)
        where = {name: reach.pop(name, None) for name in ("inventory", "limit")}
        options = {"protocol": self.protocol}
        plan = campaigns.plan("active", self.hosts, replicates=replicates, options=options, **where)
        # A Ray entry stands for nodes whose names only the cluster knows.
        hosts = tuple(host for host in plan.hosts if only is None or host.name in only or host.via == "ray")
        if not hosts:
            return False
        remote = any(host.via != "local" for host in hosts)
        summary = campaigns.run(
            replace(plan, hosts=hosts), dataset=self.store.address, use_ray=remote, **reach
        )
        self.run_ids.append(summary.run_id)
        self.failures += summary.failures
        return True


def read_fingerprints(store: Dataset, run_ids: Sequence[str], **equal: object) -> pd.DataFrame:
    return store.read("fingerprints", COLUMNS, run_id=run_ids, channel=VERDICT_CHANNELS, **equal)
