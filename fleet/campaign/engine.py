"""Drives a saved run as far as it will go. Starting and resuming differ only in what is already done."""

from contextlib import ExitStack
from pathlib import Path

from fleet.campaign.cluster import ray_cluster
from fleet.campaign.context import Campaign, owes
from fleet.campaign.events import OnEvent, RunStarted
from fleet.campaign.ledger import Ledger
from fleet.campaign.probing import Probing
from fleet.campaign.recorder import Recorder
from fleet.campaign.restarts import RollingRestart
from fleet.campaign.shards import shard_count, visit_by_ray
from fleet.campaign.state import Options, RunState
from fleet.campaign.summary import RunSummary, summarise
from fleet.campaign.visits import visit_here
from fleet.records import Plan, ProbeStep
from fleet.store.dataset import Dataset
from fleet.transport.connect import Access, ConfirmKeys, prepared


def drive(
    state: RunState,
    options: Options,
    dataset: Dataset,
    confirm_keys: ConfirmKeys | None,
    emit: OnEvent,
    *,
    resuming: bool,
) -> RunSummary:
    """Call while holding the run's lock, and with the run marked as being written."""
    plan, journal, run_id = state.plan(), state.journal(), state.run_id
    steps = range(len(plan.job.steps))
    emit(RunStarted(run_id, dataset.location, plan.job.name, len(plan.hosts), len(steps)))
    with ExitStack() as stack:
        ledger = Ledger.read(dataset, run_id) if resuming else Ledger()
        recorder = Recorder(dataset, run_id, plan.job, journal, ledger)
        stack.callback(recorder.close)
        if resuming:
            _repair_units(dataset, run_id, plan, ledger, recorder)
        owing = [
            journal.current(host)
            for host in plan.hosts
            if any(owes(plan, journal, ledger, host.name, index) for index in steps)
        ]
        ssh_config = Path(options.ssh_config) if options.ssh_config else None
        access = Access(ssh_config=ssh_config, accept_new=options.accept_new)
        access = stack.enter_context(prepared(owing, access, confirm_keys))
        if owing and options.use_ray:
            stack.enter_context(ray_cluster(options.ray_address, shard_count(len(owing), options.fanout)))
        dispatch = visit_by_ray if options.use_ray else visit_here
        campaign = Campaign(plan, options, access, journal, ledger, recorder, dispatch, emit)
        for index, step in enumerate(plan.job.steps):
            if isinstance(step, ProbeStep):
                Probing(campaign, index, step).run()
            else:
                RollingRestart(campaign, index, step).run()
    return summarise(run_id, dataset.location, ledger, (plan, journal))


def _repair_units(dataset: Dataset, run_id: str, plan: Plan, ledger: Ledger, recorder: Recorder) -> None:
    hosts = {host.name: host for host in plan.hosts}
    unlisted = ledger.unlisted_results(dataset, run_id, plan.job)
    attempts = {(host, index): ledger.accounts[host, index].attempt + 1 for host, index, _ in unlisted}
    for (host, index, unit), row in unlisted.items():
        recorder.record(hosts[host], index, unit, attempts[host, index], measured_at=row["measured_at"])
    recorder.flush()
