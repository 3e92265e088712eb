"""One linked table, streamed twice: first for its times and ids, and then for its keys and features."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.relational.importing.description import TableDescription
from inl_scale.apps.relational.importing.feature_spool import FeatureSpool
from inl_scale.apps.relational.importing.keys import KeyColumn, key_parts, keyed_sheets, oriented
from inl_scale.apps.relational.importing.recipe import TableRecipe
from inl_scale.apps.relational.importing.row_times import RowTimes
from inl_scale.apps.relational.importing.times import Clock, TimeColumn
from inl_scale.apps.relational.tables import NEVER, TableInfo
from inl_scale.apps.tables import column_report
from inl_scale.apps.tables.columns import ColumnEncoder
from inl_scale.apps.tables.dates import TimeKind
from inl_scale.apps.tables.ids import IdIndex, distinct_rows, key_hashes, key_text, plain_key, read_ids
from inl_scale.apps.tables.judging import ColumnJudge
from inl_scale.apps.tables.kinds import ColumnKind, Unused
from inl_scale.apps.tables.numbers import decimal_mark
from inl_scale.apps.tables.sheet import Sheet, mask_of, without_missing_words
from inl_scale.apps.tables.spelling import Spelling, no_and_yes_by_column
from inl_scale.graph.build import ArrayFiles
from inl_scale.graph.feature_names import Features
from inl_scale.graph.ids import id_order
from inl_scale.graph.manifest import ImportReport
from inl_scale.ops.paging import scratch_array
from inl_scale.utils.compat import ReadingRules
from inl_scale.utils.errors import InputError

MOST_JUDGED_ROWS = 100_000
_ROWS_AT_ONCE = 1 << 18
_EMPTY = Unused("empty before validation")


class TableImport:
    def __init__(
        self,
        name: str,
        table: TableDescription,
        prefix: str,
        arrays: ArrayFiles,
        rules: ReadingRules,
        report: ImportReport,
    ) -> None:
        self.name = name
        self.table = table
        self.prefix = prefix
        self.arrays = arrays
        self.rules = rules
        self.report = report
        self.undirected_ends: list[str] = []
        self.first = next(self._sheets(), None) or next(self._raw_sheets())
        self.id_column = self.first.require(table.id, "id:") if table.id else None
        self.index: IdIndex | None = None
        self.times = RowTimes()
        self.digest = 0

    @property
    def clock(self) -> Clock | None:
        return self.times.clock

    def hashes_of(self, column: str) -> np.ndarray:
        """Of a column of links, by the rows of the file."""
        parts = [key_hashes(sheet, sheet.require(column, "links:")) for sheet in self._sheets()]
        return np.concatenate([np.empty(0, np.uint64), *parts])

    def first_mentions(self, column: str, asked_ids: pa.Array) -> Iterator[pa.Table]:
        """Of the ids in a column of links, a chunk at a time: from when each is known.

        In a text file, NA and the like are ids only if they are among the task's `asked_ids`.
        """
        done = 0
        for sheet in self._sheets():
            name = sheet.require(column, "links:")
            ids = plain_key(sheet, name)
            is_missing = pc.and_(without_missing_words(ids).is_null(), ids.is_valid())
            if is_missing.true_count and sheet.delimiter:
                is_missing = mask_of(is_missing) & ~mask_of(pc.is_in(ids, asked_ids))
                ids = pc.if_else(is_missing, None, ids)
                if is_missing.any():
                    problem = f"{{}} in column '{name}' is read as no link. If it is an id, give its table a file"
                    self.report.warnings.append(sheet.complaint(is_missing, name, problem) + ".")
            yield pa.table({"id": ids, "time": self.time[done : done + len(sheet)]}).drop_null()
            done += len(sheet)

    def use_clock(self, clock: Clock | None, trained: TimeKind | None, beside: list[Sheet]) -> None:
        self.times.clock = clock
        self.beside = beside
        if not self.table.time:
            return
        if clock is None:
            self.report.warnings.append(f"The task has no time, so its rows see all of '{self.name}'.")
        self.times.column = TimeColumn.of(self.first, self.table.time, trained, beside, self._raw_sheets)
        if clock:
            clock.check_comparable(self.first, self.times.column)

    def _raw_sheets(self) -> Iterator[Sheet]:
        table = self.table
        keys = [key for key in (table.id, table.time, *table.links) if key] or ["id"]
        sheets = keyed_sheets(table, keys, table.options())
        return (replace(sheet, rules=self.rules) for sheet in sheets)

    def _sheets(self) -> Iterator[Sheet]:
        return (self._oriented(part) for sheet in self._raw_sheets() for part in sheet.pieces(_ROWS_AT_ONCE))

    def _oriented(self, sheet: Sheet) -> Sheet:
        ends = [sheet.require(name, "links:") for name in self.undirected_ends]
        if not ends:
            return sheet
        source, target = ends
        return oriented(sheet, source, target, self.times.of(sheet)[0] if self.clock else None)[0]

    def read_times_and_ids(self, last_early_time: float, is_referred_to: bool) -> None:
        """Also takes an evenly spaced sample of the early rows, which no later row can change."""
        times = [np.empty(0)]
        starts = [np.empty(0)]
        ids = []
        self.sample = self._oriented(self.first).keeping(np.zeros(len(self.first), bool))
        self.early_rows = 0
        self.period = 0.0
        stride = 1
        with ExitStack() as stack:
            schema = pa.schema({"id": pa.string()})
            file = self.arrays.folder / f"{self.prefix}ids.arrow"
            writer = stack.enter_context(pa.ipc.new_file(str(file), schema)) if self.id_column else None
            for sheet in self._sheets():
                start, known = self.times.of(sheet)
                times.append(known)
                starts += [start] if is_referred_to else []
                early = known <= last_early_time
                if not self.early_rows and early.any():
                    self.period = float(np.median((known - start)[early]))
                ordinal = self.early_rows + early.cumsum() - 1
                self.early_rows += int(early.sum())
                self.sample = Sheet.joined([self.sample, sheet.keeping(early & (ordinal % stride == 0))])
                while len(self.sample) > MOST_JUDGED_ROWS:
                    self.sample = self.sample.keeping(np.arange(len(self.sample)) % 2 == 0)
                    stride *= 2
                if self.id_column and writer:
                    writer.write_table(pa.table({"id": key_text(sheet, self.id_column)}))
                    ids += [sheet.with_only(self.id_column, sheet.cells(self.id_column))] if is_referred_to else []
        self.time = np.concatenate(times)
        self.starts = np.concatenate(starts)
        self.last_early_time = last_early_time
        if self.clock and self.times.column:
            self.clock.check_unit(self.time, self.table.file, self.times.column)
        if timeless := np.count_nonzero(self.time == NEVER):
            what = "no time" if self.times.column else "no time, and no dated row that they belong to,"
            self.report.warnings.append(f"{self.table.file}: rows with {what} ({timeless:,}) are never seen.")
        if is_referred_to:
            own_ids = self._checked_ids(ids)
            self.index = IdIndex(own_ids)
            self._settle_order([np.argsort(id_order(own_ids))])

    def _settle_order(self, tie_breakers: list[np.ndarray]) -> None:
        """By time, and then by what the rows hold, so that the order of the file decides nothing."""
        order = np.argsort(self.time, kind="stable").astype(np.int32)
        time = self.time[order]
        follows_a_twin = np.diff(time, prepend=-np.inf) == 0
        tied = np.flatnonzero(follows_a_twin | np.roll(follows_a_twin, -1))
        rows = order[tied]
        order[tied] = rows[np.lexsort([*(key[rows] for key in reversed(tie_breakers)), time[tied]])]
        self.order = order
        self.arrays.append(f"{self.prefix}row", order, "<i4")
        if self.times.exist:
            self.arrays.append(f"{self.prefix}time", time, "<f8")

    def _checked_ids(self, sheets: list[Sheet]) -> pa.Array:
        if not sheets or not self.id_column:
            return pa.array([], pa.string())
        sheet = Sheet.joined(sheets)
        ids = read_ids(sheet, self.id_column)
        problem = "the id {} repeats an earlier row's: keep one row for each, and put its history in a table of its own"
        sheet.refuse(~distinct_rows(sheet, self.id_column, []), self.id_column, problem)
        return ids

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
        roles |= key_parts(sheet, [self.table.id or "", *self.table.links])
        roles |= {self.id_column: ("the id", "id:")} if self.id_column else {}
        roles |= {self.times.column.name: ("the time", "time:")} if self.times.column else {}
        return roles | {
            sheet.require(name, "links:"): (f"a link to {to}", "links:") for name, to in self.table.links.items()
        }

    def judged_recipe(self) -> TableRecipe:
        table = self.table
        sample = self.sample
        for name in table.ignore:
            sample.require(name, "ignore:")
        judge = ColumnJudge(sample, table, np.ones(len(sample), bool), self.beside)
        roles = self._roles()
        recipe = TableRecipe(
            kinds={}, time=self.times.column.kind if self.times.column else None, max_categories=table.max_categories
        )
        recipe.in_advance = [sample.require(name, "known_in_advance:") for name in table.known_in_advance]
        for name in (name for name in sample.names if name not in roles):
            kind = _EMPTY if sample.values(name).null_count == len(sample) else judge.kind_of(name)
            if unused := kind if isinstance(kind, Unused) else self._enter(recipe, name, kind, name in judge.asked):
                self.report.columns.append(judge.leave_out(self.name, name, unused, self.report))
        recipe.spelling = Spelling(no_and_yes=no_and_yes_by_column(sample, recipe.kinds))
        encoder = self._encoder(sample, recipe, table.decimal)
        recipe.spelling.decimal = encoder.decimal_mark
        for name, kind in recipe.kinds.items():
            encoder.encode(name, name, kind)  # which settles the offsets
        return recipe

    def _enter(self, recipe: TableRecipe, name: str, kind: ColumnKind, is_asked: bool) -> Unused | None:
        """As a feature, or as dates that count by their age."""
        clock = self.clock
        is_date = kind.endswith("date")
        is_in_advance = name in recipe.in_advance
        if (
            clock
            and clock.unit
            and (is_date or (kind == "number" and not is_asked and clock.is_a_time(self.sample, name)))
        ):
            own = cast(TimeKind, kind) if is_date else None
            if not is_in_advance and not (clock.cells_known(self.sample, name, own) <= self.last_early_time).any():
                return Unused("only dates that have not come before validation", "known_in_advance:", True)
            recipe.dates[name] = own
        elif clock and is_date and not is_in_advance:
            return Unused("dates that cannot be compared with the task's times", "known_in_advance:", True)
        else:
            recipe.kinds[name] = kind
        return None

    def _encoder(self, sheet: Sheet, recipe: TableRecipe, mark: str | None) -> ColumnEncoder:
        numeric = [str(sheet.find(name)) for name, kind in recipe.kinds.items() if kind == "number"]
        mark = decimal_mark(sheet, numeric, mark, recipe.spelling.decimal)
        return ColumnEncoder(sheet, np.ones(len(sheet), bool), mark, recipe.spelling.no_and_yes, offsets=recipe.offsets)

    def _check_has_the_columns(self, recipe: TableRecipe) -> None:
        ignored = {self.first.find(name) for name in self.table.ignore}
        for column in (*recipe.kinds, *recipe.dates):
            if self.first.find(column) is None:
                raise InputError(f"{self.table.file} lacks the column '{column}' that the model was trained on: add it")
            if self.first.find(column) in ignored:
                raise InputError(
                    f"the model reads '{column}' of {self.table.file}, which is under ignore: now. "
                    "Take it out of that list, or train again"
                )

    def read_keys_and_features(self, recipe: TableRecipe, keys: list[KeyColumn]) -> tuple[TableInfo, list[np.ndarray]]:
        """Writes the features. Returns each key's rows in the other table's file, by this table's numbers."""
        self._check_has_the_columns(recipe)
        count = len(self.time)
        found = [np.empty(count, np.int32) for _ in keys]
        dates = scratch_array((count, len(recipe.dates)), np.float64)
        contents = np.zeros(count, np.uint64)
        spool = FeatureSpool(self.arrays.folder / "spool", list(recipe.kinds))
        mark = self._encoder(self.sample, recipe, self.table.decimal).decimal_mark
        done = 0
        for sheet in self._sheets():
            own = slice(done, done + len(sheet))
            done = own.stop
            encoder = self._encoder(sheet, recipe, mark)
            mark = encoder.decimal_mark
            blocks = [encoder.encode(str(sheet.find(name)), name, kind) for name, kind in recipe.kinds.items()]
            is_early = self.time[own] <= self.last_early_time
            contents[own] = spool.add([block for own_blocks in blocks for block in own_blocks], is_early)
            for rows, key in zip(found, keys):
                rows[own] = key.read(sheet)
                contents[own] = contents[own] * np.uint64(31) + key_hashes(sheet, str(sheet.find(key.written)))
            for index, (name, kind) in enumerate(recipe.dates.items()):
                assert self.clock
                dates[own, index] = self.clock.cells_known(sheet, str(sheet.find(name)), kind)
            self.report.warnings += encoder.warnings[:1]
        self.digest = int((contents + self.time.view(np.uint64) * bool(self.clock)).sum())
        if self.index is None:
            self._settle_order([contents, *dates.T])
        features = spool.write(self.arrays, self.prefix, self.order, recipe)
        if recipe.dates:
            self.arrays.append(f"{self.prefix}dates", dates[self.order], "<f8")

        self._report_columns(recipe, features)
        inherits_time = bool(self.times.parents and not self.times.column and not self.times.made_up)
        info = TableInfo(
            rows=done,
            early_rows=self.early_rows,
            timed=self.times.exist,
            features=features,
            kinds=recipe.kinds,
            age_offset=0 if self.rules.ages_from_end_of_day else self.period,
            period=self.period,
            says_when_rows_begin=bool(self.clock and self.times.column),
            inherits_time=inherits_time,
            has_ages=self.rules.ages_inherited_times or not inherits_time,
        )
        return info, [rows[self.order] for rows in found]

    def _report_columns(self, recipe: TableRecipe, features: Features) -> None:
        columns = self.report.columns
        columns += [column_report.role_report(self.name, name, *role) for name, role in self._roles().items()]
        for name, kind in recipe.kinds.items():
            count = next((len(group) for group in features.groups if group.column == name), 0)
            columns.append(column_report.feature_report(name, kind, count, self.name))
        for name in recipe.dates:
            became = "its age" if name in recipe.in_advance else "its age, once it has come"
            columns.append(column_report.role_report(self.name, name, became, "known_in_advance:, ignore:"))
        reported = {self.first.find(each.column) for each in columns if each.table == self.name}
        for name in self.first.names:
            if name not in reported:
                columns.append(column_report.unused_report(self.name, name, column_report.UNREAD))
