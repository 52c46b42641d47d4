"""DuckDB over a snapshot of the tables."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import pyarrow as pa

from fleet.errors import InputError
from fleet.store.dataset import Dataset
from fleet.store.parquet import opened
from fleet.store.partitions import plain_value
from fleet.store.schemas import TABLES, TIME
from fleet.store.snapshot import DataFile, Partition, describe, not_superseded, retrying
from fleet.store.snapshot import partitions as partitions_of
from fleet.store.storage import Storage
from fleet.store.views import VIEWS

_SETTINGS: dict = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_SQL_TYPES = {
    pa.string(): "VARCHAR",
    pa.binary(): "BLOB",
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    TIME: "TIMESTAMPTZ",
}
# PIVOT and CREATE make things in memory only. INSTALL would download, and COPY could overwrite.
_READING_STATEMENTS = {"SELECT", "CREATE", "MULTI"}
_HINT = f"Tables: {', '.join(TABLES)}. Views: {', '.join(VIEWS)}. `DESCRIBE NAME` lists the columns."


def run_query(datasets: Sequence[Dataset], query: str) -> pa.Table:
    with datasets[0].reading():
        return retrying(lambda: _run(datasets[0], query))


def _run(dataset: Dataset, query: str) -> pa.Table:
    """FileNotFoundError means that compaction took a file meanwhile."""
    # Defining a table reads all its footers, so only those that the query names are defined.
    views = _named(VIEWS, query)
    tables = _named(TABLES, " ".join([query, *(VIEWS[view] for view in views)]))
    if not tables or re.search(r"information_schema|duckdb_|query_table", query, re.I):
        tables, views = list(TABLES), list(VIEWS)
    storage = dataset.storage
    files = {
        table: {
            file: each
            for each in partitions_of(storage, table, {}, dataset.on_damage)
            for file in not_superseded(describe(storage, each.paths, dataset.on_damage))
        }
        for table in tables
    }
    with duckdb.connect(config=_SETTINGS) as connection:
        try:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            connection.execute("SET parquet_metadata_cache = true; SET lock_configuration = true")
            _check_statements(connection, query)
            for table in tables:
                connection.execute(
                    f'CREATE VIEW "{table}" AS {_select(connection, storage, table, files[table])}'
                )
            for view in views:
                connection.execute(f"CREATE VIEW {view} AS {VIEWS[view]}")
            return _interruptibly(connection, query)
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise InputError("bad-sql", str(error), _HINT) from None
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if not isinstance(error, duckdb.DataError):
                _blame_a_file(storage, [file for each in files.values() for file in each])
            raise InputError("bad-sql", str(error)) from None


def _interruptibly(connection: duckdb.DuckDBPyConnection, query: str) -> pa.Table:
    """In a thread, because DuckDB does not heed Ctrl-C while it builds an Arrow table."""

    def fetch() -> pa.Table:
        result = connection.sql(query)
        if result is None:
            raise InputError("bad-sql", "The query gives no rows.", "End it with a SELECT.")
        return result.to_arrow_table()

    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(fetch)
        try:
            return fetching.result()
        finally:
            while not fetching.done():
                connection.interrupt()
                wait([fetching], timeout=0.05)


def _named(names: Iterable[str], query: str) -> list[str]:
    words = set(re.findall(r"\w+", query.lower()))
    return [name for name in names if name in words]


def _check_statements(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    statements = connection.extract_statements(query)
    if not statements:
        raise InputError("bad-sql", "The query is empty.", _HINT)
    if refused := {statement.type.name for statement in statements} - _READING_STATEMENTS:
        raise InputError(
            "bad-sql",
            f"A query only reads, and this is a {min(refused)} statement.",
            "Save a result with --output. For extensions, open the files in DuckDB itself.",
        )


def _blame_a_file(storage: Storage, files: Sequence[DataFile]) -> None:
    """DuckDB does not say which file vanished or is damaged; reading them does."""
    for file in files:
        with opened(storage, file.path) as source:
            for group in range(source.num_row_groups):
                source.read_row_group(group)


def _select(
    connection: duckdb.DuckDBPyConnection, storage: Storage, table: str, files: dict[DataFile, Partition]
) -> str:
    schema, partitions = TABLES[table].schema, TABLES[table].partitions
    stored = set().union(*(file.columns for file in files))
    columns = {
        field.name: f'"{field.name}"' if field.name in stored else f"NULL::{_sql_type(field.type)}"
        for field in schema
    }
    if not files:
        source = "range(0)"
    else:
        source = _scan(connection, storage, table, files)
        columns |= {name: _exact(name, position, files) for position, name in enumerate(partitions, 1)}
    return (
        "SELECT " + ", ".join(f'{value} AS "{name}"' for name, value in columns.items()) + f" FROM {source}"
    )


def _scan(
    connection: duckdb.DuckDBPyConnection, storage: Storage, table: str, files: dict[DataFile, Partition]
) -> str:
    schema, partitions = TABLES[table].schema, TABLES[table].partitions
    paths = [storage.path(file.path) for file in files]
    # DuckDB is quicker to start, but it needs an extension for object stores and reads meaning into paths.
    if storage.filesystem.type_name == "local" and not re.search(r"[=*?\[\\]", storage.root):
        listed = ", ".join(_literal(path) for path in paths)
        types = ", ".join(f"{name}: VARCHAR" for name in partitions)
        return f"read_parquet([{listed}], union_by_name = true, hive_types = {{{types}}})"
    import pyarrow.dataset as ds

    layout = ds.partitioning(pa.schema([schema.field(name) for name in partitions]), flavor="hive")
    base = storage.path(table)
    scan = ds.dataset(paths, schema, "parquet", storage.filesystem, layout, partition_base_dir=base)
    connection.register(f"_{table}", scan)
    return f'"_{table}"'


def _exact(column: str, position: int, files: dict[DataFile, Partition]) -> str:
    """A partition column with the values that its folder names had to alter put back."""
    values = {
        plain_value(file.path.split("/")[position]): each.values[column] for file, each in files.items()
    }
    cases = [
        f"WHEN {_literal(plain)} THEN {_literal(exact)}" for plain, exact in values.items() if plain != exact
    ]
    return f"CASE {column} {' '.join(cases)} ELSE {column} END" if cases else column


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"{_sql_type(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        return "STRUCT(" + ", ".join(f'"{field.name}" {_sql_type(field.type)}' for field in kind) + ")"
    return _SQL_TYPES[kind]
