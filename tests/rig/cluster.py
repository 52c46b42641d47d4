"""A real Ray cluster of several nodes on loopback, behind a token.

    with Cluster(tmp_path) as cluster:
        cluster.add_node("gpu-a", env=fake_gpus(...))
        fleet("run", "active", "-i", inventory, "--ray-address", cluster.address, env=cluster.env)
        with cluster.joined() as access:
            open_channel(cluster.host("gpu-a"), access)

The head is the controller's node. The others cannot import fleet, and no node has a CPU slot to give.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from fleet.campaign.ray.process import PRIVATE, ray_janitor, ray_process
from fleet.records import Host
from fleet.transport.access import Access
from tests.rig.command import ROOT

WITHOUT_FLEET = """
import contextlib, os, sys
sys.modules["fleet"] = None
# The fake GPUs have a sitecustomize too.
sys.path.remove(os.path.dirname(__file__))
ours = sys.modules.pop("sitecustomize")
with contextlib.suppress(ImportError):
    import sitecustomize
sys.modules.setdefault("sitecustomize", ours)
"""
# A node whose port refuses connections is noticed within seconds.
QUICK_FUNERALS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 5,
}


class Cluster:
    """`env` is what a controller needs in order to join: the token."""

    def __init__(self, folder, ip=None, wrapper=()):
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.address = None
        self._head = {"env": {}, "gpus": 0, "wrapper": wrapper, "ip": ip}
        self._nodes, self._pids = {}, {}
        self._started_with = {}
        self._without_fleet = Path(folder) / "without-fleet"
        self._without_fleet.mkdir(parents=True)
        (self._without_fleet / "sitecustomize.py").write_text(WITHOUT_FLEET)

    def add_node(self, name, env=None, gpus=1, wrapper=(), ip=None):
        """`wrapper` goes before the node's command, and `ip` is its address if that is not loopback."""
        env = {key: str(value) for key, value in (env or {}).items()}
        env["PYTHONPATH"] = ":".join(filter(None, [str(self._without_fleet), env.get("PYTHONPATH")]))
        self._started_with[name] = {"env": env, "gpus": gpus, "wrapper": wrapper, "ip": ip}
        self.start_node(name)
        return self.host(name)

    def start_node(self, name):
        """Start a node, or one that was stopped. It gets a new node id."""
        order = {"name": name, "address": self.address, **self._started_with[name]}
        janitor = self._nodes[name] = ray_janitor()
        node = subprocess.Popen(
            [
                *order.pop("wrapper"),
                sys.executable,
                "-m",
                __name__,
                json.dumps({**order, "folder": janitor.folder}),
            ],
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env={**os.environ, **PRIVATE, **self.env},
            start_new_session=True,
        )
        janitor.watch(node)
        self._pids[name] = node.pid
        with node.stdout:
            self.address = node.stdout.readline().strip()
        assert self.address, f"the Ray node {name} did not start"

    def stop_node(self, name):
        """Kill the node and its workers, as a power cut would."""
        self._nodes.pop(name).close()

    def pid(self, name):
        return self._pids[name]

    def host(self, name, **fields):
        return Host(name, via="ray", address=name, **fields)

    @contextmanager
    def joined(self):
        """Gives an Access that reaches the nodes."""
        with ExitStack() as stack:
            with patch.dict(os.environ, self.env):
                socket = stack.enter_context(ray_process(self.address, 0))
            yield Access(ray_socket=socket)

    def __enter__(self):
        self._started_with["head"] = self._head
        self.start_node("head")
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._nodes)):
            self.stop_node(name)


def _be_a_node(name, address, env, gpus, ip, folder):
    from fleet.campaign.ray.embedded import SYSTEM_CONFIG, start_node

    os.environ.update(env)
    os.chdir(folder)
    config = {} if address else {"_system_config": {**SYSTEM_CONFIG, **QUICK_FUNERALS}}
    node = start_node(
        Path(folder), address, node_name=name, node_ip_address=ip, num_cpus=0, num_gpus=gpus, **config
    )
    print(node.gcs_address, flush=True)
    signal.pause()


if __name__ == "__main__":
    _be_a_node(**json.loads(sys.argv[1]))
