"""A reboot step across the hosts: who may be restarted, in which batch, and when to stop."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from fleet.campaign.context import Campaign
from fleet.campaign.events import Notice, StepProgress
from fleet.campaign.ledger import WHOLE_HOST
from fleet.campaign.restarting import Outcome, Restarting
from fleet.campaign.sighting import ANSWER_SECONDS, Sighting, refuse_unless_restartable, sight
from fleet.campaign.threads import stream
from fleet.errors import HostError
from fleet.records import Host, RebootStep
from fleet.transport.connect import open_channel

Machine = list[Host]


class RollingRestart:
    def __init__(self, campaign: Campaign, index: int, step: RebootStep) -> None:
        self._campaign = campaign
        self._index = index
        self._step = step
        self._hosts = campaign.due(index)
        self._progress = StepProgress(index, "reboot", len(self._hosts))
        self._failed_machines = 0

    def run(self) -> None:
        if not self._hosts:
            return
        self._campaign.emit(self._progress)
        intents = self._campaign.journal.intents
        sent = [[host] for host in self._hosts if (host.name, self._index) in intents]
        unsent = [host for host in self._hosts if (host.name, self._index) not in intents]
        self._together(sent, self._look_again, self._campaign.options.fanout)
        machines = self._machines(unsent)
        for start in range(0, len(machines), self._step.batch):
            if self._failed_machines > self._step.max_failures:
                self._halt(machines[start:])
                break
            self._together(machines[start : start + self._step.batch], self._restart, self._step.batch)
        self._campaign.recorder.flush()

    def _restart(self, machine: Machine, cancelled: threading.Event) -> Iterator[Notice | Outcome]:
        return Restarting(self._campaign, self._index, self._step, machine, cancelled).restart()

    def _look_again(self, machine: Machine, cancelled: threading.Event) -> Iterator[Notice | Outcome]:
        """A restart sent before this resume gets what is left of its time."""
        sent_at = self._campaign.journal.intents[machine[0].name, self._index].sent_at
        left = min(sent_at + self._step.timeout - time.time(), self._step.timeout)
        return Restarting(self._campaign, self._index, self._step, machine, cancelled).wait(left)

    def _together(
        self,
        machines: list[Machine],
        work: Callable[[Machine, threading.Event], Iterator[Notice | Outcome]],
        threads: int,
    ) -> None:
        campaign, failed = self._campaign, set()
        first_name = {host.name: machine[0].name for machine in machines for host in machine}
        with closing(stream(work, machines, threads)) as batches:
            for batch in batches:
                for news in batch:
                    if isinstance(news, Notice):
                        campaign.emit(news)
                        continue
                    self._record(news)
                    if news.failure:
                        intent = campaign.journal.intents.get((news.host.name, self._index))
                        failed.add(intent.hosts[0] if intent else first_name[news.host.name])
                campaign.recorder.flush_if_due()
        self._failed_machines += len(failed)

    def _machines(self, hosts: list[Host]) -> list[Machine]:
        """Group the hosts by the boot that they are in, and refuse the machines that may not be restarted."""
        by_boot: dict[str, Machine] = defaultdict(list)
        seen: dict[str, Sighting | HostError] = {}
        with closing(stream(self._sight, hosts, self._campaign.options.fanout)) as batches:
            for batch in batches:
                seen.update(batch)
        for host in hosts:
            if isinstance(sighting := seen[host.name], HostError):
                self._record(Outcome(host, None, sighting))
            else:
                by_boot[sighting.boot].append(host)
        machines = []
        for boot, machine in by_boot.items():
            machine.sort(key=lambda host: host.reboot is None)
            if refusal := self._refusal(boot, machine):
                for host in machine:
                    self._record(Outcome(host, None, refusal))
            else:
                machines.append(machine)
        return machines

    def _sight(self, host: Host, _: threading.Event) -> Iterator[tuple[str, Sighting | HostError]]:
        try:
            seen = sight(open_channel(host, self._campaign.access), host, ANSWER_SECONDS)
            refuse_unless_restartable(host, seen)
        except HostError as error:
            yield host.name, error
        else:
            yield host.name, seen

    def _refusal(self, boot: str, machine: Machine) -> HostError | None:
        ledger = self._campaign.ledger
        if machine[0].reboot is None:
            return HostError(
                "no-reboot-entry",
                "Not restarted: the host has no `reboot` entry in the inventory.",
                "Give it one, or leave it out with --limit.",
            )
        for (name, index), row in ledger.restarts.items():
            if index == self._index and row["boot_after"] == boot:
                why = f"Not restarted: this run has already restarted the machine, as {name}."
                return HostError("already-restarted", why, "List the machine once in the inventory.")
        earlier = [ledger.accounts[host.name, index] for host in machine for index in range(self._index)]
        if any(failure.code == "gpu-busy" for account in earlier for failure in account.failed.values()):
            return HostError(
                "host-busy",
                "Not restarted: one of its GPUs is running other work.",
                "Run `fleet resume` when it is idle, or with --allow-busy.",
            )
        # One dead GPU does not hold back the others, but with no result there is nothing to match.
        if any(not account.done or WHOLE_HOST in account.failed for account in earlier):
            return HostError(
                "no-baseline",
                "Not restarted: an earlier step has no good result on this host.",
                "Mend that failure, then run `fleet resume`.",
            )
        return None

    def _halt(self, machines: list[Machine]) -> None:
        halted = HostError(
            "restarts-halted",
            f"Not restarted: more restarts failed than `max_failures` allows ({self._step.max_failures}).",
            "Bring the failed hosts back, then run `fleet resume`.",
        )
        for machine in machines:
            for host in machine:
                self._record(Outcome(host, None, halted))

    def _record(self, outcome: Outcome) -> None:
        campaign, name, row, counts = self._campaign, outcome.host.name, outcome.row, self._progress
        # A second look adds a row to `reboots` only if it found something new.
        if row and campaign.ledger.restarts.get((name, self._index), {}).get("outcome") == row["outcome"]:
            row = None
        attempt = campaign.next_attempt(name, self._index)
        rows = [row] if row else None
        campaign.recorder.record(
            outcome.host, self._index, WHOLE_HOST, attempt, rows=rows, failure=outcome.failure
        )
        if row:
            campaign.ledger.restarts[name, self._index] = row
            campaign.emit(Notice(name, f"{row['outcome']} after {row['seconds']:.0f} s"))
        if outcome.failure:
            campaign.held.add(name)
        failed = outcome.failure is not None
        self._progress = replace(
            counts,
            hosts_done=counts.hosts_done + 1,
            succeeded=counts.succeeded + (not failed),
            failed=counts.failed + failed,
        )
        campaign.emit(self._progress)
