import json
import os
from contextlib import ExitStack
from unittest.mock import patch

import pytest

import fleet as library
from fleet.records import RebootStep
from fleet.schedules.consent import within_consent
from fleet.schedules.orders import planned
from fleet.store.dataset import Dataset
from tests.rig.cluster import Cluster
from tests.rig.command import fleet, fleet_json
from tests.rig.sshd import USER, Sshd, address

POD = {"address": "127.0.0.1", "port": 2201, "reboot": {"remote": "restart-pod"}}


@pytest.fixture(autouse=True)
def job(folder):
    (folder / "cycle.yaml").write_text("steps: [config, {reboot: {batch: 9, timeout: 2m}}, config]")
    (folder / "ssh_config").touch()


@pytest.fixture
def inventory(folder):
    return lambda **hosts: (folder / "hosts.json").write_text(json.dumps({"hosts": hosts}))


def agree(**options):
    return library.add_schedule(
        "cycle.yaml", inventory="hosts.json", ssh_config="ssh_config", every="1d", yes=True, **options
    )


def today(schedule):
    return within_consent(library.plan("cycle.yaml", inventory="hosts.json"), schedule)


def test_restarts_need_consent_when_the_schedule_is_added(inventory):
    inventory(pod=POD)
    refused = fleet("schedule", "add", "cycle.yaml", "-i", "hosts.json", "--every", "1d", status=2)
    assert "restart-not-confirmed" in refused.stderr and "restart-pod" in refused.stderr
    assert library.list_schedules() == []


@pytest.mark.parametrize(
    "change",
    [
        {"address": "127.0.0.2"},
        {"port": 2202},
        {"user": "other"},
        {"jump": "other"},
        {"reboot": {"remote": "other"}},
        {"reboot": {"local": "restart-pod"}},
        {"reboot": {"remote": "restart-pod", "resolve": "other"}},
        {"reboot": {"remote": "restart-pod", "accept_new_key": True}},
    ],
    ids=str,
)
def test_a_host_that_changed_or_is_new_is_spared(inventory, change):
    inventory(same=POD, changed=POD)
    agree()
    inventory(same=POD | {"groups": ["g"], "python": "py"}, changed=POD | change, new=POD)
    plan, spared = today(library.list_schedules()[0])
    assert spared == ["changed", "new"]
    assert [host.reboot is not None for host in plan.hosts] == [True, False, False]


def test_an_alias_that_now_leads_elsewhere_is_spared(folder, inventory):
    inventory(pod={"reboot": POD["reboot"]})
    (folder / "ssh_config").write_text("Host pod\n HostName 127.0.0.1\n")
    schedule = agree()
    assert today(schedule)[1] == []
    (folder / "ssh_config").write_text("Host pod\n HostName 127.0.0.2\n")
    assert today(schedule)[1] == ["pod"]


def test_a_ray_node_that_joins_later_is_spared(inventory, tmp_path):
    inventory(trainers={"via": "ray", "reboot": {"local": "true"}})
    with Cluster(tmp_path) as cluster, patch.dict(os.environ, cluster.env):
        cluster.add_node("first")
        schedule = agree(ray_address=cluster.address)
        cluster.add_node("second")
        assert within_consent(planned(schedule.order), schedule)[1] == ["trainers/second"]


def test_a_reboot_step_added_to_the_job_later_restarts_nothing(folder, inventory):
    inventory(pod=POD)
    (folder / "cycle.yaml").write_text("steps: [config]")
    schedule = agree()
    (folder / "cycle.yaml").write_text("steps: [config, reboot]")
    plan, spared = today(schedule)
    assert spared == ["pod"]
    assert not any(isinstance(step, RebootStep) for step in plan.job.steps)


def test_an_interrupted_run_is_not_resumed_into_a_restart_that_was_withdrawn(folder, inventory):
    inventory(pod={"via": "local", "reboot": {"local": "touch restarted"}})
    schedule = agree()

    def interrupt(event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        library.tick(on_event=interrupt)
    inventory(pod={"via": "local"})
    (outcome,) = library.tick()
    assert (outcome.schedule, outcome.failures[0].split()[0]) == (schedule.name, "[not-resumed]")


def test_only_agreed_hosts_restart_and_a_moved_host_is_followed(folder, inventory, days_pass):
    with ExitStack() as stack:
        hosts, configuration = {}, ""
        for name in ("agreed", "added"):
            boot = folder / name / "proc/sys/kernel/random/boot_id"
            boot.parent.mkdir(parents=True)
            boot.write_text(name)
            server = stack.enter_context(Sshd(folder.parent / name, env={"FLEET_SYSTEM_ROOT": folder / name}))
            configuration += (
                f"Match user {USER} host {'127.1.0.1,127.1.0.2' if name == 'agreed' else '127.1.0.3'}\n"
            )
            configuration += server.ssh_config.read_text().partition("Host *\n")[2]
            hosts[name] = {
                "address": address(0 if name == "agreed" else 2),
                "port": server.port,
                "user": USER,
                "reboot": {"local": f"printf x >> {boot.relative_to(folder)}"},
            }
        hosts["agreed"]["reboot"]["resolve"] = f"echo {address(1)}"
        (folder / "ssh_config").write_text(configuration)
        inventory(agreed=hosts["agreed"])
        add = (
            "schedule",
            "add",
            "cycle.yaml",
            "-i",
            "hosts.json",
            "--ssh-config",
            "ssh_config",
            "--every",
            "1d",
        )
        assert fleet_json(*add, "--yes")["restarts"] == ["agreed"]
        fleet("schedule", "tick", cwd="/")
        inventory(**hosts)
        days_pass("cycle")
        (run,) = fleet_json("schedule", "tick", cwd="/", status=3)["runs"]
    assert [failure.split(":")[0] for failure in run["failures"]] == ["[restart-not-agreed] added"]
    assert [(folder / name / "proc/sys/kernel/random/boot_id").read_text() for name in hosts] == [
        "agreedxx",
        "added",
    ]
    dataset = Dataset(folder / "fleet-data")
    assert set(dataset.read("hosts", run_id=run["run_id"])["host"]) == {"agreed", "added"}
    assert address(1) in dataset.read("reboots", run_id=run["run_id"])["address_before"].item()
