"""Tables in SQLite, DuckDB, PostgreSQL or a workbook. Each is copied to a plain file, and read as any other is."""

from __future__ import annotations

import csv
import hashlib
import importlib
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from inl_scale.apps.relational.importing.description import FileDescription
from inl_scale.apps.relational.importing.instants import DAY
from inl_scale.apps.tables.addresses import server_name
from inl_scale.apps.tables.sheet import column_key, mask_of
from inl_scale.utils.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


_CONNECTION_FAILURES = (
    "password authentication failed|no password supplied|Connection refused|timeout expired|does not exist|"
    "could not translate host name|no pg_hba.conf entry|does not support SSL|certificate verify failed|too many clients"
)
DAYS_A_MONTH = 30  # in an interval, as PostgreSQL and DuckDB count them
LONGEST_ID_BYTES = 64


def _driver(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"its driver is not installed: pip install 'inl-scale[{extra}]'") from None


def _sql(part: FileDescription) -> str:
    if not part.query:
        raise InputError("it is a database: add query: with a table's name or a SELECT")
    if re.match(r"(?i)\s*(\(|--|/\*|(select|with|from|values|table)\s)", part.query):
        # A driver may wrap the query, so it must not end in a semicolon, nor within a comment.
        return re.sub(r";(\s*--[^\n']*)*\s*$", "", part.query) + "\n"
    return "SELECT * FROM " + ".".join('"' + name.replace('"', '""') + '"' for name in part.query.split("."))


def _storable(column: pa.Array) -> pa.Array:
    """In a type that Parquet holds. PostgreSQL's numeric and other types that Arrow lacks arrive as wrapped text."""
    kind = column.type
    if isinstance(kind, pa.OpaqueType):
        return column.storage
    if pa.types.is_interval(kind):
        parts = np.frombuffer(column.buffers()[1] or b"", "<i4,<i4,<i8", len(column), 16 * column.offset)
        micros = (DAYS_A_MONTH * parts["f0"].astype(np.int64) + parts["f1"]) * DAY + parts["f2"] // 1000
        return pa.array(micros, pa.duration("us"), mask=mask_of(column.is_null()))
    if pa.types.is_list(kind):
        items = _storable(column.values)
        items = items.cast(pa.float64()) if getattr(kind.value_type, "type_name", "") == "numeric" else items
        return pa.ListArray.from_arrays(pa.array(column.offsets.to_numpy()), items, mask=column.is_null())
    return column


def _write_batches(batches: pa.RecordBatchReader, part: FileDescription, out: Path) -> None:
    """An ignored column is written empty, since its type may be one that Parquet cannot hold."""
    ignored = {column_key(name) for name in getattr(part, "ignore", ())}

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        names = batch.schema.names
        nothing = pa.nulls(len(batch), pa.string())
        kept = [nothing if column_key(name) in ignored else batch[index] for index, name in enumerate(names)]
        return pa.record_batch(list(map(_storable, kept)), names=names)

    schema = converted(
        pa.record_batch([pa.nulls(0, each.type) for each in batches.schema], schema=batches.schema)
    ).schema
    for each in schema:
        try:
            pyarrow.parquet.ParquetWriter(pa.MockOutputStream(), pa.schema([each])).close()
        except pa.ArrowNotImplementedError:
            raise InputError(
                f"column '{each.name}' holds {each.type}: cast it in query:, or list it under ignore:"
            ) from None
    with pyarrow.parquet.ParquetWriter(out, schema) as writer:
        for batch in batches:
            writer.write_batch(converted(batch))


def _as_hex(blob: bytes) -> str:
    """As bytes in Parquet are read. A long one is no id, and its hash does as well to show that all differ."""
    return (blob if len(blob) <= LONGEST_ID_BYTES else hashlib.sha256(blob).digest()).hex()


def _from_sqlite(part: FileDescription, out: Path) -> None:
    """As text, since one of its columns may hold values of any type."""
    address = f"{part.path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database, out.open("w", encoding="utf-8", newline="") as file:
        rows = database.execute(_sql(part))
        writer = csv.writer(file)
        writer.writerow(column[0] for column in rows.description)
        writer.writerows([_as_hex(cell) if type(cell) is bytes else cell for cell in row] for row in rows)


