"""A node of the Ray cluster as a transport: an actor there relays bytes to and from `sh -s`."""

from contextlib import suppress
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.channel import SHELL

ANSWER_SECONDS = 60
CLOSE_SECONDS = 3


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def find_node(host: Host) -> dict[str, Any]:
    """The one live node whose name, id, address or host name is the host's `address`."""
    nodes = live_nodes()
    for key in ("NodeName", "NodeID", "NodeManagerAddress", "NodeManagerHostname"):
        matches = [node for node in nodes if node[key] == host.address]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise HostError(
                "ray-node-ambiguous",
                f"{len(matches)} live Ray nodes are called {host.address}.",
                "Give each its own `ray start --node-name`, or use a node id as the `address`.",
            )
    raise HostError(
        "ray-node-missing",
        f"The Ray cluster has no live node {host.address}.",
        "Check --ray-address, and that `ray start` is running on the node.",
    )


@cache
def _relay_class() -> Any:
    # Nodes have no fleet. A class defined inside a function travels by value, so it may use nothing of ours.
    class Relay:
        def start(self, command: tuple[str, ...]) -> None:
            import os
            import queue
            import subprocess
            import threading
            from pathlib import Path

            # Ray may rewrite this in a worker. The raylet still has what `ray start` was given.
            visible = "CUDA_VISIBLE_DEVICES"
            env = {
                name: value for name, value in os.environ.items() if not name.startswith(("RAY_", visible))
            }
            raylet = Path("/proc", os.environ.get("RAY_RAYLET_PID") or str(os.getppid()), "environ")
            for setting in os.fsdecode(raylet.read_bytes()).split("\0"):
                if setting.startswith(visible + "="):
                    env[visible] = setting.partition("=")[2]

            pipe = subprocess.PIPE
            self.shell: Any = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
            self.chunks: queue.Queue[tuple[int, bytes]] = queue.Queue(16)
            self.open_streams = 2

            def pump(index: int, stream: Any) -> None:
                while chunk := stream.read1(1 << 16):
                    self.chunks.put((index, chunk))
                self.chunks.put((index, b""))

            for index, stream in enumerate((self.shell.stdout, self.shell.stderr)):
                threading.Thread(target=pump, args=(index, stream), daemon=True).start()

        def send(self, data: bytes) -> None:
            # If the shell has gone, its last output says why.
            with suppress(BrokenPipeError):
                self.shell.stdin.write(data)
                self.shell.stdin.flush()

        def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
            import queue

            if not self.open_streams:
                return None
            output = [b"", b""]
            with suppress(queue.Empty):
                for count in range(self.chunks.maxsize):
                    index, chunk = self.chunks.get(timeout=0 if count else timeout)
                    output[index] += chunk
                    self.open_streams -= not chunk
            return output[0], output[1]

        def close(self) -> None:
            import os
            import signal
            import subprocess

            with suppress(BrokenPipeError):
                self.shell.stdin.close()
            try:
                self.shell.wait(1)
            except subprocess.TimeoutExpired:
                os.killpg(self.shell.pid, signal.SIGKILL)

    return ray.remote(Relay)


class RayChannel:
    """The actor takes no CPU or GPU slot, so a busy node is reached too. It dies with its owner."""

    def __init__(self, host: Host) -> None:
        self._node = find_node(host)["NodeID"]
        there = NodeAffinitySchedulingStrategy(self._node, soft=False)
        self._relay = _relay_class().options(num_cpus=0, max_restarts=0, scheduling_strategy=there).remote()
        self._broken = False
        try:
            self._answer(self._relay.start.remote(SHELL))
        except BaseException:
            self._broken = True
            self.close()
            raise

    def send(self, data: bytes) -> None:
        self._answer(self._relay.send.remote(data))

    def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        timeout = max(timeout, 0)
        return self._answer(self._relay.receive.remote(timeout), timeout)

    def close(self) -> None:
        with suppress(Exception):
            try:
                if not self._broken:
                    ray.get(self._relay.close.remote(), timeout=CLOSE_SECONDS)
            finally:
                ray.kill(self._relay)

    def _answer(self, call: Any, waits: float = 0) -> Any:
        try:
            return ray.get(call, timeout=waits + ANSWER_SECONDS)
        except ray.exceptions.GetTimeoutError:
            self._broken = True
            raise HostError(
                "timeout", "The Ray node stopped answering.", "Check it with `ray status`."
            ) from None
        except ray.exceptions.RayError as error:
            self._broken = True
            why = getattr(error, "cause", None) or type(error).__name__
            raise HostError(
                "connection-lost",
                f"The Ray node or its worker was lost ({why}).",
                "Check it with `ray status`, then run `fleet resume`.",
            ) from None
