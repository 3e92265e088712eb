"""Tables in SQLite, DuckDB, PostgreSQL or a workbook. Each is copied to a plain file, and read as any other is."""

from __future__ import annotations

import csv
import importlib
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

import duckdb
import pyarrow as pa
import pyarrow.parquet

from inl_scale.errors import InputError
from inl_scale.importing.linked.description import FileDescription

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _driver(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"its driver is not installed: pip install 'inl-scale[{extra}]'") from None


def _sql(part: FileDescription) -> str:
    if not part.query:
        raise InputError("it is a database: add query: with a table's name or a SELECT")
    if re.match(r"(?i)\s*(\(|--|/\*|(select|with|from|values|table)\s)", part.query):
        return part.query.strip().rstrip(";")
    return "SELECT * FROM " + ".".join('"' + name.replace('"', '""') + '"' for name in part.query.split("."))


def _write_batches(batches: pa.RecordBatchReader, out: Path) -> None:
    """PostgreSQL's numeric and other types that Arrow lacks arrive as wrapped text."""
    schema = pa.schema(
        (each.name, each.type.storage_type if isinstance(each.type, pa.OpaqueType) else each.type)
        for each in batches.schema
    )
    with pyarrow.parquet.ParquetWriter(out, schema) as writer:
        for batch in batches:
            writer.write_batch(batch.cast(schema))


def _from_sqlite(part: FileDescription, out: Path) -> None:
    """As text, since one of its columns may hold values of any type."""
    address = f"{part.path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database, out.open("w", encoding="utf-8", newline="") as file:
        rows = database.execute(_sql(part))
        writer = csv.writer(file)
        writer.writerow(column[0] for column in rows.description)
        writer.writerows(rows)


def _from_duckdb(part: FileDescription, out: Path) -> None:
    with duckdb.connect(part.path, read_only=True, config={"enable_external_access": False}) as database:
        _write_batches(pa.RecordBatchReader.from_stream(database.sql(_sql(part))), out)


def _from_postgresql(part: FileDescription, out: Path) -> None:
    with (
        _driver("adbc_driver_postgresql.dbapi", "postgresql").connect(part.file) as database,
        database.cursor() as rows,
    ):
        rows.execute("SET TRANSACTION READ ONLY")
        rows.execute(_sql(part))
        _write_batches(rows.fetch_record_batch(), out)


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
        if not str(part.file).startswith(("postgresql://", "postgres://")):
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
    place = re.sub(r"(?<=://).*@|\?.*", "", str(part.file)) if part.is_on_a_server else str(part.file)
    inside = part.sheet or (part.query if re.fullmatch(r"[\w.]+", part.query or "") else part.query and "its query")
    return f"{place} ({inside})" if inside else place


def _without_password(text: str, part: FileDescription) -> str:
    """A driver may quote any piece of an address that it cannot parse."""
    address = str(part.file) * part.is_on_a_server
    written = re.findall(r"://[^:]*:(.*)@", address) + parse_qs(address.partition("?")[2]).get("password", [])
    secrets = {piece for each in written for piece in (each, unquote(each), *re.split(r"[@/?:]", each)) if piece}
    for secret in sorted(secrets | {address} - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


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
        cause = " ".join(_without_password(str(error), part).split())[:300]
        raise InputError(f"{name_of(part)} cannot be read ({cause}): check file: and its query: or sheet:") from None
    return bool(copier)
