"""Wall time to run the `config` agent on many SSH hosts: fleet beside other tools, and fleet at scale.

python -m venv /tmp/rivals && /tmp/rivals/bin/pip install ansible-core clustershell pyinfra
python -m benchmarks.fanout compare /tmp/rivals [--hosts 16 64 256]
python -m benchmarks.fanout scale [--hosts 256 2560]

The hosts are addresses of one sshd on loopback, so they share the machine's cores with the tool.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import fleet
from benchmarks import fanout_tools as tools
from benchmarks.fanout_tools import Round
from fleet.campaign import DEFAULT_FANOUT
from fleet.campaign.cluster import ray_cluster
from fleet.campaign.ray.shards import shard_count
from fleet.transport.bundle import standalone_script
from tests.rig.agent import request_for
from tests.rig.campaigns import resident_bytes
from tests.rig.cluster import Cluster
from tests.rig.sshd import Sshd, address

SAMPLE_SECONDS = 0.25
# What fleet picks. OpenSSH's own first choice is post-quantum, and would cost the other tools far more CPU.
SAME_ALGORITHMS = "KexAlgorithms curve25519-sha256\nCiphers aes128-gcm@openssh.com"


@contextmanager
def rounds(rivals: Path, fanout: int) -> Iterator[Callable[[int], Round]]:
    """Start the server, and yield a maker of fresh rounds for so many hosts."""
    with (
        tempfile.TemporaryDirectory() as name,
        Sshd(Path(name), config="Subsystem sftp internal-sftp") as sshd,
    ):
        os.environ["XDG_STATE_HOME"] = name
        os.environ.pop("SSH_AUTH_SOCK", None)
        sshd.configure_client(f"Port {sshd.port}\nConnectTimeout 120\n{SAME_ALGORITHMS}")
        agent = Path(name, "agent.py")
        agent.write_text(standalone_script(request_for("config"), tools.MARKER))

        def fresh(count: int) -> Round:
            folder = Path(tempfile.mkdtemp(dir=name))
            (folder / "out").mkdir()
            return Round(sshd, [address(index) for index in range(count)], fanout, agent, rivals, folder)

        yield fresh


def timed(tool: Callable[[Round], object], turn: Round) -> float:
    began = time.perf_counter()
    tool(turn)
    seconds = time.perf_counter() - began
    turn.verify()
    return seconds


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"


def library_call(turn: Round) -> None:
    options = {"ssh_config": turn.sshd.ssh_config, "fanout": turn.fanout, "dataset": turn.folder / "data"}
    fleet.run("config", turn.hosts, **options)


def compare(options: argparse.Namespace) -> None:
    with rounds(options.rivals.absolute(), options.fanout) as fresh, Cluster(fresh(0).folder) as cluster:
        joining = ["--ray-address", cluster.address]
        contenders: dict[str, Callable[[Round], object]] = {
            "scp + ssh": tools.scp_and_ssh,
            "ClusterShell": tools.clustershell,
            "pyinfra": tools.pyinfra,
            "Ansible": tools.ansible,
            "`fleet run`, starting Ray": lambda turn: turn.call(*turn.fleet_command()),
            "`fleet run`, joining Ray": lambda turn: turn.call(
                *turn.fleet_command(), *joining, **cluster.env
            ),
            "`fleet.run()`, connected to Ray": library_call,
        }
        print(f"Median seconds of {options.repeats}, fan-out {options.fanout}, {os.cpu_count()} cores\n")
        print("| Hosts | " + " | ".join(contenders) + " |\n|" + "---|" * (len(contenders) + 1))
        with ray_cluster(None, shard_count(max(options.hosts), options.fanout)):
            for tool in contenders.values():
                timed(tool, fresh(2))
            for count in options.hosts:
                # The tools take turns, so that a slow minute does not fall on one of them.
                laps = [
                    [timed(tool, fresh(count)) for tool in contenders.values()]
                    for _ in range(options.repeats)
                ]
                print(f"| {count} | " + " | ".join(map(spread, zip(*laps, strict=True))) + " |", flush=True)


def scale(options: argparse.Namespace) -> None:
    peaks: list[int] = []

    def watched(turn: Round) -> None:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        controller = subprocess.Popen([str(word) for word in turn.fleet_command()], **quiet)
        while controller.poll() is None:
            peaks.append(resident_bytes(controller.pid))
            time.sleep(SAMPLE_SECONDS)

    print(f"Median of {options.repeats}, fan-out {options.fanout}, {os.cpu_count()} cores\n")
    print("| Hosts | Seconds | Milliseconds a host | Peak MiB of the controller and Ray |\n|---|---|---|---|")
    with rounds(Path(sys.prefix), options.fanout) as fresh:
        for count in options.hosts:
            peaks.clear()
            seconds = [timed(watched, fresh(count)) for _ in range(options.repeats)]
            each = 1000 * statistics.median(seconds) / count
            print(f"| {count} | {spread(seconds)} | {each:.0f} | {max(peaks) >> 20} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(required=True)
    for measure, hosts in ((compare, [16, 64, 256]), (scale, [256, 2560])):
        mode = modes.add_parser(measure.__name__)
        mode.set_defaults(measure=measure)
        if measure is compare:
            mode.add_argument("rivals", type=Path, help="a virtual environment that has the other tools")
        mode.add_argument("--hosts", type=int, nargs="+", default=hosts)
        mode.add_argument("--fanout", type=int, default=DEFAULT_FANOUT)
        mode.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.measure(options)


if __name__ == "__main__":
    main()
