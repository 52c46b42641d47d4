import os
import pty
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack

import pytest

import fleet as library
from fleet.records import Host, Restart
from tests.rig.campaigns import failures, is_gone, started, table, write_inventory, write_job
from tests.rig.command import FLEET, fleet, fleet_json
from tests.rig.gpus import fake_gpus, recording, uuid_of
from tests.rig.relay import Relay
from tests.rig.restarts import CONTAINER, Machine, client_config
from tests.rig.sshd import free_port, make_key, public_key, wait_until

# For a restart that is meant to fail. Those that are meant to work get minutes, and return early.
SHORT = {"timeout": "2s"}


class Farm:
    def __init__(self, folder, dataset, stack):
        self.folder, self.dataset, self._stack, self._machines = folder, dataset, stack, []

    def machine(self, name, **options):
        self._machines.append(self._stack.enter_context(Machine(self.folder, name, **options)))
        return self._machines[-1]

    def files(self, hosts, probe="config", **reboot):
        job = write_job(self.folder, probe, {"reboot": {"timeout": "3m", **reboot}}, probe)
        return job, write_inventory(self.folder, *hosts), client_config(self.folder, self._machines)

    def arguments(self, *hosts, **options):
        job, inventory, config = self.files(hosts, **options)
        return ["run", job, "-i", inventory, "--ssh-config", config, "--dataset", self.dataset]

    def run(self, *hosts, on_event=None, **options):
        job, inventory, config = self.files(hosts, **options)
        shared = {"dataset": self.dataset, "yes": True, "on_event": on_event}
        return library.run(job, inventory=inventory, ssh_config=config, **shared)

    def resume(self):
        return library.resume(dataset=self.dataset)

    def reboots(self):
        return table(self.dataset, "reboots").sort_values("measured_at").to_dict("records")

    def steps_measured(self, host):
        rows = table(self.dataset, "hosts")
        return sorted(rows[rows["host"] == host]["step"])


@pytest.fixture
def farm(tmp_path, dataset):
    with ExitStack() as stack:
        yield Farm(tmp_path, dataset, stack)


def test_a_real_container_restart_a_no_op_and_a_lost_host_each_get_their_outcome(farm, namespaces):
    if os.geteuid():
        pytest.skip("sshd runs as PID 1 of a namespace only for root")
    pod, idle, gone = (farm.machine(name, container=True) for name in ("pod", "idle", "gone"))
    idle.on_restart = lambda: None
    gone.on_restart = gone.sshd.stop
    arguments = farm.arguments(pod.host(), idle.host(), gone.host(), batch=3, timeout="15s")
    summary = fleet_json(*arguments, "--yes", status=3)

    assert summary["restarts"] == {
        "container-restarted": ["pod"],
        "never-went-down": ["idle"],
        "never-came-back": ["gone"],
    }
    (row,) = (row for row in farm.reboots() if row["host"] == "pod")
    (kernel_before, init_before), (kernel_after, init_after) = (
        row[key].split("/") for key in ("boot_before", "boot_after")
    )
    assert kernel_before == kernel_after
    assert int(init_before) < int(init_after)
    assert [farm.steps_measured(name) for name in ("pod", "idle", "gone")] == [[0, 2], [0], [0]]
    assert [machine.requests() for machine in (pod, idle, gone)] == [1, 1, 1]


def test_a_die_swapped_during_the_restart_is_reported_although_its_uuid_is_unchanged(farm, tmp_path):
    kept, swapped = farm.machine("kept"), farm.machine("swapped")
    tapes = [recording(tmp_path / "kept.json", [1, 2]), recording(tmp_path / "swapped.json", [3, 4])]

    def swap():
        recording(tmp_path / "swapped.json", [3, 9], uuids=[uuid_of(3), uuid_of(4)])
        swapped.reboot()

    swapped.on_restart = swap
    step = {"probe": "active", "replicates": 3}
    assert farm.run(kept.host(replay=tapes[0]), swapped.host(replay=tapes[1]), probe=step, batch=2).ok

    rows = table(farm.dataset, "fingerprints")
    assert set(zip(rows["step"], rows["condition"], strict=True)) == {(0, "baseline"), (2, "restarted")}
    report = fleet_json("report", "temporal", "--dataset", farm.dataset)
    assert {gpu["gpu_uuid"] for gpu in report["gpus"] if gpu["outcome"] == "swapped"} == {uuid_of(4)}


