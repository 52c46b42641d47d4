"""Makes this process a Ray driver, and keeps Ray from changing anything else about it."""

import logging
import signal
import sys
import threading
from typing import Any

from fleet.errors import FleetError


def reread_settings() -> None:
    """Ray reads its settings and its token once for each process. Make it read them again."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def connect_driver(**options: Any) -> None:
    import ray
    from ray.job_config import JobConfig

    # Workers import what the controller imports. `_client_job` keeps the working folder off their
    # path, where a user's yaml.py or fleet.py would hide the real one.
    job = JobConfig(_py_driver_sys_path=[folder for folder in reversed(sys.path) if folder], _client_job=True)
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(job_config=job, log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


def check_own_node() -> None:
    """A task for a node whose servers have died would wait for ever."""
    import ray
    from ray._private.worker import global_worker

    def is_listed_alive() -> bool:
        own = ray.get_runtime_context().get_node_id()
        return any(node["NodeID"] == own and node["Alive"] for node in ray.nodes())

    node: Any = global_worker.node
    if node.dead_processes() if node.is_head() else not is_listed_alive():
        raise FleetError(
            "ray-lost",
            "Ray stopped on the controller in the middle of the run.",
            "Check the controller's memory, and whether something ran `ray stop`.",
        )
