"""What a score sees, which standard applies, and the quick search."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fleet.analysis.verdicts.calibration import Thresholds
from fleet.analysis.verdicts.decision import comparable, decide, standard, too_noisy
from fleet.analysis.verdicts.neighbours import alike, nearest
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import Template, is_whole, templates
from tests.rig import dies
from tests.rig.command import ROOT
from tests.rig.templates import GPC_OF_SM, H200, TUNED_2, synthetic

OTHER = H200._replace(model="NVIDIA Other")
OTHER_2 = TUNED_2._replace(model="NVIDIA Other")
# As a format 1 dataset holds it.
STORED = replace(
    SHIPPED[0],
    model=OTHER.model,
    protocol="tuned-1",
    matcher="fused",
    thresholds=Thresholds((0.28, 0.78, 0.075), 2.69, 3.94),
)


def changed(template, **channels):
    return replace(template, channels=template.channels | channels)


def stretched(template, factor, shift=0):
    sag = template.channels["sag"]
    return changed(template, sag=sag.mean() + shift + factor * (sag - sag.mean()))


def test_the_voltage_may_move_a_pattern_and_stretch_it_but_not_without_limit():
    die = synthetic(14, measurements=3, kind=OTHER)
    verdicts = [decide(die, stretched(die, factor, -30), ()).verdict for factor in (0.75, 1.25, 2.5)]
    assert verdicts == ["same", "same", "different"]


def test_noise_in_an_enrolment_never_lets_another_die_pass():
    quiet, twin = synthetic(10, measurements=4, kind=OTHER), synthetic(11, kind=OTHER)
    wobble = np.outer([1, -1, 1, -1], np.random.default_rng(0).normal(0, 8, 8)[GPC_OF_SM])
    noisy = changed(quiet, sag=quiet.channels["sag"] + wobble)
    before, after = (decide(each, twin, ()) for each in (quiet, noisy))
    assert (before.verdict, after.verdict) == ("different", "inconclusive")
    assert after.score == pytest.approx(before.score, rel=0.01)
    assert too_noisy(quiet, ()) is None
    assert "varied too much in sag over 4" in too_noisy(noisy, ())


def test_measuring_further_settles_a_noisy_enrolment():
    die = synthetic(10, measurements=12, kind=OTHER)
    noise = np.random.default_rng(0).normal(0, 1.9, (12, 8))[:, GPC_OF_SM]
    sag = die.channels["sag"] + noise
    few = replace(die, channels={"latency": die.channels["latency"][:3], "sag": sag[:3]})
    assert too_noisy(few, ())
    assert too_noisy(changed(die, sag=sag), ()) is None


def test_twins_whose_clocks_show_no_pattern_are_not_the_same_die():
    one, twin = (stretched(synthetic(die, measurements=3, kind=OTHER), 0.03) for die in (10, 11))
    assert decide(one, twin, ()).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("enrolled", "seen", "calibrations", "matcher", "calibrated"),
    [
        (OTHER_2, OTHER_2, [], "burst", False),
        (OTHER, OTHER_2, [], "sag", False),
        (OTHER_2, OTHER, [], "sag", False),
        (OTHER, OTHER, [STORED], "fused", True),
        (OTHER_2, OTHER_2, [STORED], "fused", True),
        (OTHER_2, OTHER_2, [STORED, replace(SHIPPED[0], model="Other", matcher="burst")], "burst", True),
        (OTHER, OTHER, [replace(STORED, matcher="of a later release")], "sag", False),
        (H200, OTHER_2, SHIPPED, "sag", True),
        (OTHER, H200, SHIPPED, "sag", False),
    ],
)
def test_dies_are_compared_on_shared_channels_by_the_enrolled_ones_standard(
    enrolled, seen, calibrations, matcher, calibrated
):
    die = synthetic(10, measurements=3, kind=enrolled)
    die = Template(die.kind, die.kept_channels, die.gpu_uuid)
    assert is_whole(die.channels, die.kind)
    own, twin = (synthetic(number, take=1, kind=seen) for number in (10, 11))
    assert standard(die, own, calibrations).matcher.name == matcher
    verdicts = [decide(die, each, calibrations) for each in (own, twin)]
    assert [(each.verdict, each.calibrated) for each in verdicts] == [
        ("same", calibrated),
        ("different", calibrated),
    ]


def test_another_compute_capability_is_another_die_and_an_unrecorded_one_is_no_bar():
    hopper, blackwell, unrecorded = (synthetic(14, compute_capability=each) for each in ("9.0", "10.0", None))
    assert (decide(hopper, blackwell, ()).verdict, comparable(hopper, blackwell)) == ("different", False)
    assert decide(unrecorded, blackwell, ()).verdict == "same"


def test_another_model_name_is_different_unless_the_fingerprint_matches():
    die = synthetic(14, measurements=3)
    near = stretched(die, 2)
    assert decide(die, near, SHIPPED).verdict == "inconclusive"
    assert decide(die, replace(near, kind=OTHER), SHIPPED).verdict == "different"
    verdict = decide(die, replace(die, kind=OTHER), SHIPPED)
    assert (verdict.verdict, verdict.notes) == (
        "same",
        ("It was called NVIDIA H200, and is now called NVIDIA Other.",),
    )


def mixed_fleet(seed, count):
    random = np.random.default_rng(seed)
    kinds = [H200, TUNED_2, OTHER, OTHER_2, H200._replace(protocol="tuned-0"), H200._replace(replayed=True)]
    return [
        stretched(
            synthetic(
                random.integers(6),
                take=random.integers(1000),
                measurements=random.integers(1, 4),
                kind=kinds[random.integers(len(kinds))],
                compute_capability=[None, "9.0", "9.0", "10.0"][random.integers(4)],
                impairment="was throttled" if random.random() < 0.1 else None,
            ),
            random.uniform(0.6, 1.5),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("within", [False, True])
def test_the_quick_search_agrees_with_deciding_every_pair(monkeypatch, seed, within):
    monkeypatch.setattr("fleet.analysis.verdicts.neighbours.ROWS_AT_ONCE", 2)
    calibrations = [*SHIPPED, STORED][: None if seed else -1]
    seen = mixed_fleet(seed, 40)
    known = seen if within else mixed_fleet(seed + 100, 30)
    verdicts = [[decide(die, gpu, calibrations) for die in known] for gpu in seen]
    expected = {
        (row, column): (pytest.approx(each.score), each.verdict == "same")
        for row, line in enumerate(verdicts)
        for column, each in enumerate(line[:row] if within else line)
        if each.score is not None and each.verdict != "different"
    }
    batches = alike(seen, None if within else known, calibrations)
    found = [pair for batch in batches for pair in zip(*batch, strict=True)]
    assert {(row, column): (value, matched) for row, column, value, matched in found} == expected
    assert len(found) == len(expected) > 5
    for line, index in zip(verdicts, nearest(seen, known, calibrations), strict=True):
        nearness = [np.inf if each.score is None else each.score / each.threshold for each in line]
        assert (np.inf if index is None else nearness[index]) == pytest.approx(min(nearness), abs=1e-6)


def test_repeats_with_fewer_channels_join_their_sitting():
    full = dies.visit(
        1, replicates=3, protocol="tuned-2", widths=dict.fromkeys(["latency", "sag", "burst", "p2"], 32)
    )
    rows = [row for row in full if row["replicate"] == 0 or row["channel"] != "p2"]
    (template,) = templates(dies.frame(rows))
    assert (len(template), sorted(template.channels)) == (3, ["burst", "latency", "sag"])


@pytest.mark.slow
def test_a_verdict_from_arrow_rows_does_not_import_pandas():
    (path, *_) = sorted((ROOT / "datasets/h100/fingerprints").rglob("*.parquet"))
    program = """
import sys, pyarrow.parquet as pq
from fleet.analysis.verdicts import decision, neighbours, shipped, templates
rows = pq.ParquetFile(sys.argv[1]).read()
die = templates.templates(rows.append_column("model", rows["driver"]))[0]
print(decision.decide(die, die, shipped.SHIPPED).verdict, "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True).split() == [
        "same",
        "False",
    ]