def test_logins_that_still_succeed_are_no_proof(farm):
    slow = farm.machine("slow")

    def linger():
        logins = slow.sshd.logins()
        wait_until(lambda: slow.sshd.logins() >= logins + 3)
        slow.reboot()

    slow.on_restart = linger
    assert farm.run(slow.host()).restarts == {"host-rebooted": ["slow"]}
    (row,) = farm.reboots()
    assert list(table(farm.dataset, "hosts").sort_values("step")["boot"]) == [
        row["boot_before"],
        row["boot_after"],
    ]


def test_waits_for_cuda_when_a_later_step_needs_it(farm, tmp_path):
    box = farm.machine("box", env=fake_gpus(tmp_path / "gpus"))

    def driver_comes_late():
        fake_gpus(tmp_path / "gpus", cuda_init_error=True)
        box.reboot()
        wait_until(lambda: box.sshd.logins() >= 4, timeout=120)
        fake_gpus(tmp_path / "gpus")

    box.on_restart = driver_comes_late
    summary = farm.run(box.host(), probe="active")
    assert (summary.ok, summary.succeeded) == (True, 3)


def test_a_gpu_lost_in_the_restart_is_a_failure(farm, tmp_path):
    box = farm.machine("box")
    tape = recording(tmp_path / "dies.json", [1, 2])
    box.on_restart = lambda: (recording(tape, [1]), box.reboot())
    (failure,) = farm.run(box.host(replay=tape), probe="active").failures
    assert (failure.code, failure.gpus, failure.steps) == ("gpu-vanished", (uuid_of(2),), (2,))


def test_a_local_command_and_a_resolve_hook_whose_address_survives_resume(farm, tmp_path, monkeypatch):
    pod = farm.machine("pod")
    old_port, new_port = pod.sshd.port, free_port()

    def move():
        pod.sshd.stop()
        pod.sshd.port = new_port
        pod.reboot()
        (tmp_path / "pod.address").write_text(f"looking it up\n127.0.0.2:{new_port}\n")

    def interrupt_after_the_restart(event):
        if getattr(event, "step", None) == 2:
            raise KeyboardInterrupt

    pod.on_restart = move
    monkeypatch.chdir(tmp_path)
    hooks = Restart(local='TOKEN=hunter2; echo $TOKEN >> "$FLEET_HOST/requests"', resolve="cat pod.address")
    with pytest.raises(KeyboardInterrupt):
        farm.run(pod.host(restart=hooks), on_event=interrupt_after_the_restart)
    (tmp_path / "pod.address").unlink()

    assert farm.resume().ok
    (row,) = farm.reboots()
    assert (row["address_before"], row["address_after"]) == (f"127.1.0.1:{old_port}", f"127.0.0.2:{new_port}")
    assert row["host_key_before"] == row["host_key_after"]
    assert pod.requests() == 1
    assert "hunter2" not in str([table(farm.dataset, name).to_dict() for name in ("units", "reboots")])


@pytest.mark.parametrize("opted_in", [False, True])
def test_a_changed_host_key_needs_the_opt_in(farm, opted_in):
    pod = farm.machine("pod")
    pod.on_restart = lambda: (pod.sshd.stop(), make_key(pod.sshd.host_keys[0]), pod.reboot())
    summary = farm.run(pod.host(restart=Restart(remote=pod.command, accept_new_key=opted_in)))

    (row,) = farm.reboots()
    assert (public_key(pod.sshd.host_keys[0]) in (farm.folder / "known_hosts").read_text()) == opted_in
    if opted_in:
        assert summary.ok
        assert row["host_key_before"] != row["host_key_after"]
        assert row["host_key_before"][:7] == row["host_key_after"][:7] == "SHA256:"
    else:
        assert failures(summary) == {"pod": "ssh-host-key-changed"}
        assert farm.steps_measured("pod") == [0]


