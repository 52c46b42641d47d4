"""What the checking commands return."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fleet.analysis.verdicts.census import Census
from fleet.analysis.verdicts.decision import Verdict
from fleet.campaign.progress.summary import FoldedFailure
from fleet.dies.die import Comparison, Die, Gpu
from fleet.dies.incidents import Incident, exit_status
from fleet.dies.judgement import Judgement
from fleet.dies.matching import is_own_enrolment
from fleet.reports.display import Displayed
from fleet.store.damage import Skipped
from fleet.text import plain

if TYPE_CHECKING:
    import pandas as pd

    from fleet.reports.document import Report

_STATUS = {"same": 0, "different": 1, "inconclusive": 4}


@dataclass(frozen=True, kw_only=True)
class Check(Verdict):
    """A verdict on one GPU, against the die that it should be or, with none, the nearest.

    `found_id` and `found_label` name the enrolled die that it turned out to be.
    """

    host: str | None
    gpu_uuid: str
    serial: str | None
    pci_id: str | None
    model: str
    measurements: int
    die_id: str
    label: str
    watch: bool
    comparisons: int
    expected_false_links: float | None
    found_id: str | None = None
    found_label: str | None = None

    @classmethod
    def of(cls, gpu: Gpu, compared: Comparison, found: Comparison | None = None) -> "Check":
        die, verdict, seen = compared.die, compared.verdict, gpu.best
        evidence = verdict.evidence
        own = ["It was enrolled from these very fingerprints."] * is_own_enrolment(compared, gpu)
        return cls(
            **vars(replace(verdict, notes=(*verdict.notes, *own))),
            **{name: getattr(seen, name) for name in ("host", "gpu_uuid", "serial", "pci_id")},
            **{name: getattr(die, name) for name in ("die_id", "label", "watch")},
            model=seen.kind.model,
            measurements=len(seen),
            comparisons=compared.among,
            expected_false_links=evidence.expected_false_links(compared.among) if evidence else None,
            found_id=found.die.die_id if found else None,
            found_label=found.die.label if found else None,
        )


def watched_checks(judgement: Judgement) -> list[Check]:
    return [Check.of(each.match.gpu, each.comparison) for each in judgement.watched if each.by_score]


@dataclass(frozen=True)
class Missing:
    """An enrolled die that was not seen."""

    host: str | None
    gpu_uuid: str
    die_id: str
    label: str

    @classmethod
    def of(cls, die: Die) -> "Missing":
        return cls(die.place.host, die.gpu_uuid, die.die_id, die.label)


@dataclass(kw_only=True)
class Answer(Displayed):
    """`failures` are the hosts and GPUs that gave nothing, and `skipped` the damaged files of earlier runs.

    `read_only`: the dataset could not be written to, so this answer is not in its account.
    """

    run_ids: list[str]
    failures: list[FoldedFailure]
    replayed: bool
    incidents: list[Incident]
    skipped: list[Skipped]
    read_only: bool
    judgements: InitVar[Sequence[Judgement]]

    def __post_init__(self, judgements: Sequence[Judgement]) -> None:
        self.grounds = judgements

    @property
    def exit_status(self) -> int:
        return exit_status(self.incidents)

    def summary(self) -> "Report":
        """What the command prints. `report` is the page."""
        return self.report()

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return plain(self)

    def frame(self, key: str = "incidents") -> "pd.DataFrame":
        """One of the document's lists, with a row for each entry."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()[key])


@dataclass(kw_only=True)
class Checks(Answer):
    """`verdict` is "same" where the exit status is 0, "different" where it is 1, and else "inconclusive".

    `unseen` are the dies of an enrolment file that no GPU turned out to be.
    """

    verdict: str
    checks: list[Check]
    missing: list[Missing]
    unseen: list[Missing] = field(default_factory=list)
    compared: InitVar[Sequence[tuple[Gpu, Comparison]]]
    command: InitVar[str]

    def __post_init__(
        self, judgements: Sequence[Judgement], compared: Sequence[tuple[Gpu, Comparison]], command: str
    ) -> None:
        self.grounds, self.comparisons, self.asked = judgements, compared, command

    @property
    def exit_status(self) -> int:
        return 1 if self.verdict == "different" else exit_status(self.incidents) or _STATUS[self.verdict]

    def frame(self, key: str = "checks") -> "pd.DataFrame":
        return super().frame(key)

    def summary(self) -> "Report":
        from fleet.reports.verdicts import checks_report

        return checks_report(self)

    def report(self) -> "Report":
        from fleet.reports.evidence_page import evidence_report

        return evidence_report(self)


@dataclass(kw_only=True)
class Counted(Answer):
    census: Census

    def to_dict(self) -> dict[str, Any]:
        document = super().to_dict()
        return document.pop("census") | document

    def report(self) -> "Report":
        from fleet.reports.census import counted_report

        return counted_report(self)


@dataclass(frozen=True)
class Enrolled:
    """What became of one GPU. With no `die_id` it was not enrolled, and the note says why."""

    host: str | None
    gpu_uuid: str
    model: str
    die_id: str | None = None
    label: str | None = None
    watch: bool = False
    note: str | None = None


@dataclass(kw_only=True)
class Enrolments(Answer):
    gpus: list[Enrolled]
    retired: list[Missing]

    def frame(self, key: str = "gpus") -> "pd.DataFrame":
        return super().frame(key)

    def report(self) -> "Report":
        from fleet.reports.verdicts import enrolment_report

        return enrolment_report(self)
