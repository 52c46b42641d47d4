"""The user's SSH configuration applies, with ssh installed and without."""

import pickle
import random
from dataclasses import replace

import pytest

from fleet.errors import InputError
from fleet.records import Host
from fleet.transport.connect import Access, prepared
from fleet.transport.ssh.settings import settings_for
from tests.rig.sshd import USER, Sshd, public_key
from tests.transport.steps import failure, logs_in, shell_output

WITHOUT_SSH = (("PATH", "/nonexistent"),)


@pytest.mark.parametrize("has_ssh", [True, False])
def test_an_alias_defined_only_in_an_included_file(sshd, tmp_path, has_ssh):
    (tmp_path / "pods.conf").write_text(
        f"Host pod\n HostName 127.0.0.1\n Port {sshd.port}\nHost other\n Port 1\n"
    )
    sshd.configure_client(f"Include {tmp_path}/*.conf\nConnectTimeout 17")
    access = sshd.access if has_ssh else replace(sshd.access, variables=WITHOUT_SSH)
    assert logs_in(Host("pod"), access)
    assert settings_for(Host("pod"), access).connect_timeout == 17


def test_match_blocks_and_tokens(sshd):
    sshd.client_key.rename(sshd.folder / f"key for {USER}@127.0.0.1")
    sshd.configure_client(
        f"Match originalhost pod exec true\n HostName 127.0.0.1\n Port {sshd.port}\n"
        f' IdentityFile "{sshd.folder}/key for %r@%h"'
    )
    assert logs_in(Host("pod"), sshd.access)


def test_the_inventory_wins_over_the_configuration(sshd):
    sshd.configure_client("Port 1\nUser nobody-at-all", identity=sshd.folder / "absent")
    assert logs_in(sshd.host(identity_file=str(sshd.client_key)), sshd.access)


def test_paths_with_spaces_and_accents(tmp_path):
    with Sshd(tmp_path / "my clés") as sshd:
        assert logs_in(sshd.host(), sshd.access)


def test_host_key_alias_and_global_known_hosts(stranger):
    shared = stranger.folder / "global"
    shared.write_text(f"the-pod {public_key(stranger.host_keys[0])}\n")
    stranger.configure_client(f"HostKeyAlias the-pod\nGlobalKnownHostsFile /absent {shared}")
    assert logs_in(stranger.host(), stranger.access)


def test_only_what_the_user_sets_reaches_the_node(sshd, monkeypatch):
    monkeypatch.setenv("FLEET_TOKEN", "secret")
    sshd.config = "AcceptEnv FLEET_*"
    sshd.restart().configure_client("SetEnv FLEET_SET=a=b\nSendEnv FLEET_TOKEN\nForwardAgent yes")
    assert shell_output(sshd.host(), sshd.access, 'echo "$FLEET_SET,$FLEET_TOKEN,$SSH_AUTH_SOCK"') == "a=b,,"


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
@pytest.mark.parametrize("field", ["address", "user"])
def test_names_never_reach_a_shell(sshd, tmp_path, monkeypatch, field, name):
    monkeypatch.chdir(tmp_path)
    sshd.configure_client("ProxyCommand echo %h %r")
    assert failure(sshd.host(**{field: name}), sshd.access).code == "ssh-config"
    assert not (tmp_path / "ran").exists()


def test_a_run_resolves_each_host_once(sshd, tmp_path):
    sshd.configure_client(f'Match exec "echo >> {tmp_path}/asked"')
    with prepared([sshd.host()], sshd.access, lambda keys: False) as access:
        assert logs_in(sshd.host(), access)
        assert logs_in(sshd.host(), pickle.loads(pickle.dumps(access)))
    assert (tmp_path / "asked").read_text() == "\n"
    assert not access.folder.exists()


def test_hosts_that_the_configuration_treats_alike_share_a_query(sshd):
    sshd.configure_client("Host special\n Port 1")
    with prepared(sshd.hosts(20), sshd.access, None) as access:
        assert [settings_for(host, access).hostname for host in sshd.hosts(20)] == [
            h.address for h in sshd.hosts(20)
        ]
        assert len(list(access.folder.iterdir())) == 2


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
    for name in ("config", "more"):
        lines = [f"{rng.choice(blocks)}\n {rng.choice(options)}\n" for _ in range(rng.randint(1, 2))]
        (tmp_path / name).write_text("".join(lines) + f"Include {tmp_path}/more\n" * (name == "config"))
    hosts = [
        Host(name)
        for name in ("web", "gpu1", "GPU2", "gpu3", "gpu10", "db", "10.0.0.1", "127.1", "127.0.0.9")
    ]
    plain = Access(tmp_path / "config")
    with prepared(hosts, plain, None) as access:
        assert [settings_for(host, access) for host in hosts] == [settings_for(host, plain) for host in hosts]
