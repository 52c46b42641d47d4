from dataclasses import replace

import numpy as np
import pytest

from fleet.analysis.verdicts.decision import decide, judge
from fleet.analysis.verdicts.identification import find, identify, verify
from fleet.analysis.verdicts.shipped import SHIPPED
from fleet.analysis.verdicts.templates import templates
from tests.rig.templates import H200, enrolled, synthetic


def test_a_verdict_gives_its_score_threshold_and_evidence(h200s):
    verdict = decide(h200s[0].only([0, 1, 2]), h200s[0].only([3]), SHIPPED)
    assert (verdict.verdict, verdict.calibrated, verdict.notes) == ("same", True, ())
    assert 0 < verdict.score < verdict.threshold < verdict.different_above
    assert verdict.evidence.dies == len(h200s)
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


def test_identify_names_a_known_die_and_none_for_a_stranger(h200s):
    gallery = [enrolled(each.only([0, 1, 2])) for each in h200s[1:]]
    stranger, known = identify(
        [replace(each.only([3]), gpu_uuid="GPU-new") for each in h200s[:2]], gallery, SHIPPED
    )
    assert stranger.verdict == "different"
    assert (known.verdict, known.die_id, known.comparisons) == ("same", gallery[0].die_id, len(gallery))


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_search_finds_what_comparing_every_pair_finds(seed):
    gallery = [enrolled(synthetic(100 * seed + die)) for die in range(40)]
    seen = [synthetic(100 * seed + die, take=1) for die in range(30, 50)]
    for gpu, check in zip(seen, identify(seen, gallery, SHIPPED), strict=True):
        score, die_id = min((decide(die.template, gpu, SHIPPED).score, die.die_id) for die in gallery)
        assert (check.score, check.die_id) == (pytest.approx(score), die_id)


def test_a_match_among_too_many_dies_is_only_a_suspicion_but_a_claim_can_still_be_verified():
    gallery = [enrolled(synthetic(die)) for die in range(1000)]
    found, claimed = identify(
        [synthetic(17, uuid="GPU-new", take=1), synthetic(18, take=1)], gallery, SHIPPED
    )
    assert (claimed.verdict, claimed.comparisons) == ("same", 1)
    assert (found.verdict, found.die_id) == ("inconclusive", "id-GPU-17")
    assert found.expected_false_links > 1
    assert verify([synthetic(17, take=1)], gallery, SHIPPED)[0].verdict == "same"


def test_verify_names_the_die_that_took_anothers_uuid():
    gallery = [enrolled(synthetic(die)) for die in (14, 15)]
    (check,) = verify([synthetic(15, uuid="GPU-14", take=1)], gallery, SHIPPED)
    assert (check.verdict, check.label) == ("different", "label-GPU-14")
    assert "label-GPU-15" in check.notes[-1]


def test_one_die_is_found_among_a_hosts_gpus():
    seen = [synthetic(die, take=1) for die in range(8, 16)]
    assert find(seen, [enrolled(synthetic(14))], SHIPPED).gpu_uuid == "GPU-14"
    assert find(seen, [enrolled(synthetic(24))], SHIPPED).verdict == "different"


@pytest.mark.parametrize("first", ["GPU-14", "GPU-also-new"])
def test_verify_does_not_pass_one_die_as_two_gpus(first):
    gallery = [enrolled(synthetic(die)) for die in (14, 15)]
    seen = [synthetic(14, uuid=uuid, take=1) for uuid in ("GPU-new", first)]
    checks = {check.verdict: check for check in verify(seen, gallery, SHIPPED)}
    assert checks["inconclusive"].gpu_uuid != "GPU-14"
    assert checks["same"].gpu_uuid in checks["inconclusive"].notes[-1]


def test_a_match_with_its_own_enrolment_says_so():
    (own,), (later,) = (verify([synthetic(1, take=n)], [enrolled(synthetic(1))], SHIPPED) for n in (0, 1))
    assert (own.notes, later.notes) == (("It was enrolled from these very fingerprints.",), ())
