import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.campaign.fanout import workers_for
from fleet.campaign.options import Options
from tests.rig.campaigns import Gate, descendants, is_gone, started, table, write_job, write_probe
from tests.rig.command import FLEET, fleet
from tests.rig.sshd import wait_until

LOOPBACK_ONLY = [
    "unshare",
    "-rn",
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"',
    "-",
]


def flag(process, name):
    return next(word.partition("=")[2] for word in process.cmdline() if word.startswith(f"--{name}="))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_listens_on_loopback_and_contacts_nothing_else(tmp_path, dataset, namespaces):
    trace = tmp_path / "trace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    subprocess.run(
        [*LOOPBACK_ONLY, *strace, *FLEET, "run", "config", "--ray", "--dataset", dataset], check=True
    )

    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    addresses = {re.search(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', line)[1] for line in calls}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [line for line in calls if "htons(53)" in line]
    assert sum(" bind(" in line for line in calls) >= 4
    assert len(table(dataset, "hosts")) == 1


def test_needs_its_token_and_leaves_nothing_after_kill_9(tmp_path, dataset):
    gate = Gate(tmp_path, "local")
    with started("run", write_job(tmp_path, gate.step), "--ray", "--dataset", dataset) as controller:
        gate.visitors(1)
        (raylet,) = descendants(controller.pid, "--raylet_socket_name")
        folder, address = Path(flag(raylet, "temp_dir")).parent, flag(raylet, "gcs-address")
        token = raylet.environ()["RAY_AUTH_TOKEN"]
        family = descendants(controller.pid)

        for mode in ("disabled", "token"):
            stranger = {"RAY_AUTH_MODE": mode, "HOME": str(tmp_path)}
            joining = ("run", "config", "--ray-address", address, "--dataset", dataset)
            assert "[ray-token]" in fleet(*joining, env=stranger, status=2).stderr
        assert not descendants(controller.pid, token)
        assert not any(token.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())
        assert folder.stat().st_mode & 0o077 == 0

        controller.kill()
    wait_until(lambda: all(is_gone(process.pid) for process in family))
    assert not folder.exists()


@pytest.mark.parametrize("visible", [None, "GPU-1,GPU-7"])
def test_agent_gets_the_users_environment_and_nothing_of_rays(tmp_path, dataset, monkeypatch, visible):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    # Neither a user's settings for another cluster nor a long TMPDIR may get in the way.
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    probe = write_probe(tmp_path / "env.py", "return [dict(os.environ)]")
    fleet("run", write_job(tmp_path, {"probe": probe}), "--ray", "--dataset", dataset)

    seen = json.loads(table(dataset, "custom")["data"][0])
    assert seen.get("CUDA_VISIBLE_DEVICES") == visible
    assert {name for name in seen if seen[name] != os.environ.get(name)} <= {"PWD", "SHLVL", "_", "LC_CTYPE"}


def test_a_library_user_can_run_twice_and_keeps_their_process_as_it_was(tmp_path, dataset):
    script = tmp_path / "script" / "twice.py"
    script.parent.mkdir()
    script.write_text(
        "import os, signal, sys, psutil, fleet\n"
        "before = dict(os.environ), signal.getsignal(signal.SIGTERM)\n"
        "for _ in range(2):\n"
        "    assert fleet.run('config', dataset=sys.argv[1], use_ray=True).ok\n"
        "    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before\n"
        "    assert not psutil.Process().children()\n"
        "assert 'ray' not in sys.modules\n"
    )
    # Ray would put the working folder first on its workers' path.
    (tmp_path / "secrets.py").write_text("raise SystemExit('shadowed')")
    finished = subprocess.run([sys.executable, script, dataset], cwd=tmp_path, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")


@pytest.mark.parametrize("server", ["--raylet_socket_name", "--gcs_server_port"])
def test_a_run_whose_ray_dies_ends_plainly(tmp_path, dataset, server):
    gate = Gate(tmp_path, "local")
    with started("run", write_job(tmp_path, gate.step), "--ray", "--dataset", dataset) as controller:
        (agent,) = gate.visitors(1)
        descendants(controller.pid, server)[0].kill()
        _, said = controller.communicate()
    assert controller.returncode == 2
    assert "[ray-lost]" in said
    assert "fleet resume run-" in said
    wait_until(lambda: is_gone(agent))


def test_ctrl_c_while_ray_starts_leaves_nothing_behind(dataset):
    with started("run", "config", "--ray", "--dataset", dataset) as controller:
        wait_until(lambda: descendants(controller.pid, "--gcs_server_port"))
        family = descendants(controller.pid)
        os.killpg(controller.pid, signal.SIGINT)
        _, said = controller.communicate()
    assert controller.returncode == 130, said
    wait_until(lambda: all(is_gone(process.pid) for process in family))


def test_a_local_run_imports_nothing_heavy(dataset):
    imported = fleet("run", "config", "--dataset", dataset, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert re.search(r"\| +pyarrow$", imported, re.MULTILINE)
    assert not re.search(r"\| +(pandas|duckdb|scipy|ray|paramiko|pydantic)$", imported, re.MULTILINE)


@pytest.mark.parametrize(
    ("hosts", "cores", "options", "workers"),
    [
        (16, 16, {}, 0),
        (1024, 2, {}, 0),
        (1024, 16, {}, 4),
        (1024, 16, {"use_ray": False}, 0),
        (1024, 16, {"fanout": 1024}, 0),
        (1, 2, {"use_ray": True}, 1),
        (1, 2, {"ray_address": "auto"}, 1),
    ],
)
def test_ray_is_used_where_it_pays_or_is_asked_for(sshd, monkeypatch, hosts, cores, options, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    assert workers_for(sshd.hosts(hosts), Options(**options), sshd.access) == workers
