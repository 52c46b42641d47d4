"""Dispatch by Ray: a few streaming tasks on the controller's node, each visiting its share of the hosts."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

from fleet.campaign.environment import environment
from fleet.campaign.fanout import Batches, Ended, Task, in_threads
from fleet.campaign.ray.driver import check_own_node
from fleet.campaign.threads import TICK_SECONDS
from fleet.errors import HostError
from fleet.transport.connect import Access

# A worker costs half a second and 120 MiB to start, and pays only where one interpreter is too few.
HOSTS_FOR_A_SHARD = 64
MAX_SHARDS = 4
UNREAD_BATCHES = 4
CHECK_SECONDS = 2


def shard_count(hosts: int, fanout: int) -> int:
    return max(1, min(hosts // HOSTS_FOR_A_SHARD, (os.cpu_count() or 1) // 2, MAX_SHARDS, fanout))


def _shard(
    visits: Mapping[str, Task], access: Access, threads: int, variables: dict[str, str], folder: Path
) -> Iterator[list]:
    # Agents and proxy commands get what the user set, and nothing of Ray's: not its token, nor its
    # idea of CUDA_VISIBLE_DEVICES.
    with environment(variables), chdir(folder), closing(in_threads(visits, access, threads)) as batches:
        yield from (batch for batch in batches if batch)


def in_shards(visits: Mapping[str, Task], access: Access, fanout: int) -> Batches:
    """The dispatcher for a connected Ray. Its tasks need no CPU slot, so a busy cluster is no obstacle."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Ray would repeat a lost task from its start. The campaign retries only what is still owed.
    task: Any = ray.remote(_shard).options(
        num_cpus=0,
        max_retries=0,
        scheduling_strategy=here,
        _generator_backpressure_num_objects=UNREAD_BATCHES,
    )
    count = shard_count(len(visits), fanout)
    unfinished: dict[Any, set[str]] = {}
    checked_at = time.monotonic()
    try:
        for index in range(count):
            share, threads = dict(list(visits.items())[index::count]), math.ceil((fanout - index) / count)
            shard = task.remote(share, access, threads, dict(os.environ), Path.cwd())
            unfinished[shard] = set(share)
        while unfinished:
            ready: list[Any] = ray.wait(list(unfinished), timeout=TICK_SECONDS)[0]
            if not ready:
                if time.monotonic() > checked_at + CHECK_SECONDS:
                    check_own_node()
                    checked_at = time.monotonic()
                yield []
            for shard in ready:
                try:
                    reports = ray.get(next(shard))
                except (ray.exceptions.RayError, StopIteration) as error:
                    lost = Ended(_worker_lost(error))
                    reports = [(host, lost) for host in sorted(unfinished.pop(shard))]
                else:
                    ended = {host for host, news in reports if isinstance(news, Ended)}
                    # Back to the end of the line, so that a busy shard cannot starve the others.
                    unfinished[shard] = unfinished.pop(shard) - ended
                yield reports
    finally:
        for shard in unfinished:
            # A killed worker's connections close, and that stops its agents.
            ray.cancel(shard, force=True)


def _worker_lost(error: Exception) -> HostError:
    cause = getattr(error, "cause", None)
    why = f"{type(cause).__name__}: {cause}" if cause else type(error).__name__
    return HostError(
        "worker-lost",
        f"The Ray worker on the controller ended before this host was done ({why}).",
        "Check the controller's memory, then run `fleet resume`.",
    )
