"""How each tool in the fan-out benchmark runs the job on every host, and where it leaves the answers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fleet.agent import sources
from fleet.agent.wire import unframe
from fleet.records import Host, ProbeStep
from fleet.store.dataset import Dataset
from fleet.transport.messages import Request
from tests.rig.command import FLEET
from tests.rig.sshd import USER, Sshd

MARKER = "fleet"
PYINFRA_DEPLOY = """
from pathlib import Path
from pyinfra import host
from pyinfra.operations import python

def collect():
    _, output = host.run_shell_command("sh -s", _stdin=Path({script!r}).read_text())
    Path("out", host.name).write_text(output.stdout)

python.call(function=collect)
"""
PARALLEL_SSH = """
import sys
from pathlib import Path
from gevent.pool import Pool
from pssh.clients import SSHClient

script, port, key, fanout, *hosts = sys.argv[1:]
text = Path(script).read_text()

def collect(host):
    client = SSHClient(host, port=int(port), pkey=key, allow_agent=False, keepalive_seconds=0)
    output = client.run_command("sh -s")
    output.stdin.write(text)
    client.eagain(output.channel.send_eof)
    Path("out", host).write_text("\\n".join(output.stdout))

Pool(int(fanout)).map(collect, hosts)
"""


@dataclass(frozen=True)
class Work:
    """One job, as fleet's `job` and as a shell `script` that runs the same agent. A host owes `units`."""

    job: Path
    script: Path
    units: int


@dataclass(frozen=True)
class Cost:
    """`cpu` is that of the command and the children that it waited for."""

    seconds: float
    cpu: float


@dataclass(frozen=True)
class Round:
    """One tool's turn. It runs in `folder`, and leaves a dataset there, or a file for each host in out/."""

    sshd: Sshd
    port: int
    hosts: list[str]
    fanout: int
    work: Work
    peers: Path
    folder: Path

    def call(self, *command: object, stdin: str = "", **env: object) -> Cost:
        variables = {**os.environ, **{name: str(value) for name, value in env.items()}}
        with self.write("input", stdin).open() as given, tempfile.TemporaryFile("w+") as said:
            began = time.perf_counter()
            child = subprocess.Popen(
                list(map(str, command)), stdin=given, stdout=said, stderr=said, cwd=self.folder, env=variables
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
            cost = Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime)
            if child.returncode:
                said.seek(0)
                sys.exit(f"{command[0]} failed:\n{said.read()[-2000:]}")
        self.verify()
        return cost

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def fleet_command(self, **settings: object) -> list[object]:
        """`settings` are every host's, in the inventory."""
        if settings:
            inventory = self.write("hosts.json", json.dumps({"hosts": dict.fromkeys(self.hosts, settings)}))
        else:
            inventory = self.write("hosts.txt", "\n".join(self.hosts))
        options = [
            "--ssh-config",
            self.sshd.ssh_config,
            "--fanout",
            self.fanout,
            "--dataset",
            self.folder / "data",
        ]
        return [*FLEET, "run", self.work.job, "-i", inventory, *options]

    def verify(self) -> None:
        """Every host must have given each of its results, whole."""
        if (self.folder / "data").exists():
            results = Counter(
                row["host"] for row in Dataset(self.folder / "data").rows("units", ["host"], status="ok")
            )
        else:
            results = Counter({path.name: _results(path) for path in (self.folder / "out").iterdir()})
        if results != dict.fromkeys(self.hosts, self.work.units):
            sys.exit(f"{results.total()} results from {len(self.hosts)} hosts in {self.folder}")


def standalone_agent(step: ProbeStep) -> str:
    """The agent and one step as a single file for `python3`, which prints the same records."""
    request = Request(step)
    call = {"marker": MARKER, "module": "step", "function": "run", "argument": request.for_agent(Host("any"))}
    encoded = json.dumps({**call, "timeout": request.patience, "attached": False}).encode()
    return f"{sources.read('loader.py')}start({sources.packed()!r}, {encoded!r})\n"


def _results(path: Path) -> int:
    text = path.read_text()
    lines = (json.loads(text)["stdout"] if text.startswith("{") else text).encode().splitlines()
    return sum(record["kind"] == "result" for line in lines if (record := unframe(MARKER, line)))


def fleet_run(turn: Round) -> Cost:
    return turn.call(*turn.fleet_command())


def ssh_loop(turn: Round) -> Cost:
    each = f'exec ssh -F {turn.sshd.ssh_config} "$0" sh -s < {turn.work.script} > "out/$0"'
    return turn.call("xargs", "-n1", f"-P{turn.fanout}", "sh", "-c", each, stdin="\n".join(turn.hosts))


def clustershell(turn: Round) -> Cost:
    options = f"-S -f {turn.fanout} -u 0 -t 120 --outdir out -w {','.join(turn.hosts)}".split()
    command = [turn.peers / "bin/clush", *options, "-o", f"-F {turn.sshd.ssh_config}", "sh -s"]
    return turn.call(*command, stdin=turn.work.script.read_text())


def parallel_ssh(turn: Round) -> Cost:
    """It checks no host keys."""
    given = [turn.work.script, turn.port, turn.sshd.client_key, turn.fanout, *turn.hosts]
    return turn.call(turn.peers / "bin/python", "-c", PARALLEL_SSH, *given)


def pyinfra(turn: Round) -> Cost:
    # pyinfra reads no wildcard in known_hosts, so it is spared that check.
    data = {
        "ssh_user": USER,
        "ssh_port": turn.port,
        "ssh_key": str(turn.sshd.client_key),
        "ssh_config_file": os.devnull,
        "ssh_known_hosts_file": os.devnull,
        "ssh_strict_host_key_checking": "no",
    }
    inventory = turn.write("inventory.py", f"hosts = {(turn.hosts, data)!r}")
    deploy = turn.write("deploy.py", PYINFRA_DEPLOY.format(script=str(turn.work.script)))
    return turn.call(
        turn.peers / "bin/pyinfra", "-y", "--parallel", turn.fanout, inventory, deploy, HOME=turn.folder
    )


def ansible(turn: Round) -> Cost:
    """The `command` module, pipelined over one connection, with no facts and no search for an interpreter."""
    task = json.dumps({"cmd": "sh -s", "stdin": f"{{{{ lookup('file', '{turn.work.script}') }}}}"})
    inventory = turn.write("hosts.ini", "\n".join(turn.hosts))
    return turn.call(
        *(turn.peers / "bin/ansible", "all", "-i", inventory, "-f", turn.fanout, "--tree", "out"),
        *("-m", "command", "-a", task),
        ANSIBLE_SSH_ARGS=f"-F {turn.sshd.ssh_config}",
        ANSIBLE_PIPELINING=1,
        ANSIBLE_PYTHON_INTERPRETER=sys.executable,
        ANSIBLE_TIMEOUT=120,
        ANSIBLE_HOME=turn.folder,
        ANSIBLE_REMOTE_TEMP=turn.folder,
        LC_ALL="C.UTF-8",
    )