def test_a_proxy_that_keeps_a_dead_connection_open_does_not_hang_the_restart(farm, monkeypatch):
    monkeypatch.setattr("fleet.campaign.restart.machine.SHORTEST_LOOK_SECONDS", 5)
    pod = farm.machine("pod")
    with Relay(pod.sshd.port) as before, Relay(pod.sshd.port) as after:

        def go_silent():
            before.discarding = True
            pod.new_boot()

        pod.on_restart = go_silent
        with pod.sshd.known_hosts.open("a") as file:
            file.write(f"[127.0.0.1]:{before.port} {public_key(pod.sshd.host_keys[0])}\n")
        restart = Restart(remote=f"{pod.command}; sleep 5", resolve=f"echo 127.0.0.1:{after.port}")
        assert farm.run(pod.host(restart=restart, address="127.0.0.1", port=before.port)).ok


def test_a_failing_command_is_shown_but_not_stored(farm):
    pod, events = farm.machine("pod"), []
    restart = Restart(remote="echo token hunter2 expired; exit 7")
    (failure,) = farm.run(pod.host(restart=restart), on_event=events.append, **SHORT).failures
    assert failure.code == "never-went-down"
    assert "status 7" in failure.message
    assert "hunter2" in str(events)
    assert "hunter2" not in str(table(farm.dataset, "units").to_dict())


def test_batches_stop_at_the_threshold_and_resume_goes_on_once_the_host_is_back(farm):
    machines = first, stuck, last = [farm.machine(name) for name in ("first", "stuck", "last")]
    stuck.on_restart = stuck.sshd.stop
    # A boot that changes within the command cannot lose a race with the short deadline.
    renew = "echo again >> $FLEET_SYSTEM_ROOT/proc/sys/kernel/random/boot_id"
    quick = [machine.host(restart=Restart(remote=f"{renew}; {machine.command}")) for machine in (first, last)]
    hosts = [quick[0], stuck.host(), quick[1]]
    first.on_restart = last.on_restart = lambda: None
    halted = {"stuck": "never-came-back", "last": "restarts-halted"}

    assert failures(farm.run(*hosts, batch=1, **SHORT)) == halted
    assert failures(farm.resume()) == halted
    assert [machine.requests() for machine in machines] == [1, 1, 0]

    stuck.reboot()
    assert farm.resume().ok
    assert [machine.requests() for machine in machines] == [1, 1, 1]
    assert [row["outcome"] for row in farm.reboots() if row["host"] == "stuck"] == [
        "never-came-back",
        "host-rebooted",
    ]


def test_a_restart_is_not_sent_again_after_kill_9(farm):
    pod, controller_is_dead = farm.machine("pod"), threading.Event()
    pod.on_restart = lambda: (controller_is_dead.wait(120), pod.reboot())
    with started(*farm.arguments(pod.host()), "--yes") as controller:
        wait_until(pod.requests, timeout=120)
        os.killpg(controller.pid, signal.SIGKILL)

    def let_it_restart_once_resumed(event):
        if getattr(event, "name", None) == "reboot":
            controller_is_dead.set()

    assert library.resume(dataset=farm.dataset, on_event=let_it_restart_once_resumed).ok
    assert (pod.requests(), len(farm.reboots()), farm.steps_measured("pod")) == (1, 1, [0, 2])


def test_a_baseline_is_never_measured_after_the_restart(farm, tmp_path):
    box = farm.machine("box")
    tape = tmp_path / "dies.json"
    recording(tape, [1], replicates=1)
    box.on_restart = lambda: (recording(tape, [1]), box.reboot())
    ran = farm.run(box.host(replay=str(tape)), probe={"probe": "active", "replicates": 2})

    assert farm.resume().failures == ran.failures
    rows = table(farm.dataset, "fingerprints")
    assert set(zip(rows["condition"], rows["replicate"], strict=True)) == {
        ("baseline", 0),
        ("restarted", 0),
        ("restarted", 1),
    }


