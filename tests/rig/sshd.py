"""A real OpenSSH server on loopback, with throwaway keys, home and client configuration.

    with Sshd(tmp_path, env=fake_gpus(...)) as sshd:
        fleet("run", "config", *sshd.targets(16), "--ssh-config", sshd.ssh_config)

One server answers at every 127.x address, so it stands for any number of hosts.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from fleet.records import Host
from fleet.transport.access import Access

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "sshd"
USER = pwd.getpwuid(os.getuid()).pw_name


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {condition}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_key(path, kind="ed25519", passphrase="", options=()):
    quick = ["-b", "2048"] if kind == "rsa" else []
    for old in (path, path.with_name(path.name + ".pub")):
        old.unlink(missing_ok=True)
    subprocess.run(
        ["ssh-keygen", "-q", "-t", kind, *quick, "-N", passphrase, *options, "-f", path], check=True
    )
    return path


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def address(index):
    return f"127.1.{index // 250}.{index % 250 + 1}"


class Sshd:
    """`env` is set in every session. `config` holds sshd_config lines, which win over the defaults.

    `wrapper` goes before the server's command, such as ["unshare", "-pf", "--mount-proc", "--kill-child"].
    `trusted` puts the host key in the client's known_hosts, for this port at any address.
    With `route="ssh"` the client's configuration has a harmless setting that only the system's ssh follows.
    After changing `port`, `env`, `config` or `host_keys`, call `restart`.
    """

    def __init__(self, folder, *, env=None, config="", wrapper=(), trusted=True, route="paramiko"):
        self.route = route
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.env = dict(env or {})
        self.config = config
        self.wrapper = list(wrapper)
        self.port = free_port()
        self.host_keys = [make_key(self.folder / "host_key")]
        self.client_key = make_key(self.folder / "client_key")
        self.authorized_keys = self.folder / "authorized_keys"
        self.authorized_keys.write_text(public_key(self.client_key) + "\n")
        self.known_hosts = self.folder / "known_hosts"
        self.known_hosts.write_text("")
        if trusted:
            self.trust()
        self.ssh_config = self.folder / "ssh_config"
        self.configure_client()
        self.log = self.folder / "sshd.log"
        self.process = None

    def trust(self):
        with self.known_hosts.open("a") as file:
            file.write(f"[127.*]:{self.port} {public_key(self.host_keys[0])}\n")

    def configure_client(self, lines="", identity=None):
        """Write the client's configuration. `lines` come first, so they win."""
        self.ssh_config.write_text(
            f'{lines}\nHost *\n  IdentityFile "{identity or self.client_key}"\n'
            f'  UserKnownHostsFile "{self.known_hosts}"\n  GlobalKnownHostsFile /dev/null\n'
            + ("  RekeyLimit 64G\n" if self.route == "ssh" else "")
        )

    @property
    def access(self):
        return Access(ssh_config=self.ssh_config)

    def host(self, index=0, **fields):
        usual = {"name": f"node{index}", "address": address(index), "port": self.port, "user": USER}
        return Host(**usual | fields)

    def hosts(self, count, **fields):
        return tuple(self.host(index, **fields) for index in range(count))

    def targets(self, count=1):
        return [f"{host.name}={host.user}@{host.address}:{host.port}" for host in self.hosts(count)]

    def write_server_config(self):
        env = {"HOME": self.home, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", **self.env}
        path = self.folder / "sshd_config"
        lines = [
            self.config,
            # Every address, but bound to the loopback device: nothing off this machine can connect.
            f"ListenAddress 0.0.0.0:{self.port} rdomain lo",
            *(f'HostKey "{key}"' for key in self.host_keys),
            f'AuthorizedKeysFile "{self.authorized_keys}"',
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in env.items()),
            "PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no",
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n",
        ]
        # Unlike the other settings, this one goes by its last mention.
        if "MaxStartups" not in self.config:
            lines.append("MaxStartups 4096")
        if "persourcepenalties" in self._settings_known():
            lines.append("PerSourcePenalties no\n")
        path.write_text("\n".join(lines))
        return path

    def _settings_known(self):
        command = [SSHD, "-T", "-f", os.devnull, "-h", self.host_keys[0]]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        config = self.write_server_config()
        self.log.write_text("")
        command = [*self.wrapper, SSHD, "-D", "-f", config, "-E", self.log]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        wait_until(lambda: "Server listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def processes(self):
        """Everything still running under the server: sessions, shells and agents."""
        return psutil.Process(self.process.pid).children(recursive=True)

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def stop(self):
        """Kill the server and all its sessions, as a power cut would."""
        if self.process is None or self.process.poll() is not None:
            return
        # Or a session that began just now would outlive it.
        self.process.send_signal(signal.SIGSTOP)
        children = self.processes()
        self.process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.wait()
        wait_until(self._port_is_closed)

    def _port_is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
