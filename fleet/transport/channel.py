"""The narrow interface that every transport implements."""

from typing import Protocol

# Plain words, which tcsh and fish accept too, and a full path, for hosts whose PATH is broken.
SHELL = ("/bin/sh", "-s")


class Channel(Protocol):
    """A running `sh -s` on one host. Every method has a deadline, and faults are HostError."""

    # The fingerprint of the key that an SSH host proved it holds.
    host_key: str | None

    def send(self, data: bytes) -> None:
        """Write to the shell's standard input. What does not fit at once may leave during `receive`."""

    def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        """Up to about 1 MiB of new (stdout, stderr), both empty if none came in time; None at their end."""

    def close(self) -> None:
        """Close standard input, which stops the agent and its children, and free all. Never raises."""


def last_words(output: bytes, lines: int = 3) -> str:
    """The end of what a program printed, as a sentence to follow fleet's own, or nothing."""
    said = [line.strip() for line in output.decode(errors="replace").splitlines() if line.strip()]
    return f" It said: {' '.join(said[-lines:])[-500:]}" if said else ""
