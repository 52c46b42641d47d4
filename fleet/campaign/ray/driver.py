"""Makes this process a Ray driver, and keeps Ray from changing anything else about it."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from fleet.errors import FleetError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def reread_settings() -> None:
    """Ray reads its settings and its token once for each process. Make it read them again."""
    with uninterrupted():
        from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back one Ctrl-C until the block ends: a Ray that is half up or half down crashes the process."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        if held:
            raise KeyboardInterrupt
        held.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    handled = [number for number in STOP_SIGNALS if on_main_thread and callable(signal.getsignal(number))]
    handlers = {number: signal.signal(number, hold) for number in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)


def connect_driver(**options: Any) -> None:
    import ray
    from ray.job_config import JobConfig

    # Workers import what the controller imports. `_client_job` keeps the working folder off their
    # path, where a user's yaml.py or fleet.py would hide the real one.
    job = JobConfig(_py_driver_sys_path=[folder for folder in reversed(sys.path) if folder], _client_job=True)
    with (
        uninterrupted(),
        # Ray would take SIGTERM twice, in Python and in C++, and on shutdown leave it fatal.
        patch("ray._private.utils.set_sigterm_handler", lambda _: None),
        patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(job_config=job, log_to_driver=False, logging_level=logging.ERROR, **options)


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
