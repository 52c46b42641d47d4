import json
import os
import subprocess
import sys
import threading

import pytest

import fleet as library
from fleet.campaign.ray.process import PRIVATE
from fleet.records import Host, Restart
from tests.rig.campaigns import (
    Gate,
    failures,
    is_gone,
    started,
    table,
    write_inventory,
    write_job,
    write_probe,
)
from tests.rig.cluster import Cluster
from tests.rig.command import FLEET, fleet, fleet_json
from tests.rig.gpus import fake_gpus, uuid_of
from tests.rig.sshd import free_port, wait_until


@pytest.fixture(scope="module")
def boot_id(tmp_path_factory):
    path = tmp_path_factory.mktemp("root") / "proc/sys/kernel/random/boot_id"
    path.parent.mkdir(parents=True)
    path.write_text("first")
    return path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, boot_id):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder) as nodes:
        nodes.add_node(
            "a", {**fake_gpus(folder / "a", [{"die": 1}]), "FLEET_SYSTEM_ROOT": boot_id.parents[4]}
        )
        # This makes Ray blank CUDA_VISIBLE_DEVICES in a worker that holds no GPU.
        blanking = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1", "CUDA_VISIBLE_DEVICES": uuid_of(3)}
        nodes.add_node("b", {**fake_gpus(folder / "b", [{"die": 2}, {"die": 3}]), **blanking})
        yield nodes


def joining(cluster, dataset):
    return ["--ray-address", cluster.address, "--dataset", dataset]


def test_one_campaign_reaches_gpu_nodes_ssh_hosts_and_the_controller(tmp_path, cluster, sshd, dataset):
    sshd.env.update(fake_gpus(tmp_path / "rented", [{"die": 4}]))
    sshd.restart()
    hosts = [Host("trainers", via="ray"), sshd.host(), Host("here", via="local"), cluster.host("absent")]
    secrets = write_probe(tmp_path / "env.py", "return [[name for name in os.environ if 'RAY_AUTH' in name]]")
    arguments = [write_job(tmp_path, "active", secrets), "-i", write_inventory(tmp_path, *hosts)]
    env = {**cluster.env, **fake_gpus(tmp_path / "here", [{"die": 5}])}
    summary = fleet_json(
        "run", *arguments, "--ssh-config", sshd.ssh_config, *joining(cluster, dataset), env=env, status=3
    )

    assert [(failure["code"], failure["hosts"]) for failure in summary["failures"]] == [
        ("ray-node-missing", ["absent"])
    ]
    rows = table(dataset, "fingerprints")
    dies = {"trainers/a": 1, "trainers/b": 3, "node0": 4, "here": 5}
    assert set(zip(rows["host"], rows["gpu_uuid"], strict=True)) == {
        (host, uuid_of(die)) for host, die in dies.items()
    }
    seen = table(dataset, "custom").set_index("host")["data"].map(json.loads)
    assert seen["trainers/a"] == seen["node0"] == []


def test_kill_9_of_the_controller_stops_the_probe_on_a_node_and_resume_rejoins(tmp_path, cluster, dataset):
    gate = Gate(tmp_path, "local")
    arguments = [write_job(tmp_path, gate.step), "-i", write_inventory(tmp_path, cluster.host("b"))]
    with started("run", *arguments, *joining(cluster, dataset), env=cluster.env):
        (agent,) = gate.visitors(1)
    wait_until(lambda: is_gone(agent))
    gate.open()
    assert fleet_json("resume", "--dataset", dataset, env=cluster.env)["succeeded"] == 1


def test_a_node_is_restarted_and_found_again_under_its_new_id(
    tmp_path, cluster, dataset, boot_id, monkeypatch
):
    # The controller must not look like the head's machine, which would be refused for that reason alone.
    monkeypatch.setenv("FLEET_SYSTEM_ROOT", str(tmp_path))

    request = tmp_path / "request"

    def restart_on_request():
        wait_until(request.exists, timeout=200)
        cluster.stop_node("a")
        boot_id.write_text("second")
        cluster.start_node("a")

    operator = threading.Thread(target=restart_on_request, daemon=True)
    operator.start()
    hosts = [cluster.host(name, reboot=Restart(remote=f"echo {name} >> {request}")) for name in ("a", "head")]
    job = write_job(tmp_path, "config", {"reboot": {"timeout": "3m"}}, "config")
    for name, value in cluster.env.items():
        monkeypatch.setenv(name, value)
    inventory = write_inventory(tmp_path, *hosts)
    summary = library.run(job, inventory=inventory, dataset=dataset, ray_address=cluster.address, yes=True)
    operator.join()

    assert summary.restarts == {"host-rebooted": ["a"]}
    assert failures(summary) == {"head": "is-ray-head"}
    assert request.read_text() == "a\n"
    rows = table(dataset, "hosts").sort_values("step")
    assert list(rows[rows["host"] == "a"]["boot"]) == ["first/", "second/"]


def test_a_program_that_is_connected_to_a_cluster_reaches_its_nodes_and_keeps_its_ray(
    tmp_path, cluster, dataset
):
    script = (
        "import sys, ray, fleet\n"
        "from ray._private import services\n"
        "services.resolve_ip_for_localhost = str\n"
        "ray.init(sys.argv[1])\n"
        "before = dict(vars(services))\n"
        "assert fleet.run('config', inventory=sys.argv[2], dataset=sys.argv[3]).ok\n"
        "assert vars(services) == before and ray.nodes()"
    )
    words = [cluster.address, write_inventory(tmp_path, cluster.host("b")), dataset]
    subprocess.run(
        [sys.executable, "-c", script, *words], env={**os.environ, **PRIVATE, **cluster.env}, check=True
    )


def test_another_version_of_ray_is_named(tmp_path, cluster, dataset):
    (tmp_path / "sitecustomize.py").write_text("import ray; ray.__version__ = '2.0.0'")
    env = {**cluster.env, "PYTHONPATH": str(tmp_path)}
    ran = fleet("run", "config", *joining(cluster, dataset), env=env, status=2)
    assert "[ray-version]: The cluster runs Ray 2." in ran.stderr
    assert "but fleet has Ray 2.0.0" in ran.stderr


def test_a_controller_that_is_no_node_is_told_how_to_join(cluster, dataset, namespaces):
    # With no raylet among its processes, the controller is as good as another machine.
    command = ["unshare", "-rpf", "--mount-proc", *FLEET, "run", "config", *joining(cluster, dataset)]
    ran = subprocess.run(command, env={**os.environ, **cluster.env}, capture_output=True, text=True)
    assert ran.returncode == 2
    assert f"ray start --address={cluster.address}" in ran.stderr
    assert not dataset.exists()


@pytest.mark.parametrize(
    ("address", "code"),
    [("127.0.0.1:{port}", "ray-unreachable"), ("ray://127.0.0.1:{port}", "bad-ray-address")],
)
def test_an_unusable_address_is_named(dataset, address, code):
    arguments = ["--ray-address", address.format(port=free_port()), "--dataset", dataset]
    assert f"[{code}]" in fleet("run", "config", *arguments, status=2).stderr


def test_ray_hosts_without_a_cluster_are_explained(tmp_path, dataset):
    inventory = write_inventory(tmp_path, Host("trainers", via="ray"))
    assert "--ray-address" in fleet("run", "config", "-i", inventory, "--dataset", dataset, status=2).stderr
