"""Consent to restart covers the hosts and the commands that the user saw, and nothing that came later."""

import hashlib
from dataclasses import replace
from pathlib import Path

from fleet.campaign.schedules.registry import Order, Schedule
from fleet.errors import HostError
from fleet.records import Host, Plan, RebootStep
from fleet.text import to_json
from fleet.transport.ssh.access import Access
from fleet.transport.ssh.settings import settings_for


def to_be_restarted(plan: Plan) -> tuple[Host, ...]:
    if not any(isinstance(step, RebootStep) for step in plan.job.steps):
        return ()
    return tuple(host for host in plan.hosts if host.reboot)


def consent_for(plan: Plan, order: Order) -> dict[str, str]:
    return {host.name: _terms(host, order) for host in to_be_restarted(plan)}


def within_consent(plan: Plan, schedule: Schedule) -> tuple[Plan, list[str]]:
    """The plan less the restarts that were not agreed to, and the hosts spared. They are still measured."""
    agreed = {host.name for host in plan.hosts if _is_agreed(host, schedule)}
    spared = {host.name for host in to_be_restarted(plan)} - agreed
    moved = {host.name: host for host in schedule.moved if host.name in agreed}

    def allowed(host: Host) -> Host:
        if now := moved.get(host.name):
            return replace(host, address=now.address, port=now.port, user=now.user)
        return replace(host, reboot=None) if host.name in spared else host

    plan = replace(plan, hosts=tuple(map(allowed, plan.hosts)))
    probes = tuple(step for step in plan.job.steps if not isinstance(step, RebootStep))
    if spared and probes and not to_be_restarted(plan):
        plan = replace(plan, job=replace(plan.job, steps=probes))
    return plan, sorted(spared)


def _is_agreed(host: Host, schedule: Schedule) -> bool:
    try:
        return host.name in schedule.consent and schedule.consent[host.name] == _terms(host, schedule.order)
    except HostError:
        return False


def _terms(host: Host, order: Order) -> str:
    """A digest of which machine is restarted, and how. An SSH alias counts as where it leads."""
    route = []
    if host.via == "ssh":
        access = Access(ssh_config=Path(order.folder, order.ssh_config) if order.ssh_config else None)
        route = [
            (hop.hostname, hop.port, hop.user, hop.proxy_command) for hop in settings_for(host, access).hops()
        ]
    terms = to_json([host.via, host.address or host.name, route, host.reboot])
    return hashlib.sha256(terms.encode()).hexdigest()
