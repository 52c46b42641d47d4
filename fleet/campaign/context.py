"""What the steps of one run share."""

from dataclasses import dataclass, field

from fleet.campaign.events import OnEvent
from fleet.campaign.journal import Journal
from fleet.campaign.ledger import Ledger
from fleet.campaign.recorder import Recorder
from fleet.campaign.state import Options
from fleet.campaign.visits import Dispatcher
from fleet.records import Host, Plan
from fleet.transport.connect import Access


@dataclass(frozen=True)
class Campaign:
    plan: Plan
    options: Options
    access: Access
    journal: Journal
    ledger: Ledger
    recorder: Recorder
    dispatch: Dispatcher
    emit: OnEvent
    # Hosts that failed as a whole. Their later steps wait for `resume`, and cost no more failure rows.
    held: set[str] = field(default_factory=set)

    def due(self, index: int) -> list[Host]:
        """The hosts that owe this step and may do it now, at their present addresses."""
        return [
            self.journal.current(host)
            for host in self.plan.hosts
            if host.name not in self.held and owes(self.plan, self.journal, self.ledger, host.name, index)
        ]

    def next_attempt(self, host: str, index: int) -> int:
        return self.ledger.accounts[host, index].attempt + 1


def owes(plan: Plan, journal: Journal, ledger: Ledger, host: str, index: int) -> bool:
    """A step is closed for good once a later restart was sent: what is measured after that is no baseline."""
    closed = any((host, later) in journal.intents for later in range(index + 1, len(plan.job.steps)))
    return not closed and not ledger.is_complete(plan.job, journal, host, index)
