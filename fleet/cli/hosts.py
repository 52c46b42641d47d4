"""`fleet doctor` and `fleet setup`."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet.cli import options
from fleet.cli.output import Exit, print_json
from fleet.cli.prompts import confirm_keys
from fleet.text import counted, listed, printable

if TYPE_CHECKING:
    from fleet.hosts.doctor import Checkup, Problem
    from fleet.hosts.setup import Installation

commands = typer.Typer()


@commands.command()
def doctor(
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    ssh_config: options.SshConfig = None,
    accept_new: options.AcceptNew = False,
    ray_address: options.RayAddress = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail on unreadable configuration fields.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show what each host has and lacks for probing."""
    checkups = fleet.doctor(
        hosts or (),
        inventory=inventory,
        limit=limit,
        ssh_config=ssh_config,
        accept_new=accept_new,
        ray_address=ray_address,
        strict=strict,
        confirm_keys=confirm_keys(),
    )
    statuses = [checkup.status for checkup in checkups]
    if json:
        print_json({"hosts": checkups})
    else:
        _print_folded((checkup.host, _checkup_lines(checkup)) for checkup in checkups)
        print(f"{statuses.count('ready')} of {counted(len(checkups), 'host')} ready.")
    if "unreachable" in statuses:
        raise typer.Exit(Exit.SOME_FAILED)
    raise typer.Exit(Exit.NEGATIVE if "not-ready" in statuses else Exit.DONE)


@commands.command()
def setup(
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    limit: options.Limit = None,
    ssh_config: options.SshConfig = None,
    accept_new: options.AcceptNew = False,
    ray_address: options.RayAddress = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Install the right CuPy into a private folder on each host that lacks one."""
    if not dry_run:
        print("Checking the hosts. An installation takes a minute or more.", file=sys.stderr)
    results = fleet.setup(
        hosts or (),
        inventory=inventory,
        limit=limit,
        ssh_config=ssh_config,
        accept_new=accept_new,
        ray_address=ray_address,
        dry_run=dry_run,
        confirm_keys=confirm_keys(),
    )
    if json:
        print_json({"hosts": results})
    else:
        _print_folded((result.host, _installation_lines(result)) for result in results)
    raise typer.Exit(Exit.SOME_FAILED if any(result.status == "failed" for result in results) else Exit.DONE)


def _print_folded(described: Iterable[tuple[str, list[str]]]) -> None:
    """Hosts that are alike share one entry."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for host, lines in described:
        alike.setdefault(tuple(lines), []).append(host)
    for (status, *details), hosts in alike.items():
        print(printable(f"{listed(hosts)}: {status.replace('-', ' ')}"))
        for line in details:
            print(printable(f"  {line}"))


def _checkup_lines(checkup: "Checkup") -> list[str]:
    models = Counter(gpu.model or "unknown" for gpu in checkup.gpus)
    states = Counter(gpu.state for gpu in checkup.gpus if gpu.state != "idle")
    gpus = [f"{number} x {model}" for model, number in models.items()]
    facts = {
        "Python": checkup.python and f"{checkup.python_version} at {checkup.python}",
        "Driver": checkup.driver and f"{checkup.driver}, for CUDA up to {checkup.cuda}",
        "GPUs": ", ".join(gpus + [f"{number} {state}" for state, number in states.items()]),
        "Shared by": ", ".join(sorted({gpu.sharing for gpu in checkup.gpus if gpu.sharing})),
        "CuPy": _cupy(checkup),
        "Kernel": _kernel(checkup),
        "PyTorch": checkup.python and ("found" if checkup.torch else "not in this Python (optional)"),
        "Unreadable": ", ".join(checkup.unreadable),
    }
    known = [f"{name:11}{text}" for name, text in facts.items() if text]
    return [checkup.status, *known, *_problem_lines(checkup.problems)]


def _cupy(checkup: "Checkup") -> str:
    if problem := checkup.cupy_problem:
        return f"[{problem.code}] {problem.message} {problem.hint} Only block-id and your own probes need it."
    return ", ".join(checkup.cupy)


def _kernel(checkup: "Checkup") -> str:
    if checkup.kernel_ran:
        return f"ran ({checkup.compiler}, {checkup.runtime})"
    states = {gpu.state for gpu in checkup.gpus}
    return "not tried, since no GPU is idle" if states and "idle" not in states else ""


def _installation_lines(result: "Installation") -> list[str]:
    facts = {
        "Folder": result.folder,
        "Packages": "  ".join(result.packages),
        "Python": result.status == "already-ready" and result.checkup.python,
        "Kernel": _kernel(result.checkup),
    }
    known = [f"{name:11}{text}" for name, text in facts.items() if text]
    return [result.status, *known, *_problem_lines(result.problems)]


def _problem_lines(problems: Sequence["Problem"]) -> list[str]:
    return [f"[{problem.code}] {problem.message} {problem.hint}" for problem in problems]