def test_two_names_for_one_machine_restart_it_once(farm):
    box = farm.machine("box")
    summary = farm.run(box.host(0), box.host(1, name="alias"), batch=2)
    assert (summary.ok, summary.restarts, box.requests()) == (True, {"host-rebooted": ["alias", "box"]}, 1)


def test_a_name_reached_only_on_resume_does_not_restart_its_machine_again(farm):
    box = farm.machine("box")
    known = box.sshd.known_hosts.read_text()
    box.sshd.known_hosts.write_text(known.replace("127.*", "127.1.0.1"))
    assert failures(farm.run(box.host(0), box.host(1, name="alias"))) == {"alias": "ssh-host-key-unknown"}

    (farm.folder / "known_hosts").write_text(known)
    assert failures(farm.resume()) == {"alias": "already-restarted"}
    assert box.requests() == 1
    assert farm.steps_measured("alias") == []


def test_hosts_that_must_not_be_restarted_are_not(farm, tmp_path):
    bare, mine = farm.machine("bare"), farm.machine("mine")
    blind = farm.machine("blind", env=fake_gpus(tmp_path / "blind", []))
    busy = farm.machine("busy", env=fake_gpus(tmp_path / "busy", [{"die": 1}, {"die": 2, "busy": True}]))
    del mine.sshd.env["FLEET_SYSTEM_ROOT"]
    mine.sshd.restart()
    tape = recording(tmp_path / "dies.json")
    here = Host("here", via="local", replay=tape, reboot=Restart(local=mine.command))
    hosts = [bare.host(reboot=None, replay=tape), mine.host(replay=tape), here, blind.host(), busy.host()]
    summary = farm.run(*hosts, probe="active", batch=5)

    assert {failure.code: failure.hosts for failure in summary.failures if failure.steps == (1,)} == {
        "no-reboot-entry": ("bare",),
        "is-controller": ("here", "mine"),
        "no-baseline": ("blind",),
        "host-busy": ("busy",),
    }
    assert [machine.requests() for machine in (bare, mine, blind, busy)] == [0] * 4
    assert set(table(farm.dataset, "fingerprints")["condition"]) == {"baseline"}


def test_work_that_no_earlier_step_saw_withholds_the_restart(farm, tmp_path):
    held = farm.machine("held", env=fake_gpus(tmp_path / "held", [{"die": 1, "busy": "holding"}]))
    assert failures(farm.run(held.host())) == {"held": "host-busy"}
    assert held.requests() == 0
    assert library.resume(dataset=farm.dataset, allow_busy=True).ok


def test_a_driver_that_only_a_restart_mends_is_restarted(farm, tmp_path):
    stale = farm.machine("stale", env=fake_gpus(tmp_path / "gpus", nvml_init_error=18))
    stale.on_restart = lambda: (fake_gpus(tmp_path / "gpus"), stale.reboot())
    summary = farm.run(stale.host(), probe="active")
    assert (failures(summary), summary.restarts) == (
        {"stale": "driver-mismatch"},
        {"host-rebooted": ["stale"]},
    )
    assert set(table(farm.dataset, "fingerprints")["condition"]) == {"restarted"}


@pytest.mark.parametrize(("answer", "status", "requests"), [(None, 2, 0), ("", 2, 0), ("y", 0, 1)])
def test_a_restart_shows_its_plan_and_needs_a_yes(farm, answer, status, requests):
    pod = farm.machine("pod")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    stdin = subprocess.DEVNULL if answer is None else terminal
    ran = subprocess.run(
        [*FLEET, *map(str, farm.arguments(pod.host()))], stdin=stdin, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)

    assert f"RESTARTED by running there: {pod.command}" in ran.stderr
    assert (ran.returncode, pod.requests(), farm.dataset.exists()) == (status, requests, bool(requests))


