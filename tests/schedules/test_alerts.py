"""What a schedule tells its hook and Prometheus, through the real agent on fake GPUs."""

import json
import shutil
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import pytest

import fleet
from fleet.campaign.events import RunStarted
from tests.rig.command import ROOT
from tests.rig.gpus import uuid_of
from tests.rig.histories import EVENTS, World
from tests.rig.racks import live_inventory

pytestmark = pytest.mark.slow


@pytest.fixture
def night(folder, days_pass, alerts):
    """Runs the schedule on these hosts. Gives its outcome, and what the hook heard."""

    def night(hosts, hook="cat >> alerts"):
        inventory, heard = live_inventory(folder, hosts), len(alerts())
        if not fleet.list_schedules():
            options = {"inventory": inventory.name, "hook": hook, "metrics": "fleet.prom"}
            fleet.add_schedule("active", every="1d", name="nightly", **options)
        days_pass("nightly")
        (outcome,) = fleet.tick()
        return outcome, alerts()[heard:]

    return night


def kinds(heard):
    return [(each["kind"], each["label"]) for alert in heard for each in alert["incidents"]]


def test_the_hook_hears_what_verify_would_say(folder, night):
    fleet.enroll(inventory=live_inventory(folder, {"pod": [{"die": 1}, {"die": 2}]}), label="card")
    outcome, heard = night({"pod": [{"die": 1}, {"die": 2, "uuid": uuid_of(9)}]})
    assert (outcome.status, [each.kind for each in outcome.incidents], heard) == ("ok", ["renamed"], [])

    outcome, heard = night({"pod": [{"die": 1}]})
    assert (outcome.exit_status, kinds(heard)) == (4, [("missing", "card-2")])

    outcome, heard = night({"pod": [{"die": 1}, {"die": 2, "throttled": True}]})
    assert (heard[0]["event"], kinds(heard)) == ("failure", [("doubtful", "card-2")])
    assert len(fleet.open_dataset("fleet-data").rows("units", run_id=outcome.run_id, step=1)) == 2 * 2

    fleet.run("active", inventory=live_inventory(folder, {"pod": [{"die": 1}, {"die": 3}]}))
    outcome, heard = night({"pod": [{"die": 1}, {"die": 3}]})
    assert (heard[0]["event"], outcome.exit_status, kinds(heard)) == ("mismatch", 1, [("swapped", "card-2")])
    assert heard[0]["incidents"] == fleet.verify(run="latest").to_dict()["incidents"]


def test_a_host_with_no_enrolment_is_held_to_what_it_has_shown(folder, night):
    assert night({"pod": [{"die": 1}, {"die": 2}]})[1] == []
    fleet.run("active", inventory=live_inventory(folder, {"pod": [{"die": 1}, {"die": 3}]}))
    _, heard = night({"pod": [{"die": 1}, {"die": 3}]})
    assert heard[0]["event"] == "mismatch"
    assert uuid_of(2) in heard[0]["mismatches"][0] and uuid_of(1) not in heard[0]["mismatches"][0]
    fleet.enroll(inventory="hosts.json")
    assert night({"pod": [{"die": 1}, {"die": 3}]})[1] == []


def test_a_busy_gpu_pages_only_after_three_runs_in_a_row(night):
    nights = [night({"pod": [{"die": 1, "busy": busy}]}) for busy in (True, False, True, True, True)]
    assert [outcome.exit_status for outcome, _ in nights] == [3, 0, 3, 3, 3]
    assert [kinds(heard) for _, heard in nights] == [[], [], [], [], [("unchecked", None)]]


