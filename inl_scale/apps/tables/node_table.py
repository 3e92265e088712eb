"""A user's node table, with one row for each node."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from inl_scale.apps.tables.ids import distinct_rows, joined_ids, read_ids
from inl_scale.apps.tables.kinds import is_row_index
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.reader import read_sheets
from inl_scale.apps.tables.sheet import Sheet, matches
from inl_scale.ops import paging
from inl_scale.utils.compat import ReadingRules
from inl_scale.utils.errors import InputError

_IDS_AT_ONCE = 1 << 20


def _spilled(sheets: Iterator[Sheet]) -> list[Sheet]:
    """Those of a large table pass to one file on disk, from where a column at a time is read."""
    kept = []
    places = {}
    held = 0
    with tempfile.TemporaryFile() as file:
        for number, sheet in enumerate(sheets):
            held += sheet.table.nbytes
            if held > paging.SPILL_BYTES:
                places[number] = file.tell()
                with pa.ipc.new_stream(file, sheet.table.schema) as writer:
                    writer.write_table(sheet.table)
                sheet = replace(sheet, table=pa.table({}))
            kept.append(sheet)
        file.flush()
        mapped = pa.py_buffer(np.memmap(file, np.uint8, "r") if places else b"")
    for number, start in places.items():
        kept[number].table = pa.ipc.open_stream(mapped[start:]).read_all()
    return kept


class NodeTable:
    """With no node file it starts empty, and the edges' ends are added to it."""

    def __init__(self, options: TableOptions, rules: ReadingRules) -> None:
        self.warnings: list[str] = []
        self.added = 0
        sheet = replace(self._read(options), rules=rules)
        self.id_column = sheet.require(options.id, "--id")
        self.ignored = {sheet.find(name) for name in options.ignore}
        ids = read_ids(sheet, self.id_column)
        compared = [name for name in sheet.names if name not in self.ignored and not is_row_index(name)]
        self.kept_rows = distinct_rows(sheet, self.id_column, compared)
        if not self.kept_rows.all():
            self.warnings.append(
                f"{options.nodes}: dropped {(~self.kept_rows).sum():,} rows that repeat an earlier one."
            )
        self.sheet = sheet.keeping(self.kept_rows)
        self.ids = ids.filter(self.kept_rows)

    def _read(self, options: TableOptions) -> Sheet:
        if options.nodes is None:
            no_rows = pa.table({options.id: pa.array([], pa.string())})
            return Sheet.of(options.edges, options.edges, no_rows, np.arange(0))
        sheet = Sheet.joined(_spilled(read_sheets(options.nodes, options.id, options, options.skip_rows)))
        if sheet.headerless:
            sheet = self._without_comments(sheet)
        if not len(sheet):
            raise InputError(f"{options.nodes} has no rows: export it again")
        first = ", ".join(str(column[0]) for column in sheet.table.columns[:8])
        if sheet.headerless and sheet.find(options.id) is None:
            raise InputError(
                f"{options.nodes} has no header with the column '{options.id}'; it starts with '{first}': "
                "name the id column with --id, or set --delimiter or --skip-rows"
            )
        if sheet.headerless and not any(character.isdigit() for character in first):
            self.warnings.append(
                f"{options.nodes}: row {sheet.rows[0]} ({first}) was taken as data. "
                "If it is a header, give --id its name and not its number."
            )
        if sheet.find(options.id) is None and is_row_index(sheet.names[0]):
            raise InputError(
                f"{options.nodes} has no column '{options.id}': if the ids are in its unnamed first column, "
                "pass --id 1, or else name their column with --id"
            )
        return sheet

    def _without_comments(self, sheet: Sheet) -> Sheet:
        comments = matches(sheet.text(sheet.names[0]), "^[#%]")
        if comments.any():
            problem = "the line that starts with {} was taken as a comment. With a header, it would be a node"
            self.warnings.append(sheet.complaint(comments, sheet.names[0], problem) + ".")
        return sheet.keeping(~comments)

    def add(self, ids: pa.Array) -> None:
        """Nodes with no label and no value in any column."""
        self.added = len(ids)
        self.ids = joined_ids(self.ids, ids)
        empty = pa.table(
            {name: pa.nulls(len(ids), kind) for name, kind in zip(self.sheet.names, self.sheet.table.schema.types)}
        )
        self.sheet = Sheet.joined(
            [self.sheet, Sheet.of(self.sheet.path, self.sheet.path, empty, np.zeros(len(ids), int))]
        )

    def ids_hash(self) -> str:
        lines = hashlib.sha256()
        for start in range(0, len(self.ids), _IDS_AT_ONCE):
            own = self.ids[start : start + _IDS_AT_ONCE].cast(pa.large_string()).to_pylist()
            lines.update("\n".join(["", *own] if start else own).encode())
        return lines.hexdigest()
