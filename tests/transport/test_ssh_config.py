"""The user's SSH configuration applies, with ssh installed and without."""

import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from fleet.errors import InputError
from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.connect import prepared, route
from fleet.transport.ssh.openssh import command
from fleet.transport.ssh.settings import settings_for
from tests.rig.sshd import USER, Sshd, make_key, public_key
from tests.transport.steps import failure, logs_in, script, shell_output, ssh_agent

WITHOUT_SSH = (("PATH", "/nonexistent"),)


def test_match_blocks_and_tokens(sshd):
    sshd.client_key.rename(sshd.folder / f"key for {USER}@127.0.0.1")
    sshd.configure_client(
        f"Match originalhost pod exec true\n HostName 127.0.0.1\n Port {sshd.port}\n"
        f' IdentityFile "{sshd.folder}/key for %r@%h"'
    )
    assert logs_in(Host("pod"), sshd.access)


def test_the_inventory_wins_over_the_configuration(either):
    either.configure_client("Port 1\nUser nobody-at-all", identity=either.folder / "absent")
    assert logs_in(either.host(identity_file=str(either.client_key)), either.access)


def test_paths_with_spaces_and_accents(tmp_path, way):
    with Sshd(tmp_path / "my clés", route=way) as sshd:
        assert logs_in(sshd.host(identity_file=str(sshd.client_key)), sshd.access)


def test_host_key_alias_and_global_known_hosts(stranger):
    shared = stranger.folder / "global"
    shared.write_text(f"the-pod {public_key(stranger.host_keys[0])}\n")
    stranger.configure_client(f"HostKeyAlias the-pod\nGlobalKnownHostsFile /absent {shared}")
    assert logs_in(stranger.host(), stranger.access)


def test_algorithms_are_held_to_the_users_lists(sshd):
    sshd.config = "Ciphers aes128-ctr\nKexAlgorithms curve25519-sha256"
    sshd.restart()
    assert logs_in(sshd.host(), sshd.access)
    sshd.configure_client("Ciphers aes256-ctr")
    assert failure(sshd.host(), sshd.access).code == "ssh-no-common-algorithm"


def test_a_bad_line_is_named(sshd):
    sshd.configure_client("\nHostNmae x")
    error = failure(sshd.host(), sshd.access)
    assert (error.code, "line 2" in error.message) == ("ssh-config", True)


def test_a_missing_configuration_is_bad_input(tmp_path):
    with (
        pytest.raises(InputError, match="absent"),
        prepared([Host("pod")], Access(tmp_path / "absent"), None),
    ):
        pass


@pytest.mark.parametrize("name", ["-oProxyCommand=touch ran", "a;touch ran", "$(touch ran)"])
@pytest.mark.parametrize("field", ["address", "user", "jump"])
def test_names_never_reach_a_shell(sshd, tmp_path, monkeypatch, field, name):
    monkeypatch.chdir(tmp_path)
    sshd.configure_client("ProxyCommand echo %h %r")
    assert failure(sshd.host(**{field: name}), sshd.access).code == "bad-address"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("seed", range(12))
def test_a_shared_query_gives_what_ssh_says_for_each_host(tmp_path, seed):
    rng = random.Random(seed)
    blocks = [
        "Host *",
        "Host gpu1",
        "host=GPU2 db",
        'Host "gpu?"',
        "Host * !gpu1",
        "Host 10.*",
        "Host *.*",
        "Host gpu3 # c",
    ]
    blocks += ["Match final all", "Match host gpu3", "Match originalhost db"]
    options = ["HostName %h.example", "HostName 10.0.0.1", "Port 2200", "User ops", "IdentityFile /keys/%n"]
    options += ["UserKnownHostsFile /known/%h", "UserKnownHostsFile /known/%C", "IdentityAgent /agents/%k"]
    options += ["ControlPath /masters/%C", "UserKnownHostsFile /known/%p", "ProxyCommand nc %h %p"]
    for name in ("config", "more"):
        lines = [f"{rng.choice(blocks)}\n {rng.choice(options)}\n" for _ in range(rng.randint(1, 2))]
        (tmp_path / name).write_text("".join(lines) + f"Include {tmp_path}/more\n" * (name == "config"))
    hosts = [
        Host(name, port=rng.choice([None, 22, 2201]))
        for name in ("web", "gpu1", "GPU2", "gpu3", "gpu10", "db", "10.0.0.1", "127.1", "127.0.0.9")
    ]
    shared = Access(tmp_path / "config")
    for host in hosts:
        assert settings_for(host, shared).options == settings_for(host, Access(tmp_path / "config")).options


