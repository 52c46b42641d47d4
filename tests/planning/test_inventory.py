import json
import unicodedata
from pathlib import Path

import pytest

from fleet.errors import InputError
from fleet.planning.hosts import select_hosts
from fleet.records import Host, Restart
from tests.rig.command import ROOT

EXAMPLES = {
    "rented.yaml": 2,
    "cluster.yaml": 18,
    "ray.yaml": 2,
    "pods.txt": 6,
    "routes.yaml": 51,
    "sheet.csv": 3,
    "ansible/hosts.ini": 5,
    "ansible/hosts.yml": 5,
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "comments": lambda text: text.replace("\n", "\n# café: it's [here] a=b\n"),
    "trailing-spaces": lambda text: text.replace("\n", "  \n"),
    "quoted-numbers": lambda text: text.replace("22104", '"22104"'),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "no-last-newline": str.rstrip,
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "ansi-comment": lambda text: f"# café\n{text}".encode("cp1252"),
    "fenced": lambda text: f"```yaml\n{text}```\n",
}


def test_every_example_loads():
    folder = ROOT / "inventory"
    files = [path for path in folder.rglob("*.*") if not {"group_vars", "providers"} & {*path.parts}]
    assert {str(path.relative_to(folder)): len(select_hosts([], path, None)) for path in files} == EXAMPLES
    ini, yaml = (select_hosts([], folder / "ansible" / name, None) for name in ("hosts.ini", "hosts.yml"))
    assert ini == yaml
    assert (ini[0].jump, ini[0].reboot) == ("bastion.example.com", Restart(remote="sudo systemctl reboot"))


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize("example", EXAMPLES)
def test_a_file_means_the_same_however_it_was_saved_or_named(load, example, variant):
    text = (ROOT / "inventory" / example).read_text()
    assert load(SAVED_AS[variant](text)) == load(text, Path(example).name)


def test_no_hosts_given_means_this_machine():
    assert select_hosts([], None, None) == (Host("local", via="local"),)


@pytest.mark.parametrize(
    "text", ["", "# none yet\n", "hosts:\n", "defaults: {user: a}\n", "[gpu]\n", "---\n"]
)
def test_an_empty_inventory_never_means_this_machine(refusal, text):
    assert refusal(text).code == "no-hosts"


def test_a_host_overrides_its_groups_which_override_the_defaults(load):
    hosts = load("""
defaults: {user: everyone, port: 1, python: py, groups: [site], reboot: {remote: halt}}
groups:
  first: {user: one, port: 2}
  second: {user: two}
hosts:
  a: {groups: [first, second]}
  b: {groups: "second, first", port: 3, reboot: null}
  c: admin@10.0.0.1:4
""")
    assert hosts["a"] == Host(
        "a",
        user="two",
        port=2,
        python="py",
        groups=("site", "first", "second"),
        reboot=Restart(remote="halt"),
    )
    assert (hosts["b"].user, hosts["b"].port, hosts["b"].reboot) == ("one", 3, None)
    assert (hosts["c"].user, hosts["c"].address, hosts["c"].port) == ("admin", "10.0.0.1", 4)


def test_routes(load):
    hosts = load("""
hosts:
  a: {via: command, command: [lxc, exec, "{host}", --], from: site-b}
  b: {via: kubectl, namespace: ml, container: main}
  "n[1-2],m1": {via: slurm, options: "--gpus=2 --comment='a b'"}
""")
    assert hosts["a"] == Host("a", "command", command=("lxc", "exec", "{host}", "--"), from_node="site-b")
    assert hosts["b"] == Host("b", "kubectl", namespace="ml", container="main")
    assert hosts["m1"] == Host("m1", "slurm", options=("--gpus=2", "--comment=a b"))
    assert list(hosts) == ["a", "b", "n1", "n2", "m1"]


def test_hosts_may_be_a_list(load):
    hosts = load("defaults: {user: ops}\nhosts: [a, root@b]")
    assert {name: host.user for name, host in hosts.items()} == {"a": "ops", "b": "root"}


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("g[08-10]", "g08 g09 g10"),
        ("g[9-10]", "g9 g10"),
        ("g[1,4-5]", "g1 g4 g5"),
        ("g[01:05:2].x", "g01.x g03.x g05.x"),
        ("r[a-b]n[1-2]", "ran1 ran2 rbn1 rbn2"),
    ],
)
def test_ranges(load, pattern, names):
    assert list(load(f'hosts: {{"{pattern}": }}')) == names.split()


def test_ranges_of_addresses_and_ports_pair_with_names(load):
    hosts = load('hosts: {"p[1-2]": {address: "10.0.0.[7-8]", port: "[2201-2202]"}}')
    assert [(host.address, host.port) for host in hosts.values()] == [("10.0.0.7", 2201), ("10.0.0.8", 2202)]


@pytest.mark.parametrize("name", ["no", "010", "12:30", "null", "1e3", "1.10", "2024-01-01", "0x1F", "café"])
def test_yaml_does_not_reinterpret_a_name(load, name):
    hosts = load(f"hosts:\n  {name}: {{address: 10.0.0.1, port: 022, groups: [no, 010]}}")
    assert (hosts[name].port, hosts[name].groups) == (22, ("no", "010"))


