"""A host that can be restarted: an sshd, and a stand-in for whoever acts on the request."""

import threading
import uuid
from dataclasses import replace

from fleet.records import Restart
from tests.rig.sshd import Sshd

CONTAINER = ["unshare", "-pf", "--mount-proc", "--kill-child"]


class Machine:
    """Its restart command only files a request, on which `on_restart` runs. That is `reboot` by default.

    A container's sshd is the real PID 1 of a namespace. Any other machine has a boot id in a folder.
    """

    def __init__(self, folder, name, container=False, env=None):
        self.name = name
        self.folder = folder / name
        self._root = None if container else self.folder / "root"
        env = {**(env or {}), **({} if container else {"FLEET_SYSTEM_ROOT": self._root})}
        self.sshd = Sshd(self.folder, env=env, wrapper=CONTAINER if container else ())
        self._requests = self.folder / "requests"
        self._requests.touch()
        self.command = f"echo asked >> '{self._requests}'"
        self.on_restart = self.reboot
        self._ended = threading.Event()
        self._operator = threading.Thread(target=self._operate)
        self.new_boot()

    def host(self, index=0, restart=None, **fields):
        restart = restart or Restart(remote=self.command)
        return replace(self.sshd.host(index), **{"name": self.name, "reboot": restart, **fields})

    def requests(self):
        return self._requests.read_text().count("\n")

    def new_boot(self):
        if self._root:
            (self._root / "proc/sys/kernel/random").mkdir(parents=True, exist_ok=True)
            (self._root / "proc/sys/kernel/random/boot_id").write_text(str(uuid.uuid4()))

    def reboot(self):
        self.sshd.stop()
        self.new_boot()
        self.sshd.start()

    def _operate(self):
        served = 0
        while not self._ended.wait(0.02):
            if self.requests() > served:
                served += 1
                self.on_restart()

    def __enter__(self):
        self.sshd.start()
        self._operator.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._operator.join()
        self.sshd.stop()


def client_config(folder, machines):
    """One SSH configuration that reaches all the machines."""
    keys = "".join(f'IdentityFile "{machine.sshd.client_key}"\n' for machine in machines)
    known_hosts = folder / "known_hosts"
    known_hosts.write_text("".join(machine.sshd.known_hosts.read_text() for machine in machines))
    path = folder / "ssh_config"
    path.write_text(f'{keys}UserKnownHostsFile "{known_hosts}"\nGlobalKnownHostsFile /dev/null\n')
    return path
