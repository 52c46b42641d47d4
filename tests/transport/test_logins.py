"""Keys, certificates, agents and passphrases."""

import pickle
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from fleet.transport.connect import prepared
from tests.rig.sshd import make_key, public_key, wait_until
from tests.transport.steps import Terminal, failure, is_running, logs_in, script, ssh_agent

PASSPHRASE = "open sésame"


def use_key(sshd, kind="ed25519", passphrase="", options=()):
    make_key(sshd.client_key, kind, passphrase, options)
    sshd.authorized_keys.write_text(public_key(sshd.client_key))
    Path(f"{sshd.client_key}.pub").unlink()


def askpass(tmp_path, monkeypatch, answer=PASSPHRASE):
    asked = tmp_path / "asked"
    asked.touch()
    monkeypatch.setenv(
        "SSH_ASKPASS", str(script(tmp_path / "askpass", f"echo \"$1\" >> {asked}; echo '{answer}'"))
    )
    return lambda: asked.read_text().splitlines()


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
@pytest.mark.parametrize("form", [(), ("-m", "PEM"), ("-m", "PKCS8")])
def test_key_types_and_file_formats(sshd, kind, form):
    use_key(sshd, kind, options=form)
    assert logs_in(sshd.host(), sshd.access)


def test_a_key_saved_with_crlf(sshd):
    sshd.client_key.write_bytes(sshd.client_key.read_bytes().replace(b"\n", b"\r\n"))
    assert logs_in(sshd.host(), sshd.access)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key_held_only_by_the_agent(sshd, tmp_path, monkeypatch, kind):
    use_key(sshd, kind)
    with ssh_agent(tmp_path, make_key(tmp_path / "other"), sshd.client_key) as agent:
        sshd.client_key.unlink()
        monkeypatch.setenv("SSH_AUTH_SOCK", agent)
        access = sshd.access
        monkeypatch.delenv("SSH_AUTH_SOCK")
        assert logs_in(sshd.host(), access)
        for setting in ("IdentitiesOnly yes", "IdentityAgent none"):
            sshd.configure_client(setting)
            assert failure(sshd.host(), access).code == "ssh-login-refused"
        sshd.configure_client(f"IdentityAgent {agent}")
        assert logs_in(sshd.host(), sshd.access)


def test_a_crowded_agent_is_named_and_a_public_file_picks_the_key(sshd, tmp_path):
    others = [make_key(tmp_path / f"key{number}") for number in range(7)]
    with ssh_agent(tmp_path, *others, sshd.client_key) as agent:
        sshd.configure_client(f"IdentityAgent {agent}", identity=tmp_path / "absent")
        assert failure(sshd.host(), sshd.access).code == "ssh-too-many-keys"
        assert logs_in(sshd.host(identity_file=f"{sshd.client_key}.pub"), sshd.access)


def test_a_dead_agent_does_not_stop_a_key_file(sshd, tmp_path):
    (tmp_path / "stale").touch()
    sshd.configure_client(f"IdentityAgent {tmp_path}/stale")
    assert logs_in(sshd.host(), sshd.access)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("where", ["beside the key", "CertificateFile", "agent"])
def test_user_certificates(sshd, tmp_path, kind, where):
    authority, key = make_key(tmp_path / "authority"), make_key(sshd.client_key, kind)
    subprocess.run(
        ["ssh-keygen", "-qs", authority, "-I", "me", "-n", sshd.host().user, f"{key}.pub"], check=True
    )
    sshd.authorized_keys.write_text(f"cert-authority {public_key(authority)}")
    with ssh_agent(tmp_path, key) as agent:
        if where != "beside the key":
            moved = Path(f"{key}-cert.pub").rename(tmp_path / "moved")
            sshd.configure_client(
                f"IdentityAgent {agent}" if where == "agent" else f"CertificateFile {moved}"
            )
        assert logs_in(sshd.host(), sshd.access)


