"""`fleet query`, `import`, `export` and `compact`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fleet
from fleet.cli import options
from fleet.cli.output import Exit, print_json
from fleet.locations import DEFAULT_DATASET
from fleet.text import printable

commands = typer.Typer()


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


@commands.command()
def query(
    sql: Annotated[str, Argument(metavar="SQL", help="DuckDB's SQL. Try SHOW TABLES.")],
    dataset: options.Dataset = DEFAULT_DATASET,
    chosen_format: Annotated[
        Format | None, Option("--format", help="Default: the extension of --output, or a table.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the result to this file.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Run SQL over the dataset's tables and views."""
    from fleet.reports.query_formats import WRITERS, save

    if json and chosen_format not in (None, Format.JSON):
        raise fleet.InputError("bad-format", f"--json and --format {chosen_format} contradict each other.")
    extension = output.suffix.lower().removeprefix(".") if output else ""
    name = "json" if json else chosen_format or (extension if extension in WRITERS else "table")
    if name == "parquet" and output is None and sys.stdout.isatty():
        raise fleet.InputError("bad-format", "Parquet is not for a terminal.", "Add --output FILE.")
    result = fleet.open_dataset(dataset).sql(sql)
    if output is None:
        WRITERS[name](result, sys.stdout.buffer)
        sys.stdout.flush()
    else:
        save(result, name, output)
        print(printable(f"Rows written to {output}: {len(result)}."), file=sys.stderr)


@commands.command("import")
def import_published(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="JSON files, or folders of them.")],
    dataset: options.Dataset = DEFAULT_DATASET,
    json: options.Json = False,
) -> None:
    """Add the published study's files to the dataset."""
    result = fleet.import_published(paths, dataset=dataset)
    for file in result.skipped:
        print(printable(f"Skipped {file.path}: {file.reason}."), file=sys.stderr)
    if json:
        print_json(result)
    else:
        print(
            f"Files: {result.files_added} imported, {result.files_already_there} already there, "
            f"{len(result.skipped)} skipped."
        )
        _print_rows_added(result.rows_added)
        if result.runs:
            print(f"Runs: {', '.join(result.runs)}.")
    if result.skipped:
        raise typer.Exit(
            Exit.SOME_FAILED if result.files_added + result.files_already_there else Exit.BAD_INPUT
        )


@commands.command()
def export(
    destination: Annotated[str, Argument(metavar="DIR", help="A folder or URI: new, or an earlier export.")],
    dataset: options.Dataset = DEFAULT_DATASET,
    pseudonymise: Annotated[
        bool, Option("--pseudonymise", help="Hash names and UUIDs; drop serials, addresses and messages.")
    ] = False,
    key: Annotated[
        str | None, Option("--key", metavar="TEXT", help="Hash with this key, not your own.")
    ] = None,
    key_file: Annotated[Path | None, Option(metavar="FILE", help="Read the key from this file.")] = None,
    run: Annotated[
        list[str] | None, Option("--run", metavar="RUN", help="Only this run. Repeatable.")
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this GPU model. Repeatable.")
    ] = None,
    table: Annotated[list[str] | None, Option(metavar="NAME", help="Only this table. Repeatable.")] = None,
    json: options.Json = False,
) -> None:
    """Copy the dataset; with --pseudonymise, fit to publish."""
    result = fleet.export(
        destination,
        dataset=dataset,
        pseudonymise=pseudonymise,
        key=key,
        key_file=key_file,
        run=run,
        model=model,
        table=table,
    )
    if json:
        print_json(result)
        return
    kind = "pseudonymised" if result.pseudonymised else "with real names and serials (no --pseudonymise)"
    print(printable(f"Exported to {result.location}, {kind}."))
    _print_rows_added(result.rows_added)
    if result.rows_already_there:
        print(f"Rows already there: {result.rows_already_there}.")


@commands.command()
def compact(dataset: options.Dataset = DEFAULT_DATASET, json: options.Json = False) -> None:
    """Merge the small files of finished runs."""
    result = fleet.compact(dataset=dataset)
    if json:
        print_json(result)
        return
    print(f"Files: {result.files_before} before, {result.files_after} after.")
    if result.runs_in_progress:
        print(printable(f"Left alone, still in progress: {', '.join(result.runs_in_progress)}."))


def _print_rows_added(counts: dict[str, int]) -> None:
    print(f"Rows added: {', '.join(f'{count} to {table}' for table, count in counts.items()) or 'none'}.")
