"""Checking hosts, and making them ready to probe."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from fleet.errors import HostError
from fleet.planning.hosts import select_hosts
from fleet.records import Host
from fleet.transport.connect import Access, ConfirmKeys, open_channel, prepared
from fleet.transport.launcher import private_environment
from fleet.transport.session import ask

HOSTS_AT_ONCE = 32
DOCTOR_SECONDS = 240
SETUP_SECONDS = 1800
CURED_BY_SETUP = ("no-cupy", "several-cupys", "cupy-broken")

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    hint: str


@dataclass(frozen=True)
class GpuState:
    uuid: str
    model: str | None
    state: Literal["idle", "busy", "lost"]


@dataclass(frozen=True)
class Checkup:
    """What one host has and lacks. `kernel_ran` is false too where every GPU was busy."""

    host: str
    status: Literal["ready", "not-ready", "unreachable"]
    problems: tuple[Problem, ...] = ()
    python: str | None = None
    python_version: str | None = None
    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[GpuState, ...] = ()
    cupy: tuple[str, ...] = ()
    compiler: str | None = None
    runtime: str | None = None
    kernel_ran: bool = False
    torch: bool = False
    unreadable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installation:
    """What setup did to one host. `checkup` is the host's state afterwards."""

    host: str
    status: Literal["already-ready", "installed", "would-install", "failed"]
    checkup: Checkup
    folder: str | None = None
    packages: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()


_CHECKUP = TypeAdapter(Checkup)
_INSTALLATION = TypeAdapter(Installation)


def doctor(
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    strict: bool = False,
    confirm_keys: ConfirmKeys | None = None,
) -> list[Checkup]:
    """Check each host, changing nothing. With `strict`, an unreadable configuration field is a problem."""
    return _on_each(
        lambda host, access: _examine(host, access, strict),
        select_hosts(hosts, Path(inventory) if inventory else None, limit),
        Access(Path(ssh_config) if ssh_config else None, accept_new),
        ray_address,
        confirm_keys,
    )


def setup(
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    dry_run: bool = False,
    confirm_keys: ConfirmKeys | None = None,
) -> list[Installation]:
    """Give each host that has no working CuPy a private environment with the one that fits its driver."""
    return _on_each(
        lambda host, access: _equip(host, access, dry_run),
        select_hosts(hosts, Path(inventory) if inventory else None, limit),
        Access(Path(ssh_config) if ssh_config else None, accept_new),
        ray_address,
        confirm_keys,
    )


def _on_each(
    work: Callable[[Host, Access], T],
    hosts: Sequence[Host],
    access: Access,
    ray_address: str | None,
    confirm_keys: ConfirmKeys | None,
) -> list[T]:
    with ExitStack() as stack:
        access = stack.enter_context(prepared(hosts, access, confirm_keys))
        if any(host.via == "ray" for host in hosts):
            from fleet.campaign.cluster import expand_ray_hosts, ray_cluster

            stack.enter_context(ray_cluster(ray_address))
            hosts = expand_ray_hosts(hosts)
        # Its threads are daemons, so Ctrl-C ends the command at once, and the agents end with their input.
        pool = stack.enter_context(ThreadPool(min(HOSTS_AT_ONCE, len(hosts))))
        return pool.map(lambda host: work(host, access), hosts, chunksize=1)


def _problem(error: HostError) -> Problem:
    return Problem(error.code, error.message, error.hint)


def _validated(adapter: TypeAdapter[T], answer: dict[str, Any]) -> T:
    try:
        return adapter.validate_python(answer)
    except ValidationError:
        raise HostError(
            "malformed-record", "The node's answer has the wrong shape.", "Check the host."
        ) from None


def _examine(host: Host, access: Access, strict: bool = False) -> Checkup:
    try:
        hello, answer = ask(open_channel(host, access), host, "doctor", timeout=DOCTOR_SECONDS, wants="cupy")
        checkup = _validated(
            _CHECKUP, {**answer, "host": host.name, "status": "ready", "python": hello.python}
        )
    except HostError as error:
        return Checkup(
            host.name, "not-ready" if error.code == "no-python" else "unreachable", (_problem(error),)
        )
    problems = checkup.problems
    if strict and checkup.unreadable:
        message = f"These configuration fields cannot be read: {', '.join(checkup.unreadable)}."
        hint = (
            "The hash holds placeholders for them. Most need root, dmidecode and a host that is no container."
        )
        problems += (Problem("unreadable-fields", message, hint),)
    return replace(checkup, status="not-ready" if problems else "ready", problems=problems)


def _equip(host: Host, access: Access, dry_run: bool) -> Installation:
    before = _examine(host, access)
    needs_cupy = any(problem.code in CURED_BY_SETUP for problem in before.problems)
    if not needs_cupy or not before.gpus:
        obstacles = tuple(problem for problem in before.problems if problem.code not in CURED_BY_SETUP)
        return Installation(host.name, "failed" if obstacles else "already-ready", before, problems=obstacles)
    try:
        options = {"folder": private_environment(host), "dry_run": dry_run}
        _, answer = ask(open_channel(host, access), host, "setup", options, SETUP_SECONDS)
        known = {"host": host.name, "status": "would-install", "checkup": before, "problems": ()}
        planned = _validated(_INSTALLATION, {**answer, **known})
    except HostError as error:
        return Installation(host.name, "failed", before, problems=(_problem(error),))
    if dry_run:
        return planned
    after = _examine(host, access)
    problems = tuple(_after_setup(problem, after, planned) for problem in after.problems)
    return replace(planned, status="failed" if problems else "installed", checkup=after, problems=problems)


def _after_setup(problem: Problem, checkup: Checkup, done: Installation) -> Problem:
    """Running setup again would not help, so the next step is another."""
    if problem.code not in CURED_BY_SETUP:
        return problem
    if checkup.python == f"{done.folder}/bin/python":
        return replace(
            problem, hint="Check PYTHONPATH and LD_LIBRARY_PATH there for other CuPy or CUDA files."
        )
    return replace(problem, hint=f"Set the host's `python` to {done.folder}/bin/python, the new environment.")
