"""Starts the agent on a channel and reads its records, with every wait and every size bounded."""

import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any

from fleet.agent import sources
from fleet.agent.wire import MAX_FRAME_BYTES, unframe
from fleet.errors import HostError
from fleet.records import Host
from fleet.transport import messages
from fleet.transport.channel import Channel
from fleet.transport.launcher import launch_script
from fleet.transport.messages import Answer, Error, Failure, Found, Hello, Record, Request, Result

START_SECONDS = 60
MAX_NOISE_BYTES = 32 << 20
KEPT_DIAGNOSTIC_BYTES = 4096
_CANCEL_POLL_SECONDS = 0.25
_DOCTOR = "Run `fleet doctor` on this host; its other output is in the `diagnostics` column of `units`."


def _malformed(why: object) -> HostError:
    return HostError("malformed-record", f"The node sent a record that cannot be used: {why}.", _DOCTOR)


class Session:
    """One call to the agent."""

    def __init__(self, channel: Channel, host: Host) -> None:
        self._channel = channel
        self._host = host
        self._marker = "fleet-" + secrets.token_hex(8)
        self._noise = b""
        self._noise_bytes = 0
        self._deadline = 0.0

    @property
    def diagnostics(self) -> str:
        """The end of everything that the node printed besides records."""
        return self._noise.decode(errors="replace").strip()

    def run(self, request: Request, cancelled: threading.Event | None = None) -> Iterator[Record]:
        """Yields Hello, then Found for a GPU probe, then exactly one Result or Failure for each unit owed."""
        needs = request.step.probe.needs
        wants = None if needs == "nothing" or self._host.replay else needs
        records = self._call("step", "run", request.for_agent(self._host), request.patience, wants, cancelled)
        owed: set[Any] | None = {(None, 0)} if needs == "nothing" else None
        try:
            yield self._greeting(next(records))
            for record in records:
                match record:
                    case Found(gpus) if owed is None:
                        if len(set(gpus)) < len(gpus):
                            raise _malformed("it lists one GPU UUID twice")
                        owed = {
                            (gpu, n) for gpu in gpus for n in range(request.step.replicates)
                        } - request.done
                    case Result(gpu, replicate) | Failure(gpu, replicate) if (
                        owed and (gpu, replicate) in owed
                    ):
                        owed.remove((gpu, replicate))
                    case _:
                        raise _malformed("it was not asked for, or one before it is missing")
                yield record
                if not owed:
                    return
        finally:
            self._channel.close()

    def ask(
        self, module: str, options: dict[str, Any], timeout: float, wants: str | None
    ) -> tuple[Hello, Any]:
        records = self._call(module, "answer", options, timeout, wants, None)
        try:
            hello, answer = self._greeting(next(records)), next(records)
        finally:
            self._channel.close()
        if not isinstance(answer, Answer) or not isinstance(answer.value, dict):
            raise _malformed("it is not an answer")
        return hello, answer.value

    @staticmethod
    def _greeting(record: object) -> Hello:
        if not isinstance(record, Hello):
            raise _malformed("it came before the greeting")
        return record

    def _call(
        self,
        module: str,
        function: str,
        argument: dict[str, Any],
        patience: float,
        wants: str | None,
        cancelled: threading.Event | None,
    ) -> Iterator[Record | Answer]:
        """The agent's records, until the caller stops or a HostError ends them."""
        self._deadline = time.monotonic() + min(START_SECONDS, patience)
        self._channel.send(launch_script(self._host, sources.program(self._marker), wants, self._marker))
        lines = self._lines(cancelled)
        self._await_interpreter(lines)
        call = {"marker": self._marker, "module": module, "function": function, "argument": argument}
        self._channel.send(sources.payload({**call, "timeout": patience}))
        self._deadline = time.monotonic() + patience
        for line in lines:
            try:
                framed = unframe(self._marker, line)
                record = None if framed is None else messages.parse(framed)
            except ValueError as error:
                raise _malformed(error) from None
            if record is None:
                self._keep(line)
            elif isinstance(record, Error):
                raise HostError(record.code, record.message, record.hint)
            else:
                yield record
                self._deadline = time.monotonic() + patience
        raise HostError(
            "connection-lost", "The agent's output ended before it had finished.", "Run `fleet resume`."
        )

    def _await_interpreter(self, lines: Iterator[bytes]) -> None:
        for line in lines:
            word, _, rest = line.decode(errors="replace").strip().partition(" ")
            if word == self._marker + "-ready":
                return
            if word == self._marker + "-no-python":
                raise HostError(
                    "no-python",
                    f"No Python 3.9 or newer was found. Tried: {rest[: messages.MAX_TEXT]}",
                    "Install one, or set the host's `python`.",
                )
            self._keep(line)
        last_words = self.diagnostics.rpartition("\n")[2][-300:]
        raise HostError(
            "no-agent", f"The login ended without starting the agent. {last_words}".strip(), _DOCTOR
        )

    def _lines(self, cancelled: threading.Event | None) -> Iterator[bytes]:
        pending = bytearray()
        while True:
            if cancelled and cancelled.is_set():
                raise HostError("interrupted", "The run was interrupted.", "Run `fleet resume`.")
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise HostError("timeout", "The node stopped answering.", _DOCTOR)
            output = self._channel.receive(min(left, _CANCEL_POLL_SECONDS) if cancelled else left)
            if output is None:
                self._keep(bytes(pending) if not pending.startswith(self._marker.encode()) else b"")
                return
            stdout, stderr = output
            self._keep(stderr)
            pending += stdout
            if b"\n" in stdout:
                complete, _, pending = pending.rpartition(b"\n")
                yield from self._marked(bytes(complete) + b"\n")
            if len(pending) > MAX_FRAME_BYTES:
                if pending.startswith(self._marker.encode()):
                    raise _malformed(f"it is larger than {MAX_FRAME_BYTES >> 20} MiB")
                self._keep(bytes(pending))
                pending.clear()

    def _marked(self, block: bytes) -> Iterator[bytes]:
        """The lines that carry our marker. The rest is set aside whole, so that a flood is cheap."""
        marker, position = self._marker.encode(), 0
        while (start := block.find(marker, position)) >= 0:
            self._keep(block[position:start])
            position = block.index(b"\n", start) + 1
            yield block[start:position]
        self._keep(block[position:])

    def _keep(self, noise: bytes) -> None:
        self._noise_bytes += len(noise)
        if noise.strip():
            self._noise = (self._noise + noise[-KEPT_DIAGNOSTIC_BYTES:])[-KEPT_DIAGNOSTIC_BYTES:]
        if self._noise_bytes > MAX_NOISE_BYTES:
            raise HostError(
                "output-flood", f"The node printed more than {MAX_NOISE_BYTES >> 20} MiB of noise.", _DOCTOR
            )


def ask(
    channel: Channel,
    host: Host,
    module: str,
    options: dict[str, Any] | None = None,
    timeout: float = 60,
    wants: str | None = None,
) -> tuple[Hello, dict[str, Any]]:
    """Runs one agent module's `answer(options)` on the node, preferring a Python that has `wants`."""
    return Session(channel, host).ask(module, options or {}, timeout, wants)
