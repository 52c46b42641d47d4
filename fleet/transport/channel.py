"""The narrow interface that every transport implements."""

from typing import Protocol

# Plain words, so that any login shell accepts them. The script follows on standard input.
SHELL = ("sh", "-s")


class Channel(Protocol):
    """A running `sh -s` on one host. Every method has a deadline, and faults are HostError."""

    def send(self, data: bytes) -> None:
        """Write to the shell's standard input."""

    def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        """Up to about 1 MiB of new (stdout, stderr), both empty on a timeout; None at their end."""

    def close(self) -> None:
        """Close standard input, which stops the agent and its children, and free all. Never raises."""