def _duckdb_connection(path: Path) -> duckdb.DuckDBPyConnection:
    """One process may open a file with only one configuration, and a notebook may have it open already."""
    with suppress(duckdb.ConnectionException):
        return duckdb.connect(path, read_only=True, config={"enable_external_access": False})
    with suppress(duckdb.ConnectionException):
        return duckdb.connect(path, read_only=True)
    return duckdb.connect(path)


def _from_duckdb(part: FileDescription, out: Path) -> None:
    with _duckdb_connection(part.path) as database:
        if [each.type for each in database.extract_statements(_sql(part))] != [duckdb.StatementType.SELECT]:
            raise InputError("databases are only read: give one SELECT as query:")
        database.execute("BEGIN TRANSACTION READ ONLY")
        _write_batches(pa.RecordBatchReader.from_stream(database.sql(_sql(part))), part, out)


def _postgresql_connection(address: str) -> Any:
    """Libpq may quote any piece of an address that it misreads, so only a known cause is passed on."""
    driver = _driver("adbc_driver_postgresql.dbapi", "postgresql")
    try:
        return driver.connect(address)
    except driver.Error as error:
        cause = re.search(_CONNECTION_FAILURES, str(error))
    raise InputError(
        f"no connection ({cause[0] if cause else 'the address may be malformed'}): check file:, "
        "and put a password in PGPASSWORD, or percent-encode it"
    )


def _from_postgresql(part: FileDescription, out: Path) -> None:
    with _postgresql_connection(str(part.file)) as database, database.cursor() as rows:
        rows.execute("SET TRANSACTION READ ONLY")
        rows.execute(_sql(part))
        _write_batches(rows.fetch_record_batch(), part, out)


def _from_workbook(part: FileDescription, out: Path) -> None:
    import pandas as pd  # slow to import

    _driver("python_calamine", "excel")
    with pd.ExcelFile(part.path, engine="calamine") as book:
        if part.sheet not in book.sheet_names and (part.sheet or len(book.sheet_names) > 1):
            raise InputError(f"name one of its sheets with sheet:, which are {', '.join(map(str, book.sheet_names))}")
        cells = pd.read_excel(book, part.sheet or 0, header=None, dtype=object, na_filter=False)
    cells.to_csv(out, header=False, index=False)


def _copier_of(part: FileDescription) -> Any:
    if part.is_on_a_server:
        if not re.match(r"postgres(ql)?://|\s*\w+\s*=", str(part.file)):
            raise InputError("only postgresql:// addresses are read: give a local file")
        return _from_postgresql
    if not part.path.is_file():
        return None
    if part.path.suffix.lower() in _WORKBOOKS:
        return _from_workbook
    with part.path.open("rb") as file:
        head = file.read(16)
    copier = _from_sqlite if head == b"SQLite format 3\0" else _from_duckdb if head[8:12] == b"DUCK" else None
    if copier is None and (part.query or part.sheet):
        raise InputError("it is no SQLite or DuckDB database and no workbook: drop query: and sheet:")
    return copier


def name_of(part: FileDescription) -> str:
    """For messages, with no user or password."""
    place = server_name(str(part.file)) if part.is_on_a_server else str(part.file)
    inside = part.sheet or (part.query if re.fullmatch(r"[\w.]+", part.query or "") else part.query and "its query")
    return f"{place} ({inside})" if inside else place


def as_plain_file(part: FileDescription, out: Path) -> bool:
    """Copy a table to `out`, unless it is a plain file already."""
    try:
        copier = _copier_of(part)
        if copier:
            copier(part, out)
    except InputError as error:
        raise InputError(f"{name_of(part)}: {error}") from None
    except Exception as error:  # each driver has its own kinds
        if isinstance(error, OSError) and error.errno:
            raise
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name_of(part)} cannot be read ({cause}): check file: and its query: or sheet:") from None
    return bool(copier)