def test_an_alias_defined_only_in_an_included_file(sshd, tmp_path):
    (tmp_path / "pods.conf").write_text(f"Host pod\n HostName 127.0.0.1\n Port {sshd.port}\n")
    sshd.configure_client(f"Include {tmp_path}/*.conf")
    assert logs_in(Host("pod"), sshd.access)
    error = failure(Host("pod"), replace(sshd.access, variables=WITHOUT_SSH))
    assert (error.code, "Include" in error.message) == ("ssh-client-missing", True)


def test_without_ssh_a_plain_file_is_followed_and_no_other(sshd):
    sshd.configure_client(f"Host pod\n HostName 127.0.0.1\n Port {sshd.port}")
    access = replace(sshd.access, variables=WITHOUT_SSH)
    assert logs_in(Host("pod"), access)
    assert failure(Host("pod", jump="gateway"), access).code == "ssh-client-missing"
    assert failure(Host("pod", user="nobody-at-all"), access).code == "ssh-login-refused"


def test_hosts_that_the_configuration_treats_alike_share_a_query(sshd, tmp_path):
    script(tmp_path / "bin/ssh", f'echo >> {tmp_path}/asked; exec {shutil.which("ssh")} "$@"')
    sshd.configure_client("Host special\n Port 1")
    access = replace(sshd.access, variables=(("PATH", f"{tmp_path}/bin:{os.environ['PATH']}"),))
    for number in range(1, 21):
        assert route(Host(f"n{number}", port=number), access).words == (f"{USER}@n{number}:{number}",)
    assert (tmp_path / "asked").read_text().count("\n") == 3


@pytest.mark.parametrize("options", [(), ("-A", "-t", "-oSendEnv=FLEET_*")])
def test_only_what_the_user_sets_reaches_the_node(either, tmp_path, monkeypatch, options):
    monkeypatch.setenv("FLEET_TOKEN", "secret")
    either.config = "AcceptEnv FLEET_*\nLogLevel DEBUG1"
    either.restart().configure_client(
        "SetEnv FLEET_SET=a=b\nSendEnv FLEET_TOKEN\nForwardAgent yes\nRemoteForward 0 127.0.0.1:1\n"
        "RequestTTY force\nRemoteCommand exit"
    )
    with ssh_agent(tmp_path) as agent:
        monkeypatch.setenv("SSH_AUTH_SOCK", agent)
        shown = 'echo "$FLEET_SET,$FLEET_TOKEN,$SSH_AUTH_SOCK,$SSH_TTY"'
        assert shell_output(either.host(options=options), either.access, shown) == "a=b,,,"
    assert "tcpip-forward" not in either.log.read_text()


STOCK = {
    "Debian and Ubuntu": "SendEnv LANG LC_*\nHashKnownHosts yes\nGSSAPIAuthentication yes",
    "macOS": "IgnoreUnknown UseKeychain\nSendEnv LANG LC_*\nUseKeychain yes\nCiphers ^aes128-gcm@openssh.com",
    "Red Hat": """Match final all
        Ciphers aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-gcm@openssh.com,aes128-ctr
        MACs hmac-sha2-256-etm@openssh.com,hmac-sha1-etm@openssh.com,hmac-sha2-256,hmac-sha1,hmac-sha2-512
        GSSAPIKexAlgorithms gss-curve25519-sha256-,gss-nistp256-sha256-,gss-group14-sha256-
        KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org,ecdh-sha2-nistp256,ecdh-sha2-nistp384
        PubkeyAcceptedAlgorithms ecdsa-sha2-*,sk-*,ssh-ed25519*,rsa-sha2-*
        CASignatureAlgorithms ecdsa-sha2-nistp256,ssh-ed25519,rsa-sha2-256,rsa-sha2-512
        RequiredRSASize 2048
        GSSAPIAuthentication yes
        ForwardX11Trusted yes""",
}


