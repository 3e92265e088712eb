"""pandas, Polars or Arrow tables as DATA. They pass through Parquet, so that they are read exactly as files are."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from inl_scale.errors import InputError
from inl_scale.importing.options import TABLE_NAMES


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
    with tempfile.TemporaryDirectory(prefix="inl-scale-") as folder:
        files = {name: Path(folder) / name for name in TABLE_NAMES if is_table(options.get(name))}
        for name, file in files.items():
            pyarrow.parquet.write_table(_as_arrow(options[name], name), file)
        try:
            yield {**options, **files}
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None


def like(table: pa.Table, data: object) -> Any:
    """`table`, in the library that the tables of `data` came in."""
    library = _library_of(next(iter((tables_in(data) or {"": None}).values())))
    if library == "pandas":
        return table.to_pandas()
    return sys.modules["polars"].from_arrow(table) if library == "polars" else table
