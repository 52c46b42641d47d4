"""The sh script that finds a Python on the node and becomes the agent."""

import shlex
import sys

from fleet.records import Host


def launch_script(host: Host, program: str, wants: str | None, marker: str) -> bytes:
    python = host.python or (sys.executable if host.via == "local" else "python3")
    return f"exec {shlex.quote(python)} -c {shlex.quote(program)}\n".encode()
