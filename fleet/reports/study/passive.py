"""The passive report: what `torch.index_add_` shows of a die, and whether that survives moved allocations."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fleet.analysis.study.passive import Matching, Outcome, match_passive, outcome
from fleet.reports.document import Block, Finding, Note, Report, Section, Table, number, percent, tally
from fleet.reports.groups import family, model_title
from fleet.reports.source import Source
from fleet.reports.study.wording import not_run
from fleet.text import counted

TITLE = "The passive leak"
PLACEMENTS = {"same-process": "same process", "unmoved": "fresh, unmoved", "moved": "fresh, moved"}
METHOD = (
    "Same process: a later signature from the same input and output buffers, after other kernels have run. "
    "Fresh, unmoved: new processes that do exactly the same, as in the published study. Fresh, moved: new "
    "processes that first allocate a random amount. A trait of the die would show in all three."
)
PUBLISHED = (
    "As published, in fresh processes with unmoved allocations, for A40s: 9/9 on the same driver and 78% on "
    "mixed drivers at K = 65536, with about 217 bits and an EER of 11.1%; 67%, 97 bits and 21.0% at "
    "K = 4096; 17% for the dense control and 60% for scatter. For RTX 4090s: 6/6, 239 bits and 0.0%."
)
_SAID: dict[Outcome, tuple[str, str]] = {
    "survives": ("leaks", "Matching survives moved allocations."),
    "weakened": ("leaks", "Moved allocations weaken matching, but it stays above chance."),
    "lost": ("fragile", "Matching does not survive moved allocations."),
    "no-leak": ("no leak", "The output did not identify the die."),
    "too-few": ("too few", "That is too few to tell from luck; take more dies or replicates."),
    "not-tested": ("not tested", "Whether matching survives moved allocations was not tested."),
}


def build(source: Source) -> Report:
    results = match_passive(source.read("passive"))
    if not results:
        return not_run(TITLE, "passive")
    findings, conclusions = [], []
    for _, members in groupby(results, family):
        if signs := [each for each in members if each.channel == "sign"]:
            found = outcome(signs)
            conclusions.append({"model": signs[0].model, "protocol": signs[0].protocol, "outcome": found})
            findings.append(_finding(signs, found))
    models = dict.fromkeys(map(model_title, results))
    sections = [
        Section(model, list(_evidence([each for each in results if model_title(each) == model])))
        for model in models
    ]
    sections.append(Section("Method", [Note(METHOD), Note(PUBLISHED)]))
    return Report(TITLE, {"moved_allocations": conclusions, "groups": results}, findings, sections)


def _finding(results: Sequence[Matching], found: Outcome) -> Finding:
    topic, said = _SAID[found]
    subject = f"{results[0].model}, {results[0].protocol}"
    figures = [
        f"{PLACEMENTS[each.placement]} {tally(each.correct, each.total)}" for each in results if each.total
    ]
    if not figures:
        return Finding("info", topic, f"{subject}: {results[0].reason} {said}")
    dies = counted(max(each.chips for each in results), "die")
    return Finding("info", topic, f"{subject}: {said} Right answers among {dies}: {'; '.join(figures)}.")


def _evidence(results: Sequence[Matching]) -> Iterator[Block]:
    yield Table(
        "Matching",
        ["Workload", "Channel", "Processes", "Dies", "Drivers", "Right", "p", "On the same driver"],
        [
            [
                each.protocol,
                each.channel,
                PLACEMENTS[each.placement],
                each.chips,
                each.drivers,
                tally(each.correct, each.total),
                number(each.p_value, 4),
                tally(each.same_driver_correct, each.same_driver_total),
            ]
            for each in results
        ],
    )
    for text in dict.fromkeys(_notes(results)):
        yield Note(text)
    if signs := [each for each in results if each.channel == "sign"]:
        yield Table(
            "Signatures, with the share of signs that differ",
            ["Workload", "Processes", "Varying bins", "Own die", "Other dies", "Capacity (bits)", "EER"],
            [
                [
                    each.protocol,
                    PLACEMENTS[each.placement],
                    percent(each.nondeterministic_share),
                    percent(each.own_die_differs),
                    percent(each.other_die_differs),
                    number(each.capacity_bits, 0),
                    percent(each.eer),
                ]
                for each in signs
            ],
        )
        yield Note("Capacity says how varied signatures are. It is a die's only where matching works.")


def _notes(results: Sequence[Matching]) -> Iterator[str]:
    for each in results:
        if each.reason:
            yield f"{each.protocol}, {PLACEMENTS[each.placement]}: {each.reason}"
        for why, count in each.left_out.items():
            yield f"{each.protocol}: {counted(count, 'measurement')} left out: {why}."
