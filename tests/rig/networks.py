"""Two network namespaces joined by one cable. Neither can reach the other's loopback, or anything else."""

import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """`enter` goes before a command that is to run there."""

    ip: str
    enter: list[str]


@contextmanager
def two_sites():
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [
            stack.enter_context(subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], **pipes))
            for _ in range(2)
        ]
        sites = []
        for number, holder in enumerate(holders, 1):
            holder.stdout.readline()
            sites.append(Site(f"10.77.0.{number}", ["nsenter", "-t", str(holder.pid), "-n"]))
        cable = f"link add cable type veth peer name cable netns {holders[1].pid}"
        subprocess.run([*sites[0].enter, "ip", *cable.split()], check=True)
        for site in sites:
            orders = f"link set lo up\naddr add {site.ip}/24 dev cable\nlink set cable up\n"
            subprocess.run([*site.enter, "ip", "-batch", "-"], input=orders, text=True, check=True)
        yield sites
