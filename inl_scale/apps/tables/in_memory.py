"""pandas, Polars or Arrow tables as DATA. They pass through Parquet, so that they are read exactly as files are."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet

from inl_scale.apps.tables.addresses import is_database_address
from inl_scale.apps.tables.options import TABLE_NAMES
from inl_scale.utils.errors import InputError


def is_table(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def _library_of(table: object) -> str:
    return type(table).__module__.partition(".")[0]


def tables_in(data: object) -> dict[str, Any] | None:
    """By name, if `data` is (nodes, edges) or a mapping of such tables."""
    if is_table(data):
        raise InputError("the data is one table: give (nodes, edges), or {'edges': edges} if there is no node table")
    if isinstance(data, tuple | list):
        if len(data) != 2:
            raise InputError(f"the data has {len(data)} parts: give (nodes, edges)")
        data = dict(zip(TABLE_NAMES, data))
    if type(data) is not dict:
        return None
    tables = {name: table for name, table in data.items() if table is not None}
    if "edges" not in tables or not set(tables) <= {"nodes", "edges"} or not all(map(is_table, tables.values())):
        raise InputError("the data must hold 'edges', and may hold 'nodes', each a pandas, Polars or Arrow table")
    return tables


def _as_arrow(table: Any, name: str) -> pa.Table:
    try:
        if _library_of(table) != "pandas":
            return pa.table(table)
        has_named_index = any(table.index.names) and not set(table.index.names) & set(table.columns)
        return pa.Table.from_pandas(table.reset_index(drop=not has_named_index), preserve_index=False)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"the {name} table cannot be read ({error}): give each column one name and one type") from None


@contextmanager
def spooled(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """`options`, with a temporary file in the place of each table."""
    with tempfile.TemporaryDirectory(prefix="inl-scale-", ignore_cleanup_errors=True) as folder:
        files = {name: Path(folder) / name for name in TABLE_NAMES if is_table(options.get(name))}
        for name, file in files.items():
            pyarrow.parquet.write_table(_as_arrow(options[name], name), file)
        try:
            yield {**options, **files}
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None


def is_described(data: object) -> TypeGuard[dict[str, Any]]:
    """Whether `data` holds what a YAML file of linked tables does. A `file` may then be a table."""
    return type(data) is dict and {"tables", "task"} <= data.keys()


@contextmanager
def described_in_a_file(data: dict[str, Any]) -> Iterator[Path]:
    if not isinstance(data["tables"], dict) or not all(
        isinstance(each, dict) for each in (*data["tables"].values(), data["task"])
    ):
        raise InputError("the data must describe each table and the task, as in {'file': table, 'id': 'account'}")
    with tempfile.TemporaryDirectory(prefix="inl-scale-", ignore_cleanup_errors=True) as folder:

        def with_a_path(name: str, part: dict[str, Any]) -> dict[str, Any]:
            source = part.get("file")
            if not is_table(source):
                is_an_address = "://" in str(source) or is_database_address(source)
                return part if source is None or is_an_address else part | {"file": Path(source).absolute()}
            file = Path(folder) / f"the table {quote(name, safe=' ')}"
            pyarrow.parquet.write_table(_as_arrow(source, name), file)
            return part | {"file": file}

        tables = {name: with_a_path(name, part) for name, part in data["tables"].items()}
        description = data | {"tables": tables, "task": with_a_path("of the task", data["task"])}
        file = Path(folder) / "the description"
        file.write_text(json.dumps(description, default=str, ensure_ascii=False), encoding="utf-8")  # JSON is YAML too
        try:
            yield file
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None


def like(table: pa.Table, data: object) -> Any:
    """`table`, in the library that the tables of `data` came in."""
    tables = {"": data["task"].get("file")} if is_described(data) else tables_in(data) or {"": None}
    library = _library_of(next(iter(tables.values())))
    if library == "pandas":
        return table.to_pandas()
    return sys.modules["polars"].from_arrow(table) if library == "polars" else table
