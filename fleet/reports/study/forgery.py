"""The forgery report: how close a sweep of launch settings comes to another die's fingerprint."""

from collections.abc import Iterator

from fleet.analysis.measurements import group_measurements
from fleet.analysis.study.forgery import Attempt, Forgery, score_forgeries
from fleet.analysis.study.verdict_forgery import score_verdict_forgeries
from fleet.analysis.verdicts.matchers import VERDICT_CHANNELS
from fleet.analysis.verdicts.templates import COLUMNS, templates
from fleet.reports.document import Bars, Block, Finding, Note, Report, Section, Table, number
from fleet.reports.groups import model_title
from fleet.reports.source import Source
from fleet.reports.study import verdict_forgery
from fleet.reports.study.wording import not_run
from fleet.text import counted

TITLE = "Forgery by launch settings"
THREAT_MODEL = (
    "The attacker holds another die of the same model, runs the kernel unchanged, and chooses its launch "
    "settings. A host that replays a recorded answer, or that rewrites the kernel, is outside this test."
)
HEADLINE = ("genuine_mean", "genuine_floor", "best_forgery", "impostor_mean", "impostor_best")
# Each figure, and its value in the published study.
_FIGURES = {
    "genuine_mean": ("A die against itself, mean", 0.946),
    "genuine_floor": ("A die against itself, lowest (the floor)", 0.916),
    "genuine_other_settings": ("A die against itself under other settings, mean", 0.538),
    "impostor_mean": ("Two honest dies, mean", 0.174),
    "impostor_best": ("Two honest dies, highest", None),
    "fingerprinted_best": ("Two honest dies, highest among all fingerprinted", None),
    "best_published_forgery": ("Best forgery, published knobs", 0.616),
    "best_forgery": ("Best forgery, all settings", None),
}
MOST_SETTINGS = 15


def build(source: Source) -> Report:
    rows = source.read("forgery")
    of_p2 = rows["channel"].isna()
    p2 = group_measurements(source.read("fingerprints", channel="p2")) if of_p2.any() else []
    results = score_forgeries(rows[of_p2], p2)
    honest = [] if of_p2.all() else templates(source.read("fingerprints", COLUMNS, channel=VERDICT_CHANNELS))
    verdicts = score_verdict_forgeries(rows[~of_p2], honest, source.calibrations)
    alone = results[0] if len(results) == 1 else None
    headline = {name: getattr(alone, name, None) for name in HEADLINE}
    if not results and not verdicts:
        return not_run(TITLE, "forgery", **headline, verdicts=[])
    several = "Models are never pooled: see `groups`, or choose one with --model."
    data = {
        **headline,
        "headline_reason": alone.reason if alone else several if results else "P2 was not swept.",
        "threat_model": THREAT_MODEL,
        "groups": results,
        "verdicts": verdicts,
    }
    sections = [verdict_forgery.section(each) for each in verdicts]
    sections += [Section(model_title(result), list(_evidence(result))) for result in results]
    sections.append(Section("Threat model", [Note(THREAT_MODEL)]))
    return Report(TITLE, data, [*map(verdict_forgery.finding, verdicts), *map(_finding, results)], sections)


def _finding(result: Forgery) -> Finding:
    if result.reaches_floor is None or result.impostor_best is None or result.genuine_floor is None:
        return Finding("info", "not tested", f"{result.model}: {result.reason}")
    text = (
        f"{result.model}: the best of {counted(result.settings, 'setting')} on "
        f"{counted(result.chips, 'die')} reached {number(result.best_forgery, 3)} against another die; "
        f"a die against itself never fell below {number(result.genuine_floor, 3)}. "
        f"Two honest dies reached {number(result.impostor_best, 3)} with no forging."
    )
    if result.fingerprinted_best is not None:
        dies = counted(result.fingerprinted_chips, "fingerprinted die")
        text += f" Among all {dies}, two reached {number(result.fingerprinted_best, 3)}."
    if max(result.impostor_best, result.fingerprinted_best or -1) >= result.genuine_floor:
        return Finding("warning", "alike unforged", f"{text} This score does not tell these dies apart.")
    return Finding("warning", "forged", text) if result.reaches_floor else Finding("info", "not forged", text)


def _evidence(result: Forgery) -> Iterator[Block]:
    yield Table(
        f"Correlation of p2: {counted(result.chips, 'die')}, {counted(result.genuine_pairs, 'genuine pair')}",
        ["", "Here", "Published (3 A40s)"],
        [
            [label, number(getattr(result, name), 3), number(was, 3)]
            for name, (label, was) in _FIGURES.items()
        ],
    )
    if result.reason:
        yield Note(result.reason)
    if result.left_out:
        why = "the GPU was busy, values were missing, or the die has no canonical measurement"
        yield Note(f"{counted(result.left_out, 'measurement')} left out: {why}.")
    if not result.attempts:
        return
    best = result.attempts[:MOST_SETTINGS]
    yield Table(
        "The most successful settings",
        ["Setting", "Sweep", "Score", "Same dies, unforged", "Attacker", "Victim"],
        [
            [
                _named(each),
                each.sweep,
                number(each.score, 3),
                number(each.honest, 3),
                each.attacker,
                each.victim,
            ]
            for each in best[:5]
        ],
    )
    marks = {"genuine floor": result.genuine_floor, "two honest dies, highest": result.impostor_best}
    yield Bars(
        "The forgery sweep",
        f"Best {len(best)} of {counted(result.settings, 'setting')}. A forgery must reach the floor.",
        "best correlation with another die's enrolment",
        {_named(each): each.score for each in best},
        {name: value for name, value in marks.items() if value is not None},
    )


def _named(attempt: Attempt) -> str:
    knobs = dict(attempt.setting)
    shape = f"{knobs.pop('blocks')}x{knobs.pop('threads')}"
    return ", ".join([shape, *(f"{name.split('_')[0]} {value}" for name, value in knobs.items() if value)])
