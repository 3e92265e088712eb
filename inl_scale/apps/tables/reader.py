"""Streaming a table's rows from a file or a folder of parts. PyArrow does the parsing."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from inl_scale.apps.tables.addresses import refuse_database_address
from inl_scale.apps.tables.formats import refuse_unread_file, refuse_unread_folder
from inl_scale.apps.tables.layout import layout_of, row_too_long, tidy_names
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.apps.tables.text_tables import text_sheets
from inl_scale.utils.errors import InputError

_ROWS_AT_ONCE = 1 << 19
_TYPED_FORMATS = {b"PAR1": "parquet", b"ARRO": "ipc"}


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            refuse_database_address(path)
            raise InputError(f"{path} does not exist: check the path")
        return [path]
    refuse_unread_folder(path)
    parts = [file for file in sorted(path.rglob("*")) if file.is_file()]
    parts = [file for file in parts if not any(name[0] in "._" for name in file.relative_to(path).parts)]
    if not parts:
        raise InputError(f"{path} is an empty folder: give a table, or a folder of its parts")
    return [file for file in parts if file.stat().st_size] or parts


def read_sheets(path: Path, key: str, options: TableOptions, skip_rows: int = 0) -> Iterator[Sheet]:
    """At least one sheet. The header is the first line that names the column `key`; with none, columns are numbered."""
    files = files_of(path)
    try:
        with files[0].open("rb") as stream:
            typed_format = _TYPED_FORMATS.get(stream.read(4))
        if typed_format:
            yield from _typed_sheets(path, files, typed_format)
        else:
            yield from _text_parts(path, files, key, options, skip_rows)
    except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
        cause = " ".join(str(error).split())[:200]
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            raise InputError(
                f"{path} is not {options.encoding} text: save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"
            ) from None
        if "straddl" in cause:
            raise row_too_long(path) from None
        raise InputError(f"{path} cannot be read ({cause}): export it again") from None


def _typed_sheets(path: Path, files: list[Path], file_format: str) -> Iterator[Sheet]:
    # Folders such as year=2020 hold a column's value.
    parts = pyarrow.dataset.dataset(
        [str(file) for file in files], format=file_format, partitioning="hive", partition_base_dir=str(path)
    )
    schemas = [part.physical_schema for part in parts.get_fragments()]
    schema = pa.unify_schemas([*schemas, parts.schema], promote_options="permissive")
    schema = pa.schema([(field.name, _computable(field.type)) for field in schema])
    names = tidy_names(path, schema.names)
    yield Sheet.of(path, path, schema.empty_table().rename_columns(names), np.arange(0))
    for part in parts.get_fragments():
        done = 0
        for batch in part.to_batches(schema, batch_size=_ROWS_AT_ONCE, batch_readahead=1):
            rows = np.arange(done, done + len(batch)) + 1
            done += len(batch)
            yield Sheet.of(path, Path(part.path), pa.table(batch.columns, names=names), rows)


def _computable(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the view types that Polars and DuckDB write, or half floats."""
    if pa.types.is_dictionary(kind):
        return _computable(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_computable(kind.value_type))
    replacements = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}
    return replacements.get(kind, kind) if not pa.types.is_nested(kind) else kind


def _text_parts(path: Path, files: list[Path], key: str, options: TableOptions, skip_rows: int) -> Iterator[Sheet]:
    layouts = {}
    for file in files:
        with pa.input_stream(file) as stream:
            refuse_unread_file(file, stream.read(1024))
        if layout := layout_of(file, key, options, skip_rows):
            layouts[file] = layout
    if not layouts:
        raise InputError(f"{path} has no rows: export it again")
    # Some exporters put the header in one part only, or in a file of its own.
    header = next((layout for layout in layouts.values() if not layout.headerless), None)
    first_names = None
    for file, layout in layouts.items():
        if header and layout.headerless and len(layout.names) == len(header.names):
            layout = replace(layout, names=header.names, headerless=False)
        from_folders = _partition_values(path, file, layout.names)
        names = {*layout.names, *from_folders}
        first_names = first_names or names
        if names != first_names:
            raise InputError(f"the parts of {path} have different columns, as {file.name} shows: give all the same")
        for sheet in text_sheets(path, file, layout, options.encoding):
            for name, value in from_folders.items():
                sheet.table = sheet.table.append_column(name, pa.repeat(value, len(sheet)))
            yield sheet


def _partition_values(path: Path, file: Path, taken: list[str]) -> dict[str, str]:
    folders = [name.partition("=") for name in file.parent.relative_to(path).parts] if path != file else []
    values = {name: unquote(value) for name, equals, value in folders if equals and name not in taken}
    return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in values.items()}
