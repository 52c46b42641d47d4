"""Unlocks keys on the controller and keeps them in a private ssh-agent for the length of a run.

Workers get signatures from that agent, so neither a passphrase nor a key passes through Ray or a file.
"""

import getpass
import subprocess
import sys
from pathlib import Path

from fleet.errors import InputError
from fleet.text import printable
from fleet.transport.access import Access
from fleet.transport.ssh.keys import PrivateKey, openssh_form, read_private_key, unlocked_note
from fleet.transport.ssh.trust import wire_form

ATTEMPTS = 3
ASKPASS_SECONDS = 300
AGENT_START_SECONDS = 30
# The agent lives as long as this shell's input is open, so it also ends when the controller is killed.
AGENT_KEEPER = 'echo started; read _; kill "$SSH_AGENT_PID"'


class Unlocker:
    def __init__(self, access: Access, has_terminal: bool) -> None:
        self._access = access
        self._environment = access.environment()
        self._agent: subprocess.Popen[bytes] | None = None
        self._asked: dict[Path, bool] = {}
        has_terminal = has_terminal and sys.stdin.isatty()
        policy = self._environment.get("SSH_ASKPASS_REQUIRE")
        wanted = policy in ("prefer", "force") or (policy != "never" and not has_terminal)
        self._askpass = self._environment.get("SSH_ASKPASS") if wanted else None
        self.can_ask = has_terminal or bool(self._askpass)

    def unlock(self, path: Path) -> bool:
        """Whether the key is now usable. Nobody is asked twice about one key."""
        if self.can_ask and path not in self._asked:
            key = self._decrypted(path)
            if key:
                self._keep(path, key)
            self._asked[path] = key is not None
        return self._asked.get(path, False)

    def _decrypted(self, path: Path) -> PrivateKey | None:
        for attempt in range(ATTEMPTS):
            opening = "Wrong passphrase. Try again" if attempt else "Enter passphrase"
            passphrase = self._ask(printable(f"{opening} for key '{path}': "))
            if not passphrase:
                break
            try:
                return read_private_key(path.read_bytes(), passphrase)
            except ValueError:
                continue
        return None

    def _ask(self, prompt: str) -> bytes:
        try:
            if not self._askpass:
                return getpass.getpass(prompt).encode()
            answer = self._run([self._askpass, prompt], b"", ASKPASS_SECONDS)
        except (EOFError, OSError, subprocess.SubprocessError):
            return b""
        return answer.partition(b"\n")[0].rstrip(b"\r")

    def _run(self, command: list[str], given: bytes, timeout: float, **variables: str) -> bytes:
        environment = self._environment | variables
        return subprocess.run(
            command, input=given, env=environment, capture_output=True, check=True, timeout=timeout
        ).stdout

    def _keep(self, path: Path, key: PrivateKey) -> None:
        assert self._access.folder
        address = str(self._access.unlocked_keys)
        try:
            if self._agent is None:
                self._agent = subprocess.Popen(
                    ["ssh-agent", "-a", address, "/bin/sh", "-c", AGENT_KEEPER],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=self._environment,
                    start_new_session=True,
                )
                assert self._agent.stdout
                self._agent.stdout.readline()
            self._run(["ssh-add", "-"], openssh_form(key), AGENT_START_SECONDS, SSH_AUTH_SOCK=address)
            unlocked_note(path, self._access.folder).write_bytes(wire_form(key.public_key()))
        except (OSError, subprocess.SubprocessError):
            raise InputError(
                "ssh-agent-failed",
                f"No ssh-agent could be started to hold the key {path}.",
                "Install OpenSSH's client and keep TMPDIR short, or add the key to your own agent.",
            ) from None

    def close(self) -> None:
        if self._agent:
            self._agent.communicate()