@pytest.mark.parametrize("seed", range(2))
def test_command_hook_and_report_agree_through_a_history(folder, night, seed):
    world = World(seed)

    def hosts():
        def gpu(card):
            return {
                "die": card.die,
                "uuid": uuid_of(zlib.crc32(card.uuid.encode())),
                "pci_id": f"0:{card.slot}",
            }

        return {host: list(map(gpu, cards)) for host, cards in world.hosts.items()}

    fleet.enroll(inventory=live_inventory(folder, hosts()))
    world.accept(world.view())
    for _ in range(3):
        world.happen(world.random.choice([each for each in EVENTS if each not in ("ban", "new address")]))
        outcome, heard = night(hosts())
        told = [each for alert in heard for each in alert["incidents"]]
        assert (outcome.exit_status == 0) == (not heard) == world.is_right(world.view())
        audited = fleet.report("audit", run="latest").to_dict()["incidents"]
        verified = fleet.verify(run="latest").to_dict()["incidents"]
        for other in (audited, verified):
            assert [e["subject"] for e in other if e["kind"] not in ("renamed", "moved")] == [
                each["subject"] for each in told
            ]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_prometheus_accepts_the_metrics(folder, night):
    name = 'a"b\\c} 1'
    fleet.enroll(inventory=live_inventory(folder, {name: [{"die": 1}, {"die": 2}]}), label="x\ny")
    night({name: [{"die": 1}, {"die": 3}]})
    fleet.verify(run="latest", metrics="verify.prom")
    for file, check in (("fleet.prom", "nightly"), ("verify.prom", "verify")):
        text = (folder / file).read_text()
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
        assert f'fleet_check_status{{check="{check}"}} 1\n' in text
        assert f'fleet_incidents{{check="{check}",kind="swapped"}} 1\n' in text
        assert r'hostname="a\"b\\c} 1"' in text and r'die="x\ny-2"' in text


def test_the_slack_example_posts_hosts_text_as_text(folder, night):
    posts = []

    class Slack(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Slack) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        (folder / "webhook").write_text(f"http://127.0.0.1:{server.server_port}/services/token\n")
        hook = f"no_proxy=127.0.0.1 {sys.executable} {ROOT}/examples/slack_hook.py webhook"
        outcome, _ = night({"<!channel>": [{"die": 1}, {"die": 1, "uuid": uuid_of(2)}]}, hook)
    ((path, message),) = posts
    assert (path, outcome.hook_error) == ("/services/token", None)
    assert "on &lt;!channel&gt;" in message["text"] and "are one die" in message["text"]


def test_a_watched_die_of_another_protocol_is_looked_for(folder, night):
    inventory = live_inventory(folder, {"old": [{"die": 1}]})
    run = fleet.run("active", inventory=inventory, replicates=3, options={"protocol": "published"})
    fleet.enroll(run=run.run_id, label="banned", watch=True)
    fleet.retire("banned")
    hosts = {"new": [{"die": 1, "uuid": uuid_of(9)}]}
    assert kinds(night(hosts)[1]) == [("watched", "banned")]
    assert [each.kind for each in fleet.enroll(inventory=inventory).incidents] == ["watched"]


def test_a_host_that_was_enrolled_under_another_name_is_held_to_its_dies(folder, night):
    both = [{"die": 1}, {"die": 2}]
    fleet.enroll(inventory=live_inventory(folder, {"address": both, "spare": [{"die": 4}]}), label="card")
    assert [night({"pod": both})[1] for _ in range(2)] == [[], []]
    assert kinds(night({"pod": [{"die": 1}]})[1]) == [("missing", "card-2")]
    for other in (3, 4):
        assert kinds(night({"pod": [{"die": 1}, {"die": other}]})[1]) == [("swapped", "card-2")]
    assert night({"pod": [{"die": 1}], "second": [{"die": 2}]})[1] == []


def test_the_hook_hears_of_a_gpu_that_is_lost_in_its_repeats(folder, alerts):
    inventory = live_inventory(folder, {"pod": [{"die": 1, "busy": True}, {"die": 2}]})
    fleet.add_schedule("active", every="1d", inventory=inventory, hook="cat >> alerts")

    starts = count()

    def lose_the_busy_card(event):
        if isinstance(event, RunStarted) and next(starts):
            live_inventory(folder, {"pod": [{"die": 1, "lost": True}, {"die": 2}]})

    fleet.tick(on_event=lose_the_busy_card)
    assert [(each["exit_status"], each["incidents"][0]["kind"]) for each in alerts()] == [(3, "unchecked")]
