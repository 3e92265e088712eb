"""The task: rows of (entity, time, label), with their splits and their periods."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from inl_scale.apps.relational.importing.description import TaskDescription
from inl_scale.apps.relational.importing.keys import key_parts, keyed_sheets
from inl_scale.apps.relational.importing.times import Clock
from inl_scale.apps.relational.tables import WHENEVER
from inl_scale.apps.tables import column_report
from inl_scale.apps.tables.columns import numbered
from inl_scale.apps.tables.ids import key_hashes, read_ids
from inl_scale.apps.tables.kinds import Unused, is_row_index
from inl_scale.apps.tables.labels import Labels, label_columns, read_labels
from inl_scale.apps.tables.recipe import Reading
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.apps.tables.splits import invented_splits, stated_splits
from inl_scale.graph.build import Nodes
from inl_scale.graph.manifest import TRAIN, VALID, ImportReport
from inl_scale.graph.splits import SplitRule, Splits
from inl_scale.tasks.table import has_label
from inl_scale.utils.compat import ReadingRules
from inl_scale.utils.errors import InputError

PERIODS = 4
WINDOWS = (1, 4, 16)  # in steps of the task


class TaskTable:
    """To apply a model, labels and splits may be absent."""

    def __init__(
        self, task: TaskDescription, reading: Reading | None, rules: ReadingRules, report: ImportReport
    ) -> None:
        self.task = task
        self.reading = reading
        self.to_apply = bool(reading and reading.to_apply)
        self.report = report
        self.options = task.options(**task.model_dump(include={"split", "split_by", "train", "valid", "test"}))
        sheet = Sheet.joined(list(keyed_sheets(task, task.id, self.options)))
        if not len(sheet):
            raise InputError(f"{task.file} has no rows: export it again")
        self.sheet = replace(self._without_repeats(sheet) if len(task.id) == 1 else sheet, rules=rules)
        self.id_columns = [sheet.require(name, "id:") for name in task.id]
        self.id_column = self.id_columns[0]
        self.roles = key_parts(sheet, task.id)
        self.roles |= {name: (f"the id, of {table}", "id:") for name, table in zip(self.id_columns, task.table)}
        self.clock: Clock | None = None
        self.times = np.full(len(self.sheet), WHENEVER)
        self.split_rule: SplitRule | None = None

    def _without_repeats(self, sheet: Sheet) -> Sheet:
        """Rows that are alike in every column, as a join leaves them."""
        names = [
            name for name in sheet.names if not is_row_index(name) and not pa.types.is_nested(sheet.table[name].type)
        ]
        columns = pa.table({f"c{index}": sheet.cells(name) for index, name in enumerate(names)})
        numbered_rows = columns.append_column("row", pa.array(np.arange(len(sheet))))
        firsts = numbered_rows.group_by(columns.column_names).aggregate([("row", "min")])["row_min"].to_numpy()
        if len(firsts) < len(sheet):
            self.report.warnings.append(
                f"{sheet.path}: dropped {len(sheet) - len(firsts):,} rows that repeat an earlier one."
            )
        return sheet.keeping(np.bincount(firsts, minlength=len(sheet)) > 0)

    def use_clock(self, clock: Clock) -> None:
        self.clock = clock
        self.times = clock.times
        self.roles[clock.column.name] = ("the time", "time:")

    def _labels(self, kind: str | None, usual_mark: str | None) -> Labels:
        task = self.task
        names = label_columns(self.sheet, task.label, required=not self.to_apply)
        self.roles |= dict.fromkeys(names, ("the label", "label:, unlabelled:"))
        model = self.reading.schema.task if self.reading else None
        return read_labels(self.sheet, names, task.unlabelled, kind, task.decimal, model, usual_mark)

    def _split_ids(self) -> pa.Array:
        return read_ids(self.sheet, self.id_column)

    def read_labels_and_splits(self, kind: str | None, usual_mark: str | None) -> None:
        self.labels = self._labels(kind, usual_mark)
        self.report.warnings += [] if self.to_apply else self.labels.warnings
        self.splits = self._splits()
        self.splits.context_tier = np.full(len(self.sheet), self.splits.tier_count - 1)
        if self.clock and not self.to_apply:
            self._refuse_stray_times(self.clock.column.name)

    @property
    def in_dates(self) -> bool:
        return bool(self.clock and self.clock.column.kind)

    def _refuse_stray_times(self, column: str) -> None:
        """Where the splits follow one another in time, one mistyped year would let training see the test's period."""
        is_test = (self.splits.member_of >= 0) & ~self.splits.mask_of(TRAIN) & ~self.splits.mask_of(VALID)
        for split in (TRAIN, VALID):
            own = self.splits.mask_of(split)
            later = self.times[is_test if is_test.any() or split == VALID else self.splits.mask_of(VALID)]
            if len(later) and own.any() and np.quantile(self.times[own], 0.95, method="lower") < later.min():
                problem = (
                    f"this '{split}' row's time, {{}}, is later than most held-out rows', and would let it see their "
                    "period: correct it, or move the row to another split"
                )
                self.sheet.refuse(own & (self.times > np.median(later)), column, problem)

    def _splits(self) -> Splits:
        if stated := stated_splits(self.sheet, self.options, self.to_apply, self.report):
            self.roles = stated.roles | self.roles
            return stated.splits
        ids = self._split_ids()
        labelled = has_label(self.labels.values)
        if not labelled.any():
            self.report.split = "absent"
            return Splits.all_test(len(ids))
        fresh = SplitRule.by_time(self.times[labelled])
        is_by_rows = bool(self.reading and self.reading.purpose == "resume" and not self.sheet.rules.goes_by_ids)
        splits, self.split_rule = invented_splits(
            ids, labelled, fresh, self.reading, self.report, is_by_rows=is_by_rows, times=self.times
        )
        if not self.to_apply:
            is_by_time = self.split_rule and self.split_rule.cuts
            how = "its times are cut 60 / 20 / 20" if is_by_time else "a random one is used. It measures no shift"
            self.report.warnings.append(f"{self.sheet.path} has no split, so {how}.")
        return splits

    def last_early_time(self) -> float:
        """Rows up to this time come before validation, or are in training's sight anyway."""
        in_training = self.splits.mask_of(TRAIN)
        if self.to_apply or not in_training.any() or not self.clock:
            return WHENEVER
        last = self.times[in_training].max()
        held_out = self.times[(self.splits.member_of >= 0) & ~in_training]
        if not len(held_out):
            return last
        if held_out.min() < last:
            self.report.warnings.append(
                f"{self.sheet.path}: some training rows are later than some held-out ones, so the scores measure no "
                "shift in time."
            )
            return last
        return np.nextafter(held_out.min(), -np.inf)

    def windows(self) -> list[float]:
        """Multiples of the usual time between an entity's training rows, or of a fiftieth of training's length."""
        rows = np.flatnonzero(self.splits.mask_of(TRAIN))
        rows = rows if len(rows) else np.arange(len(self.sheet))
        if not self.clock:
            return []
        entities = self.sheet.text(self.id_column).dictionary_encode().indices.fill_null(-1).to_numpy()
        rows = rows[np.lexsort((self.times[rows], entities[rows]))]
        gaps = np.diff(self.times[rows])[np.diff(entities[rows]) == 0]
        gaps = gaps[gaps > 0]
        step = np.quantile(gaps, 0.25, method="lower") if len(gaps) else np.ptp(self.times[rows]) / 50
        step = step or (30 * 86_400 if self.in_dates else 1)
        return [float(step * each) for each in WINDOWS]

    def _environments(self) -> tuple[np.ndarray | None, list[str]]:
        """The `env` column, or else periods with about as many training rows each."""
        if column := self.sheet.optional(self.task.env, "env", self.to_apply):
            self.roles.setdefault(column, ("the known environment", "env:"))
            return numbered(self.sheet.text(column))
        training = self.times[self.splits.mask_of(TRAIN)]
        if not self.clock or not len(training):
            return None, []
        starts = np.unique(np.quantile(training, np.arange(1, PERIODS) / PERIODS, method="higher"))
        starts = starts[starts > training.min()]
        return np.searchsorted(starts, self.times, "right"), [f"period {each + 1}" for each in range(len(starts) + 1)]

    def digest(self) -> int:
        """Of the rows' ids and times, whatever their order."""
        hashes = self.times.view(np.uint64) if self.clock else np.zeros(len(self.sheet), np.uint64)
        for name in self.id_columns:
            hashes = hashes * np.uint64(31) + key_hashes(self.sheet, name)
        return int(hashes.sum())

    def nodes(self) -> Nodes:
        sheet = self.sheet
        nodes = Nodes(
            ids=read_ids(sheet, self.id_column), splits=self.splits, y=self.labels.values, classes=self.labels.classes
        )
        nodes.domain, nodes.domains = self._environments()
        if self.clock:
            nodes.more_keys = {self.clock.column.name: sheet.cells(self.clock.column.name)}
        for name in sheet.names:
            unused = column_report.unused_report("task", name, Unused("features belong in a table"))
            self.report.columns.append(
                column_report.role_report("task", name, *self.roles[name]) if name in self.roles else unused
            )
        return nodes
