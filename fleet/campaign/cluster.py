"""The Ray that a campaign runs on: a private one, or the user's cluster."""

import os
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch
from urllib.parse import urlsplit

from fleet.campaign.environment import environment
from fleet.campaign.ray.driver import connect_driver, reread_settings, uninterrupted
from fleet.campaign.ray.embedded import embedded_ray
from fleet.errors import InputError
from fleet.records import Host

CONNECT_SECONDS = 10
JOINING = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}

# A process has one Ray. Campaigns on other threads are guests of the one that started it.
_sharing = threading.Condition()
_guests: list[ExitStack] = []


@contextmanager
def ray_cluster(address: str | None, workers: int = 1) -> Iterator[None]:
    """Join the cluster at `address`, or start an embedded Ray. One already connected is used as it is."""
    with ExitStack() as mine:
        with _sharing:
            if "ray" in sys.modules and sys.modules["ray"].is_initialized():
                _guests.append(mine)
                mine.callback(_leave, mine)
            else:
                started = ExitStack()
                started.enter_context(embedded_ray(workers) if address is None else _joined(address))
                mine.callback(_end_after_guests, started)
        yield


def _leave(guest: ExitStack) -> None:
    with _sharing:
        _guests.remove(guest)
        _sharing.notify_all()


def _end_after_guests(started: ExitStack) -> None:
    with _sharing, started:
        _sharing.wait_for(lambda: not _guests)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        with environment({**os.environ, **JOINING}):
            reread_settings()
            import ray

            try:
                # Ray would swap a loopback address for this machine's outward one, which it finds by way of
                # a public DNS server, and where a cluster on loopback does not listen.
                with patch("ray._private.services.resolve_ip_for_localhost", lambda host: host):
                    connect_driver(address=_checked(address))
            except ray.exceptions.AuthenticationError:
                raise InputError(
                    "ray-token",
                    f"The Ray cluster at {address} did not accept this machine's token.",
                    "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's token.",
                ) from None
            except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
                raise _unreachable(address, error) from None
        yield
    finally:
        if "ray" in sys.modules:
            with uninterrupted():
                sys.modules["ray"].shutdown()


def _unreachable(address: str, why: object) -> InputError:
    return InputError(
        "ray-unreachable",
        f"No Ray cluster answers at {address}: {why}",
        "Give the address that `ray start --head` printed, or leave out --ray-address.",
    )


def _checked(address: str) -> str:
    """The head's HOST:PORT. Ray itself would take minutes to report these faults, and say less."""
    from ray._common.usage.usage_lib import get_cluster_metadata
    from ray._private import services, utils
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    if address == "auto":
        address = services.get_ray_address_from_environment(address, None)
    try:
        parts = urlsplit(f"//{address}")
        if parts.port is None or parts.path:
            raise ValueError
    except ValueError:
        raise InputError(
            "bad-ray-address",
            f"{address!r} is not a Ray address that fleet can join.",
            "Give the head node as HOST:PORT (the port is usually 6379), or `auto`.",
        ) from None
    try:
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise _unreachable(address, error) from None

    head = GcsClient(address=address)
    metadata = get_cluster_metadata(head) or {}
    try:
        if metadata:
            utils.check_version_info(metadata, "the controller")
    except RuntimeError:
        ray_here, python_here = utils.compute_version_info()
        raise InputError(
            "ray-version",
            f"The cluster runs Ray {metadata['ray_version']} on Python {metadata['python_version']}, "
            f"but fleet has Ray {ray_here} on Python {python_here}.",
            "Install fleet into an environment with the cluster's versions, or reach the nodes by SSH.",
        ) from None
    members = {node.hex() for node in head.get_all_node_info(timeout=CONNECT_SECONDS)}
    if not members & set(services.find_node_ids()):
        raise InputError(
            "not-a-ray-node",
            f"This machine is not a node of the Ray cluster at {address}.",
            "Run fleet on one of its nodes, or join it with "
            f"`ray start --address={address} --num-cpus=0 --num-gpus=0`.",
        )
    return address


def expand_ray_hosts(hosts: Sequence[Host]) -> tuple[Host, ...]:
    """Replace each Ray host that names no node by one host for each GPU node, called HOST/NODE."""
    if not any(host.via == "ray" and host.address is None for host in hosts):
        return tuple(hosts)
    from fleet.transport.ray_node import live_nodes

    nodes = live_nodes()
    # A node's name, by default its address, outlasts a restart. Its id does not.
    uses = Counter(node["NodeName"] for node in nodes)
    names = sorted(
        node["NodeName"] if uses[node["NodeName"]] == 1 else node["NodeID"]
        for node in nodes
        if node["Resources"].get("GPU")
    )
    if not names:
        raise InputError(
            "no-ray-gpus",
            "The inventory asks for Ray's GPU nodes, and this Ray has none.",
            "Name the cluster with --ray-address, or give the host a node's `address`.",
        )
    expanded: list[Host] = []
    for host in hosts:
        if host.via == "ray" and host.address is None:
            groups = (*host.groups, host.name)
            expanded += [
                replace(host, name=f"{host.name}/{name}", address=name, groups=groups) for name in names
            ]
        else:
            expanded.append(host)
    return tuple(expanded)
