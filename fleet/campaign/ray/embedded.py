"""A private Ray of one node: on loopback, behind a token, and gone when its owner is.

Ray has no public switch for much of this, so its start-up is patched. tests/campaign/test_embedded.py
checks the outcome, and must pass on both ends of the supported range of Ray.
"""

import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fleet.campaign.environment import environment
from fleet.campaign.ray.driver import connect_driver, reread_settings, uninterrupted
from fleet.errors import FleetError
from fleet.transport.janitor import Janitor

SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: use loopback, on any system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "automatic_object_spilling_enabled": False,
    # Records go straight from worker to driver, so neither /dev/shm nor free disk matters.
    "max_direct_call_object_size": 64 << 20,
    "task_rpc_inlined_bytes_limit": 128 << 20,
    "local_fs_capacity_threshold": 1.0,
    # On a GPU machine the memory is usually someone else's job, and no reason to kill our workers.
    "memory_monitor_refresh_ms": 0,
    "worker_niceness": 0,
    # The raylet's first call on its object store usually comes too soon, and Ray would then wait a second.
    "raylet_client_connect_timeout_milliseconds": 100,
    "raylet_client_num_connect_attempts": 100,
    # A node that is merely starved of CPU, or asleep with its laptop, must not be declared dead.
    "health_check_failure_threshold": 1 << 30,
    # Workers stay in the raylet's process group, where the janitor finds them.
    "process_group_cleanup_enabled": False,
}
SMALLEST_OBJECT_STORE = 80 << 20
# Ray's sockets lie some 85 characters below this, and a socket's path may have 107.
LONGEST_TEMP_FOLDER = 20
# The raylet insists on two agents, each a Python process that imports Ray. fleet needs neither, so
# they become idlers with no port. The last value of a repeated flag counts.
WITHOUT_AGENTS = [
    "--dashboard_agent_command=sh -c 'exec sleep 2147483647'",
    "--runtime_env_agent_command=sh -c 'exec sleep 2147483647'",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--dashboard_agent_listen_port=-1",
    "--runtime_env_agent_port=-1",
]


class Servers:
    """Ray's processes and their `folder`, in the care of a janitor."""

    def __init__(self) -> None:
        parent = tempfile.gettempdir()
        self._janitor = Janitor("fleet-", parent if len(parent) <= LONGEST_TEMP_FOLDER else "/tmp")
        # Ray opens its folder to every user, so that goes inside a private one.
        self.folder = f"{self._janitor.folder}/ray"
        Path(self.folder).mkdir()

    def start(self, command: list[str], **options: Any) -> subprocess.Popen:
        """Start one of Ray's servers in a process group of its own."""
        if Path(command[0]).name == "raylet":
            command = [*command, *WITHOUT_AGENTS]
        options["stdin"] = subprocess.DEVNULL
        process = subprocess.Popen(command, **options, start_new_session=True)
        self._janitor.watch(process)
        return process

    def sweep(self, **_: Any) -> None:
        self._janitor.close()


@contextmanager
def embedded_ray(workers: int) -> Iterator[None]:
    """Start Ray with `workers` processes ready, and connect to it."""
    # The user's RAY_* variables describe some other cluster.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with ExitStack() as running:
        try:
            servers = Servers()
            running.callback(servers.sweep)
            with (
                environment({**variables, **SETTINGS, "RAY_AUTH_TOKEN": secrets.token_hex(32)}),
                quietly(servers),
            ):
                running.callback(_stop, servers)
                connect_driver(
                    address="local",
                    num_cpus=workers,
                    num_gpus=0,
                    include_dashboard=False,
                    object_store_memory=SMALLEST_OBJECT_STORE,
                    _temp_dir=servers.folder,
                    _plasma_directory=servers.folder,
                    _system_config=dict(SYSTEM_CONFIG),
                )
        except Exception as error:
            raise FleetError(
                "ray-start-failed",
                f"Ray did not start on this machine: {error}",
                "Check that the temporary folder has room and that the loopback interface is up.",
            ) from error
        yield


@contextmanager
def quietly(servers: Servers) -> Iterator[None]:
    """A Ray node started inside this block is on loopback, has no extras, and is one of `servers`."""
    reread_settings()
    from ray._private import node, ray_constants, services
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    unused: Any = dict.fromkeys(
        ("start_api_server", "start_monitor", "start_log_monitor"), lambda *_, **__: None
    )
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(services, "ConsolePopen", servers.start),
        patch.object(services, "get_node", partial(_once_registered, services.get_node)),
        patch.multiple(node.Node, **unused),
        # Looking for accelerators loads NVML, and may ask a cloud's metadata address.
        patch.object(
            ResourceAndLabelSpec, "_get_current_node_accelerator", staticmethod(lambda *_: (None, 0))
        ),
    ):
        yield


def _once_registered(get_node: Callable[[str, str], dict], address: str, node_id: str) -> dict:
    """Ray's own look-up sleeps for a whole second if the node is a moment late."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    head, deadline = GcsClient(address=address), time.monotonic() + 1
    while time.monotonic() < deadline and node_id not in {node.hex() for node in head.get_all_node_info()}:
        time.sleep(0.01)
    return get_node(address, node_id)


def _stop(servers: Servers) -> None:
    import ray
    from ray._private.node import Node

    # Ray would give each server a second to leave politely. Nothing of theirs is worth keeping.
    with uninterrupted(), patch.object(Node, "kill_all_processes", servers.sweep):
        ray.shutdown()
