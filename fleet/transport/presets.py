"""The command that starts a shell on a host, for each `via` but SSH."""

import re
import subprocess
from collections.abc import Callable, Mapping
from functools import lru_cache

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.channel import SHELL

# No program takes such a word for an option, and no shell for more than a word.
PLAIN_NAME = re.compile(r"[\w.:%@+=/][\w.:%@+=/-]*")
SLURM_WAIT_SECONDS = 45
# What the search for a Python needs. Left alone, srun would carry the user's whole environment to the node.
SLURM_VARIABLES = ("HOME", "USER", "SHELL", "PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_SLURM_SHARE = re.compile(r"--(gpus|gres|jobid)|-G")


def plain(name: str) -> str:
    if not PLAIN_NAME.fullmatch(name):
        raise HostError(
            "bad-address",
            "The address or user starts with `-`, or holds characters that a command could misread.",
            "Use letters, digits and . _ : % @ + = / - only.",
        )
    return name


def _target(host: Host) -> str:
    return plain(host.address or host.name)


def _flags(**values: str | None) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


def _command(host: Host, _: Mapping[str, str]) -> list[str]:
    values = {"host": host.address or host.name, "name": host.name, "user": host.user, "port": host.port}

    def filled(field: re.Match[str]) -> str:
        if values[field[1]] is None:
            raise HostError(
                "bad-address",
                f"The `command` uses {field[0]}, which the host does not set.",
                f"Give the host a `{field[1]}`, or remove {field[0]}.",
            )
        return plain(str(values[field[1]]))

    return [*(re.sub(r"\{(host|name|user|port)\}", filled, word) for word in host.command), *host.options]


def _kubectl(host: Host, _: Mapping[str, str]) -> list[str]:
    place = _flags(namespace=host.namespace, container=host.container)
    return ["kubectl", "exec", "--stdin", *place, *host.options, _target(host), "--"]


def _docker(host: Host, _: Mapping[str, str]) -> list[str]:
    return ["docker", *host.options, "exec", "--interactive", *_flags(user=host.user), _target(host)]


def _slurm(host: Host, environment: Mapping[str, str]) -> list[str]:
    node = _target(host)
    if "/" in node:
        raise HostError("bad-address", "srun would read a name with `/` as a file.", "Give the node's name.")
    in_job = "SLURM_JOB_ID" in environment or any(word.startswith("--jobid") for word in host.options)
    # With no GPUs asked for, a job gets none, unless it takes the whole node.
    whole = not in_job and not any(map(_SLURM_SHARE.match, host.options))
    return [
        *("srun", "--nodes=1", "--ntasks=1", f"--nodelist={node}", "--job-name=fleet"),
        f"--immediate={SLURM_WAIT_SECONDS}",
        f"--export={','.join(SLURM_VARIABLES)}",
        *["--overlap"] * in_job,
        *["--exclusive"] * whole,
        *host.options,
    ]


PRESETS: dict[str, Callable[[Host, Mapping[str, str]], list[str]]] = {
    "local": lambda *_: [],
    "ray": lambda *_: [],
    "command": _command,
    "kubectl": _kubectl,
    "docker": _docker,
    "slurm": _slurm,
}


def command_for(host: Host, environment: Mapping[str, str]) -> list[str]:
    return [*PRESETS[host.via](host, environment), *SHELL]


def target(host: Host, access: Access) -> str:
    """The cluster or engine to which a preset leads at present. Its own settings can change that."""
    if host.from_node:
        return ""
    if host.via == "kubectl":
        fields = "jsonpath={..cluster.server} {..context.namespace}"
        return _printed(("kubectl", "config", "view", *host.options, "--minify", "-o", fields), access)
    if host.via == "docker":
        return _printed(("docker", *host.options, "context", "inspect", "-f", "{{.Endpoints}}"), access)
    chosen = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS") * (host.via == "slurm")
    return " ".join(access.environment().get(name, "") for name in chosen)


@lru_cache(maxsize=64)
def _printed(words: tuple[str, ...], access: Access) -> str:
    try:
        return subprocess.run(
            words,
            input="",
            env=access.environment(),
            cwd=access.cwd,
            capture_output=True,
            text=True,
            timeout=60,
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def allots_gpus(host: Host) -> bool:
    """Whether a scheduler or an engine decides which of a machine's GPUs the host shows."""
    return host.via in ("kubectl", "docker", "slurm")
