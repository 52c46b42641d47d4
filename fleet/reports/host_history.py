"""The part of the temporal report that rests on what hosts say of themselves."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fleet.analysis.host_history import (
    ConfigurationChange,
    GpuChange,
    SharedIdentifier,
    configuration_changes,
    gpu_changes,
    shared_identifiers,
)
from fleet.reports.document import Finding, Report, Section, Table
from fleet.reports.source import Source
from fleet.text import counted, listed

TITLE = "Hosts"
_IDENTIFIERS = {"machine_id": "machine id", "dmi_uuid": "DMI UUID", "gpu_uuid": "GPU UUID"}
_FAILED_RESTARTS = {
    "never-went-down": "was told to restart, and never went down",
    "never-came-back": "never came back from its restart",
}


def host_history(source: Source, fingerprints: pd.DataFrame, reboots: pd.DataFrame) -> Report:
    hosts = source.read("hosts")
    columns = ["host", "run_id", "step", "measured_at", "gpu_uuid", "source", "error_code"]
    moves = gpu_changes(fingerprints, source.frames("units", columns))
    changes = configuration_changes(hosts)
    shared = shared_identifiers(hosts, fingerprints)
    # A resumed restart has a row for each attempt, and the last one stands.
    restarts = reboots.sort_values("measured_at").drop_duplicates(["run_id", "host", "step"], keep="last")
    restarts = restarts[["host", "run_id", "step", "outcome"]]

    outcomes = restarts.groupby("outcome")["host"]
    tables = [
        Table(
            "Restarts",
            ["Outcome", "Times", "Hosts"],
            [[outcome, len(names), listed(sorted(set(names)))] for outcome, names in outcomes],
        ),
        Table(
            "GPUs that vanished or appeared",
            ["Host", "GPU", "Change", "Run"],
            [[move.host, move.gpu_uuid, move.change, move.run_id] for move in moves],
        ),
        Table(
            "Configuration changes",
            ["Host", "Run", "Field", "Before", "After"],
            [
                [change.host, change.run_id, difference.field, difference.before, difference.after]
                for change in changes
                for difference in change.differences
            ],
        ),
        Table(
            "Identifiers that hosts share",
            ["Identifier", "Value", "Hosts"],
            [[_IDENTIFIERS[each.field], each.value, listed(each.hosts, most=50)] for each in shared],
        ),
    ]
    data = {
        "restarts": restarts.to_dict("records"),
        "vanished": [move for move in moves if move.change == "vanished"],
        "appeared": [move for move in moves if move.change == "appeared"],
        "configuration_changes": changes,
        "shared_identifiers": shared,
    }
    findings = [*_gpus(moves), *_duplicates(shared), *_failed_restarts(restarts), *_configurations(changes)]
    filled = [table for table in tables if table.rows]
    return Report(TITLE, data, findings, [Section(TITLE, filled)] if filled else [])


def _gpus(moves: Sequence[GpuChange]) -> Iterator[Finding]:
    """A host whose GPUs change from run to run, as a rented one's do, is one finding each way."""
    by_host: dict[tuple[str, str], list[GpuChange]] = {}
    for move in moves:
        by_host.setdefault((move.host, move.change), []).append(move)
    for (host, change), own in by_host.items():
        run_id = own[-1].run_id
        gpus = [move.gpu_uuid for move in own if move.run_id == run_id]
        verb = f"{'was' if len(gpus) == 1 else 'were'} {'no longer' if change == 'vanished' else 'new'}"
        earlier = len(own) - len(gpus)
        others = f" In earlier runs, {counted(earlier, 'GPU')} {change} there." if earlier else ""
        yield Finding("warning", change, f"{listed(gpus, 8)} {verb} on {host} in {run_id}.{others}")


def _duplicates(shared: Sequence[SharedIdentifier]) -> Iterator[Finding]:
    for each in shared:
        cause = "one machine under several names" + (
            "" if each.field == "gpu_uuid" else ", or copies of one image"
        )
        text = f"{listed(each.hosts)} report the same {_IDENTIFIERS[each.field]}, {each.value}."
        yield Finding("warning", "duplicated", f"{text} They may be {cause}; they are kept apart here.")


def _failed_restarts(restarts: pd.DataFrame) -> Iterator[Finding]:
    for restart in restarts[restarts["outcome"].isin(_FAILED_RESTARTS)].itertuples():
        text = f"{restart.host} {_FAILED_RESTARTS[restart.outcome]} in {restart.run_id}."
        yield Finding("warning", "not restarted", text)


def _configurations(changes: Sequence[ConfigurationChange]) -> Iterator[Finding]:
    """A change rolled out to many hosts is one finding."""
    hosts: dict[tuple[str, str], list[str]] = {}
    for change in changes:
        fields = [f"{each.field} from {each.before} to {each.after}" for each in change.differences]
        hosts.setdefault((change.run_id, listed(fields, most=3)), []).append(change.host)
    for (run_id, what), names in hosts.items():
        yield Finding(
            "warning", "changed", f"The configuration of {listed(names)} changed in {run_id}: {what}."
        )
