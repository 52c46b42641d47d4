"""A die as the account knows it, and a GPU as a run saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.decision import Verdict, comparable, decide
from fleet.analysis.verdicts.templates import Template, merit


class Place(NamedTuple):
    """A host. Every controller calls itself `local`, so there `machine` says which one it was."""

    host: str | None
    machine: str | None = None


_SEEN = ("gpu_uuid", "serial", "pci_id", "run_id", "boot", "measured_at")


@dataclass(frozen=True, eq=False)
class Gpu:
    """One sitting with one GPU. `templates` has one for each protocol, the best first."""

    place: Place
    templates: tuple[Template, ...]

    @property
    def best(self) -> Template:
        return self.templates[0]

    @property
    def uuid(self) -> str:
        return self.best.gpu_uuid

    @property
    def name(self) -> tuple[str | None, str]:
        return self.place.host, self.uuid


@dataclass(frozen=True, eq=False, kw_only=True)
class Die:
    """Enrolled, or only remembered from an earlier run. The id is ours: a UUID is only what a node claims."""

    die_id: str
    label: str
    place: Place
    gpu_uuid: str
    model: str
    replayed: bool
    # Most checks need the templates of only a few dies.
    load: Callable[[], Sequence[Template]] = field(repr=False)
    serial: str | None = None
    pci_id: str | None = None
    run_id: str | None = None
    boot: str | None = None
    measured_at: datetime | None = None
    enrolled: bool = True
    # Of a remembered die: the run that first saw it.
    first_run_id: str | None = None
    protocols: tuple[str, ...] = ()
    watch: bool = False
    watched_at: datetime | None = None
    watch_reason: str | None = None
    retired_at: datetime | None = None
    retire_reason: str | None = None

    @classmethod
    def of(cls, gpu: Gpu, die_id: str, **more: Any) -> "Die":
        """The die behind a GPU, as this sitting shows it."""
        seen = gpu.best
        sound = [each for each in gpu.templates if not each.impairment]
        return cls(
            **{"die_id": die_id, "label": die_id, **more},
            **{name: getattr(seen, name) for name in _SEEN},
            place=gpu.place,
            model=seen.kind.model,
            replayed=seen.kind.replayed,
            protocols=tuple(each.kind.protocol for each in sound),
            load=lambda: sound,
        )

    @property
    def is_sought(self) -> bool:
        """Whether checks look for it: it is in service, or watched."""
        return self.watch or not self.retired_at

    @cached_property
    def templates(self) -> list[Template]:
        """One for each family of protocols, the best first."""
        return sorted(self.load(), key=merit)


def counterparts(die: Die, gpu: Gpu) -> tuple[Template, Template]:
    """The die's template and the GPU's that are best compared."""
    pairs = [(known, seen) for seen in gpu.templates for known in die.templates]
    return next((pair for pair in pairs if len(pairs) == 1 or comparable(*pair)), pairs[0])


@dataclass(frozen=True)
class Comparison:
    """A GPU against a die, as one of `among` comparisons."""

    die: Die
    verdict: Verdict
    among: int = 1

    @classmethod
    def of(cls, die: Die, gpu: Gpu, calibrations: Sequence[Calibration], among: int = 1) -> "Comparison":
        return cls(die, decide(*counterparts(die, gpu), calibrations), among)

    @property
    def answer(self) -> str:
        return self.verdict.verdict
