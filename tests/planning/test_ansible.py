import pytest

from fleet.records import Host, Restart


def test_connection_variables(load):
    hosts = load("""
; a comment
lone:2200
[gpu]  # the GPUs
a ansible_host=10.0.0.1 ansible_port="2201" ansible_user=me ansible_ssh_private_key_file='/my key' x=1 # note
b ansible_ssh_host=10.0.0.2 ansible_host=ignored ansible_python_interpreter=/opt/python
here ansible_connection=ansible.builtin.local ansible_python_interpreter="/usr/bin/env python3"
[2001:db8::7]:2202
[gpu:vars]
ansible_python_interpreter = auto_silent  # let it search
ansible_password = "{{ not_needed }}"
""")
    assert list(hosts.values()) == [
        Host("lone", port=2200),
        Host("a", address="10.0.0.1", port=2201, user="me", identity_file="/my key", groups=("gpu",)),
        Host("b", address="10.0.0.2", python="/opt/python", groups=("gpu",)),
        Host("here", via="local", python="python3", groups=("gpu",)),
        Host("2001:db8::7", port=2202, groups=("gpu",)),
    ]


def test_each_level_of_precedence_overrides_the_one_before(load, save):
    text = "[parent:children]\nchild\n[child]\n{host}\n"
    host = "a"
    levels = [
        "all",
        "parent",
        "child",
        "group_vars/all.yml",
        "group_vars/parent/main.yaml",
        "group_vars/child",
    ]
    for port, level in enumerate([*levels, "inline", "host_vars/a.json"], 1):
        if level == "inline":
            host = f"a ansible_port={port}"
        elif "/" in level:
            save(level, f'{{"ansible_port": {port}}}')
        else:
            text = f"[{level}:vars]\nansible_port={port}\n{text}"
        assert load(text.format(host=host))["a"].port == port


def test_groups_of_one_depth_apply_by_priority_then_name(load):
    text = "[z]\nh\n[a]\nh\n[z:vars]\nansible_user=z\n[a:vars]\nansible_user=a\n"
    assert load(text)["h"].user == "z"
    assert load(text + "ansible_group_priority=10")["h"].user == "a"


def test_variables_beside_a_file_of_bare_names_are_used(load, save):
    save("group_vars/all", "ansible_user: ops")
    assert load("a\nb\n")["b"].user == "ops"


@pytest.mark.parametrize(
    "arguments",
    [
        "'-o ProxyJump=me@hop:2200'",
        "-o StrictHostKeyChecking=no -J me@hop:2200",
        """'-o ProxyCommand="ssh -W %h:%p -q -p 2200 me@hop"'""",
        '"-o ProxyCommand=\\"ssh me@hop -p 2200 -W [%h]:%p\\""',
    ],
)
def test_jump_hosts(load, arguments):
    assert load(f"[g]\na\n[g:vars]\nansible_ssh_common_args={arguments}")["a"].jump == "me@hop:2200"


def test_a_proxy_with_its_own_key_goes_to_ssh_and_weaker_checks_do_not(load):
    proxy = "ssh -i ~/.ssh/hop.pem -W %h:%p me@hop"
    arguments = f'-o StrictHostKeyChecking=no -A -o ProxyCommand="{proxy}" -o IdentitiesOnly=yes'
    host = load(f"[g]\na\n[g:vars]\nansible_ssh_common_args='{arguments}'")["a"]
    assert (host.jump, host.identity_file) == (None, None)
    assert host.options == (f"-oproxycommand={proxy}", "-oidentitiesonly=yes")


def test_a_file_needs_no_section(load):
    assert load("a ansible_connection=ssh ansible_user=me\nb:2200") == {
        "a": Host("a", user="me"),
        "b": Host("b", port=2200),
    }


