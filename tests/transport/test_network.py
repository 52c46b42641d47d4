"""Jump hosts, proxies, crowded servers and connections that die."""

import logging
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import Mock

import paramiko
import psutil
import pytest

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.connect import open_channel, prepared
from fleet.transport.ssh import dial
from fleet.transport.ssh.connection import Connection
from tests.rig.relay import Relay
from tests.rig.sshd import Sshd, free_port, make_key, public_key, wait_until
from tests.transport.steps import drain, failure, is_running, logs_in, script


def jump_to(sshd):
    return f"{sshd.host().user}@127.0.0.1:{sshd.port}"


@pytest.fixture
def gateway(sshd, tmp_path):
    """A second server that `sshd`'s client can log in to."""
    with Sshd(tmp_path / "gateway") as server:
        server.authorized_keys.write_text(public_key(sshd.client_key))
        server.known_hosts = sshd.known_hosts
        server.trust()
        yield server


@contextmanager
def serving(handle):
    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as peer, suppress(OSError):
                    handle(peer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Host("node", address="127.0.0.1", port=listener.getsockname()[1])
        listener.shutdown(socket.SHUT_RDWR)


def all_log_in(hosts, access):
    with ThreadPoolExecutor(len(hosts)) as pool:
        return all(pool.map(lambda host: logs_in(host, access), hosts))


def test_many_hosts_share_one_login_to_the_jump_host_which_then_ends(sshd, gateway, monkeypatch):
    monkeypatch.setattr(dial, "JUMP_IDLE_SECONDS", 0.1)
    with closing(open_channel(sshd.host(jump=jump_to(gateway)), sshd.access)):
        assert all_log_in(sshd.hosts(32, jump=jump_to(gateway)), sshd.access)
    assert (gateway.logins(), sshd.logins()) == (1, 33)
    wait_until(lambda: not gateway.processes())


def test_a_chain_of_jump_hosts_with_their_own_settings(sshd, gateway):
    sshd.configure_client(
        f"Host Outer Inner\n HostName 127.0.0.1\n Port {gateway.port}\nHost 127.1.*\n ProxyJump Outer,ssh://Inner"
    )
    assert logs_in(sshd.host(), sshd.access)
    assert gateway.logins() == 2


def test_a_loop_of_jump_hosts(sshd):
    sshd.configure_client("Host a\n ProxyJump b\nHost b\n ProxyJump a\nHost a b\n HostName 127.0.0.1")
    assert failure(sshd.host(jump="a"), sshd.access).code == "ssh-config"


def test_a_jump_hosts_key_is_under_the_same_policy(sshd, gateway):
    sshd.known_hosts.write_text("")
    hosts, asked = sshd.hosts(2, jump=jump_to(gateway)), []
    error = failure(hosts[0], sshd.access, trust_key=True)
    assert (error.code, "jump host" in error.message, gateway.logins()) == ("ssh-host-key-unknown", True, 0)
    with prepared(hosts, sshd.access, lambda keys: asked.append(len(keys)) or True) as access:
        assert all_log_in(hosts, access)
    assert asked == [1, 2]
    make_key(gateway.host_keys[0])
    gateway.restart()
    assert failure(hosts[0], sshd.access, trust_key=True).code == "ssh-host-key-changed"


def test_a_restarted_jump_host_is_logged_in_to_again(sshd, gateway):
    host = sshd.host(jump=jump_to(gateway))
    assert logs_in(host, sshd.access)
    gateway.restart()
    assert logs_in(host, sshd.access)


def test_faults_at_and_beyond_the_jump_host_are_told_apart(sshd, gateway):
    assert failure(sshd.host(port=free_port(), jump=jump_to(gateway)), sshd.access).code == "ssh-jump-failed"
    error = failure(sshd.host(jump=f"127.0.0.1:{free_port()}"), sshd.access)
    assert (error.code, "jump host" in error.message) == ("ssh-refused", True)


def test_a_failing_proxy_command_does_not_leak_what_it_prints(sshd):
    sshd.configure_client("ProxyCommand sh -c 'echo token=hunter2 >&2; exit 7'")
    error = failure(sshd.host(), sshd.access)
    assert (error.code, "7" in error.message, "hunter2" in str(error)) == ("ssh-proxy-failed", True, False)


def test_a_crowded_server_lets_everyone_in_eventually(sshd):
    sshd.config = "MaxStartups 2"
    sshd.restart().configure_client("ConnectTimeout 120")
    assert all_log_in([sshd.host()] * 20, sshd.access)
    assert "MaxStartups" in sshd.log.read_text()


def test_a_default_server_is_never_crowded(sshd):
    sshd.config = "MaxStartups 10"
    assert all_log_in([sshd.restart().host()] * 30, sshd.access)
    assert sshd.logins() == 30


@pytest.mark.parametrize("route", ["direct", "jump", "proxy"])
def test_a_connection_that_goes_silent_ends_and_takes_its_proxy_along(sshd, gateway, tmp_path, route):
    proxy = script(tmp_path / "proxy", f'echo $$ > {tmp_path}/pid; exec ssh -F {sshd.ssh_config} -W "$@"')
    routes = {
        "jump": f"ProxyJump {jump_to(gateway)}",
        "proxy": f"ProxyCommand {proxy} %h:%p 127.0.0.1 -p {gateway.port}",
    }
    with Relay(sshd.port) as relay:
        sshd.known_hosts.write_text(sshd.known_hosts.read_text() + f"pod {public_key(sshd.host_keys[0])}\n")
        sshd.configure_client(
            f"Host pod\n HostName 127.0.0.1\n Port {relay.port}\n HostKeyAlias pod\n"
            f" ServerAliveInterval 1\n ServerAliveCountMax 2\n {routes.get(route, '')}"
        )
        with closing(open_channel(Host("pod"), sshd.access)) as channel:
            relay.discarding = True
            channel.send(b"exit\n")
            with pytest.raises(HostError, match="stopped answering"):
                drain(channel)
    if route == "proxy":
        wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_quiet_command_outlasts_the_keepalives(sshd):
    sshd.configure_client("ServerAliveInterval 1\nServerAliveCountMax 2")
    with closing(open_channel(sshd.host(), sshd.access)) as channel:
        channel.send(b"sleep 4; echo done; exit\n")
        assert drain(channel)[0] == b"done\n"


def test_a_host_that_dies_in_mid_command(sshd):
    with closing(open_channel(sshd.host(), sshd.access)) as channel:
        sshd.stop()
        with pytest.raises(HostError, match="connection was lost"):
            drain(channel)


def test_a_write_that_fails_before_the_reader_notices_is_a_lost_connection(sshd, monkeypatch):
    def cut_off(connection):
        monkeypatch.setattr(socket.socket, "send", Mock(side_effect=BrokenPipeError))
        return paramiko.Transport.open_session(connection)

    monkeypatch.setattr(Connection, "open_session", cut_off)
    assert failure(sshd.host(), sshd.access).code == "ssh-connection-lost"


def test_a_closed_port(sshd):
    assert failure(sshd.host(port=free_port()), sshd.access).code == "ssh-refused"


def test_a_name_that_does_not_resolve(sshd):
    # An empty label is refused before any name server is asked.
    assert failure(sshd.host(address="pod..invalid"), sshd.access).code == "ssh-unknown-name"


def listen(peer):
    while peer.recv(4096):
        pass


def endless_line(peer):
    while True:
        peer.sendall(b"x" * 65536)


def huge_packet(peer):
    peer.sendall(b"SSH-2.0-x\r\n" + (0xFFFFFFF4).to_bytes(4) + bytes(4))
    endless_line(peer)


@pytest.mark.parametrize(
    ("behaviour", "code"),
    [
        (listen, "ssh-timeout"),
        (lambda peer: (peer.sendall(b"SSH-2.0-x\r\n"), listen(peer)), "ssh-timeout"),
        (lambda peer: None, "ssh-dropped"),
        (
            lambda peer: (peer.recv(99), peer.sendall(b"HTTP/1.1 400 Bad Request\r\nServer: x\r\n\r\n")),
            "ssh-not-ssh",
        ),
        (endless_line, "ssh-not-ssh"),
        (huge_packet, "ssh-dropped"),
    ],
)
def test_servers_that_misbehave_cost_one_quiet_error(sshd, caplog, capfd, behaviour, code):
    caplog.set_level(logging.DEBUG)
    sshd.configure_client("ConnectTimeout 2")
    with serving(behaviour) as host:
        assert failure(host, sshd.access).code == code
    assert (caplog.text, capfd.readouterr().err) == ("", "")


def test_a_server_that_ignores_flow_control_is_cut_off(sshd):
    cut_off = threading.Event()

    class Server(paramiko.ServerInterface):
        def check_auth_publickey(self, *_):
            return paramiko.AUTH_SUCCESSFUL

        def check_channel_request(self, *_):
            return paramiko.OPEN_SUCCEEDED

        def check_channel_exec_request(self, *_):
            return True

    def flood(peer):
        with paramiko.Transport(peer) as transport:
            transport.add_server_key(paramiko.PKey.from_path(sshd.host_keys[0]))
            transport.start_server(server=Server())
            shell = transport.accept(60)
            shell.sendall(shell.recv(99).removeprefix(b"echo ").replace(b"'", b""))
            shell.recv(1)
            shell.out_window_size = 1 << 40
            with suppress(OSError, EOFError):
                for _ in range(4096):
                    shell.sendall(bytes(1 << 15))
                return
            cut_off.set()

    sshd.configure_client("StrictHostKeyChecking no")
    with serving(flood) as host, closing(open_channel(host, sshd.access)) as channel:
        channel.send(b"\n")
        assert cut_off.wait(60)


def test_a_killed_controller_leaves_no_folder():
    controller = (
        "from fleet.records import Host\n"
        "from fleet.transport.connect import Access, prepared\n"
        "with prepared([Host('127.0.0.1')], Access(), None) as access:\n"
        "    print(access.folder, flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", controller], **pipes) as process:
        folder = Path(process.stdout.readline().strip())
        assert folder.name.startswith("fleet-ssh-") and folder.is_dir()
        process.kill()
    wait_until(lambda: not folder.exists())


def test_nothing_is_left_open(sshd):
    def connections():
        return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == sshd.port]

    before = set(threading.enumerate())
    assert all_log_in(sshd.hosts(4), sshd.access)
    assert failure(sshd.host(user="nobody-at-all"), sshd.access).code == "ssh-login-refused"
    wait_until(lambda: set(threading.enumerate()) <= before and not connections())
