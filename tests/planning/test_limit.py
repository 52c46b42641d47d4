import pytest

INVENTORY = """
hosts:
  "gpu[01-04]": {groups: [h200]}
  pod-a: {groups: [a40, rented]}
  pod-b: {groups: [h200, rented]}
  "10.0.0.1:2201": {address: 10.0.0.1}
"""


@pytest.mark.parametrize(
    ("limit", "names"),
    [
        ("pod-b, gpu01", "gpu01 pod-b"),
        ("pod-*", "pod-a pod-b"),
        ("rent*", "pod-a pod-b"),
        ("gpu[01,03-09]", "gpu01 gpu03 gpu04"),
        ("gpu[02:03]:a40", "gpu02 gpu03 pod-a"),
        ("h200,!gpu[02-04]", "gpu01 pod-b"),
        ("!gpu*,h200", "pod-b"),
        ("!h200", "pod-a 10.0.0.1:2201"),
        ("pod-a gpu01", "gpu01 pod-a"),
        ("a*", "pod-a"),
        ("~gpu0[12]$,ungrouped", "gpu01 gpu02 10.0.0.1:2201"),
        ("h200:&rented", "pod-b"),
        ("10.0.0.1:2201,a40", "pod-a 10.0.0.1:2201"),
        ("10.0.0.1:*", "10.0.0.1:2201"),
        ("10.0.0.1:[2201-2209]", "10.0.0.1:2201"),
        ("all,!10.0.0.1:2201,!h200", "pod-a"),
    ],
)
def test_limit(load, limit, names):
    assert list(load(INVENTORY, limit=limit)) == names.split()


@pytest.mark.parametrize("limit", ["", " , ", "!all", "a40,&h200", "gpu01,nothing", "x*"])
def test_a_limit_that_selects_nothing_is_an_error(refusal, limit):
    assert refusal(INVENTORY, limit=limit).code == "no-hosts"


def test_a_limit_may_stand_in_a_file(load, save):
    path = save("retry", "pod-a\r\n# spared\ngpu0[1-2]\n!gpu02\n")
    assert list(load(INVENTORY, limit=f"@{path}")) == ["gpu01", "pod-a"]


def test_a_subscript_that_is_also_a_range_shows_both_readings(load, refusal):
    text = "[gpu]\ngpu[1:4]\n[rack]\nrack[01:03]"
    error = refusal(text, limit="all:!gpu[1:2]")
    assert "To Ansible it is !gpu2,!gpu3; as a pattern of names it is !gpu1,!gpu2." in error.message
    assert list(load(text, limit="gpu[0],gpu[-1],rack[01-02]")) == ["gpu1", "gpu4", "rack01", "rack02"]


def test_a_mistyped_exclusion_is_an_error(refusal):
    assert "Did you mean 'rented'?" in refusal(INVENTORY, limit="!rentd").hint
