"""Damaged input gives a usable result or an InputError. FUZZ_ROUNDS=100000 makes a long run of it."""

import json
import os
import random
import re
from contextlib import suppress

import pytest

from fleet.errors import InputError
from fleet.planning.durations import parse_duration
from fleet.planning.hosts import select_hosts
from fleet.planning.jobs import load_job
from fleet.planning.probe_files import read_probe
from fleet.transport.bundle import builtin_probes
from tests.planning import test_host_files, test_providers, test_tables
from tests.rig.command import ROOT

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
PIECES = [
    *(char.encode() for char in "[]{}():;-=@'\"#*&!~,|\n\t \\é0\0\x1b\x85²"),
    *(
        b"null",
        b"[]",
        b"{}",
        b"1e999",
        b"\xff",
        b"\\ud800",
        b"\\u0000",
        b"<<: ",
        b"ssh ",
        b"9" * 5000,
        b"[" * 300,
    ),
]
PROBE = "NEEDS = 'nothing'\nOPTIONS = {'a': [1, 2.5], 'b': {'c': 'x'}}\nCHOICES = {'a': [1]}\nTIMEOUT = 5\n"
MEASURE = "def measure(options, gpu):\n    return {}\n"


def without_comments(path):
    return re.sub(r"(?m)^#.*\n", "", path.read_text())


HOST_LISTS = {
    "inventories": [without_comments(path) for path in sorted((ROOT / "inventory").rglob("*.*"))],
    "host-files": [text for text, _ in test_host_files.FILES.values()],
    "tables": list(test_tables.SAVED_AS.values()),
    "providers": [
        json.dumps(each)
        for each in (test_providers.VAST[:3], test_providers.RUNPOD[0], test_providers.pod("a", gpus="xy"))
    ],
}


def damaged(samples):
    rng = random.Random(0)
    samples = [sample if isinstance(sample, bytes) else sample.encode() for sample in samples]
    for _ in range(ROUNDS):
        data = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            start, borrowed = rng.randint(0, len(data)), rng.choice(samples)[rng.randrange(40) :][:20]
            piece = rng.choice([b"", borrowed, rng.choice(PIECES), rng.choice(PIECES)])
            data = data[:start] + piece + data[start + rng.choice([0, 0, 1, 5]) :]
        yield data


def is_safe(host):
    words = [host.user, host.jump, host.namespace, host.container, host.address]
    words.append(host.address or host.name if host.via in ("ssh", "kubectl", "docker", "slurm") else None)
    return all(word[0] != "-" and word.isprintable() and " " not in word for word in filter(None, words))


@pytest.mark.parametrize("kind", HOST_LISTS)
def test_host_lists(load, kind):
    for data in damaged(HOST_LISTS[kind]):
        with suppress(InputError):
            assert all(map(is_safe, load(data).values())), data


def test_arguments():
    for data in damaged(
        ["a[1-2]=me@b:[7-8]", "ssh -p 2 -J x me@b -o 'ProxyCommand=ssh -W %h:%p c'", "a[1,3],b"]
    ):
        with suppress(InputError):
            assert all(map(is_safe, select_hosts([os.fsdecode(data)], None, None))), data


@pytest.mark.filterwarnings("ignore")
def test_limits(load):
    for data in damaged(["all:!g[0]", "g*[1:2],&g", "~(g|h)[12]", "g[1-2] h"]):
        with suppress(InputError):
            assert load("h\n[g]\ng[1:3]", limit=os.fsdecode(data)).keys() <= {"h", "g1", "g2", "g3"}


def test_durations():
    for data in damaged(["1h30m", "2.5 days", "90"]):
        with suppress(InputError):
            assert 0 < parse_duration(os.fsdecode(data)) <= 366 * 86400


def test_jobs(save):
    for data in damaged([without_comments(path) for path in sorted((ROOT / "jobs").glob("*.yaml"))]):
        with suppress(InputError):
            assert load_job(save("job.yaml", data), builtin_probes()).steps


@pytest.mark.filterwarnings("ignore")
def test_probe_files(save):
    for data in damaged([PROBE + MEASURE]):
        with suppress(InputError):
            probe = read_probe(save("probe.py", data))
            json.dumps([probe.options, probe.choices], allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    "value",
    [
        "[" * 9 + "]" * 9,
        "[" * 190 + "]" * 190,
        "[" * 5000,
        "-" * 100_000 + "1",
        "1+" * 100_000 + "1",
        "1e999",
        "{1: 2}",
    ],
    ids=len,
)
def test_a_constant_past_the_limits_is_refused(save, value):
    with pytest.raises(InputError, match=r"probe\.py"):
        read_probe(save("probe.py", f"OPTIONS = {{'a': {value}}}\n{MEASURE}"))
