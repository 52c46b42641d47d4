from dataclasses import replace

import numpy as np
import pytest

from fleet.analysis.verdicts.decision import decide
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import preferred, templates
from tests.rig.templates import H200, synthetic


def judge(before, after, calibrations):
    return decide(*(preferred(templates(rows))[0] for rows in (before, after)), calibrations)


def test_a_verdict_gives_its_score_threshold_and_evidence(h200s):
    verdict = decide(h200s[0].only([0, 1, 2]), h200s[0].only([3]), SHIPPED)
    assert (verdict.verdict, verdict.calibrated, verdict.notes) == ("same", True, ())
    assert 0 < verdict.score < verdict.threshold < verdict.different_above
    assert verdict.evidence.dies >= len(h200s)
    assert verdict.evidence.false_match.high > 0


def test_nothing_but_the_channels_enters_a_score(h200s):
    one, other = h200s[:2]
    claims = ("gpu_uuid", "host", "boot", "run_id", "measured_at")
    disguised = replace(other, **{name: getattr(one, name) for name in claims})
    assert decide(one, disguised, SHIPPED) == decide(one, other, SHIPPED)
    assert decide(one, disguised, SHIPPED).verdict == "different"


def test_the_verdict_passes_through_inconclusive_as_one_die_is_blended_into_another(h200s):
    one, other = (each.only([0]) for each in h200s[:2])

    def blend(share):
        mixed = {
            name: (1 - share) * values + share * other.channels[name] for name, values in one.channels.items()
        }
        return decide(one, replace(one, channels=mixed), SHIPPED).verdict

    verdicts = [blend(share) for share in np.linspace(0, 1, 101)]
    assert list(dict.fromkeys(verdicts)) == ["same", "inconclusive", "different"]


def test_uncalibrated_verdicts_claim_no_rate_and_are_not_wrong_on_the_real_dies(h200s):
    for one in h200s:
        for other in h200s:
            verdict = decide(one.only([0, 1, 2]), other.only([4]), calibrations=())
            assert (verdict.calibrated, verdict.evidence) == (False, None)
            assert verdict.verdict != ("different" if one is other else "same")


def test_a_noisy_gpu_cannot_widen_its_way_to_a_match():
    noisy = synthetic(15, measurements=3)
    noisy.channels["sag"][0] += np.random.default_rng(0).normal(0, 200, 132)
    assert decide(synthetic(14, measurements=3), noisy, ()).verdict == "different"


@pytest.mark.parametrize("flag", ["busy", "throttled", "disturbed", "mig_slice"])
@pytest.mark.parametrize("die", [0, 1])
def test_an_impaired_gpu_gets_no_confident_answer(h200_rows, h200s, flag, die):
    before, after = (h200_rows[h200_rows.gpu_uuid == h200s[index].gpu_uuid] for index in (0, die))
    assert judge(before, after, SHIPPED).verdict == ("different" if die else "same")
    for pair in ((before, after.assign(**{flag: True})), (before.assign(**{flag: True}), after)):
        assert judge(*pair, SHIPPED).verdict == "inconclusive"


@pytest.mark.parametrize("spoil", [lambda v: v * np.nan, lambda v: v * 0, lambda v: v[:-1], lambda v: v[:0]])
def test_a_spoiled_measurement_is_set_aside_and_the_rest_are_used(h200_rows, h200s, spoil):
    rows = h200_rows[(h200_rows.run_id == h200s[0].run_id) & (h200_rows.protocol == "tuned-1")].copy()
    hit = (rows.channel == "sag") & (rows.replicate == 1)
    rows["values"] = [
        spoil(values) if bad else values for values, bad in zip(rows["values"], hit, strict=True)
    ]
    assert [(len(each), each.impairment) for each in templates(rows)] == [(5, None)]
    assert judge(rows, rows[rows.replicate == 1], SHIPPED).verdict == "inconclusive"


def test_another_clock_withholds_different():
    assert decide(synthetic(14), synthetic(15, sm_clock_mhz=1410.0), SHIPPED).verdict == "inconclusive"


def test_a_changed_driver_and_compiler_are_named():
    before = synthetic(14, driver="570.1", compiler="nvrtc 12.8")
    verdict = decide(before, synthetic(14, take=1, driver="580.2", compiler="nvrtc 13.0"), SHIPPED)
    assert verdict.verdict == "same"
    assert "570.1 to 580.2" in verdict.notes[0]
    assert "nvrtc 12.8 to nvrtc 13.0" in verdict.notes[1]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"model": "NVIDIA H200 NVL"}, "same"),
        ({"model": "H200"}, "same"),
        ({"protocol": "tuned-0"}, "inconclusive"),
        ({"replayed": True}, "inconclusive"),
    ],
)
def test_only_like_is_compared_with_like(change, expected):
    assert (
        decide(synthetic(14), synthetic(14, take=1, kind=H200._replace(**change)), SHIPPED).verdict
        == expected
    )
