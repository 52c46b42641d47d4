"""Random inventories and patterns give the hosts that ansible-core gives, or a refusal."""

import json
import random
import subprocess
import sys
from collections import Counter

from fleet.errors import InputError
from fleet.planning.hosts import select_hosts

ASK_ANSIBLE = """
import json, sys
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader

def chosen(inventory, limit):
    inventory.subset(limit)
    try:
        return sorted(host.name for host in inventory.get_hosts())
    except AnsibleError:
        return []

init_plugin_loader()
for path, limits in json.load(sys.stdin):
    inventory = InventoryManager(DataLoader(), [path])
    print(json.dumps([chosen(inventory, limit) for limit in limits]))
"""
HOSTS = ["gpu1", "gpu2", "gpu3", "gpu4", "a1", "a2", "db.example", "lab", "web"]
GROUPS = ["gpu", "rack", "lab"]
STEMS = [*GROUPS, "site", "all", "ungrouped", "gpu*", "*", "a*", "gpu?", "*.example", "r*"]
SUBSCRIPTS = ["[0]", "[1]", "[-1]", "[1:2]", "[1:]", "[0:0]", "[2:9]", "[1-2]", "[12]*", "[!1]"]
EXPRESSIONS = ["~gpu[13]", "~(a|web)", "~.*2$"]


def inventory(rng):
    lines = rng.sample(HOSTS, 2)
    for group in rng.sample(GROUPS, 3):
        lines += [f"[{group}]", *rng.sample(HOSTS, rng.randint(2, 5))]
    return "\n".join([*lines, "[site:children]", *rng.sample(GROUPS, 2)])


def term(rng):
    stem = rng.choice(STEMS)
    return rng.choice([stem, stem + rng.choice(SUBSCRIPTS), rng.choice(HOSTS + EXPRESSIONS)])


def limit(rng):
    terms = [term(rng), *(rng.choice(["", "!", "&"]) + term(rng) for _ in range(rng.randint(0, 2)))]
    return rng.choice([",", ":", ", "]).join(terms)


def test_a_limit_chooses_what_ansible_would(save, tmp_path):
    rng = random.Random(1)
    cases = [(str(save(f"{n}.ini", inventory(rng))), [limit(rng) for _ in range(60)]) for n in range(25)]
    answers = subprocess.run(
        [sys.executable, "-c", ASK_ANSIBLE],
        input=json.dumps(cases),
        env={"HOME": str(tmp_path), "LANG": "C.UTF-8"},
        capture_output=True,
        text=True,
        check=True,
    )
    outcomes, wrong = Counter(), []
    for (path, limits), answer in zip(cases, answers.stdout.splitlines(), strict=True):
        for pattern, expected in zip(limits, json.loads(answer), strict=True):
            try:
                chosen = sorted(host.name for host in select_hosts([], path, pattern))
            except InputError as error:
                outcomes[error.code] += 1
                continue
            outcomes["same"] += chosen == expected
            # Where Ansible finds nothing, `gpu[4]` may still name gpu4.
            if expected and chosen != expected:
                wrong.append((path, pattern, expected, chosen))
    assert wrong == []
    assert outcomes["same"] > outcomes["ambiguous"] > 0, outcomes
