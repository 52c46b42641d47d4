"""The audit: is every GPU the die that it should be, and what has not been checked?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fleet.dies.audit import Audit, HostState, NotChecked, audit
from fleet.dies.incidents import KINDS
from fleet.dies.standing import Matter
from fleet.reports.document import Block, Finding, Level, Note, Report, Section, Table, moment
from fleet.reports.incidents import findings, level, message, tally
from fleet.text import counted, listed, plain

if TYPE_CHECKING:
    from fleet.reports.source import Source

TITLE = "Audit"
OPEN_ROWS = 50
_WHY = {"no run": "no check in this period", "gpu-busy": "busy", "unfinished": "the run was interrupted"}


def build(source: "Source") -> Report:
    return audit_report(audit(source.dataset, source.filters))


def audit_report(found: Audit) -> Report:
    still_open = {(each.incident.subject, each.incident.host) for each in found.matters if each.open}
    data = {
        "run_ids": found.run_ids,
        "hosts": found.hosts,
        "incidents": [plain(e) | {"open": (e.subject, e.host) in still_open} for e in found.incidents],
        "not_checked": found.not_checked,
    }
    if not found.hosts:
        return Report(
            TITLE, data, reason="No GPU was checked, and no die is enrolled. Start with `fleet enroll`."
        )
    headline = _headline(found)
    sections = [
        Section("Hosts", list(_hosts(found))),
        Section("Incidents", [_incidents(found.matters) if found.matters else Note("There were none.")]),
        Section("Not checked", list(_not_checked(found))),
    ]
    if found.retired:
        rows = [
            [
                moment(die.retired_at),
                die.place.host,
                die.pci_id,
                die.serial,
                die.label,
                die.retire_reason or "",
            ]
            for die in found.retired
        ]
        columns = ["Retired", "Host", "PCI address", "Serial", "Die", "Reason"]
        sections.append(Section("Cards taken out of service", [Table("", columns, rows)]))
    told = findings(each.incident for each in found.matters if each.open and each.incident.status == 1)
    return Report(TITLE, {"headline": headline.text, **data}, told, sections, headline=headline)


def _headline(found: Audit) -> Finding:
    hosts = found.hosts
    troubled = [host for host in hosts if host.open]
    if troubled:
        kinds = [kind for host in troubled for kind, count in host.open.items() for _ in range(count)]
        needs = "needs" if len(troubled) == 1 else "need"
        text = f"{len(troubled):,} of {counted(len(hosts), 'host')} {needs} attention: {tally(kinds)}."
        return Finding(_level(troubled[0]) or "warning", "audit", text)
    gpus, enrolled = sum(host.gpus for host in hosts), sum(host.enrolled for host in hosts)
    where = f"{counted(gpus, 'GPU')} on {counted(len(hosts), 'host')}"
    if enrolled == gpus:
        text = f"All is in order: {where}, each the die that was enrolled"
    else:
        text = f"Nothing is known to be wrong with {where}, but {gpus - enrolled:,} of them are not enrolled"
    ended = sum(each.incident.status == 1 for each in found.matters)
    return Finding(
        "info", "audit", text + f", after {counted(ended, 'incident')} since ended" * bool(ended) + "."
    )


def _level(host: HostState) -> Level | None:
    return level(next(iter(host.open))) if host.open else None


def _hosts(found: Audit) -> Iterator[Block]:
    if found.first_at:
        span = " to ".join(dict.fromkeys(map(moment, (found.first_at, found.last_at))))
        yield Note(f"From {counted(len(found.run_ids), 'check')}, {span}.")
    groups = defaultdict(list)
    for host in found.hosts:
        for group in host.groups:
            groups[group].append(host)
    if len(groups) > 1:
        rows = [[name, len(hosts), *_state(hosts)] for name, hosts in groups.items()]
        levels = [_level(hosts[0]) for hosts in groups.values()]
        yield Table(
            "By group", ["Group", "Hosts", "GPUs", "Oldest last check", "State"], rows, levels, OPEN_ROWS
        )
    names = [host.host for host in found.hosts]
    rows = [[_name(host, names), listed(host.groups, 3), *_state([host])] for host in found.hosts]
    columns = ["Host", "Groups", "GPUs", "Last checked", "State"]
    if not groups:
        rows, columns = [[row[0], *row[2:]] for row in rows], [columns[0], *columns[2:]]
    yield Table("By host" * (len(groups) > 1), columns, rows, list(map(_level, found.hosts)), OPEN_ROWS)


def _name(host: HostState, names: Sequence[str | None]) -> str:
    if host.machine and names.count(host.host) > 1:
        return f"{host.host} (machine {host.machine[-8:]})"
    return host.host or "imported"


def _state(hosts: Sequence[HostState]) -> list[object]:
    kinds = [kind for host in hosts for kind, count in host.open.items() for _ in range(count)]
    gpus, enrolled = sum(host.gpus for host in hosts), sum(host.enrolled for host in hosts)
    times = [host.checked_at for host in hosts if host.checked_at]
    quiet = "in order" if gpus == enrolled else f"no incident; {gpus - enrolled:,} not enrolled"
    return [gpus, moment(min(times)) if times else "not in this period", tally(kinds) or quiet]


def _incidents(matters: Sequence[Matter]) -> Table:
    newest_first = matters[::-1]
    ordered = sorted(newest_first, key=lambda each: (not each.open, list(KINDS).index(each.incident.kind)))
    rows = []
    for each in ordered:
        incident = each.incident
        when = moment(each.first_at) if each.first_at else incident.run_id
        if each.runs > 1:
            when += f", in {each.runs} checks until {moment(incident.measured_at)}"
        state = "open" if each.open else "ended" if incident.status else "noted"
        card = [incident.host, incident.pci_id or "", incident.serial or "", incident.label or ""]
        rows.append([when, incident.kind, state, *card, message(incident)])
    columns = ["When", "Kind", "State", "Host", "PCI address", "Serial", "Die", "What happened"]
    return Table(
        "", columns, rows, [level(each.incident.kind) if each.open else None for each in ordered], OPEN_ROWS
    )


def _not_checked(found: Audit) -> Iterator[Block]:
    by_host: dict[tuple, list[NotChecked]] = defaultdict(list)
    for die in found.not_checked:
        by_host[die.host, die.why].append(die)
    rows: list[list[object]] = []
    for (host, why), dies in by_host.items():
        reason = _WHY.get(why, why)
        if len(dies) > 2:
            since = min(filter(None, (die.since for die in dies)), default=None)
            rows.append([host, "", "", counted(len(dies), "die"), moment(since), reason])
        else:
            rows += [
                [host, die.pci_id or "", die.serial or "", die.label, moment(die.since), reason]
                for die in dies
            ]
    named = {die.host for die in found.not_checked}
    for matter in found.matters:
        if matter.open and (each := matter.incident).kind == "unchecked" and each.host not in named:
            what = each.gpu_uuid or "the whole host"
            rows.append(
                [each.host, "", "", what, moment(matter.first_at), _WHY.get(each.cause or "", each.cause)]
            )
    columns = ["Host", "PCI address", "Serial", "Die", "Not checked since", "Why"]
    yield Table("", columns, rows, open_rows=OPEN_ROWS) if rows else Note("Nothing was left unchecked.")
