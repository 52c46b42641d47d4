"""With no calibration a verdict is right or inconclusive, on every real die that we have."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pyarrow.parquet as pq
import pytest

import fleet
from fleet.analysis.verdicts.decision import decide, too_noisy
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import Kind, Template, templates
from tests.rig.command import ROOT

pytestmark = pytest.mark.slow
SHARED = ROOT.parent / "shared/data"
needs_shared_data = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")


def singles(template):
    return [template.only([row]) for row in range(len(template))]


def joined(fingerprints):
    first = fingerprints[0]
    channels = {
        name: np.concatenate([each.channels[name] for each in fingerprints]) for name in first.kept_channels
    }
    return Template(first.kind, channels, first.gpu_uuid)


def recorded(folder, protocol):
    """Each die's single fingerprints, oldest first."""
    dies = defaultdict(list)
    for template in templates(fleet.open_dataset(folder).arrow("fingerprints")):
        if template.kind.protocol.startswith(protocol) and not template.impairment:
            dies[template.gpu_uuid] += singles(template)
    return dies


def driver_only(model):
    dies = defaultdict(list)
    for row in pq.read_table(SHARED / "dies/driver-only.parquet").to_pylist():
        if model.upper() in row["model"]:
            burst = np.reshape(row["four_schedulers"], (48, 8)).mean(axis=0)[row["gpc"]]
            channels = {"latency": [row["latency"]], "sag": [row["sag"]], "burst": [burst]}
            kind = Kind(row["model"], 132, "tuned-2", False)
            arrays = {name: np.array(values) for name, values in channels.items()}
            dies[row["gpu_uuid"]].append(Template(kind, arrays, row["gpu_uuid"]))
    return dies


def tally(dies, enrol_from, calibrations=()):
    """Verdicts on each fingerprint that an enrolment did not use: of its own die, and of the others."""
    own, swapped = Counter(), Counter()
    for uuid, fingerprints in dies.items():
        if len(fingerprints) <= max(enrol_from):
            continue
        enrolled = joined([fingerprints[row] for row in enrol_from])
        for other, shown in dies.items():
            for row, seen in enumerate(shown):
                if other != uuid or row not in enrol_from:
                    (own if other == uuid else swapped)[decide(enrolled, seen, calibrations).verdict] += 1
    assert (own["different"], swapped["same"]) == (0, 0)
    return own["same"] / own.total(), swapped["different"] / swapped.total()


@pytest.mark.parametrize("calibrations", [(), SHIPPED], ids=["withheld", "shipped"])
@pytest.mark.parametrize(
    "more", [False, pytest.param(True, marks=needs_shared_data)], ids=["ours", "driver-only"]
)
@pytest.mark.parametrize("model", ["h200", "h100"])
def test_nearly_every_revisit_is_same_and_nearly_every_swap_different(model, more, calibrations):
    dies = recorded(ROOT / "datasets" / model, "tuned")
    for uuid, fingerprints in driver_only(model).items() if more else ():
        dies[uuid] += fingerprints
    same, different = tally(dies, (0, 1, 2), calibrations)
    assert same >= 0.95
    assert different >= 0.98
    assert not any(too_noisy(joined(each[:3]), calibrations) for each in dies.values())


@pytest.mark.parametrize("model", ["h200", "h100"])
@pytest.mark.parametrize("protocol", ["tuned", "published"])
@pytest.mark.parametrize("enrol_from", [(0,), (3,), (0, 1), (1, 2, 3)])
def test_no_verdict_is_false_however_a_die_was_enrolled(model, protocol, enrol_from):
    same, different = tally(recorded(ROOT / "datasets" / model, protocol), enrol_from)
    assert protocol == "published" or min(same, different) > 0.9


@needs_shared_data
@pytest.mark.parametrize("model", ["h200", "h100"])
def test_the_burst_needs_no_calibration(model):
    same, different = tally(driver_only(model), (0, 1))
    assert same >= 0.95
    assert different >= 0.98


@needs_shared_data
def test_no_a40_passes_as_another_or_fails_as_itself(tmp_path):
    fleet.import_published([SHARED / "a40/before", SHARED / "a40/after"], dataset=tmp_path)
    dies = recorded(tmp_path, "published")
    assert [len(each) for each in dies.values()] == [4] * 4
    for count in (1, 2, 3):
        for enrol_from in combinations(range(4), count):
            tally(dies, enrol_from)
    assert tally(dies, (0, 1, 2))[0] == 1
    noisy = dies["GPU-a4000001-0000-0000-0000-000000000000"]
    assert "varied too much in p2" in too_noisy(joined(noisy[:2]), ())
