"""How each tool in the fan-out benchmark runs the agent on every host, and where it leaves the answers."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fleet.agent.wire import unframe
from fleet.store.dataset import Dataset
from tests.rig.command import FLEET
from tests.rig.sshd import USER, Sshd

MARKER = "fleet"
SHELL_LOOP = """
scp -q -F "$CONFIG" "$AGENT" "$0:$REMOTE/$0.py" &&
ssh -F "$CONFIG" "$0" python3 "$REMOTE/$0.py" > "out/$0"
"""
PYINFRA_DEPLOY = """
from pathlib import Path
from pyinfra import host
from pyinfra.operations import python

def collect():
    _, output = host.run_shell_command("python3 -", _stdin=Path({agent!r}).read_text())
    Path("out", host.name).write_text(output.stdout)

python.call(function=collect)
"""


@dataclass(frozen=True)
class Round:
    """One tool's turn. It runs in `folder`, and leaves one file for each host in `folder`/out."""

    sshd: Sshd
    hosts: list[str]
    fanout: int
    agent: Path
    rivals: Path
    folder: Path

    def call(self, *command: object, stdin: str = "", **env: object) -> None:
        variables = {**os.environ, **{name: str(value) for name, value in env.items()}}
        words = [str(word) for word in command]
        done = subprocess.run(
            words, input=stdin, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{words[0]} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def fleet_command(self) -> list[object]:
        inventory = self.write("hosts.txt", "\n".join(self.hosts))
        options = [
            "--ssh-config",
            self.sshd.ssh_config,
            "--fanout",
            self.fanout,
            "--dataset",
            self.folder / "data",
        ]
        return [*FLEET, "run", "config", "-i", inventory, *options]

    def verify(self) -> None:
        """Every host must have answered, once, with a whole result."""
        if (self.folder / "data").exists():
            rows = Dataset(self.folder / "data").arrow("hosts", ["host", "fingerprint_sha256"]).to_pylist()
        else:
            rows = [
                {**row, "host": path.name} for path in (self.folder / "out").iterdir() for row in _rows(path)
            ]
        answered = sorted(row["host"] for row in rows if len(row["fingerprint_sha256"]) == 64)
        if answered != sorted(self.hosts):
            sys.exit(f"{len(answered)} good results from {len(self.hosts)} hosts in {self.folder}")


def _rows(path: Path) -> list[dict]:
    text = path.read_text()
    lines = (json.loads(text)["stdout"] if text.startswith("{") else text).encode().splitlines()
    records = filter(None, (unframe(MARKER, line) for line in lines))
    return [row for record in records if record["kind"] == "result" for row in record["rows"]]


def scp_and_ssh(turn: Round) -> None:
    places = {"CONFIG": turn.sshd.ssh_config, "AGENT": turn.agent, "REMOTE": turn.folder}
    turn.call(
        "xargs", "-n1", f"-P{turn.fanout}", "sh", "-c", SHELL_LOOP, stdin="\n".join(turn.hosts), **places
    )


def clustershell(turn: Round) -> None:
    options = [
        "-S",
        "-f",
        turn.fanout,
        "-o",
        f"-F {turn.sshd.ssh_config}",
        "-u",
        0,
        "-t",
        120,
        "--outdir",
        "out",
    ]
    hosts = ",".join(turn.hosts)
    turn.call(turn.rivals / "bin/clush", *options, "-w", hosts, "python3 -", stdin=turn.agent.read_text())


def pyinfra(turn: Round) -> None:
    # pyinfra reads no wildcard in known_hosts, so it is spared that check.
    data = {
        "ssh_user": USER,
        "ssh_port": turn.sshd.port,
        "ssh_key": str(turn.sshd.client_key),
        "ssh_config_file": os.devnull,
        "ssh_known_hosts_file": os.devnull,
        "ssh_strict_host_key_checking": "no",
    }
    inventory = turn.write("inventory.py", f"hosts = {(turn.hosts, data)!r}")
    deploy = turn.write("deploy.py", PYINFRA_DEPLOY.format(agent=str(turn.agent)))
    turn.call(
        turn.rivals / "bin/pyinfra", "-y", "--parallel", turn.fanout, inventory, deploy, HOME=turn.folder
    )


def ansible(turn: Round) -> None:
    """The `command` module, pipelined over one connection, with no facts and no search for an interpreter."""
    task = json.dumps({"cmd": "python3 -", "stdin": f"{{{{ lookup('file', '{turn.agent}') }}}}"})
    inventory = turn.write("hosts.ini", "\n".join(turn.hosts))
    turn.call(
        *(turn.rivals / "bin/ansible", "all", "-i", inventory, "-f", turn.fanout, "--tree", "out"),
        *("-m", "command", "-a", task),
        ANSIBLE_SSH_ARGS=f"-F {turn.sshd.ssh_config}",
        ANSIBLE_PIPELINING=1,
        ANSIBLE_PYTHON_INTERPRETER=sys.executable,
        ANSIBLE_TIMEOUT=120,
        ANSIBLE_HOME=turn.folder,
        ANSIBLE_REMOTE_TEMP=turn.folder,
        LC_ALL="C.UTF-8",
    )