def test_a_reboot_job_with_no_reboot_entry_is_refused(dataset):
    assert "[no-reboot-entry]" in fleet("run", "reboot", "--yes", "--dataset", dataset, status=2).stderr


def test_the_machine_under_the_controllers_container_is_not_restarted(farm, namespaces):
    if os.geteuid():
        pytest.skip("only root can start the controller in a PID namespace")
    below = farm.machine("below")
    del below.sshd.env["FLEET_SYSTEM_ROOT"]
    below.sshd.restart()
    arguments = map(str, farm.arguments(below.host(), **SHORT))
    ran = subprocess.run([*CONTAINER, *FLEET, *arguments, "--yes"], capture_output=True, text=True)
    assert ("is-controller" in ran.stdout, below.requests()) == (True, 0)


def test_a_command_that_fails_before_it_reaches_the_host_costs_no_restart(farm, tmp_path):
    box = farm.machine("box")
    # The step, the grouping by boot and the last look come first.
    flaky = f'echo >> {tmp_path}/calls; [ $(wc -l < {tmp_path}/calls) = 4 ] && exit 1; exec "$@"'
    words = ("sh", "-c", flaky, "sh", "env", f"FLEET_SYSTEM_ROOT={box.sshd.env['FLEET_SYSTEM_ROOT']}")
    host = Host("box", "command", command=words, reboot=Restart(remote=box.command))
    assert (failures(farm.run(host, timeout="20s")), box.requests()) == ({"box": "command-failed"}, 0)
    assert (farm.resume().restarts, box.requests()) == ({"host-rebooted": ["box"]}, 1)


def test_a_restart_that_is_still_pending_is_not_sent_again_under_another_name(farm):
    box = farm.machine("box")
    known_hosts, known = farm.folder / "known_hosts", box.sshd.known_hosts.read_text()
    box.on_restart = lambda: None
    astray = box.host(0, Restart(remote=box.command, resolve=f"echo 127.0.0.1:{free_port()}"))

    def lose_the_alias(event):
        if getattr(event, "name", None) == "reboot" and not box.requests():
            known_hosts.write_text(known.replace("127.*", "127.1.0.1"))

    ran = farm.run(astray, box.host(1, name="alias"), on_event=lose_the_alias, max_failures=1, **SHORT)
    assert ran.restarts == {"never-came-back": ["box"]}
    known_hosts.write_text(known)
    assert (failures(farm.resume())["alias"], box.requests()) == ("already-restarted", 1)


def test_a_resume_that_begins_while_the_host_is_down_goes_on_once_it_is_back(farm, monkeypatch):
    # With a way to ask the user, logins are tried before the first step.
    monkeypatch.setenv("SSH_ASKPASS", "false")
    box = farm.machine("box")
    box.on_restart = box.sshd.stop
    assert failures(farm.run(box.host(), **SHORT)) == {"box": "never-came-back"}

    def come_back(event):
        if getattr(event, "name", None) == "reboot" and not event.hosts_done:
            box.reboot()

    assert library.resume(dataset=farm.dataset, on_event=come_back).ok
    assert (box.requests(), farm.steps_measured("box")) == (1, [0, 2])


def test_a_local_command_that_hangs_ends_at_its_timeout_even_after_the_run(farm, tmp_path):
    box, noted = farm.machine("box"), tmp_path / "pid"
    restart = Restart(local=f"sleep 60 & echo $! > {noted}; {box.command}; wait")
    fleet(*farm.arguments(box.host(restart=restart), timeout="8s"), "--yes")
    wait_until(lambda: is_gone(int(noted.read_text())), timeout=20)


def test_a_host_that_cannot_prove_a_restart_gets_none(farm):
    blind = farm.machine("blind")
    shutil.rmtree(blind.sshd.env["FLEET_SYSTEM_ROOT"])
    assert (failures(farm.run(blind.host())), blind.requests()) == ({"blind": "boot-unreadable"}, 0)