def test_container_connections(load):
    hosts = load("""
[k]
p ansible_kubectl_pod=pod-0 ansible_kubectl_container=main ansible_kubectl_context=eu
[k:vars]
ansible_connection=kubernetes.core.kubectl
ansible_kubectl_namespace=ml
[d]
c ansible_connection=community.docker.docker ansible_host=box ansible_docker_extra_args="-H unix:///s"
[all:vars]
ansible_user=me
ansible_port=2200
""")
    assert hosts["p"] == Host(
        "p", "kubectl", "pod-0", groups=("k",), namespace="ml", container="main", options=("--context=eu",)
    )
    assert hosts["c"] == Host("c", "docker", "box", user="me", groups=("d",), options=("-H", "unix:///s"))


def test_one_host_may_be_in_several_groups_and_refine_a_range(load):
    hosts = load("[a]\ng[1:2] ansible_port=1\ng2 ansible_port=2\n[b]\ng2\n")
    assert list(hosts.values()) == [Host("g1", port=1, groups=("a",)), Host("g2", port=2, groups=("a", "b"))]


def test_fleets_own_settings(load):
    hosts = load(
        """[lab]\na fleet_reboot="{remote: sudo reboot}" fleet_work_dir=/w\n[lab:vars]\nfleet_owned=True"""
    )
    assert hosts["a"] == Host(
        "a", groups=("lab",), reboot=Restart(remote="sudo reboot"), work_dir="/w", owned=True
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[g]\na\na", 3, "appears twice"),
        ("[g]\n10.0.0.1:2201\n10.0.0.1:2202", 3, "another ansible_port"),
        ("[g]\na ansible_host=x\n[h]\na ansible_ssh_host=y", 4, "line 2"),
        (
            "g:\n  hosts: {a: {ansible_host: x}}\nh:\n  hosts: {a: {ansible_host: y}}",
            4,
            "another ansible_host",
        ),
        ("[g]\na ansible_host='{{ ip }}'", 2, "ansible_host is a template"),
        ("all:\n  hosts:\n    a:\n      ansible_user: !vault |\n        $ANSIBLE_VAULT;1.1", 4, "encrypted"),
        ("[g]\na ansible_host=-v", 2, "host name"),
        ("[g]\na ansible_connection=winrm", 2, "winrm"),
        ("[g]\na ansible_connection=kubectl ansible_kubectl_token=x", 2, "kubeconfig"),
        ("[g]\na Ansible_Port=2", 2, "Did you mean 'ansible_port'?"),
        ("[g]\na port 22", 2, "key=value"),
        ("[g]\na\n[my group]\nb", 3, "no spaces"),
        ("[g:var]\nx=1", 1, "Did you mean 'vars'?"),
        ("[g]\na\n[gg:vars]\nx=1", 3, "'gg'"),
        ("[g:children]\nmissing", 2, "'missing'"),
        ("[g:children]\nh\n[h:children]\ng", 1, "contain each other"),
        ("[g:children]\ng", 1, "contain each other"),
        ("all:\n  hosts: {a: }\n  var: {}", 3, "Did you mean 'vars'?"),
        ("[g]\na\n[all:vars]\nfleet_owned=true", 4, "every host"),
    ],
)
def test_a_mistake_is_named_with_its_line(refusal, text, line, words):
    error = refusal(text)
    assert f"inventory, line {line}:" in error.message
    assert words in str(error)


def test_a_host_that_fleet_cannot_use_may_be_left_out_or_restated(load):
    text = "[gpu]\na ansible_host='{{ ip }}' fleet_address=10.0.0.1\n[windows]\nb ansible_connection=winrm"
    assert load(text, limit="gpu") == {"a": Host("a", address="10.0.0.1", groups=("gpu",))}


def test_an_encrypted_file_is_skipped_only_under_its_conventional_name(load, refusal, save):
    save("group_vars/all/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162")
    assert list(load("[g]\na")) == ["a"]
    save("host_vars/a.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162")
    assert "a.yml is encrypted" in refusal("[g]\na").message


@pytest.mark.parametrize("text", ["#!/bin/sh\necho {}", "plugin: amazon.aws.aws_ec2"])
def test_a_dynamic_inventory_is_not_run(refusal, text):
    assert "ansible-inventory" in refusal(text).hint
