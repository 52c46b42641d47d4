from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn.metrics import roc_curve

import fleet
from fleet.analysis.verdicts import trials
from fleet.analysis.verdicts.calibration import calibration_for
from fleet.analysis.verdicts.error_rates import performance
from fleet.analysis.verdicts.matchers import FUSED, PER_SM
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import templates
from fleet.analysis.verdicts.verification import calibrate, cohorts, matchers_of
from tests.rig import dies
from tests.rig.command import ROOT, fleet_json


def numbers(value):
    if isinstance(value, dict | tuple):
        return [
            number
            for item in (value.values() if isinstance(value, dict) else value)
            for number in numbers(item)
        ]
    return [value]


def cohort(count, **options):
    return trials.cohort_of(templates(dies.frame(dies.visits(range(count), replicates=6, **options))))


def test_the_shipped_thresholds_come_from_their_own_dies_alone_and_their_rates_from_all(h200_rows):
    for _, everyone in cohorts(templates(h200_rows)):
        for matcher in matchers_of(everyone):
            shipped = calibration_for(everyone.enrolled[0], matcher, SHIPPED)
            apart = trials.part_distances(everyone, matcher)
            refitted = trials.fit_on(everyone, apart, everyone.seen_by(shipped))
            assert numbers(asdict(refitted)) == pytest.approx(numbers(asdict(shipped.thresholds)), rel=0.02)
            rates = calibrate(everyone, matcher, shipped).evidence
            assert numbers(asdict(rates)) == pytest.approx(numbers(asdict(shipped.evidence)), abs=0.01)


def test_enrolment_and_test_never_share_a_process(h200s):
    split = trials.cohort_of(h200s)
    for test, die in zip(split.tests, split.owner, strict=True):
        assert test.processes[0] not in split.enrolled[die].processes
    assert sum(test.conditions == ("stressed",) for test in split.tests) == len(h200s)


def test_a_die_has_no_part_in_the_fit_that_scores_it(h200s):
    split = trials.cohort_of(h200s[:8])
    wild = replace(
        split.tests[0], channels={name: 3 * values for name, values in split.tests[0].channels.items()}
    )
    before, after = (
        trials.held_out(each, FUSED, None) for each in (split, replace(split, tests=[wild, *split.tests[1:]]))
    )
    assert np.array_equal(before.scores[0, 1:], after.scores[0, 1:])
    assert not np.array_equal(before.scores[1, 3:], after.scores[1, 3:])


def test_the_equal_error_rate_agrees_with_scikit_learn():
    scored = trials.held_out(cohort(12, noise=2.0), PER_SM, None)
    false_match, true_match, _ = roc_curve(
        scored.cohort.genuine.ravel(), -scored.scores.ravel(), drop_intermediate=False
    )
    eer = performance(scored).eer
    assert eer.value == pytest.approx(np.maximum(false_match, 1 - true_match).min(), abs=0.01)
    assert 0.02 < eer.low < eer.value < eer.high


def test_with_no_error_seen_there_is_still_an_upper_bound():
    evidence = performance(trials.held_out(cohort(10), PER_SM, None)).evidence
    assert (evidence.false_match.value, evidence.false_non_match.value) == (0, 0)
    assert (1 - evidence.false_match.high) ** 45 == pytest.approx(0.05)
    assert (1 - evidence.false_non_match.high) ** 10 == pytest.approx(0.05)


def test_dies_that_cannot_be_told_apart_are_reported_so(tmp_path):
    dies.store(tmp_path, dies.visits(range(12), replicates=8, noise=100))
    (group,) = fleet.report("verification", dataset=tmp_path).to_dict()["groups"]
    assert 0.35 < group["eer"] < 0.65
    assert group["inconclusive_rate"] > 0.9


@pytest.mark.parametrize(("count", "replicates"), [(1, 4), (3, 4), (8, 1)])
def test_too_little_data_gives_a_reason_and_no_figure(tmp_path, count, replicates):
    dies.store(tmp_path, dies.visits(range(count), replicates=replicates))
    (group,) = fleet.report("verification", dataset=tmp_path).to_dict()["groups"]
    assert group["eer"] is None
    assert "at least 4 dies" in group["reason"]


def test_a_die_met_again_is_listed(tmp_path):
    dies.store(tmp_path, [*dies.visits(range(5)), *dies.visit(2, day=3, boot="later")])
    (again,) = fleet.report("verification", dataset=tmp_path).to_dict()["revisits"]
    assert (again["gpu_uuid"], again["new_boot"]) == (dies.uuid(2), True)


def test_the_report_on_the_real_dies_has_every_figure_for_both_protocols(h200s):
    document = fleet_json("report", "verification", "--dataset", ROOT / "datasets/h200")
    keys = ("eer", "false_match_rate", "false_non_match_rate", "inconclusive_rate", "gpu_seconds")
    assert len(document["groups"]) == 2
    for group in document["groups"]:
        assert group["chips"] == len(h200s)
        assert all(isinstance(group[key], float) for key in keys)
    variants = {(each["matcher"], each["dies"]) for each in document["variants"]}
    assert {
        ("fused", "after the freeze"),
        ("numerical", "all"),
        ("published", "after the freeze"),
    } <= variants


def test_a_model_is_calibrated_from_the_users_dies_once_they_have_had_time_to_drift(tmp_path):
    dies.store(tmp_path, dies.visits(range(7)))
    fleet.enroll(run="latest", dataset=tmp_path)
    assert "There are 0" in fleet_json("calibrate", "--dataset", tmp_path, status=1)["models"][0]["reason"]
    dies.store(tmp_path, dies.visits(range(7), day=1))
    assert not fleet.verify(run="latest", dataset=tmp_path).checks[0].calibrated

    fleet_json("calibrate", "--dataset", tmp_path)

    answer = fleet.verify(run="latest", dataset=tmp_path)
    assert answer.verdict == "same"
    assert {check.evidence.dies for check in answer.checks} == {7}
