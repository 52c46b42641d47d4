"""The one way to do something on many hosts at once: for runs, restarts, doctor and setup."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fleet.campaign.options import Options
from fleet.campaign.threads import stream
from fleet.errors import FleetError, HostError
from fleet.records import Host
from fleet.transport.connect import Access, ConfirmKeys, prepared

Value = TypeVar("Value")
# One host's work, which yields its news. It is pickled if it goes to Ray.
Task = Callable[[Access, threading.Event], Iterable[Any]]
# A host's name with a piece of its news.
Batches = Generator[list[tuple[str, Any]], None, None]


@dataclass(frozen=True)
class Ended:
    """A task's last news."""

    error: HostError | None = None


class FanOut(ExitStack):
    """Use as a context manager. Ray starts when it is first needed, and ends with this."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.access = options.access()
        self._has_ray = False
        self._shards = False

    def expand(self, hosts: Sequence[Host]) -> tuple[Host, ...]:
        """The hosts, with each `via: ray` entry that names no node as one host for each GPU node."""
        if self.options.ray_address or any(host.via == "ray" for host in hosts):
            from fleet.campaign.cluster import expand_ray_hosts

            self._start_ray()
            return expand_ray_hosts(hosts)
        return tuple(hosts)

    def prepare(self, hosts: Sequence[Host], confirm_keys: ConfirmKeys | None) -> None:
        """Ask the user now, once, whatever reaching these hosts would have to ask."""
        self.access = self.enter_context(prepared(hosts, self.access, confirm_keys))
        self._shards = bool(hosts and self.options.use_ray)
        if self._shards or any(host.via == "ray" for host in hosts):
            self._start_ray()

    def _start_ray(self) -> None:
        from fleet.campaign.cluster import ray_cluster

        if not self._has_ray:
            self.enter_context(ray_cluster(self.options.ray_address))
            self._has_ray = True

    def spread(self, tasks: Mapping[str, Task], together: bool = False) -> Batches:
        """Do the tasks, a fan-out's worth at once, in Ray's workers if this run uses them."""
        at_once = len(tasks) if together else self.options.fanout
        if not self._shards:
            return in_threads(tasks, self.access, at_once)
        from fleet.campaign.ray.shards import in_shards

        return in_shards(tasks, self.access, at_once)

    def gather(
        self, work: Callable[[Host, Access], Value], hosts: Sequence[Host]
    ) -> dict[str, Value | HostError]:
        """What `work` returned or raised for each host, in the hosts' order."""
        answers: dict[str, Any] = dict.fromkeys(host.name for host in hosts)
        with closing(self.spread({host.name: partial(_once, work, host) for host in hosts})) as batches:
            for batch in batches:
                for name, news in batch:
                    answers[name] = news.error or answers[name] if isinstance(news, Ended) else news
        return answers


def on_each(
    work: Callable[[Host, Access], Value],
    hosts: Sequence[Host],
    options: Options,
    confirm_keys: ConfirmKeys | None,
) -> dict[str, Value | HostError]:
    """A whole fan-out for one question to each host."""
    with FanOut(options) as fan:
        hosts = fan.expand(hosts)
        fan.prepare(hosts, confirm_keys)
        return fan.gather(work, hosts)


def _once(work: Callable[[Host, Access], Value], host: Host, access: Access, _: object) -> Iterator[Value]:
    yield work(host, access)


def in_threads(tasks: Mapping[str, Task], access: Access, at_once: int) -> Batches:
    """Yields several times a second, and ends each task's news with `Ended`. Closing it cancels them."""

    def do(name: str, cancelled: threading.Event) -> Iterator[tuple[str, Any]]:
        failure = None
        try:
            for news in tasks[name](access, cancelled):
                yield name, news
        except HostError as error:
            failure = error
        except FleetError:
            raise
        except Exception as error:
            # Even a bug, or a controller out of file descriptors, costs only this host.
            failure = HostError(
                "internal-error",
                f"The controller failed while talking to this host: {type(error).__name__}: {error}",
                "Try again, with a lower --fanout if the controller ran out of something.",
            )
        yield name, Ended(failure)

    return stream(do, list(tasks), at_once)
