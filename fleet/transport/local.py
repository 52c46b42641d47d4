"""The controller's own machine as a transport."""

import os

from fleet.transport.channel import SHELL
from fleet.transport.command import CommandChannel


class LocalChannel(CommandChannel):
    def __init__(self, env: dict[str, str] | None = None) -> None:
        super().__init__(SHELL, os.environ if env is None else env)
