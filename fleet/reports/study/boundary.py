"""The boundary report: are ordinary workloads bit-identical across dies, and do clock and power differ?"""

from collections.abc import Iterator, Sequence

from fleet.analysis.matching import SIGNIFICANT
from fleet.analysis.study.boundary import Output, UnderLoad, compare_loads, compare_outputs
from fleet.reports.document import Block, Finding, Note, Report, Section, Table, number, percent, tally
from fleet.reports.source import Source
from fleet.reports.study.wording import not_run
from fleet.text import counted

TITLE = "Where the leak ends"
PUBLISHED_OUTPUTS = (
    "As published, for 3 dies: the transformer's forward and backward passes, dense GEMM and TF32 are "
    "bit-identical across dies, with no element varying (matching: 2/6, which is chance)."
)
PUBLISHED_LOAD = (
    "As published: the clock spans 13.4 MHz across dies against 12.5 within a run, and power 2.3 W against "
    "6.5. Neither is separable, which takes a span of three times the deviation within a run."
)
SAMPLE_ONLY = "Published files hold no digest, so only the mean of their first elements was compared."
_READINGS = {"clock_mhz": ("clock", "MHz"), "power_w": ("power", "W")}
_SAID = {
    "identical": ("identical", "gave the same bits on {dies}"),
    "varies": ("varies", "varied from run to run on one die"),
    "differs-by-software": ("differs", "differed across {dies}, but only between drivers or torch releases"),
    "differs": ("differs", "was steady on each die, but differed across {dies} with the same software"),
    "not-tested": ("not tested", "ran on one die only"),
}


def build(source: Source) -> Report:
    rows = source.read("boundary")
    outputs, loads = compare_outputs(rows), compare_loads(rows, source.allow_config_mismatch)
    if not outputs and not loads:
        return not_run(TITLE, "boundary", loads=[])
    sections = []
    if outputs:
        sections.append(Section("Output bits", list(_outputs(outputs))))
    if loads:
        sections.append(Section("Clock and power under load", list(_loads(loads))))
    findings = [*_output_findings(outputs), *(_load_finding(load) for load in loads if not load.reason)]
    return Report(TITLE, {"groups": outputs, "loads": loads}, findings, sections)


def _output_findings(outputs: Sequence[Output]) -> Iterator[Finding]:
    workloads: dict[tuple[str, str, str], list[str]] = {}
    for each in outputs:
        topic, said = _SAID[each.outcome]
        said = said.format(dies=counted(each.chips, "die"))
        if each.outcome == "varies" and each.p_value is not None:
            verb = "identified" if each.p_value <= SIGNIFICANT else "did not identify"
            said += f", and {verb} the die ({each.correct}/{each.total}, p = {each.p_value:.2f})"
        workloads.setdefault((each.model, topic, said), []).append(each.workload)
    for (model, topic, said), names in workloads.items():
        yield Finding("info", topic, f"{model}: {', '.join(names)} {said}.")


def _load_finding(load: UnderLoad) -> Finding:
    name, unit = _READINGS[load.channel]
    text = (
        f"{load.model}: {name} under load spans {number(load.range_across_dies, 1)} {unit} across "
        f"{counted(len(load.dies), 'die')}, against {number(load.within_run, 1)} within a run."
    )
    if load.configurations_differ:
        text += " Their hosts' configurations differ or are unknown."
    return Finding("info", "separable" if load.separable else "not separable", text)


def _outputs(outputs: Sequence[Output]) -> Iterator[Block]:
    yield Table(
        "",
        [
            "Model",
            "Workload",
            "Dies",
            "Processes",
            "Varying elements",
            "Distinct outputs",
            "Right",
            "Outcome",
        ],
        [
            [
                each.model,
                each.protocol,
                each.chips,
                each.measurements,
                percent(each.nondeterministic_share),
                each.distinct_outputs,
                tally(each.correct, each.total),
                each.outcome,
            ]
            for each in outputs
        ],
    )
    if any(each.evidence == "sample" for each in outputs):
        yield Note(SAMPLE_ONLY)
    yield Note(PUBLISHED_OUTPUTS)


def _loads(loads: Sequence[UnderLoad]) -> Iterator[Block]:
    yield Table(
        "Over the second half of the load",
        ["Model", "Reading", "GPU", "Mean", "Deviation"],
        [
            [load.model, load.channel, die.gpu_uuid, number(die.mean, 1), number(die.deviation, 1)]
            for load in loads
            for die in load.dies
        ],
    )
    yield from map(Note, dict.fromkeys(f"{load.model}: {load.reason}" for load in loads if load.reason))
    yield Note(PUBLISHED_LOAD)
