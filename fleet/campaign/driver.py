"""Makes this process a Ray driver, and keeps Ray from changing anything else about it."""

import logging
import signal
import sys
import threading
from typing import Any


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