@pytest.mark.parametrize("system", STOCK)
def test_stock_configurations_are_plain(sshd, system):
    sshd.configure_client(STOCK[system])
    assert route(sshd.host(), sshd.access).way == "paramiko"
    assert logs_in(sshd.host(), sshd.access)


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("RequiredRSASize 3072", "ssh-no-common-algorithm"),
        ("PubkeyAuthentication no", "ssh-login-refused"),
        ("PubkeyAcceptedAlgorithms rsa-sha2-512", "ssh-login-refused"),
        ("BindInterface absent0", "ssh-unreachable"),
        ("BindAddress 127.0.0.7", None),
        ("NoHostAuthenticationForLocalhost yes", None),
    ],
)
def test_settings_that_only_ssh_follows_are_followed(sshd, setting, code):
    sshd.host_keys = [make_key(sshd.folder / "rsa", "rsa")]
    sshd.restart().known_hosts.write_text("")
    if "Localhost" not in setting:
        sshd.trust()
    sshd.configure_client(setting)
    assert route(sshd.host(), sshd.access).why == setting.split()[0].lower()
    if code:
        assert (failure(sshd.host(), sshd.access).code, sshd.logins()) == (code, 0)
    else:
        client = shell_output(sshd.host(), sshd.access, "echo $SSH_CLIENT")
        assert client.startswith("127.0.0.7 " if "Bind" in setting else "127.")


@pytest.mark.parametrize(
    ("whose", "code"), [("host", "ssh-no-common-algorithm"), ("user", "ssh-login-refused")]
)
def test_a_small_rsa_key_is_refused_under_red_hats_floor(sshd, whose, code):
    make_key(sshd.host_keys[0] if whose == "host" else sshd.client_key, "rsa", options=("-b", "1024"))
    sshd.restart().trust()
    sshd.authorized_keys.write_text(public_key(sshd.client_key))
    assert logs_in(sshd.host(), sshd.access)
    sshd.configure_client("RequiredRSASize 2048")
    assert failure(sshd.host(), sshd.access).code == code
    assert sshd.logins() == 1


PASS_SOCKET = """import socket, sys
stream = socket.create_connection(sys.argv[1:])
socket.send_fds(socket.socket(fileno=1), [b"."], [stream.fileno()])
"""


@pytest.mark.parametrize("kind", ["bash", "fdpass"])
def test_proxy_commands_as_ssh_runs_them(sshd, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    (tmp_path / "pass.py").write_text(PASS_SOCKET)
    sshd.configure_client(
        "ProxyCommand 3<>/dev/tcp/%h/%p; cat <&3 & cat >&3"
        if kind == "bash"
        else f"ProxyCommand {sys.executable} {tmp_path}/pass.py %h %p\nProxyUseFdpass yes"
    )
    assert logs_in(sshd.host(), sshd.access)


def test_a_server_with_nothing_that_paramiko_offers(sshd):
    sshd.config = "Ciphers chacha20-poly1305@openssh.com"
    assert logs_in(sshd.restart().host(), sshd.access)


@pytest.mark.parametrize("fields", [{}, {"options": ("-K",)}, {"from_node": "site-b"}])
def test_no_kerberos_ticket_is_passed_on(tmp_path, fields):
    (tmp_path / "config").write_text("GSSAPIDelegateCredentials yes\n")
    _, *words = command(settings_for(Host("pod", **fields), Access(tmp_path / "config")))
    shown = subprocess.check_output(["ssh", "-G", "-F", tmp_path / "config", *words], text=True)
    assert "gssapidelegatecredentials no" in shown.splitlines()
