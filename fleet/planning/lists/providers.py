"""The lists that Vast.ai, RunPod and kubectl print. fleet itself never calls a provider.

A machine joins a group named after its state, so `--limit running` leaves out those that cannot be reached.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fleet.errors import InputError
from fleet.planning.ranges import check_count
from fleet.planning.settings import Listed, make_host, read_name
from fleet.planning.values import Value, quoted
from fleet.records import Host

Record = dict[str, Any]


class Machine(NamedTuple):
    """`full_name` is used where several share a `name`. `lacks` says why a running one has no address."""

    name: str
    full_name: str
    state: str
    settings: Record
    groups: tuple[str, ...] = ()
    lacks: str = ""


def read_provider(document: Any, source: str) -> list[Listed] | None:
    """None if the document is no provider's."""
    records = document
    if isinstance(document, dict):
        wrapper = next(
            (key for key in ("items", "pods", "instances", "connections") if key in document), None
        )
        records = document[wrapper] if wrapper else document
        if wrapper and records == []:
            return []
    records = records if isinstance(records, list) else [records]
    if not records or not all(isinstance(record, dict) for record in records):
        return None
    if (read := _reader(records[0])) is None:
        return None
    check_count(len(records), Value(None, source))
    found = [
        (machine, f"{source}, entry {n}") for n, record in enumerate(records, 1) for machine in read(record)
    ]
    uses = Counter(machine.name for machine, _ in found)
    return [
        _listed(machine, Value(machine.name if uses[machine.name] == 1 else machine.full_name, where))
        for machine, where in found
    ]


def _reader(record: Record) -> Callable[[Record], Iterator[Machine]] | None:
    if "id" in record and record.keys() & {"ssh_host", "public_ipaddr", "actual_status"}:
        return _vast
    if "id" in record and record.keys() & {"ssh", "ssh_command", "desiredStatus"}:
        return _runpod
    return _kubernetes if "metadata" in record and "spec" in record else None


def _listed(machine: Machine, name: Value) -> Listed:
    groups = (machine.state, *machine.groups)
    if machine.state == "running" and machine.settings["address"]:
        given = machine.settings | {"groups": ",".join(groups)}
        return make_host(name, {key: Value(text, name.where) for key, text in given.items() if text})
    problem: InputError
    if machine.state == "running":
        problem = name.error("bad-value", f"{quoted(name.raw())} has no SSH address.", machine.lacks)
    else:
        message = f"{quoted(name.raw())} is not running: its state is {quoted(machine.state)}."
        problem = name.error("not-running", message, "Start it, or pass --limit running.")
    return Listed(Host(read_name(name), groups=groups), name, problem)


def _at(value: Any, *path: str | int) -> Any:
    """What stands at the end of the path, or None."""
    for step in path:
        try:
            value = value[step]
        except (KeyError, IndexError, TypeError):
            return None
    return value


def _text(value: Any, *path: str | int) -> str:
    found = _at(value, *path)
    if isinstance(found, int | float):
        return str(found).removesuffix(".0")
    return found.strip() if isinstance(found, str) else ""


def _vast(instance: Record) -> Iterator[Machine]:
    address, port = _text(instance, "public_ipaddr"), _text(instance, "ports", "22/tcp", 0, "HostPort")
    if not (address and port):
        address, port = _text(instance, "ssh_host"), _text(instance, "ssh_port")
        # On Vast's proxy, Jupyter takes the port that is listed, and sshd the next.
        if "jupyter" in _text(instance, "image_runtype") and port.isdecimal():
            port = str(int(port[:9]) + 1)
    label, number = _text(instance, "label"), _text(instance, "id")
    state = _text(instance, "actual_status") or ("starting" if "actual_status" in instance else "running")
    settings = {"address": port and address, "port": port, "user": "root"}
    lacks = "Create it with --ssh, or leave it out with --limit."
    yield Machine(label or number, f"{label}-{number}", state.lower(), settings, lacks=lacks)


def _runpod(pod: Record) -> Iterator[Machine]:
    """A pod of API v2, or of `runpodctl pod get` or `runpodctl ssh info`."""
    direct = _at(pod, "ssh", "direct") or _at(pod, "ssh") or pod
    port = _text(direct, "port")
    address = _text(direct, "host") or _text(direct, "ip")
    settings = {"address": port and address, "port": port, "user": _text(direct, "username") or "root"}
    name, number = _text(pod, "name"), _text(pod, "id")
    state = _text(pod, "status") or _text(pod, "desiredStatus") or "running"
    lacks = (
        "Wait until it has started, and expose its TCP port 22: RunPod's proxy gives only a terminal."
        if "ssh" in pod
        else "`runpodctl pod list` shows none. Use `runpodctl pod get ID`, or the list of RunPod's API v2."
    )
    yield Machine(name or number, f"{name}-{number}", state.lower(), settings, lacks=lacks)


def _kubernetes(pod: Record) -> Iterator[Machine]:
    """One machine for each container that was given a GPU, or else for the pod's default container."""
    if (kind := _text(pod, "kind") or "Pod") != "Pod":
        message = f"kubectl listed a {quoted(kind)}, and fleet can enter only pods."
        raise InputError("unsupported", message, "Use the output of `kubectl get pods -o json`.")
    name, namespace = _text(pod, "metadata", "name"), _text(pod, "metadata", "namespace")
    state = "terminating" if _at(pod, "metadata", "deletionTimestamp") else _text(pod, "status", "phase")
    containers = _at(pod, "spec", "containers")
    with_gpu = (
        [_text(each, "name") for each in containers if _has_gpu(each)] if isinstance(containers, list) else []
    )
    for container in with_gpu or [""]:
        own_name = f"{name}/{container}" if len(with_gpu) > 1 else name
        settings = {"via": "kubectl", "address": name, "namespace": namespace, "container": container}
        groups = ("gpu",) if with_gpu else ()
        yield Machine(own_name, f"{namespace}/{own_name}", state.lower() or "unknown", settings, groups)


def _has_gpu(container: Any) -> bool:
    limits = _at(container, "resources", "limits")
    counts = (
        [str(n) for name, n in limits.items() if name.startswith("nvidia.com/")]
        if isinstance(limits, dict)
        else []
    )
    return any(count != "0" for count in counts)
