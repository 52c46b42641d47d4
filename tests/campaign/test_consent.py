"""What the user sees before agreeing to a restart, and how far that agreement reaches."""

from dataclasses import replace

import pytest

import fleet
from fleet.campaign.events import StepProgress
from fleet.campaign.options import Options
from fleet.campaign.restart.consent import restart_terms
from fleet.cli.progress import print_plan
from fleet.records import Host, Plan, Restart
from tests.rig.campaigns import write_inventory, write_job
from tests.rig.restarts import Machine

POD = Host("pod", via="kubectl", namespace="ml", reboot=Restart(remote="kill 1"))


@pytest.mark.parametrize(
    "change",
    [
        {"namespace": "prod"},
        {"container": "sidecar"},
        {"options": ("--context=other",)},
        {"from_node": "site-b"},
        {"address": "another"},
        {"via": "docker"},
        {"via": "command", "command": ("env",)},
        {"reboot": Restart(remote="kill 1", resolve="echo elsewhere")},
    ],
)
def test_consent_covers_the_whole_route(change):
    terms = restart_terms(POD, Options())
    assert restart_terms(replace(POD, groups=("new",)), Options()) == terms
    assert restart_terms(replace(POD, **change), Options()) != terms


def test_the_plan_says_which_way_each_host_goes(tmp_path, capsys):
    config = tmp_path / "ssh_config"
    config.write_text("Host behind\n  ProxyJump bastion\n")
    hosts = (Host("plain", user="me"), Host("behind"), Host("far", from_node="site-b"), POD)
    print_plan(Plan(fleet.plan("reboot").job, hosts), ssh_config=config)
    lines = dict(line.strip().partition(": ")[::2] for line in capsys.readouterr().out.splitlines())

    assert lines["plain"].startswith("by paramiko: me@plain")
    assert lines["behind"].startswith("by the system's ssh (")
    assert "bastion" in lines["behind"]
    assert "on Ray node site-b" in lines["far"]
    assert all(word in lines["pod"] for word in ("kubectl", "ml", "RESTARTED by running there: kill 1"))


def test_resume_restarts_nothing_by_a_route_that_has_changed(tmp_path, dataset):
    def interrupt(event):
        if isinstance(event, StepProgress):
            raise KeyboardInterrupt

    with Machine(tmp_path, "box") as box:
        box.sshd.configure_client("Host box\n  HostName 127.1.0.1")
        job = write_job(tmp_path, "config", {"reboot": {"timeout": "2m"}})
        where = {"inventory": write_inventory(tmp_path, box.host(address=None)), "dataset": dataset}
        with pytest.raises(KeyboardInterrupt):
            fleet.run(job, **where, ssh_config=box.sshd.ssh_config, yes=True, on_event=interrupt)

        box.sshd.configure_client("Host box\n  HostName 127.1.0.2")
        with pytest.raises(fleet.InputError, match="route to box has changed"):
            fleet.resume(dataset=dataset)
        assert box.requests() == 0
        assert fleet.resume(dataset=dataset, yes=True).ok
        assert box.requests() == 1
