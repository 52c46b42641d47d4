"""A script reads 0, 1, 3 and 4 as verdicts, so nothing that goes wrong may end with one of them."""

import os
import subprocess
import sys

import pytest

from tests.rig.command import FLEET, fleet
from tests.rig.dies import store, visits

CRASHING = """
import ctypes, sys, threading, typer
import fleet.cli

def compare(*_, **__):
    {}

fleet.compare = compare
sys.argv[1:] = ["compare", "a", "b"]
fleet.cli.main()
"""
PLAN = [*FLEET, "run", "config", "--dry-run"]


def finished(command, **options):
    return subprocess.run(command, **{"stdout": subprocess.PIPE} | options, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("crash", "status", "words"),
    [
        ("1 / 0", 70, "ZeroDivisionError"),
        ("compare()", 70, "RecursionError"),
        ("bytearray(1 << 60)", 70, "[out-of-memory]"),
        ("threading.stack_size(1 << 50); threading.Thread().start()", 70, "[out-of-memory]"),
        ("raise EOFError", 70, "[internal-error]"),
        ("raise typer.Abort", 70, "[internal-error]"),
        ("sys.exit(0)", 70, "[internal-error]"),
        ("sys.exit('a library gave up')", 70, "a library gave up"),
        ("ctypes.CDLL(None).exit(1)", 70, ""),
        ("sys.stderr.close(); 1 / 0", 70, ""),
        ("raise KeyboardInterrupt", 130, ""),
        ("raise typer.Exit(4)", 4, ""),
    ],
)
def test_a_crash_has_a_status_of_its_own(crash, status, words):
    result = finished([sys.executable, "-c", CRASHING.format(crash)])
    assert result.returncode == status
    assert words in result.stderr


def test_a_broken_installation_is_a_crash(tmp_path):
    (tmp_path / "typer.py").write_text("raise ImportError")
    assert finished(FLEET, env={"PYTHONPATH": str(tmp_path)}).returncode == 70


@pytest.mark.parametrize("more", [[], ["--json"], ["--help"], ["g[1-9999]", "--json"]])
def test_output_that_nobody_reads(more):
    reader, writer = os.pipe()
    os.close(reader)
    result = finished([*PLAN, *more], stdout=writer)
    os.close(writer)
    assert result.returncode == 141
    assert "Traceback" not in result.stderr


def test_output_to_a_full_disk():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = finished([*PLAN, "--json"], stdout=full)
    assert result.returncode == 70
    assert "[disk-full]" in result.stderr


@pytest.mark.parametrize("arguments", [[], ["verfy"], ["verify", "--nothing"], ["dies"] * 3])
def test_a_mistyped_command(arguments):
    assert "Usage:" in fleet(*arguments, status=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        '"$@" run config -i /dev/zero',
        'yes gpu | "$@" run config -i -',
        'yes gpu | head -c 60M | "$@" run config -i -',
        '(echo [; yes {}, | head -c 60M) | "$@" run config -i -',
        '"$@" run /dev/zero',
        '"$@" run config --limit @/dev/zero',
    ],
)
def test_endless_input_is_refused_under_a_memory_cap(command):
    result = finished(["sh", "-c", f"ulimit -d 800000; {command} --dry-run", "sh", *FLEET])
    assert result.returncode == 2
    assert "[too-large]" in result.stderr


@pytest.mark.parametrize("value", ["{}", '"ab"'])
def test_an_enrolment_of_small_values_is_refused_before_it_is_parsed(value, tmp_path):
    data = store(tmp_path, visits(range(1)))
    command = f"""(echo [; yes '{value},' | head -c 90M) | "$@" verify --run latest --enrolment /dev/stdin"""
    result = finished(["sh", "-c", f"ulimit -d 800000; {command} --dataset {data}", "sh", *FLEET])
    assert result.returncode == 2
    assert "lists, objects and strings" in result.stderr


def test_an_inventory_may_be_piped_in():
    assert "gpu2" in finished([*PLAN, "-i", "-"], input="gpu[1-2]\n").stdout
    assert "no hosts in standard input" in finished([*PLAN, "-i", "-"], input="").stderr
