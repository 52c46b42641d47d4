"""Blocking work on a bounded number of threads, read as one stream."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Message = TypeVar("Message")

TICK_SECONDS = 0.1
MAX_UNREAD = 128


def stream(
    work: Callable[[Item, threading.Event], Iterable[Message]], items: Sequence[Item], threads: int
) -> Generator[list[Message], None, None]:
    """Yield what the calls of `work(item, cancelled)` yield, in one list for each tick, empty ones too.

    A slow reader holds the work up, so memory is bounded. Closing the stream sets `cancelled`.
    """
    waiting = deque(items)
    unread: queue.Queue[Message | Exception | None] = queue.Queue(MAX_UNREAD)
    cancelled = threading.Event()

    def send(message: Message | Exception | None) -> None:
        while not cancelled.is_set():
            with suppress(queue.Full):
                return unread.put(message, timeout=TICK_SECONDS)
        return None

    def serve() -> None:
        try:
            while not cancelled.is_set():
                try:
                    item = waiting.popleft()
                except IndexError:
                    break
                for message in work(item, cancelled):
                    send(message)
        except Exception as error:
            send(error)
        send(None)

    running = min(threads, len(items))
    try:
        for _ in range(running):
            # Ctrl-C must not wait for a thread that is waiting for a dead host.
            threading.Thread(target=serve, daemon=True).start()
        while running:
            batch: list[Message] = []
            tick = time.monotonic() + TICK_SECONDS
            with suppress(queue.Empty):
                while running and len(batch) < MAX_UNREAD and (left := tick - time.monotonic()) > 0:
                    message = unread.get(timeout=left)
                    if message is None:
                        running -= 1
                    elif isinstance(message, Exception):
                        yield batch
                        raise message
                    else:
                        batch.append(message)
            yield batch
    finally:
        cancelled.set()
