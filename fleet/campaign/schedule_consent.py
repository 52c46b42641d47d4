"""Consent to restart covers the hosts and the commands that the user saw, and nothing that came later."""

from dataclasses import replace

from fleet.campaign.schedules import Schedule
from fleet.records import Host, Plan, RebootStep


def to_be_restarted(plan: Plan) -> tuple[Host, ...]:
    if not any(isinstance(step, RebootStep) for step in plan.job.steps):
        return ()
    return tuple(host for host in plan.hosts if host.reboot)


def within_consent(plan: Plan, schedule: Schedule) -> tuple[Plan, list[str]]:
    """The plan less the restarts that were not agreed to, and the hosts spared. They are still measured."""
    agreed = set(map(_terms, schedule.consent))
    spared = {host.name for host in to_be_restarted(plan) if _terms(host) not in agreed}
    moved = {host.name: host for host in schedule.moved}

    def allowed(host: Host) -> Host:
        if host.name in spared:
            return replace(host, reboot=None)
        if _terms(host) in agreed and (now := moved.get(host.name)):
            return replace(host, address=now.address, port=now.port, user=now.user)
        return host

    plan = replace(plan, hosts=tuple(map(allowed, plan.hosts)))
    probes = tuple(step for step in plan.job.steps if not isinstance(step, RebootStep))
    if spared and probes and not to_be_restarted(plan):
        plan = replace(plan, job=replace(plan.job, steps=probes))
    return plan, sorted(spared)


def _terms(host: Host) -> tuple[object, ...]:
    """Which machine is restarted, and how."""
    return host.name, host.via, host.address or host.name, host.port, host.user, host.jump, host.reboot
