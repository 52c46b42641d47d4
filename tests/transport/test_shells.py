"""Login shells, start-up files and forced commands."""

import shutil
import sys

import pytest

from fleet.transport.connect import open_channel
from fleet.transport.session import Session
from tests.transport.steps import failure, python_used, script


def forcing(sshd, text):
    sshd.config = f"ForceCommand {script(sshd.folder / 'forced', text)}"
    return sshd.restart().host(python=sys.executable)


def starting_with(sshd, text):
    """As a start-up file would, whichever shell the tests' own account has."""
    return forcing(sshd, f'{text}\neval "$SSH_ORIGINAL_COMMAND"')


def test_banners_and_warnings_become_diagnostics(either):
    either.env["LC_ALL"] = "xx_XX.UTF-8"
    host = starting_with(either, r"printf 'hello {x}\377\033[31m'; bash -c true")
    session = Session(open_channel(host, either.access), host)
    assert session.ask("ready", {}, 60, None)[1] == {}
    assert "hello {x}" in session.diagnostics
    assert "setlocale" in session.diagnostics


def test_a_login_banner_and_no_sftp(either):
    (either.folder / "banner").write_bytes(b"Welcome \xff\n")
    either.config = f"Banner {either.folder}/banner"
    assert python_used(either.restart().host(python=sys.executable), either.access) == sys.executable


@pytest.mark.parametrize("stream", [1, 2])
def test_megabytes_from_a_start_up_file(either, stream):
    host = starting_with(either, f"head -c 8000000 /dev/zero >&{stream}")
    assert python_used(host, either.access) == sys.executable


@pytest.mark.parametrize("shell", ["tcsh", "fish"])
def test_login_shells_that_are_not_sh(sshd, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    host = forcing(sshd, f'exec {shutil.which(shell)} -c "$SSH_ORIGINAL_COMMAND"')
    assert python_used(host, sshd.access) == sys.executable


@pytest.mark.parametrize(
    ("login", "code", "words"),
    [
        (
            """[ -t 0 ] && exec sh -i; echo "Error: Your SSH client doesn't support PTY" """,
            "ssh-needs-terminal",
            "direct TCP",
        ),
        (
            """echo "Error: Your SSH client doesn't support PTY"; cat >/dev/null""",
            "ssh-needs-terminal",
            "direct TCP",
        ),
        ("echo 'open terminal failed: not a terminal' >&2; exit 1", "ssh-needs-terminal", "interactive"),
        (
            "echo 'Password change required but no TTY available.' >&2; exit 1",
            "ssh-password-expired",
            "change",
        ),
        (
            """echo 'Please login as the user "ubuntu" rather than the user "root".'; cat >/dev/null""",
            "ssh-wrong-user",
            "ubuntu",
        ),
        ("echo This account is currently not available.; exit 1", "ssh-no-shell", "not available"),
        ("exit 0", "ssh-no-shell", "direct TCP"),
        ("yes", "ssh-shell-stuck", "floods"),
    ],
)
def test_logins_that_give_no_shell(either, login, code, words):
    error = failure(forcing(either, login), either.access)
    assert (error.code, words in str(error)) == (code, True)


@pytest.mark.parametrize("login", ["cat >/dev/null", "cat"])
def test_logins_that_hang_or_echo(sshd, monkeypatch, login):
    monkeypatch.setattr("fleet.transport.session.START_SECONDS", 1)
    assert failure(forcing(sshd, login), sshd.access).code == "ssh-shell-stuck"


def test_a_server_that_allows_no_sessions(either):
    either.config = "MaxSessions 0"
    assert failure(either.restart().host(), either.access).code == "ssh-no-shell"


def test_a_start_up_file_that_reads_a_line(sshd):
    assert python_used(starting_with(sshd, "read answer"), sshd.access) == sys.executable
