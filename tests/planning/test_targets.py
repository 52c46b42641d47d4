import json
import shlex
import shutil
import subprocess

import pytest

from fleet.errors import InputError
from fleet.planning.hosts import parse_target, select_hosts
from fleet.records import Host


@pytest.mark.parametrize(
    ("text", "name", "user", "address", "port"),
    [
        ("gpu1", "gpu1", None, "gpu1", None),
        ("root@gpu1:22", "gpu1", "root", "gpu1", 22),
        ("root@10.0.0.1:2222", "10.0.0.1:2222", "root", "10.0.0.1", 2222),
        ("a=root@10.0.0.1:2222\n", "a", "root", "10.0.0.1", 2222),
        ("a = me@corp.com@gpu1", "a", "me@corp.com", "gpu1", None),
        ("2001:db8::7", "2001:db8::7", None, "2001:db8::7", None),
        ("root@[2001:db8::7]:2222", "[2001:db8::7]:2222", "root", "2001:db8::7", 2222),
        ("a=[fe80::1%eth0]", "a", None, "fe80::1%eth0", None),
        ("ssh://root@gpu1:2222", "gpu1:2222", "root", "gpu1", 2222),
        ("$ ssh root@gpu1 -p 2222  # it's new", "gpu1:2222", "root", "gpu1", 2222),
        ("a=ssh -o Port=2222 gpu1", "a", None, "gpu1", 2222),
    ],
)
def test_targets(text, name, user, address, port):
    assert parse_target(text) == Host(name, user=user, address=address, port=port)


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH")
@pytest.mark.parametrize(
    "arguments",
    [
        "root@10.0.0.1 -p 2201 -L 8080:localhost:8080",
        "-p2201 -4tt -l me 10.0.0.1 tmux attach -p 5",
        "-p 1 me@10.0.0.1 -p 2 -l other",
        "-l first second@10.0.0.1",
        "-o 'User me' -oport=7 -o StrictHostKeyChecking=no -o HostName=10.0.0.2 alias",
        "-J ops@hop1:2200,hop2 me@10.0.0.1",
        "ssh://me@10.0.0.1:2201",
    ],
)
def test_an_ssh_line_is_read_as_openssh_reads_it(arguments):
    # -G prints the settings and connects to nothing.
    shown = subprocess.check_output(["ssh", "-G", "-F", "none", *shlex.split(arguments)], text=True)
    expected = dict(line.split(" ", 1) for line in shown.splitlines())
    host = parse_target(f"ssh {arguments}")
    assert (host.address, host.user, host.port or 22, host.jump) == (
        expected["hostname"],
        expected["user"],
        int(expected["port"]),
        expected.get("proxyjump"),
    )


@pytest.mark.parametrize("name", ["", "a="])
def test_an_equals_sign_in_an_option_does_not_end_a_name(name):
    host = parse_target(f'{name}ssh -o "ProxyCommand=ssh -W %h:%p ops@bastion" me@a')
    assert host == Host("a", address="a", user="me", jump="ops@bastion")


def test_a_key_file_is_found_from_any_folder_later(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    assert parse_target('ssh -i "my key#1.pem" a').identity_file == str(tmp_path / "my key#1.pem")
    assert parse_target("ssh a -i ~/.ssh/key").identity_file == "/home/me/.ssh/key"


def test_relative_paths_may_start_from_another_folder(save, tmp_path):
    save("hosts", "ssh -i key a\nb")
    save("chosen", "a")
    (host,) = select_hosts([], "hosts", "@chosen", tmp_path)
    assert host.identity_file == str(tmp_path / "key")


def test_pods_that_share_an_address_get_distinct_names(load):
    text = "ssh root@a -p 1\nssh root@a -p 2\nssh pod1@proxy\nssh pod2@proxy\nn[1-2]=root@b:[7-8]"
    assert list(load(text)) == ["a:1", "a:2", "pod1@proxy", "pod2@proxy", "n1", "n2"]


@pytest.mark.parametrize("text", ["root@a:1\n\nssh -p 1 root@a", "x=a\n\nx=b", "a\n\na:22"])
def test_a_repeated_host_is_an_error_that_names_both_lines(refusal, text):
    error = refusal(text)
    assert error.code == "duplicate"
    assert "line 3" in error.message and "line 1" in error.message


def test_arguments_add_to_an_inventory_and_cannot_replace_its_hosts(save):
    path = save("hosts.txt", "a\n")
    assert [host.name for host in select_hosts(["b[1-2]"], path, None)] == ["a", "b1", "b2"]
    with pytest.raises(InputError, match="appears twice"):
        select_hosts(["a=other"], path, None)


@pytest.mark.parametrize("key", ["address", "user", "jump"])
@pytest.mark.parametrize(
    "word", ["-oProxyCommand=x", "-v", "a b", "a\nb", "a\x1bb", "$(x)", "`x`", "a;b", "a,-v", ""]
)
def test_no_word_can_become_an_ssh_option_or_shell_code(refusal, key, word):
    assert refusal(json.dumps({"hosts": {"a": {key: word}}})).code == "bad-value"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a=",
        "=a",
        "@a",
        "a:",
        "a:0",
        "a:x",
        "a b",
        "a,b",
        "a[1-2]",
        "n=-v",
        "n=me@-v",
        "n=-me@a",
        "10.0.0.0/24",
        "ssh -p",
        "ssh -p 22",
        "ssh -- -v",
        "ssh -J me@-v a",
        "ssh -l -v a",
        "ssh 'a",
        "ssh a \N{EN DASH}p 2222",
        "ssh -F config a",
        "ssh -o 'ProxyCommand=nc %h %p' a",
    ],
)
def test_bad_targets(text):
    with pytest.raises(InputError):
        parse_target(text)


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="password") as caught:
        parse_target("root:hunter2@a")
    assert "hunter2" not in str(caught.value)
