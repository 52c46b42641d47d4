import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import InputError
from fleet.locations import SHIPPED
from fleet.planning.durations import parse_duration
from fleet.planning.jobs import load_job
from fleet.planning.units import unit_id
from fleet.records import Job, Probe, ProbeStep, RebootStep
from fleet.transport.bundle import builtin_probes

DEFAULTS = {"protocol": "tuned", "launches": 32, "seconds": 1.0, "hot": False, "sizes": [1], "any": None}
GPU = Probe("gpu", "fingerprints", "cupy", DEFAULTS, {"protocol": ["tuned", "published"]}, timeout=30)
LOAD = Probe("load", "fingerprints", "cupy", {"seconds": 60})
FACTS = Probe("facts", "hosts", "nothing", {})


@pytest.fixture
def job(save):
    def job(text, **overrides):
        probes = {probe.name: probe for probe in (GPU, LOAD, FACTS)}
        return load_job(str(save("job.yaml", text)), probes, **overrides)

    return job


def test_steps(job):
    assert job("""\ufeffname: 010\r
steps:
  - facts
  - {probe: gpu, replicates: "3", timeout: 2m, options: {protocol: published, launches: "010"}}
  - {reboot: {batch: 2, timeout: 1h, max_failures: 1}}
  - reboot
  - {probe: gpu}
""") == Job(
        "010",
        (
            ProbeStep(FACTS),
            ProbeStep(GPU, 3, DEFAULTS | {"protocol": "published", "launches": 10}, 120),
            RebootStep(2, 3600, 1),
            RebootStep(),
            ProbeStep(GPU, 1, DEFAULTS, 30),
        ),
    )


@pytest.mark.parametrize("path", sorted((SHIPPED / "jobs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_built_in_job_loads(path):
    assert load_job(path.stem, builtin_probes()).name == path.stem


def test_included_jobs_and_own_probes_are_found_beside_the_file_that_names_them(job, save):
    save("parts/mine.py", "NEEDS = 'nothing'\nOPTIONS = {'n': 1}\ndef measure(options, gpu): return []\n")
    save("parts/inner.yaml", "steps: [{probe: ./mine.py, options: {n: 2}}]")
    first, second = job("steps: [{job: parts/inner.yaml}, facts]").steps
    assert (first.probe.table, first.options, second.probe) == ("custom", {"n": 2}, FACTS)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("launches", "64", 64),
        ("seconds", "1e-1", 0.1),
        ("seconds", "2", 2.0),
        ("hot", "Yes", True),
        ("hot", "false", False),
        ("sizes", "2, 3", [2, 3]),
        ("sizes", "[4]", [4]),
        ("any", "7", 7),
        ("any", "word", "word"),
    ],
)
def test_an_override_takes_the_type_of_the_default(job, key, text, value):
    option = job("steps: [gpu]", options={key: text}).steps[0].options[key]
    assert (option, type(option)) == (value, type(value))


def test_overrides_reach_every_step_that_has_them(job):
    steps = job(
        "steps: [facts, gpu, reboot, load]", replicates=5, options={"load.seconds": "9", "seconds": "2"}
    ).steps
    assert [steps[index].replicates for index in (0, 1, 3)] == [1, 5, 5]
    assert [steps[index].options["seconds"] for index in (1, 3)] == [2, 9]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"options": {"protocl": "tuned"}}, "Did you mean 'protocol'"),
        ({"options": {"protocol": "publish"}}, "Did you mean 'published'"),
        ({"options": {"launches": "1.5"}}, "--option launches: expected a whole number"),
        ({"options": {"seconds": "nan"}}, "expected a number"),
        ({"options": {"sizes": "1,x"}}, "expected a whole number"),
        ({"replicates": 0}, "--replicates"),
    ],
)
def test_bad_overrides(job, overrides, words):
    with pytest.raises(InputError, match=words):
        job("steps: [gpu]", **overrides)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("{probe: gpu, replicas: 2}", "Did you mean 'replicates'"),
        ("{probe: gpus}", "Did you mean 'gpu'"),
        ("{probe: gpu, options: {launch: 1}}", "Did you mean 'launches'"),
        ("{probe: gpu, replicates: -1}", "from 1 to"),
        ("{probe: gpu, timeout: 1:30}", "a duration"),
        ("{probe: gpu, reboot: {}}", "exactly one"),
        ("{replicates: 2}", "exactly one"),
        ("{reboot: {bach: 2}}", "Did you mean 'batch'"),
        ("{reboot: false}", "expected keys and values"),
        ("{reboot: , timeout: 1m}", "inside `reboot`"),
        ("{job: job.yaml}", "includes itself"),
        ("{job: nonesuch}", "neither a built-in job nor a file"),
    ],
)
def test_a_bad_step_is_named_with_its_line(job, step, words):
    with pytest.raises(InputError, match=rf"job.yaml, line 3: .*{words}"):
        job(f"steps:\n  - facts\n  - {step}")


@pytest.mark.parametrize("text", ["", "name: x", "steps: []"])
def test_a_job_needs_steps(job, text):
    with pytest.raises(InputError, match="no steps"):
        job(text)


def test_includes_cannot_multiply_without_bound(job, save):
    save("0.yaml", "steps: [facts]")
    for level in range(10):
        save(f"{level + 1}.yaml", "steps:\n" + f"- job: {level}.yaml\n" * 10)
    with pytest.raises(InputError, match="more than 1,000 steps"):
        job("steps: [{job: 10.yaml}]")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5 Hours", 5400), ("2d 1s", 172801), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-1s", "1h30", "1M", "1y", "1,5h", "inf", "1e9", "99999d"])
def test_bad_durations(text):
    with pytest.raises(InputError):
        parse_duration(text)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.tuples(st.text("1/,"), st.integers(0, 11), st.none() | st.text("1/,"), st.integers(0, 11))))
def test_distinct_units_have_distinct_ids(units):
    assert len({unit_id(*unit) for unit in units}) == len(units)
