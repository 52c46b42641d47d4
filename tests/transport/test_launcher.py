"""Finding the right Python on a node."""

import os
import shutil
import subprocess
import sys

import pytest

from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.launcher import launch_script
from tests.transport.steps import bare_python, failure, python_used, script, site_packages

# No Python that the tests did not make has this module.
WANTED = "fleet_wanted"
WHO = "import sys; print(sys.executable)"


def equipped_python(folder):
    python = bare_python(folder)
    (site_packages(python) / f"{WANTED}.py").touch()
    return python


def old_python(path):
    pretend = (
        'import sys; sys.version_info = (3, 8, 18); sys.argv[:2] = ["-c"]; code = sys.argv.pop(1); exec(code)'
    )
    return script(path, f"exec {sys.executable} -c '{pretend}' \"$@\"")


@pytest.fixture(params=["dash", "bash", "busybox sh"])
def launch(request, tmp_path):
    program, *arguments = request.param.split()
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")

    def run(path, wants=None, text=WHO, **fields):
        return (
            subprocess.run(
                [shutil.which(program), *arguments, "-s"],
                input=launch_script(Host("pod", **fields), text, wants, "MARK"),
                env={"HOME": str(tmp_path), "PATH": os.pathsep.join(map(str, path)), "SHELL": "/bin/false"},
                cwd=tmp_path,
                capture_output=True,
            )
            .stdout.decode()
            .removeprefix("\nMARK-shell\n")
            .strip()
        )

    return run


def test_old_and_broken_pythons_are_passed_over(launch, tmp_path):
    path = [old_python(tmp_path / "old/python3"), script(tmp_path / "shim/python3", "echo noise; exit 127")]
    good = bare_python(tmp_path / "it's a $venv")
    assert launch([python.parent for python in [*path, good]]) == str(good)


def test_a_python_with_the_module_wins_and_one_without_is_the_fallback(launch, tmp_path):
    plain = bare_python(tmp_path / "plain")
    (tmp_path / f"{WANTED}.py").touch()
    assert launch([plain.parent], WANTED) == str(plain)
    conda = equipped_python(tmp_path / "miniconda3/envs/ml")
    assert launch([plain.parent], WANTED) == str(conda)
    assert launch([plain.parent]) == str(plain)


def test_the_private_environment_comes_first(launch, tmp_path):
    usual = equipped_python(tmp_path / "usual")
    equipped_python(tmp_path / ".local/share/fleet-env")
    equipped_python(tmp_path / "big disk/fleet-env")
    assert launch([usual.parent], WANTED) == f"{tmp_path}/.local/share/fleet-env/bin/python"
    assert (
        launch([usual.parent], WANTED, work_dir="~/big disk/") == f"{tmp_path}/big disk/fleet-env/bin/python"
    )


def test_the_hosts_own_python_is_never_swapped_for_a_search(launch, tmp_path):
    usual, chosen = equipped_python(tmp_path / "usual"), bare_python(tmp_path / "chosen")
    assert launch([usual.parent], WANTED, python="~/chosen/bin/python3") == str(chosen)
    assert launch([chosen.parent], python="python3") == str(chosen)
    assert launch([usual.parent], python="/no; touch ran").startswith(
        "MARK-no-python /no; touch ran (not found)"
    )
    assert "(older than 3.9)" in launch([usual.parent], python=str(old_python(tmp_path / "old")))
    assert not (tmp_path / "ran").exists()


def test_the_usual_case_starts_nothing_but_the_agent_and_skips_site(launch, tmp_path):
    python = bare_python(tmp_path / "venv")
    (site_packages(python) / "count.pth").write_text(
        f"import os; print(os.getpid(), file=open('{tmp_path}/starts', 'a'))"
    )
    pid = launch([python.parent], text="import os; print(os.getpid())")
    assert pid.isdigit() and not (tmp_path / "starts").exists()


def test_conda_is_found_although_path_is_broken(sshd):
    conda = equipped_python(sshd.home / "miniconda3")
    sshd.env["PATH"] = "/nonexistent"
    assert python_used(sshd.restart().host(), sshd.access, WANTED) == str(conda)


@pytest.mark.parametrize(
    ("shell", "file", "text"),
    [
        ("bash", ".bash_profile", "case $- in *i*) printf hi; PATH={}:$PATH;; esac"),
        ("dash", ".profile", "PATH={}:$PATH"),
        ("tcsh", ".login", "setenv PATH {}:$PATH"),
        ("fish", ".config/fish/config.fish", "status is-login; and set -x PATH {} $PATH"),
    ],
)
def test_the_login_shells_path_is_searched(sshd, tmp_path, shell, file, text):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    python = equipped_python(tmp_path / "unusual")
    script(sshd.home / file, text.format(python.parent))
    sshd.env["SHELL"] = shutil.which(shell)
    assert python_used(sshd.restart().host(), sshd.access, WANTED) == str(python)


def test_a_failure_lists_what_was_tried(sshd, tmp_path):
    error = failure(sshd.host(python=str(old_python(tmp_path / "python"))), sshd.access)
    assert (error.code, f"{tmp_path}/python (older than 3.9)" in error.message) == ("no-python", True)


def test_this_machine_uses_the_controllers_python(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{bare_python(tmp_path / 'other').parent}:{os.environ['PATH']}")
    assert python_used(Host("here", via="local"), Access()) == sys.executable
