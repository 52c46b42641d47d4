"""Jump hosts, proxies, crowded servers and connections that die."""

import logging
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import paramiko
import psutil
import pytest

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.connect import open_channel, prepared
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


def test_many_hosts_share_one_login_to_the_jump_host_which_then_ends(sshd, gateway):
    hosts = sshd.hosts(24, jump=jump_to(gateway))
    with prepared(hosts, sshd.access, None) as access:
        assert all_log_in(hosts, access)
    assert (gateway.logins(), sshd.logins()) == (1, 24)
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
    error = failure(hosts[0], sshd.access, any_key=True)
    assert (error.code, "jump host" in error.message, gateway.logins()) == ("ssh-host-key-unknown", True, 0)
    with prepared(hosts, sshd.access, lambda keys: asked.append(len(keys)) or True) as access:
        assert all_log_in(hosts, access)
    assert asked == [1, 2]
    make_key(gateway.host_keys[0])
    gateway.restart()
    assert failure(hosts[0], sshd.access, any_key=True).code == "ssh-host-key-changed"


def test_a_restarted_jump_host_is_logged_in_to_again(sshd, gateway):
    host, access = sshd.host(jump=jump_to(gateway)), sshd.access
    assert logs_in(host, access)
    gateway.restart()
    assert logs_in(host, access)


def test_faults_at_and_beyond_the_jump_host_are_told_apart(sshd, gateway):
    assert failure(sshd.host(port=free_port(), jump=jump_to(gateway)), sshd.access).code == "ssh-jump-failed"
    error = failure(sshd.host(jump=f"127.0.0.1:{free_port()}"), sshd.access)
    assert (error.code, "jump host" in error.message) == ("ssh-refused", True)


def test_a_failing_proxy_command_does_not_leak_what_it_prints(sshd):
    sshd.configure_client("ProxyCommand sh -c 'echo token=hunter2 >&2; exit 7'")
    error = failure(sshd.host(), sshd.access)
    assert (error.code, "hunter2" in str(error)) == ("ssh-proxy-failed", False)


def test_a_crowded_server_lets_everyone_in_eventually(either):
    either.config = "MaxStartups 2"
    either.restart().configure_client("ConnectTimeout 120")
    assert all_log_in([either.host()] * 20, either.access)
    assert "MaxStartups" in either.log.read_text()


def test_a_default_server_is_never_crowded(either):
    either.config = "MaxStartups 10"
    assert all_log_in([either.restart().host()] * 30, either.access)
    assert either.logins() == 30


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


def test_a_quiet_command_outlasts_the_keepalives(either):
    either.configure_client("ServerAliveInterval 1\nServerAliveCountMax 2")
    with closing(open_channel(either.host(), either.access)) as channel:
        channel.send(b"sleep 4; echo done; exit\n")
        assert drain(channel)[0] == b"done\n"


def test_a_host_that_dies_in_mid_command(either):
    with closing(open_channel(either.host(), either.access)) as channel:
        either.stop()
        with pytest.raises(HostError, match="connection was lost"):
            drain(channel)


def test_a_closed_port(either):
    assert failure(either.host(port=free_port()), either.access).code == "ssh-refused"


def test_a_name_that_does_not_resolve(either):
    # An empty label is refused before any name server is asked.
    assert failure(either.host(address="pod..invalid"), either.access).code == "ssh-unknown-name"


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
def test_servers_that_misbehave_cost_one_quiet_error(either, caplog, capfd, behaviour, code):
    caplog.set_level(logging.DEBUG)
    either.configure_client("ConnectTimeout 1\nServerAliveInterval 1\nServerAliveCountMax 1")
    with serving(behaviour) as host:
        assert failure(host, either.access).code == code
    assert (caplog.text, capfd.readouterr().err) == ("", "")


def test_a_server_that_ignores_flow_control_is_held_up(sshd):
    sent = []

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
            shell.recv(1)
            shell.out_window_size = 1 << 40
            with suppress(OSError, EOFError):
                for _ in range(4096):
                    shell.sendall(bytes(1 << 15))
                    sent.append(1 << 15)

    sshd.configure_client("StrictHostKeyChecking no")
    with serving(flood) as host, closing(open_channel(host, sshd.access)) as channel:
        channel.send(b"\n")
        wait_until(lambda: sum(sent) > 2 << 20)
        time.sleep(1)
        # Most of this is in the two sockets' buffers.
        assert sum(sent) < 20 << 20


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


def test_nothing_is_left_open(either):
    def connections():
        return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == either.port]

    before = set(threading.enumerate())
    assert all_log_in(either.hosts(4), either.access)
    assert failure(either.host(user="nobody-at-all"), either.access).code == "ssh-login-refused"
    wait_until(lambda: set(threading.enumerate()) <= before and not connections())


@pytest.mark.parametrize("setting", ["", "StrictHostKeyChecking no"])
def test_a_jump_hosts_new_key_can_be_accepted_but_a_changed_one_never(sshd, gateway, setting):
    sshd.known_hosts.write_text("")
    sshd.configure_client(setting)
    host = sshd.host(jump=jump_to(gateway))
    assert logs_in(host, replace(sshd.access, accept_new=not setting))
    make_key(gateway.host_keys[0])
    gateway.restart()
    assert failure(host, replace(sshd.access, accept_new=True)).code == "ssh-host-key-changed"
    assert gateway.logins() == 0


def test_a_crowded_jump_host_is_tried_again(sshd, gateway):
    gateway.config = "MaxStartups 1"
    with (
        socket.create_connection(("127.0.0.1", gateway.restart().port)) as crowd,
        ThreadPoolExecutor() as pool,
    ):
        crowd.recv(1)
        login = pool.submit(logs_in, sshd.host(jump=jump_to(gateway)), sshd.access)
        wait_until(lambda: "drop connection" in gateway.log.read_text())
        crowd.close()
        assert login.result()


def test_a_proxy_with_a_key_of_its_own_from_the_inventory(sshd, gateway):
    gateway.authorized_keys.write_text(public_key(gateway.client_key))
    proxy = f"ssh -F {sshd.ssh_config} -i {gateway.client_key} -W %h:%p -q -p {gateway.port} 127.0.0.1"
    assert logs_in(sshd.host(options=("-o", f"ProxyCommand={proxy}")), sshd.access)
    assert gateway.logins() == 1


def test_a_jump_host_among_the_options(sshd, gateway):
    assert logs_in(sshd.host(options=("-q", "-J", jump_to(gateway))), sshd.access)
    assert gateway.logins() == 1
