"""A visit is one step on one host. This is the part of it that runs in a Ray worker."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from fleet.campaign.threads import stream
from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.connect import Access, open_channel
from fleet.transport.messages import Record, Request
from fleet.transport.session import Session


@dataclass(frozen=True)
class Visit:
    host: Host
    request: Request


@dataclass(frozen=True)
class Ended:
    """A visit's last report."""

    error: HostError | None = None


@dataclass(frozen=True)
class Report:
    host: str
    record: Record | Ended
    diagnostics: str = ""


# Makes the visits, so many at once. It yields several times a second, and ends each visit with `Ended`.
Dispatcher = Callable[[Sequence[Visit], Access, int], Generator[list[Report], None, None]]


def visit_here(visits: Sequence[Visit], access: Access, fanout: int) -> Generator[list[Report], None, None]:
    """The dispatcher that uses this process's own threads."""
    return stream(partial(_visit, access), visits, fanout)


def _visit(access: Access, visit: Visit, cancelled: threading.Event) -> Iterator[Report]:
    name, session, failure = visit.host.name, None, None
    try:
        session = Session(open_channel(visit.host, access), visit.host)
        for record in session.run(visit.request, cancelled):
            yield Report(name, record, session.diagnostics)
    except HostError as error:
        failure = error
    except Exception as error:
        # Even a bug, or a controller out of file descriptors, costs only this host.
        failure = HostError(
            "internal-error",
            f"The controller failed while talking to this host: {type(error).__name__}: {error}",
            "Run `fleet resume`, with a lower --fanout if the controller ran out of something.",
        )
    yield Report(name, Ended(failure), session.diagnostics if session else "")
