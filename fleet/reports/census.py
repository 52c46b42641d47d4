"""The census report: how many dies stand behind the GPUs, as each host last showed them."""

from collections import defaultdict
from collections.abc import Sequence

from fleet.analysis.verdicts.calibration import vouches_for
from fleet.analysis.verdicts.census import Census, Gpu, Population, take_census
from fleet.analysis.verdicts.identification import Check
from fleet.analysis.verdicts.matchers import VERDICT_CHANNELS
from fleet.analysis.verdicts.templates import COLUMNS, by_boot, templates
from fleet.reports.document import Block, Finding, Note, Report, Section, Table, number
from fleet.reports.evidence import basis, scored
from fleet.reports.source import Source
from fleet.text import counted, listed

TITLE = "Census"


def build(source: Source) -> Report:
    rows = source.read("fingerprints", COLUMNS, channel=VERDICT_CHANNELS).sort_values("measured_at")
    # Imported files name no host, so there each UUID stands alone.
    latest = rows.groupby(rows["host"].fillna(rows["gpu_uuid"]))["run_id"].transform("last")
    _, seen = by_boot(templates(rows[rows["run_id"] == latest]))
    if not seen:
        return Report(
            TITLE, vars(Census()), reason="There are no fingerprints. Take some with `fleet run active`."
        )
    return census_report(take_census(seen, source.enrolled(), source.calibrations))


def census_report(census: Census) -> Report:
    blocks: list[Block] = [Note(text) for each in census.populations for text in _method(each)]
    if census.suspects:
        rows = [
            [_name(link.first), _name(link.second), number(link.score), "matches" if link.matched else "near"]
            for link in census.suspects
        ]
        blocks.insert(0, Table("Suspect pairs, the likeliest first", ["GPU", "Other GPU", "Score", ""], rows))
    return Report(TITLE, vars(census), census_findings(census), [Section("Basis of the census", blocks)])


def census_findings(census: Census) -> list[Finding]:
    dies = counted(census.dies, "die")
    count = dies if census.fewest_dies == census.dies else f"from {census.fewest_dies:,} to {dies}"
    findings = [Finding("info", "census", f"{counted(census.gpus, 'GPU')}, {count}.")]
    for each in census.duplicates:
        text = f"{_names(each.gpus)} measure as one die (score {each.score:.2f})."
        findings.append(Finding("alert", "duplicated", text))
    for gpus in census.shared_uuids:
        places = listed([f"{gpu.host} in {gpu.run_id}" for gpu in gpus])
        findings.append(
            Finding("alert", "shared UUID", f"{gpus[0].gpu_uuid} shows {len(gpus)} dies: {places}.")
        )
    for check in census.watched:
        sure = check.verdict == "same"
        text = f"{_name(check)} {'matches' if sure else 'may be'} the watched die {check.label}"
        text += "." if check.score is None else f" ({scored(check)})."
        notes = list(check.notes)
        if sure and check.evidence and not vouches_for(check.evidence, census.gpus):
            notes.append(
                f"Among {census.gpus:,} GPUs that can be chance: check it by other means before acting."
            )
        findings.append(Finding("alert" if sure else "warning", "watched", " ".join([text, *notes])))
    if census.suspects:
        pairs = counted(census.suspect_pairs, "pair")
        link = census.suspects[0]
        text = (
            f"{pairs} of GPUs may be one die. The likeliest is {_name(link.first)} with {_name(link.second)} "
            f"(score {link.score:.2f}). To settle it, keep one busy and see whether the other is too."
        )
        findings.append(Finding("warning", "suspect", text))
    unjudged = defaultdict(list)
    for left_out in census.unjudged:
        unjudged[left_out.reason].append(_name(left_out.gpu))
    findings += [
        Finding("warning", "not judged", f"{listed(gpus, most=3)}: {reason}")
        for reason, gpus in unjudged.items()
    ]
    return findings


def _method(population: Population) -> list[str]:
    made = f"{population.model}: {counted(population.comparisons, 'comparison')}."
    if population.comparisons and population.expected_false_links is not None:
        expected, most = map(_figure, (population.expected_false_links, population.most_false_links))
        made += f" Expect {expected} false links, and at most {most}."
    if not population.vouched:
        made += " The thresholds were tested on fewer, so a match between two UUIDs is only a suspect."
    return [made, basis(population.threshold, population.different_above, population.evidence)]


def _figure(links: float | None) -> str:
    return f"{links:,.0f}" if links and links >= 10 else number(links)


def _name(gpu: Gpu | Check) -> str:
    return f"{gpu.gpu_uuid} on {gpu.host}" if gpu.host else gpu.gpu_uuid


def _names(gpus: Sequence[Gpu]) -> str:
    return listed(list(dict.fromkeys(map(_name, gpus))), most=8)
