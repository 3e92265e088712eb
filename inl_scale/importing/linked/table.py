"""One linked table, streamed twice: first for its times and ids, and then for its keys and features."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from inl_scale.errors import InputError
from inl_scale.graph.build import ArrayFiles
from inl_scale.graph.linked import TableInfo
from inl_scale.graph.manifest import ImportReport
from inl_scale.importing import fates
from inl_scale.importing.columns import ColumnEncoder
from inl_scale.importing.ids import IdIndex, distinct_rows, read_ids
from inl_scale.importing.kinds import ColumnKind, Unused, column_kind
from inl_scale.importing.linked.description import TableDescription
from inl_scale.importing.linked.feature_spool import FeatureSpool
from inl_scale.importing.linked.keys import KeyColumn, TimeColumn
from inl_scale.importing.linked.recipe import TableRecipe
from inl_scale.importing.numbers import decimal_mark
from inl_scale.importing.reader import read_sheets
from inl_scale.importing.sheet import Sheet

MOST_JUDGED_ROWS = 100_000
_ROWS_AT_ONCE = 1 << 18


class TableImport:
    def __init__(
        self, name: str, table: TableDescription, prefix: str, arrays: ArrayFiles, report: ImportReport
    ) -> None:
        self.name = name
        self.table = table
        self.prefix = prefix
        self.arrays = arrays
        self.report = report
        self.first = next(self._sheets(), None) or next(self._raw_sheets())
        self.time_column = TimeColumn.of(self.first, table.time) if table.time else None
        self.id_column = self.first.require(table.id, "id:") if table.id else None
        self.index: IdIndex | None = None

    def _raw_sheets(self) -> Iterator[Sheet]:
        table = self.table
        key = table.id or table.time or next(iter(table.links), "id")
        return read_sheets(table.file, key, table.options(), table.skip_rows)

    def _sheets(self) -> Iterator[Sheet]:
        return (part for sheet in self._raw_sheets() for part in sheet.pieces(_ROWS_AT_ONCE))

    def read_times_and_ids(self, last_early_time: float, is_referred_to: bool) -> None:
        """Also takes an evenly spaced sample of the early rows, which no later row can change."""
        times = [np.empty(0)]
        ids = []
        self.sample = self.first.keeping(np.zeros(len(self.first), bool))
        self.early_rows = 0
        stride = 1
        with ExitStack() as stack:
            schema = pa.schema({"id": pa.string()})
            file = self.arrays.folder / f"{self.prefix}ids.arrow"
            writer = stack.enter_context(pa.ipc.new_file(str(file), schema)) if self.id_column else None
            for sheet in self._sheets():
                times.append(self.time_column.read(sheet) if self.time_column else np.full(len(sheet), -np.inf))
                early = times[-1] <= last_early_time
                ordinal = self.early_rows + early.cumsum() - 1
                self.early_rows += int(early.sum())
                self.sample = Sheet.joined([self.sample, sheet.keeping(early & (ordinal % stride == 0))])
                while len(self.sample) > MOST_JUDGED_ROWS:
                    self.sample = self.sample.keeping(np.arange(len(self.sample)) % 2 == 0)
                    stride *= 2
                if self.id_column and writer:
                    writer.write_table(pa.table({"id": sheet.text(self.id_column)}))
                    ids += [sheet.with_only(self.id_column, sheet.cells(self.id_column))] if is_referred_to else []
        time = np.concatenate(times)
        self.order = np.argsort(time, kind="stable").astype(np.int32)
        self.arrays.append(f"{self.prefix}row", self.order, "<i4")
        if self.time_column:
            self.arrays.append(f"{self.prefix}time", time[self.order], "<f8")
        if is_referred_to:
            self.index = self._index_of(ids)

    def _index_of(self, sheets: list[Sheet]) -> IdIndex:
        if not sheets or not self.id_column:
            return IdIndex(pa.array([], pa.string()))
        sheet = Sheet.joined(sheets)
        ids = read_ids(sheet, self.id_column)
        problem = "the id {} repeats an earlier row's: keep one row for each, and put its history in a table of its own"
        sheet.refuse(~distinct_rows(sheet, self.id_column, []), self.id_column, problem)
        return IdIndex(ids)

    def numbers_of(self, file_rows: np.ndarray) -> np.ndarray:
        """The numbers by time of some rows of the file. -1 stays."""
        number = np.full(len(self.order) + 1, -1, np.int32)
        number[self.order] = np.arange(len(self.order), dtype=np.int32)
        return number[file_rows]

    def _roles(self) -> dict[str, tuple[str, str]]:
        sheet = self.first
        roles = {
            sheet.require(name, "ignore:"): ("unused: ignored", "ignore:")
            for name in self.table.ignore
            if sheet.find(name)
        }
        roles |= {self.id_column: ("the id", "id:")} if self.id_column else {}
        roles |= {self.time_column.name: ("the time", "time:")} if self.time_column else {}
        return roles | {
            sheet.require(name, "links:"): (f"a link to {to}", "links:") for name, to in self.table.links.items()
        }

    def judged_recipe(self) -> TableRecipe:
        table = self.table
        sample = self.sample
        for name in table.ignore:
            sample.require(name, "ignore:")
        asked: dict[str, ColumnKind] = {sample.require(name, "numeric:"): "number" for name in table.numeric}
        asked |= {sample.require(name, "text:"): "text" for name in table.text}
        asked |= {sample.require(name, "categorical:"): "category" for name in table.categorical}
        roles = self._roles()
        kinds = {}
        for name in (name for name in sample.names if name not in roles):
            kind: ColumnKind | Unused = Unused("empty before validation")
            if sample.values(name).null_count < len(sample):
                kind = asked.get(name) or column_kind(sample, name, np.ones(len(sample), bool), table.max_categories)
            if not isinstance(kind, Unused):
                kinds[name] = kind
                continue
            self.report.columns.append(fates.unused_fate(self.name, name, kind))
            if kind.surprising:
                self.report.warnings.append(
                    f"{table.file}: column '{name}' is not used, since it holds {kind.reason}: {kind.change}."
                )
        recipe = TableRecipe(kinds=kinds)
        encoder = self._encoder(sample, recipe, table.decimal, table.max_categories)
        for name, kind in kinds.items():
            encoder.encode(name, name, kind)  # which settles the offsets
        return recipe

    def _encoder(self, sheet: Sheet, recipe: TableRecipe, mark: str | None, most_categories: float) -> ColumnEncoder:
        numeric = [str(sheet.find(name)) for name, kind in recipe.kinds.items() if kind == "number"]
        mark = decimal_mark(sheet, numeric, mark)
        return ColumnEncoder(sheet, np.ones(len(sheet), bool), mark, most_categories, offsets=recipe.offsets)

    def read_keys_and_features(self, recipe: TableRecipe, keys: list[KeyColumn]) -> tuple[TableInfo, list[np.ndarray]]:
        """Writes the features. Returns each key's rows in the other table's file, by this table's numbers."""
        for column in recipe.kinds:
            if self.first.find(column) is None:
                raise InputError(f"{self.table.file} lacks the column '{column}' that the model was trained on: add it")
        is_early = np.zeros(len(self.order), bool)
        is_early[self.order[: self.early_rows]] = True
        found = [np.empty(len(self.order), np.int32) for _ in keys]
        spool = FeatureSpool(self.arrays.folder / "spool", list(recipe.kinds))
        mark = self._encoder(self.sample, recipe, self.table.decimal, math.inf).decimal_mark
        done = 0
        for sheet in self._sheets():
            own = slice(done, done + len(sheet))
            done = own.stop
            for rows, key in zip(found, keys):
                rows[own] = key.read(sheet)
            encoder = self._encoder(sheet, recipe, mark, math.inf)
            mark = encoder.decimal_mark
            blocks = [encoder.encode(str(sheet.find(name)), name, kind) for name, kind in recipe.kinds.items()]
            spool.add([block for own_blocks in blocks for block in own_blocks], is_early[own])
            self.report.warnings += encoder.warnings[:1]
        features = spool.write(self.arrays, self.prefix, self.order, recipe)

        self.report.columns += [fates.role_fate(self.name, name, *role) for name, role in self._roles().items()]
        for name, kind in recipe.kinds.items():
            count = next((len(group) for group in features.groups if group.column == name), 0)
            self.report.columns.append(fates.feature_fate(name, kind, count, self.name))
        info = TableInfo(
            rows=done, early_rows=self.early_rows, timed=bool(self.time_column), features=features, kinds=recipe.kinds
        )
        return info, [rows[self.order] for rows in found]
