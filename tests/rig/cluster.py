"""A real Ray cluster of several nodes on loopback, behind a token.

    with Cluster(tmp_path) as cluster:
        cluster.add_node("gpu-a", env=fake_gpus(...))
        fleet("run", "active", "-i", inventory, "--ray-address", cluster.address, env=cluster.env)
        with cluster.joined():
            open_channel(cluster.host("gpu-a"), Access())

The head is the controller's node. The others cannot import fleet, and no node has a CPU slot to give.
"""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from fleet.campaign.cluster import ray_cluster
from fleet.campaign.environment import environment
from fleet.campaign.ray import embedded
from fleet.records import Host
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

    def __init__(self, folder):
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.address = None
        self._nodes = {}
        self._started_with = {}
        self._without_fleet = Path(folder) / "without-fleet"
        self._without_fleet.mkdir(parents=True)
        (self._without_fleet / "sitecustomize.py").write_text(WITHOUT_FLEET)

    def add_node(self, name, env=None, gpus=1):
        env = {key: str(value) for key, value in (env or {}).items()}
        env["PYTHONPATH"] = ":".join(filter(None, [str(self._without_fleet), env.get("PYTHONPATH")]))
        self._started_with[name] = {"env": env, "gpus": gpus}
        self.start_node(name)
        return self.host(name)

    def start_node(self, name):
        """Start a node, or one that was stopped. It gets a new node id."""
        order = {"name": name, "address": self.address, **self._started_with[name]}
        self._nodes[name] = node = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps(order)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env={**os.environ, **embedded.SETTINGS, **self.env},
        )
        self.address = node.stdout.readline().strip()
        assert self.address, f"the Ray node {name} did not start"

    def stop_node(self, name):
        """Kill the node and its workers, as a power cut would."""
        self._nodes.pop(name).communicate()

    def host(self, name, **fields):
        return Host(name, via="ray", address=name, **fields)

    @contextmanager
    def joined(self):
        """Make this process a driver."""
        with environment({**os.environ, **self.env}), ray_cluster(self.address):
            yield

    def __enter__(self):
        self._started_with["head"] = {"env": {}, "gpus": 0}
        self.start_node("head")
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._nodes)):
            self.stop_node(name)


def _be_a_node(name, address, env, gpus):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    os.environ.update(env)
    servers = embedded.Servers()
    os.chdir(servers.folder)
    parameters = RayParams(
        gcs_address=address,
        node_name=name,
        num_cpus=0,
        num_gpus=gpus,
        object_store_memory=embedded.SMALLEST_OBJECT_STORE,
        temp_dir=servers.folder,
        _system_config=None if address else {**embedded.SYSTEM_CONFIG, **QUICK_FUNERALS},
    )
    with embedded.quietly(servers):
        node = Node(parameters, head=not address, shutdown_at_exit=False)
    print(node.gcs_address, flush=True)
    sys.stdin.read()
    servers.sweep()


if __name__ == "__main__":
    _be_a_node(**json.loads(sys.argv[1]))