@pytest.mark.parametrize("name", ["<b>x</b>", "[bold]x", "a/../b", "=cmd()", 'it\'s "q"', "\x1b[31m", "-x"])
def test_any_name_is_kept_if_it_has_an_address(load, refusal, name):
    assert list(load(json.dumps({"hosts": {name: {"address": "a"}}}))) == [name]
    assert select_hosts([f"{name}=root@a"], None, name)[0].name == name
    assert refusal(json.dumps({"hosts": {name: None}})).code == "bad-value"


def test_anchors_and_merges(load):
    hosts = load("hosts:\n  a: &pod {user: root, port: 1}\n  b: {port: 2, <<: *pod}")
    assert hosts["b"] == Host("b", user="root", port=2)


@pytest.mark.parametrize(
    ("text", "code", "line", "words"),
    [
        ("hosts:\n  a:\n    adress: x", "unknown-key", 3, "Did you mean 'address'?"),
        ("\nhost:\n  a:", "unknown-key", 2, "Did you mean 'hosts'?"),
        ("defaults:\n  usr: a", "unknown-key", 2, "Did you mean 'user'?"),
        ("hosts:\n  a:\n    reboot:\n      remot: x", "unknown-key", 4, "Did you mean 'remote'?"),
        ("hosts:\n  a: {via: shh}", "bad-value", 2, "Did you mean 'ssh'?"),
        ("hosts:\n  a: {reboot: true}", "bad-value", 2, "`remote` or `local`"),
        ("hosts:\n  a: {reboot: {remote: x, local: y}}", "bad-value", 2, "exactly one"),
        ("hosts:\n  a: {port: 70000}", "bad-value", 2, "1 to 65535"),
        ("hosts:\n  a: {port: 22:30}", "bad-value", 2, "whole number"),
        ("hosts:\n  a: {address: 'b:1', port: 2}", "duplicate", 2, "differs"),
        ("groups:\n  unused: {port: x}", "bad-value", 2, "whole number"),
        ("groups:\n  g: [a, b]", "bad-value", 2, "joins a group"),
        ("hosts:\n  a:\n  a:", "duplicate", 3, "line 2"),
        ("hosts:\n  a:\nhosts:\n  b:", "duplicate", 3, "line 1"),
        ("hosts:\n  g[1-3]:\n  g2:", "duplicate", 3, "'g2'"),
        (f"hosts:\n  é:\n  {unicodedata.normalize('NFD', 'é')}:", "duplicate", 3, "twice"),
        ("hosts:\n  a:\n---\nhosts:\n  b:", "bad-syntax", 4, "second YAML document"),
        ("hosts:\n\ta:", "bad-syntax", 2, "tabs"),
        ("hosts: &a\n  b: *a", "bad-syntax", 2, "no anchor"),
        ("hosts:\n  g[5-1]:", "bad-range", 2, "empty"),
        ("hosts:\n  g[1-3]: {address: 'a[1-2]'}", "bad-range", 2, "2 values for 3"),
        ("hosts:\n  g[1-99999999999999999999999]:", "too-large", 2, "100,000"),
        ("hosts:\n  g[1-999][1-999][1-999]:", "too-large", 2, "100,000"),
        ("defaults: {owned: true}\nhosts: [a]", "bad-value", 1, "every host"),
        ("defaults: {groups: lab}\ngroups: {lab: {owned: yes}}\nhosts: [a]", "bad-value", 2, "every host"),
        ("hosts: {a: {via: command}}", "bad-value", 1, "no `command`"),
        ("hosts: {a: {via: command, command: [x, {host}]}}", "bad-value", 1, "Quote"),
        ("hosts: {a: {namespace: ml}}", "bad-value", 1, "via: kubectl"),
        ("hosts: {a: {via: kubectl, namespace: --all}}", "bad-value", 1, "letters"),
        ("hosts: {-a: {via: docker}}", "bad-value", 1, "host name"),
        ("hosts: {a: {via: ray, from: b}}", "bad-value", 1, "`from`"),
        ("hosts: {a: {owned: maybe}}", "bad-value", 1, "true or false"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(refusal, text, code, line, words):
    error = refusal(text, "fleet.yaml")
    assert error.code == code
    assert f"fleet.yaml, line {line}:" in error.message
    assert words in str(error)


def test_ownership_is_stated_for_a_host_or_a_group(load):
    hosts = load(
        "groups: {lab: {owned: true}}\nhosts: {a: {groups: lab}, b: {owned: yes}, c: {owned: 'false'}, d: }"
    )
    assert [host.owned for host in hosts.values()] == [True, True, False, False]


def test_files_past_the_limits_are_refused(refusal):
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert "alias" in refusal(aliases).message
    assert "levels deep" in refusal("hosts: " + "[" * 100).message
    assert "nest" in refusal("hosts: " + "[" * 100_000).message
    assert "64 MiB" in refusal("#" * (65 << 20)).message


@pytest.mark.parametrize("encoding", ["utf-16-le", "latin-1"])
def test_another_encoding_is_named(refusal, encoding):
    assert "not UTF-8" in refusal("hosts: [café]".encode(encoding)).message


def test_a_name_that_no_file_can_have():
    with pytest.raises(InputError, match="name of a file"):
        select_hosts([], "a\0b", None)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "missing.yaml", tmp_path):
        with pytest.raises(InputError, match=path.name):
            select_hosts([], path, None)
