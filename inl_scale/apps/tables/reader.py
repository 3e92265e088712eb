"""Streaming a table's rows from a file or a folder of parts. PyArrow does the parsing."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from inl_scale.apps.tables.addresses import refuse_database_address
from inl_scale.apps.tables.formats import refuse_unfinished_export, refuse_unread_file, refuse_unread_folder
from inl_scale.apps.tables.ids import as_integers
from inl_scale.apps.tables.layout import layout_of, row_too_long, tidy_names
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.apps.tables.text_tables import text_sheets
from inl_scale.utils.errors import InputError

_ROWS_AT_ONCE = 1 << 19
_TYPED_FORMATS = {
    # Spark's INT96 timestamps would overflow in nanoseconds, past the year 2262.
    b"PAR1": pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us"),
    b"ARRO": pyarrow.dataset.IpcFileFormat(),
}


def _by_number(path: Path) -> list[str | int]:
    """Return a key by which part.2 comes before part.10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split("([0-9]+)", path.name))]


def _parts_under(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Yield a table's files in the order of their numbers. Links are followed."""
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it: remove the link")
    entries = sorted(sorted(folder.iterdir()), key=_by_number)
    refuse_unfinished_export(folder, [each.name for each in entries if each.name[0] in "._"])
    for entry in (each for each in entries if each.name[0] not in "._"):
        if not entry.exists():
            raise InputError(f"{entry} is a link to a part that is missing: restore it, or remove the link")
        yield from _parts_under(entry, above | {folder.resolve()}) if entry.is_dir() else [entry]


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            refuse_database_address(path)
            raise InputError(f"{path} does not exist: check the path")
        return [path]
    refuse_unread_folder(path)
    parts = list(_parts_under(path, frozenset()))
    if not parts:
        raise InputError(f"{path} is an empty folder: give a table, or a folder of its parts")
    return [file for file in parts if file.stat().st_size] or parts


def read_sheets(path: Path, key: str, options: TableOptions, skip_rows: int = 0) -> Iterator[Sheet]:
    """At least one sheet. The header is the first line that names the column `key`; with none, columns are numbered."""
    files = files_of(path)
    try:
        with files[0].open("rb") as stream:
            typed_format = _TYPED_FORMATS.get(stream.read(4))
        if typed_format is not None:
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


def _common_type(path: Path, name: str, parts: list[Any]) -> pa.DataType:
    """A part in which a column is empty has no say in its type, which its writer could only guess."""
    parts = [part for part in parts if name in part.physical_schema.names]
    for is_second_try in (False, True):
        if is_second_try:
            parts = [part for part in parts if part.count_rows(filter=~pc.field(name).is_null(nan_is_null=True))]
        kinds = {_computable(part.physical_schema.field(name).type): Path(part.path).name for part in parts}
        with suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            schemas = [pa.schema({name: kind}) for kind in (pa.null(), *kinds)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
    found = ", and ".join(f"{kind} in {file}" for kind, file in kinds.items())
    raise InputError(f"the column '{name}' of {path} holds {found}: export all parts with one type")


def _partition_columns(path: Path, files: list[Path], taken: Collection[str]) -> dict[str, pa.Array]:
    """Return each file's values from folders such as year=2020. They are numbers only if that changes no spelling."""
    by_file = [_partition_values(path, file, taken) for file in files]
    names = dict.fromkeys(name for values in by_file for name in values)
    columns = {name: pa.array([values.get(name) or None for values in by_file], pa.string()) for name in names}
    return {name: as_integers(text) or text for name, text in columns.items()}


def _typed_sheets(path: Path, files: list[Path], file_format: pyarrow.dataset.FileFormat) -> Iterator[Sheet]:
    parts = list(pyarrow.dataset.dataset([str(file) for file in files], format=file_format).get_fragments())
    tidy_names(path, parts[0].physical_schema.names)
    by_schema = {part.physical_schema: part for part in parts}
    stored = dict.fromkeys(name for schema in by_schema for name in schema.names)
    kinds = {name: _common_type(path, name, parts if len(by_schema) > 1 else parts[:1]) for name in stored}
    from_folders = _partition_columns(path, files, stored)
    schema = pa.schema(kinds | {name: values.type for name, values in from_folders.items()})
    names = tidy_names(path, schema.names)
    yield Sheet.of(path, path, schema.empty_table().rename_columns(names), np.arange(0))
    for number, part in enumerate(parts):
        done = 0
        for batch in part.to_batches(part.physical_schema, batch_size=_ROWS_AT_ONCE, batch_readahead=1):
            own = dict(zip(batch.schema.names, batch.columns))
            columns = [_as_type(own.get(name), kind, len(batch)) for name, kind in kinds.items()]
            columns += [pa.repeat(values[number], len(batch)) for values in from_folders.values()]
            rows = np.arange(done, done + len(batch)) + 1
            done += len(batch)
            yield Sheet.of(path, Path(part.path), pa.table(columns, names=names), rows)


def _as_type(column: pa.Array | None, kind: pa.DataType, rows: int) -> pa.Array:
    is_empty = column is None or (column.type != kind and column.is_null(nan_is_null=True).true_count == rows)
    return pa.nulls(rows, kind) if column is None or is_empty else column.cast(kind)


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


def _partition_values(path: Path, file: Path, taken: Collection[str]) -> dict[str, str]:
    folders = [name.partition("=") for name in file.parent.relative_to(path).parts] if path != file else []
    values = {name: unquote(value) for name, equals, value in folders if equals and name not in taken}
    return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in values.items()}
