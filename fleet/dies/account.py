"""A dataset's account of dies: judges its runs, and keeps the judgements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.columns import listed
from fleet.dies.calibrations import known_calibrations
from fleet.dies.die import Die
from fleet.dies.incidents import Incident
from fleet.dies.judgement import REPORT, Judgement, Question, judge
from fleet.dies.measuring import UNWRITABLE
from fleet.dies.memory import COLUMNS, Memory
from fleet.dies.raising import subject
from fleet.dies.register import Register
from fleet.dies.rows import (
    TABLES,
    Record,
    adds_nothing,
    as_record,
    incidents_of,
    judged_at,
    read_record,
    says_the_same,
)
from fleet.dies.settled import SettledPairs, read_settled
from fleet.dies.sightings import FINGERPRINTING, Sighting, read_sighting
from fleet.errors import StoreError
from fleet.store.dataset import Dataset
from fleet.store.partitions import run_order
from fleet.store.pseudonyms import KEY_RECORD

LOCK = "account"


class Account:
    """`history` reads the earlier runs, and goes on past files that are damaged."""

    def __init__(self, store: Dataset, history: Dataset | None = None, stores: bool = True) -> None:
        self._stores = stores
        self.store, self.history = store, history or store.skipping_damage()
        self._memory = Memory(self.history)
        # The judgements that could not be stored.
        self.unstored: dict[str, Record] = {}

    @cached_property
    def register(self) -> Register:
        return Register(self.store)

    @cached_property
    def calibrations(self) -> list[Calibration]:
        return known_calibrations(self.store)

    def reread(self) -> None:
        """Forget what was read of the enrolments."""
        vars(self).pop("register", None)

    def judge(self, sighting: Sighting, question: Question, dies: Sequence[Die] | None = None) -> Judgement:
        """Against `dies`, by default the enrolled ones. Nothing is stored."""
        dies = self.register.dies if dies is None else dies
        past = self.past(sighting.run_id, dies)
        judgement = judge(sighting, dies, past, self.calibrations, question)
        judgement.incidents += past.lost(sighting)
        return judgement

    def past(self, run_id: str, dies: Sequence[Die] = ()) -> "_Past":
        return _Past(self, run_id, {die.die_id for die in dies})

    def keep(self, judgement: Judgement, only_adding: bool = False) -> None:
        """Store a judgement, unless the run's latest says the same. Where that fails, it still stands.

        `only_adding` is for an asker that expects less of the hosts, whose silence must not undo an incident.
        """
        run_id = judgement.sighting.run_id
        needed = (each for each in self.store.skipped if each.table not in TABLES)
        if not self._stores or any(
            e.run_id == run_id or e.table in ("enrolments", "calibrations") for e in needed
        ):
            self.unstored[run_id] = as_record(judgement)
            return
        try:
            with self.store.exclusively(LOCK):
                stored = read_record(self.history, [run_id])
                record = as_record(judgement, judged_at(stored).get(run_id))
                is_known = (adds_nothing if only_adding else says_the_same)(stored, record)
                for table in () if is_known else TABLES:
                    self.store.append(table, record[table])
        except StoreError as error:
            if error.code not in UNWRITABLE:
                raise
            self.unstored[run_id] = as_record(judgement)

    def checked_runs(self) -> list[str]:
        """The runs that took fingerprints, or were meant to. Oldest first."""
        if not self.history.storage.exists():
            return []
        measured = {each["run_id"] for each in self.history.partitions("fingerprints")}
        others = {each["run_id"] for each in self.history.partitions("scopes")} - measured
        if others:
            planned = self.history.arrow("scopes", ["run_id"], run_id=others, probe=FINGERPRINTING)
            measured.update(planned["run_id"].to_pylist())
        return sorted(measured, key=run_order)

    def record(self, run_ids: Sequence[str], verdict_columns: list[str] | None = None) -> Record:
        """The latest judgement of each of these runs. Those that have none, or a stale one, are judged."""
        wanted = sorted(run_ids, key=run_order)
        stored = read_record(self.history, wanted, verdict_columns)
        # Verdicts without their incidents would read as a clean run.
        damaged = {each.run_id for each in self.history.skipped if each.table in TABLES}
        owed = set(wanted) - (judged_at(stored).keys() - self._outdated(stored) - damaged)
        if not owed and self.unstored.keys().isdisjoint(wanted):
            return stored
        for run_id in wanted:
            if run_id in owed and run_id not in self.unstored:
                self._judge_as_it_stood(run_id)
        stored = read_record(
            self.history, [run for run in wanted if run not in self.unstored], verdict_columns
        )
        unstored = [self.unstored[run] for run in wanted if run in self.unstored]
        return {
            table: pa.concat_tables([rows, *(each[table].select(rows.column_names) for each in unstored)])
            for table, rows in stored.items()
        }

    def _judge_as_it_stood(self, run_id: str) -> None:
        """A card that was replaced later, and accepted, is no swap in the runs before."""
        sighting = read_sighting(self.history, run_id)
        judgement = self.judge(sighting, REPORT, self.register.at(sighting.measured_at))
        # A pseudonymised copy is a publication, which reading must not change.
        if self.store.storage.has(KEY_RECORD):
            self.unstored[run_id] = as_record(judgement)
        else:
            self.keep(judgement)

    def _outdated(self, stored: Record) -> set[str]:
        """The runs that were judged unfinished, and have gone on since."""
        times = judged_at(stored)
        unfinished = {each.run_id for each in incidents_of(stored["incidents"]) if each.kind == "unchecked"}
        return {
            run for run in unfinished if self.history.arrow("units", ["run_id"], run_id=run, since=times[run])
        }

    def last_found(self, before: str) -> list[Die]:
        earlier = [run for run in self.checked_runs() if run_order(run) < run_order(before)]
        if not self._memory.runs <= set(earlier):
            self._memory = Memory(self.history)
        judged = {each["run_id"] for each in self.history.partitions("verdicts")} if earlier else set()
        new = [run for run in earlier if run not in self._memory.runs]
        # A run that is judged here needs the memory of those before it, so they go in as far as they can.
        while new:
            count = next((at for at, run in enumerate(new) if run not in judged), len(new)) or 1
            batch, new = new[:count], new[count:]
            self._memory.take_in(batch, self.record(batch, COLUMNS)["verdicts"])
        return self._memory.dies()


@dataclass
class _Past:
    account: Account
    run_id: str
    enrolled: set[str]
    _found: list[Die] | None = None

    def last_found(self) -> list[Die]:
        # No cached_property: in Python 3.11 it locks the whole class, and this may wait for the account.
        if self._found is None:
            self._found = self.account.last_found(self.run_id)
        return self._found

    def remembered(self) -> list[Die]:
        return [die for die in self._unenrolled(self.last_found()) if die.templates]

    def _unenrolled(self, dies: Sequence[Die]) -> list[Die]:
        return [die for die in dies if not die.enrolled and die.die_id not in self.enrolled]

    def lost(self, sighting: Sighting) -> list[Incident]:
        """The GPUs whose earlier measurements were needed, and lie in a damaged file."""
        latest = {die.gpu_uuid: die for die in self._unenrolled(self._found or ())}
        lost = {uuid: die for uuid, die in latest.items() if not die.templates}
        return [
            Incident(
                run_id=sighting.run_id,
                kind="unchecked",
                host=gpu.place.host,
                gpu_uuid=gpu.uuid,
                measured_at=gpu.best.measured_at,
                message=f"{gpu.uuid} was not compared with {lost[gpu.uuid].run_id}, which cannot be read.",
                machine=gpu.place.machine,
                cause="damaged-file",
                subject=subject("unchecked", gpu.place, gpu.uuid),
            )
            for gpu in sighting.gpus
            if gpu.uuid in lost
        ]

    @cached_property
    def settled(self) -> SettledPairs:
        return read_settled(self.account.history)

    def raised(self) -> Collection[str]:
        if not self.account.history.storage.exists():
            return ()
        rows = self.account.history.arrow("incidents", ["run_id", "subject"], kind="suspect", raised=True)
        pairs = zip(listed(rows["run_id"]), listed(rows["subject"]), strict=True) if rows else ()
        return {subject for run_id, subject in pairs if run_order(run_id) < run_order(self.run_id)}


def judged(
    store: Dataset, run_ids: Sequence[str] | None = None, verdict_columns: list[str] | None = None
) -> tuple[pa.Table, pa.Table]:
    """The verdicts and incidents of these runs, by default all. Any that lack them are judged now."""
    account = Account(store, store)
    runs = [run for run in account.checked_runs() if run_ids is None or run in run_ids]
    record = account.record(runs, verdict_columns)
    return record["verdicts"], record["incidents"]
