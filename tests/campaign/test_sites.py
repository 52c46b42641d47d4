"""`from: NODE`, on a Ray cluster whose second node is the only one that can reach the hosts."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.records import Host
from tests.rig.campaigns import table, write_inventory, write_job
from tests.rig.cluster import Cluster
from tests.rig.command import FLEET
from tests.rig.gpus import recording
from tests.rig.networks import two_sites
from tests.rig.restarts import Machine

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="an sshd in a network namespace needs root")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    with two_sites() as (here, there), Cluster(folder, here.ip, here.enter) as cluster:
        machine = Machine(folder, "far")
        machine.sshd.wrapper = there.enter
        # ssh takes no notice of $HOME, so this is how the node gets keys that the controller lacks.
        own_ssh = folder / "bin/ssh"
        own_ssh.parent.mkdir()
        own_ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {machine.sshd.ssh_config} "$@"\n')
        own_ssh.chmod(0o755)
        path = {"PATH": f"{own_ssh.parent}:{os.environ['PATH']}"}
        cluster.add_node("site-b", path, gpus=0, wrapper=there.enter, ip=there.ip)

        def fleet(*words, status=0):
            command = [*here.enter, *FLEET, *map(str, words), "--ray-address", cluster.address, "--json"]
            ran = subprocess.run(command, env={**os.environ, **cluster.env}, capture_output=True, text=True)
            assert ran.returncode == status, ran.stdout + ran.stderr
            return json.loads(ran.stdout)

        with machine:
            yield SimpleNamespace(machine=machine, fleet=fleet)


def test_one_campaign_covers_both_sites(world, tmp_path, dataset):
    tape = recording(tmp_path / "dies.json", [1, 2])
    far = world.machine.sshd.hosts(4, from_node="site-b", replay=tape)
    hosts = [
        *far,
        Host("by-command", via="command", command=("env",), from_node="site-b", replay=tape),
        Host("here", via="local", replay=tape),
        replace(far[0], name="not-from-here", from_node=None),
        replace(far[0], name="no-such-site", from_node="site-c"),
        Host("no-such-program", via="command", command=("absent",), from_node="site-b"),
    ]
    job = write_job(tmp_path, "config", {"probe": "active", "replicates": 2})
    summary = world.fleet("run", job, "-i", write_inventory(tmp_path, *hosts), "--dataset", dataset, status=3)

    assert {failure["hosts"][0]: failure["code"] for failure in summary["failures"]} == {
        "not-from-here": "ssh-refused",
        "no-such-site": "ray-node-missing",
        "no-such-program": "command-failed",
    }
    assert summary["succeeded"] == 6 * 5
    assert set(table(dataset, "fingerprints")["host"]) == {host.name for host in hosts[:6]}


def test_a_restart_is_followed_from_the_other_site(world, tmp_path, dataset):
    inventory = write_inventory(tmp_path, world.machine.host(from_node="site-b"))
    job = write_job(tmp_path, "config", {"reboot": {"timeout": "2m"}}, "config")
    summary = world.fleet("run", job, "-i", inventory, "--dataset", dataset, "--yes")
    assert (summary["restarts"], world.machine.requests()) == ({"host-rebooted": ["far"]}, 1)
