"""Streaming a table's rows from CSV, TSV, gzip, Parquet or a folder of parts. PyArrow does the parsing."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset

from inl_scale.errors import InputError
from inl_scale.graph.tables.layout import DELIMITERS, Layout, layout_of, tidy_names
from inl_scale.graph.tables.options import TableOptions
from inl_scale.graph.tables.sheet import Sheet, mask_of

_BLOCK_BYTES, _PARQUET_ROWS = 8 << 20, 1 << 19
_WHOLE_LINE = "\x01"


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path} does not exist: check the path")
        return [path]
    parts = [file for file in sorted(path.rglob("*")) if file.is_file()]
    parts = [file for file in parts if not any(name[0] in "._" for name in file.relative_to(path).parts)]
    if not parts:
        raise InputError(f"{path} is an empty folder: give a table, or a folder of its parts")
    return parts


def read_sheets(path: Path, key: str, options: TableOptions, skip_rows: int = 0) -> Iterator[Sheet]:
    """At least one sheet. The header is the first line that names the column `key`; with none, columns are numbered."""
    files = files_of(path)
    if files[0].suffix.lower() in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"{files[0]} is not a format that inl-scale reads: save it as CSV or Parquet")
    try:
        if files[0].suffix.lower() in (".parquet", ".pq"):
            yield from _parquet_sheets(path, files)
        else:
            for file in files:
                yield from _text_sheets(path, file, layout_of(file, key, options, skip_rows), options.encoding)
    except (UnicodeError, pa.ArrowException, OSError, csv.Error) as error:
        cause = " ".join(str(error).split())[:200]
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            raise InputError(
                f"{path} is not {options.encoding} text: save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"
            ) from None
        raise InputError(f"{path} cannot be read ({cause}): export it again") from None


def _sheet(path: Path, file: Path, table: pa.Table, rows: np.ndarray) -> Sheet:
    return Sheet(path, table, rows, np.broadcast_to(np.array(file, object), len(rows)))


def _parquet_sheets(path: Path, files: list[Path]) -> Iterator[Sheet]:
    # Folders such as year=2020 hold a column's value.
    parts = pyarrow.dataset.dataset([str(file) for file in files], partitioning="hive", partition_base_dir=str(path))
    schema = pa.unify_schemas(
        [*(part.physical_schema for part in parts.get_fragments()), parts.schema], promote_options="permissive"
    )
    names = tidy_names(path, schema.names)
    yield _sheet(path, path, schema.empty_table().rename_columns(names), np.arange(0))
    for part in parts.get_fragments():
        done = 0
        for batch in part.to_batches(schema, batch_size=_PARQUET_ROWS, batch_readahead=1):
            rows = np.arange(done + 1, (done := done + len(batch)) + 1)
            yield _sheet(path, Path(part.path), pa.table(batch.columns, names=names), rows)


def _text_sheets(path: Path, file: Path, layout: Layout, encoding: str) -> Iterator[Sheet]:
    by_spaces, skipped, ragged = layout.delimiter == " ", [], []

    def odd_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(DELIMITERS) and not row.text.lstrip().startswith("#"):
            ragged.append(row)
        skipped.append(row.number)
        return "skip"

    def check_ragged() -> None:
        if ragged:
            raise _ragged(file, ragged[0].number, ragged[0].actual_columns, layout)

    names = ["line"] if by_spaces else layout.names
    yield _sheet(path, file, pa.table({name: pa.array([], pa.string()) for name in layout.names}), np.arange(0))
    try:
        reader = pyarrow.csv.open_csv(
            pa.input_stream(file),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=layout.skip, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=_WHOLE_LINE if by_spaces else layout.delimiter,
                newlines_in_values=not layout.headerless,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "Empty CSV file" in str(error) or "Could not skip" in str(error):  # a header and nothing more
            return
        raise
    done, sheet = layout.skip, None
    for batch in reader:
        check_ragged()
        rows = np.arange(done + 1, (done := done + len(batch)) + 1)
        if skipped:  # lines that the parser passed over move the later ones down
            rows += np.searchsorted(np.array(skipped) - np.arange(len(skipped)), rows, side="right")
        sheet = _without_blank_rows(_sheet(path, file, pa.Table.from_batches([batch]), rows), layout.headerless)
        yield _split_on_spaces(sheet, file, layout) if by_spaces else sheet
    check_ragged()
    # A quote that never closes swallows the rest of the file into one last cell.
    if sheet and re.search(rf"[\r\n].*{re.escape(layout.delimiter)}.*[\r\n]", str(sheet.table.column(-1)[-1])):
        raise InputError(f"{file}, row {sheet.rows[-1]}: a quote in the last cell never closes: close it, or double it")


def _ragged(file: Path, row: int, found: int, layout: Layout) -> InputError:
    return InputError(
        f"{file}, row {row}: {found} cells where the table has {len(layout.names)}: mend the row, "
        f"quote cells that hold {layout.delimiter!r}, or set --delimiter or --skip-rows"
    )


def _without_blank_rows(sheet: Sheet, comments: bool) -> Sheet:
    first = pc.ascii_ltrim_whitespace(sheet.table.column(0).combine_chunks())
    blank = mask_of(pc.equal(pc.binary_length(first), 0))
    for name in sheet.names[1:] if blank.any() else ():
        blank &= mask_of(sheet.cells(name).is_null())
    return sheet.keeping(~(blank | mask_of(pc.starts_with(first, "#")) if comments else blank))


def _split_on_spaces(sheet: Sheet, file: Path, layout: Layout) -> Sheet:
    cells = pc.utf8_split_whitespace(sheet.cells("line"))
    counts = pc.list_value_length(cells).to_numpy()
    for index in np.flatnonzero(counts != len(layout.names)):
        if not re.match(r"(\S+\s+){%d}#" % len(layout.names), sheet.table["line"][index].as_py().strip()):  # noqa: UP031
            raise _ragged(file, sheet.rows[index], counts[index], layout)
    columns = {name: pc.list_element(cells, index) for index, name in enumerate(layout.names)}
    return Sheet(sheet.path, pa.table(columns), sheet.rows, sheet.files)
