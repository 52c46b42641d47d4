"""Steps that the transport tests share."""

import os
import pty
import select
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import psutil
import pytest

from fleet.errors import HostError
from fleet.records import Restart
from fleet.transport.connect import open_channel, reopen
from fleet.transport.session import ask
from tests.rig.command import FLEET
from tests.rig.sshd import wait_until


def drain(channel):
    output, errors = bytearray(), bytearray()
    while (received := channel.receive(30)) is not None:
        output += received[0]
        errors += received[1]
    return bytes(output), bytes(errors)


def opened(host, access, any_key=False, old_key=None):
    if any_key or old_key:
        return reopen(replace(host, reboot=Restart("true", accept_new_key=any_key)), access, old_key)
    return open_channel(host, access)


def shell_output(host, access, command, **options):
    with closing(opened(host, access, **options)) as channel:
        channel.send(f"{command}; exit\n".encode())
        return drain(channel)[0].decode().strip()


def logs_in(host, access, **options):
    return shell_output(host, access, "echo $((6 * 7))", **options).endswith("42")


def python_used(host, access, wants=None):
    return ask(open_channel(host, access), host, "ready", wants=wants)[0].python


def failure(host, access, **options):
    """The error from reaching the host, which must be fit to show and to fold with others."""
    with pytest.raises(HostError) as caught:
        ask(opened(host, access, **options), host, "ready")
    error = caught.value
    assert error.hint
    assert "paramiko" not in str(error).lower()
    assert host.name not in error.message
    assert not host.address or host.address not in error.message
    return error


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def bare_python(folder):
    """A real Python with no packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python3"


def site_packages(python):
    return next(python.parent.parent.glob("lib/python*/site-packages"))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Terminal:
    """The real command at a terminal of its own."""

    def __init__(self, *arguments):
        self._keyboard, screen = pty.openpty()
        command = ["setsid", "--ctty", *FLEET, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=screen, stdout=screen, stderr=screen)
        os.close(screen)
        self._shown = b""

    def shown(self):
        try:
            while select.select([self._keyboard], [], [], 0)[0]:
                self._shown += os.read(self._keyboard, 1 << 16)
        except OSError:
            pass  # The command has ended.
        return self._shown.decode()

    def answer(self, prompt, text):
        wait_until(lambda: prompt in self.shown())
        os.write(self._keyboard, f"{text}\n".encode())

    def status(self):
        wait_until(lambda: self.shown() and self.process.poll() is not None, 200)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)


@contextmanager
def ssh_agent(folder, *keys):
    address = folder / "agent.sock"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            for key in keys:
                subprocess.run(
                    ["ssh-add", "-q", key], env={**os.environ, "SSH_AUTH_SOCK": str(address)}, check=True
                )
            yield str(address)
        finally:
            agent.terminate()
