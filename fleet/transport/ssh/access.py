"""What a process needs of the controller in order to reach hosts as the user would."""

import os
from dataclasses import dataclass, field
from pathlib import Path

# A worker of a joined Ray cluster has the cluster's environment, not the user's.
CARRIED_VARIABLES = ("HOME", "PATH", "SSH_AUTH_SOCK")


def _carried() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in CARRIED_VARIABLES if name in os.environ)


@dataclass(frozen=True)
class Access:
    """It travels through Ray, so it holds no secret."""

    ssh_config: Path | None = None
    accept_new: bool = False
    variables: tuple[tuple[str, str], ...] = field(default_factory=_carried)
    # Private to one run, which shares resolved settings and unlocked keys through it.
    folder: Path | None = None
    # (name, fingerprint) of keys that the user accepted but that no known_hosts file could keep.
    confirmed: frozenset[tuple[str, str]] = frozenset()

    def __post_init__(self) -> None:
        if self.ssh_config is not None:
            object.__setattr__(self, "ssh_config", Path(self.ssh_config).expanduser().absolute())

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in CARRIED_VARIABLES}
        return inherited | dict(self.variables)

    @property
    def unlocked_keys(self) -> Path | None:
        """The socket of the run's own ssh-agent, which exists once a key has been unlocked."""
        return self.folder / "agent" if self.folder else None
