"""A restart needs consent, which covers the command and the whole route to the machine."""

import hashlib
from collections.abc import Callable

from fleet.campaign.options import Options
from fleet.errors import InputError
from fleet.records import Host, Plan, RebootStep
from fleet.text import to_json
from fleet.transport.connect import route


def to_be_restarted(plan: Plan) -> tuple[Host, ...]:
    if not any(isinstance(step, RebootStep) for step in plan.job.steps):
        return ()
    return tuple(host for host in plan.hosts if host.reboot)


def get_consent(plan: Plan, yes: bool, confirm: Callable[[Plan], bool] | None) -> None:
    if not any(isinstance(step, RebootStep) for step in plan.job.steps):
        return
    count = len(to_be_restarted(plan))
    if not count:
        raise InputError(
            "no-reboot-entry",
            f"The job {plan.job.name} restarts hosts, but no host has a `reboot` entry.",
            'In an inventory, give each host one, such as `reboot: {remote: "sudo systemctl reboot"}`.',
        )
    if not yes and not (confirm and confirm(plan)):
        raise InputError(
            "restart-not-confirmed",
            f"The job {plan.job.name} would restart hosts ({count}). Nothing was done.",
            "See the plan with --dry-run, and confirm it with --yes.",
        )


def restart_terms(host: Host, options: Options) -> str:
    """A digest of which machine is restarted, and how. An SSH alias counts as where it leads."""
    words = route(host, options.access()).words
    terms = to_json([host.via, host.address or host.name, host.from_node, host.options, words, host.reboot])
    return hashlib.sha256(terms.encode()).hexdigest()
