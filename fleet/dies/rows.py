"""Judgements as rows of the tables `verdicts` and `incidents`."""

from dataclasses import fields
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from fleet.analysis.verdicts.columns import listed
from fleet.dies.incidents import Incident, digest
from fleet.dies.judgement import Judgement, identity
from fleet.dies.matching import Match
from fleet.records import Row
from fleet.store.arrays import array, to_rows
from fleet.store.dataset import Dataset
from fleet.store.rows import to_arrow

# Incidents are written first: a crash between the two must not leave a run that looks clean.
TABLES = ("incidents", "verdicts")
_STAMP = ["unit_id", "judged_at"]
Record = dict[str, pa.Table]


def as_record(judgement: Judgement, after: datetime | None = None) -> Record:
    sighting = judgement.sighting
    now = max(datetime.now(UTC), after + timedelta(microseconds=1)) if after else datetime.now(UTC)
    rows = {
        "incidents": [vars(each) for each in judgement.incidents],
        "verdicts": [
            {**verdict_row(each), "partial": each.gpu.place in sighting.partial}
            for each in [*judgement.earlier, *judgement.matches]
        ],
    }
    source = (
        "replayed"
        if sighting.replayed
        else "imported"
        if sighting.run_id.startswith("import-")
        else "measured"
    )
    stamp = digest(sighting.run_id, now)

    def whole(number: int, row: Row) -> Row:
        origin = {"run_id": sighting.run_id, "source": source, "groups": sighting.groups.get(row["host"], ())}
        return {**row, **origin, "judged_at": now, "unit_id": f"{stamp}-{number}"}

    return {table: to_arrow(table, [whole(*each) for each in enumerate(rows[table])]) for table in TABLES}


def verdict_row(each: Match) -> Row:
    seen, compared = each.gpu.best, each.expected or each.found or each.resembles
    row: Row = {
        **{
            name: getattr(seen, name)
            for name in ("host", "gpu_uuid", "serial", "pci_id", "boot", "measured_at")
        },
        "machine": each.gpu.place.machine,
        "model": seen.kind.model,
        "verdict": "inconclusive" if seen.impairment else "different" if each.unknown else "new",
        "found_id": identity(each),
        "matches": each.found.die.gpu_uuid
        if each.found and each.found.die.gpu_uuid != seen.gpu_uuid
        else None,
    }
    if compared and (compared is not each.resembles or each.unknown):
        die, verdict = compared.die, compared.verdict
        figures = ("verdict", "score", "threshold", "different_above", "calibrated", "notes")
        row |= {name: getattr(verdict, name) for name in figures} | {"earlier_run_id": die.run_id}
        row |= {"die_id": die.die_id, "label": die.label} if die.enrolled else {}
    return row


def newest(record: Record) -> Record:
    """Of each run, the rows of its latest judgement."""
    stamps = {
        table: list(zip(listed(rows["run_id"]), listed(rows["judged_at"]), strict=True)) if len(rows) else []
        for table, rows in record.items()
    }
    latest = set(dict(sorted({stamp for each in stamps.values() for stamp in each})).items())
    return {
        table: rows.filter(array([stamp in latest for stamp in stamps[table]], pa.bool_()))
        for table, rows in record.items()
    }


def read_record(
    store: Dataset, run_ids: list[str] | None, verdict_columns: list[str] | None = None
) -> Record:
    columns = verdict_columns and list(dict.fromkeys(["run_id", "judged_at", *verdict_columns]))
    incidents = store.arrow("incidents", run_id=run_ids)
    return newest({"incidents": incidents, "verdicts": store.arrow("verdicts", columns, run_id=run_ids)})


def judged_at(record: Record) -> dict[str, datetime]:
    return {
        run_id: time
        for rows in record.values()
        if len(rows)
        for run_id, time in zip(listed(rows["run_id"]), listed(rows["judged_at"]), strict=True)
    }


def says_the_same(one: Record, other: Record) -> bool:
    def content(rows: pa.Table) -> list[Row]:
        # The last digits of a score depend on the machine that worked it out.
        return [
            {name: round(value, 6) if isinstance(value, float) else value for name, value in row.items()}
            for row in to_rows(rows.drop_columns(_STAMP))
        ]

    return all(content(one[table]) == content(other[table]) for table in TABLES)


def adds_nothing(stored: Record, new: Record) -> bool:
    """Whether the stored judgement has all the GPUs and incidents of the new one."""
    columns = {"verdicts": "gpu_uuid", "incidents": "subject"}
    return all(
        set(new[table][name].to_pylist()) <= set(stored[table][name].to_pylist())
        for table, name in columns.items()
    )


def incidents_of(rows: pa.Table) -> list[Incident]:
    return [Incident(**row) for row in to_rows(rows.select([field.name for field in fields(Incident)]))]
