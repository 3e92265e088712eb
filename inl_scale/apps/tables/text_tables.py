"""The rows of one text file, each with its line number."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from inl_scale.apps.tables.layout import COMMENT_MARKS, DELIMITERS, LONGEST_ROW, TextLayout
from inl_scale.apps.tables.sheet import Sheet, mask_of
from inl_scale.utils.errors import InputError

_WHOLE_LINE = "\x01"  # a delimiter that never occurs


def _ragged(file: Path, row: int, found: int, layout: TextLayout) -> InputError:
    return InputError(
        f"{file}, row {row}: {found} cells where the table has {len(layout.names)}: mend the row, "
        f"quote cells that hold {layout.delimiter!r}, put # before a title above the table, or set --delimiter"
    )


@dataclass
class _OddRows:
    """Rows with another number of cells. Blank ones and comments are passed over, and any other is an error."""

    file: Path
    layout: TextLayout
    skipped: list[int] = field(default_factory=list)
    ragged: pyarrow.csv.InvalidRow | None = None

    def __call__(self, row: pyarrow.csv.InvalidRow) -> str:
        if not self.ragged and row.text.strip(DELIMITERS) and not row.text.lstrip().startswith(COMMENT_MARKS):
            self.ragged = row
        self.skipped.append(row.number)
        return "skip"

    def check(self) -> None:
        if self.ragged:
            raise _ragged(self.file, self.ragged.number, self.ragged.actual_columns, self.layout)

    def lines_of(self, rows: np.ndarray) -> np.ndarray:
        """Lines that the parser passed over move the later ones down."""
        return rows + np.searchsorted(np.array(self.skipped) - np.arange(len(self.skipped)), rows, side="right")


def text_sheets(path: Path, file: Path, layout: TextLayout, encoding: str) -> Iterator[Sheet]:
    """A headerless file's rows include the comments that have the right number of cells: they may be ids."""

    def sheet_of(table: pa.Table, rows: np.ndarray) -> Sheet:
        return replace(Sheet.of(path, file, table, rows), delimiter=layout.delimiter, headerless=layout.headerless)

    names = ["line"] if layout.aligned else layout.names
    no_cells = pa.array([], pa.string())
    yield sheet_of(pa.table([no_cells] * len(layout.names), names=layout.names), np.arange(0))
    odd_rows = _OddRows(file, layout)
    try:
        reader = pyarrow.csv.open_csv(
            pa.input_stream(file),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=LONGEST_ROW, skip_rows=layout.skip, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=_WHOLE_LINE if layout.aligned else layout.delimiter,
                newlines_in_values=not layout.headerless,
                ignore_empty_lines=False,
                invalid_row_handler=odd_rows,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "Empty CSV file" in str(error) or "Could not skip" in str(error):  # a header and nothing more
            return
        raise
    done = layout.skip
    sheet = None
    has_backslashes = False
    for batch in reader:
        odd_rows.check()
        lines = odd_rows.lines_of(np.arange(done, done + len(batch)) + 1)
        done += len(batch)
        if not has_backslashes and (has_backslashes := any(map(_holds_a_backslash, batch.columns))):
            _refuse_escaped_quotes(file, layout)
        sheet = _without_blank_rows(sheet_of(pa.Table.from_batches([batch]), lines))
        sheet = sheet if layout.headerless or layout.aligned else _without_repeated_headers(sheet)
        yield _split_on_spaces(sheet, file, layout) if layout.aligned else replace(sheet)
    odd_rows.check()
    # A quote that never closes swallows the rest of the file into one last cell.
    holds_rows = rf"[\r\n].*{re.escape(layout.delimiter)}.*[\r\n]"
    if sheet and re.search(holds_rows, str(sheet.table.column(-1)[-1])) and _ends_inside_a_quote(file):
        raise InputError(f"{file}, row {sheet.rows[-1]}: a quote in the last cell never closes: close it, or double it")


def _ends_inside_a_quote(file: Path) -> bool:
    with pa.input_stream(file) as stream:
        return sum(block.count(b'"') for block in iter(lambda: stream.read(LONGEST_ROW), b"")) % 2 == 1


def _holds_a_backslash(cells: pa.Array) -> bool:
    return bool((np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord("\\")).any())


def _refuse_escaped_quotes(file: Path, layout: TextLayout) -> None:
    """By default Spark puts a backslash before a quote in a cell, and does not double it. That would be misread."""
    mark = re.escape(layout.delimiter.encode())
    escaped = re.compile(rb'(?:^|%b)"(?:[^"\n]|"")*?\\"[^"\r\n%b]' % (mark, mark), re.MULTILINE)
    with pa.input_stream(file) as stream:
        if any(escaped.search(block) for block in iter(lambda: stream.read(LONGEST_ROW), b"") if b'\\"' in block):
            raise InputError(
                f"{file} escapes quotes with a backslash, and CSV doubles them: "
                "export it as Parquet, or in Spark with .option('escape', '\"')"
            )


def _without_repeated_headers(sheet: Sheet) -> Sheet:
    """Shards that were joined with `cat` each bring their header."""
    is_header = np.ones(len(sheet), bool)
    for name in reversed(sheet.names):
        if not name.startswith("(unnamed "):
            is_header &= mask_of(pc.is_in(sheet.table[name].combine_chunks(), pa.array([name, f"\ufeff{name}"])))
        if not is_header.any():
            break
    return sheet.keeping(~is_header)


def _without_blank_rows(sheet: Sheet) -> Sheet:
    blank = np.ones(len(sheet), bool)
    for column in sheet.table.columns:
        blank &= mask_of(pc.equal(pc.binary_length(pc.ascii_ltrim_whitespace(column.combine_chunks())), 0))
        if not blank.any():
            break
    return sheet.keeping(~blank)


def _split_on_spaces(sheet: Sheet, file: Path, layout: TextLayout) -> Sheet:
    width = len(layout.names)
    cells = pc.utf8_split_whitespace(sheet.cells("line"))
    counts = pc.list_value_length(cells).to_numpy()
    keep = np.ones(len(sheet), bool)
    for index in np.flatnonzero(counts != width):
        words = cells[index].as_py()
        ends_in_a_comment = len(words) > width and words[width].startswith(COMMENT_MARKS)
        keep[index] = ends_in_a_comment and words[0] not in COMMENT_MARKS
        if not ends_in_a_comment and not words[0].startswith(COMMENT_MARKS):
            raise _ragged(file, sheet.rows[index], counts[index], layout)
    cells = cells.filter(keep)
    columns = {name: pc.list_element(cells, index) for index, name in enumerate(layout.names)}
    return replace(sheet.keeping(keep), table=pa.table(columns))
