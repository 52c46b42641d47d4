"""Enrol dies, and ask which die a GPU is."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, Unpack

from fleet.dies.measuring import Reach, Runs, reachable
from fleet.locations import DEFAULT_DATASET

if TYPE_CHECKING:
    from fleet.dies.answers import Answer, Checks, Counted, Enrolments
    from fleet.dies.inquiry import Inquiry

File = str | Path | None
A = TypeVar("A", bound="Answer")


def enroll(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    label: str | None = None,
    watch: bool = False,
    replace: bool = False,
    dataset: str | Path = DEFAULT_DATASET,
    metrics: File = None,
    **reach: Unpack[Reach],
) -> "Enrolments":
    """Keep a template of each GPU's die. A die that is enrolled already keeps its id, and is refreshed.

    After a swap nothing changes, unless `replace` accepts it and retires the dies that are gone.
    """
    from fleet.dies import enrolling
    from fleet.dies.changes import checked_text

    wishes = enrolling.Wishes(checked_text(label), watch, replace)
    return _written("enroll", enrolling.enroll(_inquiry(dataset, run, hosts, reach), wishes), None, metrics)


def verify(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    die: str | None = None,
    enrolment: File = None,
    dataset: str | Path = DEFAULT_DATASET,
    html: File = None,
    metrics: File = None,
    **reach: Unpack[Reach],
) -> "Checks":
    """Is each GPU the die that was enrolled? With `die` (a label, id or UUID): is that die among them?"""
    inquiry = _inquiry(dataset, run, hosts, reach, early=not (die or enrolment))
    from fleet.dies import checking

    command = _again("verify", hosts, run, inquiry, reach, die=die, enrolment=enrolment)
    return _written("verify", checking.verify(inquiry, hosts, die, enrolment, command), html, metrics)


def identify(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    enrolment: File = None,
    dataset: str | Path = DEFAULT_DATASET,
    html: File = None,
    metrics: File = None,
    **reach: Unpack[Reach],
) -> "Checks":
    """Which enrolled die is each GPU? A check that comes out "different" means none of them."""
    inquiry = _inquiry(dataset, run, hosts, reach, early=not enrolment)
    from fleet.dies import checking

    command = _again("identify", hosts, run, inquiry, reach, enrolment=enrolment)
    return _written("identify", checking.identify(inquiry, enrolment, command), html, metrics)


def census(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    enrolment: File = None,
    dataset: str | Path = DEFAULT_DATASET,
    html: File = None,
    metrics: File = None,
    **reach: Unpack[Reach],
) -> "Counted":
    """How many dies stand behind these GPUs? Every die in an `enrolment` file joins the watch list."""
    from fleet.dies import checking

    return _written("census", checking.census(_inquiry(dataset, run, hosts, reach), enrolment), html, metrics)


def _inquiry(
    dataset: str | Path, run: Runs, hosts: Sequence[str], reach: Reach, early: bool = False
) -> "Inquiry":
    live = reachable(dataset, run, hosts, reach)
    if live and early and not run:
        live.start_early()
    from fleet.dies.inquiry import Inquiry

    return Inquiry(dataset, run, live)


def _again(name: str, hosts: Sequence[str], run: Runs, inquiry: "Inquiry", reach: Reach, **own: File) -> str:
    """The command that asks the same again."""
    store = inquiry.account.store
    is_default = store.location == str(Path(DEFAULT_DATASET).absolute())
    given = {key: reach.get(key) for key in ("inventory", "limit", "ssh_config")} | own
    options = [*given.items(), *(("run", each) for each in store.named_runs(run) or ())]
    options.append(("dataset", None if is_default else store.location))
    words = [word for key, value in options if value for word in (f"--{key.replace('_', '-')}", str(value))]
    return shlex.join(["fleet", name, *([hosts] if isinstance(hosts, str) else hosts), *words])


def _written(name: str, answer: A, html: File, metrics: File) -> A:
    if metrics:
        from fleet.reports.metrics import write_metrics

        write_metrics(metrics, name, answer.exit_status, answer.incidents, answer.grounds)
    if html:
        answer.save(html)
    return answer
