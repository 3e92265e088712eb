"""Writing tables that are safe to open in a spreadsheet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import whole_file

_FORMULA = r"^[\s\p{Z}]*[=+\-@＝＋－＠]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_table_path(path: Path) -> None:
    if path.is_dir() or path.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise InputError(f"cannot write a table to {path}: name a file that ends in .csv, .tsv or .parquet")


def _as_text(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array | pa.ChunkedArray, int]:
    """Cells with an apostrophe before each that would run as a formula, and how many those were."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells, 0
    runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    count = pc.sum(runs).as_py() or 0
    return (
        pc.if_else(runs, pc.replace_substring_regex(cells, "^", "'", max_replacements=1), cells) if count else cells
    ), count


@contextmanager
def table_writer(path: Path, escape: bool = True) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function to call with each chunk of rows, at least once. The suffix chooses the format."""
    check_table_path(path)
    suffix = path.suffix.lower()
    escaped = 0
    writer = None

    def write(chunk: pa.Table) -> None:
        nonlocal escaped, writer
        if escape and suffix != ".parquet":
            header, in_header = _as_text(pa.array(chunk.column_names))
            columns, counts = zip(*map(_as_text, chunk.columns))
            chunk = pa.table(list(columns), names=header.to_pylist())
            escaped += sum(counts) + in_header * (writer is None)
        if writer is None and suffix == ".parquet":
            writer = stack.enter_context(pyarrow.parquet.ParquetWriter(aside, chunk.schema))
        elif writer is None:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            writer = stack.enter_context(pyarrow.csv.CSVWriter(aside, chunk.schema, write_options=options))
        writer.write_table(chunk)

    with whole_file(path) as aside, ExitStack() as stack:
        yield write
    if escaped:
        notice(
            f"{path}: {escaped:,} cells that a spreadsheet would run as formulas now start with an apostrophe. "
            "To get them unchanged, write Parquet or pass --no-escape."
        )


def write_table(path: Path, chunks: Iterable[pa.Table], escape: bool = True) -> None:
    with table_writer(path, escape) as write:
        for chunk in chunks:
            write(chunk)