def test_refusals_say_what_is_wrong(sshd, tmp_path):
    sshd.authorized_keys.write_text("")
    assert failure(sshd.host(), sshd.access).code == "ssh-login-refused"
    (tmp_path / "junk").write_text("not a key")
    for name in ("junk", "absent"):
        error = failure(sshd.host(identity_file=str(tmp_path / name)), sshd.access)
        assert (error.code, name in error.message) == ("ssh-key-unusable", True)


@pytest.mark.parametrize("methods", ["password", "publickey,password"])
def test_a_host_that_wants_a_password(sshd, methods):
    sshd.config = f"PasswordAuthentication yes\nAuthenticationMethods {methods}"
    assert failure(sshd.restart().host(), sshd.access).code == "ssh-needs-password"


def test_a_locked_key_with_nobody_to_ask(sshd):
    use_key(sshd, passphrase=PASSPHRASE)
    with prepared([sshd.host()], sshd.access, None) as access:
        error = failure(sshd.host(), access)
    assert (error.code, str(sshd.client_key) in error.message) == ("ssh-key-locked", True)


@pytest.mark.parametrize(("kind", "form"), [("ed25519", ()), ("rsa", ("-m", "PEM"))])
def test_a_passphrase_is_asked_once_and_goes_nowhere(sshd, tmp_path, monkeypatch, kind, form):
    use_key(sshd, kind, PASSPHRASE, form)
    asked = askpass(tmp_path, monkeypatch)
    with prepared(sshd.hosts(3), sshd.access, None) as access:
        assert all(logs_in(host, pickle.loads(pickle.dumps(access))) for host in sshd.hosts(3))
        kept = pickle.dumps(access) + b"".join(
            path.read_bytes() for path in access.folder.iterdir() if path.is_file()
        )
        agents = [
            p.pid
            for p in psutil.process_iter(["cmdline"])
            if str(access.unlocked_keys) in (p.info["cmdline"] or [])
        ]
    assert len(asked()) == 1
    assert PASSPHRASE.encode() not in kept
    assert b"PRIVATE KEY" not in kept
    assert agents
    wait_until(lambda: not any(map(is_running, agents)))


def test_a_wrong_passphrase_is_asked_three_times_in_all(sshd, tmp_path, monkeypatch):
    use_key(sshd, passphrase=PASSPHRASE)
    asked = askpass(tmp_path, monkeypatch, "wrong")
    with prepared(sshd.hosts(2), sshd.access, None) as access:
        assert failure(sshd.host(), access).code == "ssh-key-locked"
    assert len(asked()) == 3


def test_no_passphrase_is_asked_for_a_key_that_is_not_needed(sshd, tmp_path, monkeypatch):
    asked = askpass(tmp_path, monkeypatch)
    sshd.configure_client(f"IdentityFile {make_key(tmp_path / 'other', passphrase=PASSPHRASE)}")
    with prepared([sshd.host()], sshd.access, None) as access:
        assert logs_in(sshd.host(), access)
        sshd.authorized_keys.write_text("")
        assert failure(sshd.host(), access).code == "ssh-login-refused"
    assert asked() == []


def test_a_locked_key_that_the_agent_holds_needs_no_passphrase(sshd, tmp_path):
    with ssh_agent(tmp_path, sshd.client_key) as agent:
        subprocess.run(["ssh-keygen", "-qp", "-P", "", "-N", PASSPHRASE, "-f", sshd.client_key], check=True)
        sshd.configure_client(f"IdentityAgent {agent}\nIdentitiesOnly yes")
        assert logs_in(sshd.host(), sshd.access)


def test_a_campaign_at_a_terminal_with_new_hosts_and_a_locked_key(stranger, tmp_path):
    use_key(stranger, passphrase=PASSPHRASE)
    options = ["--ssh-config", stranger.ssh_config, "--dataset", tmp_path / "data"]
    with closing(Terminal("run", "config", *stranger.targets(2), *options)) as terminal:
        terminal.answer("Trust and record them?", "y")
        terminal.answer("Enter passphrase", PASSPHRASE)
        assert terminal.status() == 0, terminal.shown()
        assert PASSPHRASE not in terminal.shown()
