"""The task: rows of (entity, time, label), with their splits and their periods."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from inl_scale.errors import InputError
from inl_scale.graph.build import Nodes
from inl_scale.graph.linked import WHENEVER
from inl_scale.graph.manifest import TRAIN, VALID, ImportReport
from inl_scale.graph.splits import Splits
from inl_scale.importing import fates, shifts
from inl_scale.importing.columns import numbered
from inl_scale.importing.ids import read_ids
from inl_scale.importing.kinds import Unused
from inl_scale.importing.labels import label_columns, read_labels
from inl_scale.importing.linked.description import TaskDescription
from inl_scale.importing.linked.keys import TimeColumn
from inl_scale.importing.reader import read_sheets
from inl_scale.importing.sheet import Sheet
from inl_scale.tasks.table import has_label

PERIODS = 4
WINDOWS = (1, 4, 16)  # in steps of the task


class TaskTable:
    """To apply a model, labels and splits may be absent."""

    def __init__(self, task: TaskDescription, kind: str | None, to_apply: bool, report: ImportReport) -> None:
        self.task = task
        self.to_apply = to_apply
        self.report = report
        self.options = task.options(**task.model_dump(include={"split", "split_by", "train", "valid", "test"}))
        self.sheet = sheet = Sheet.joined(list(read_sheets(task.file, task.id, self.options, task.skip_rows)))
        if not len(sheet):
            raise InputError(f"{task.file} has no rows: export it again")
        self.id_column = sheet.require(task.id, "id:")
        self.roles = {self.id_column: (f"the id, of {task.table}", "id:")}
        self.time_column = TimeColumn.of(sheet, task.time) if task.time else None
        self.times = np.full(len(sheet), WHENEVER)
        if self.time_column:
            self.times = self.time_column.read(sheet)
            self.roles[self.time_column.name] = ("the time", "time:")

        names = label_columns(sheet, task.label, required=not to_apply)
        self.roles |= dict.fromkeys(names, ("the label", "label:, unlabelled:"))
        self.labels = read_labels(sheet, names, task.unlabelled, kind, task.decimal)
        report.warnings += [] if to_apply else self.labels.warnings
        self.splits = self._splits()
        self.splits.context_tier = np.full(len(sheet), self.splits.tier_count - 1)

    @property
    def in_dates(self) -> bool:
        return bool(self.time_column and self.time_column.kind)

    def _named(self, given: str | None, key: str) -> str | None:
        return self.sheet.require(given, f"{key}:") if given and not self.to_apply else self.sheet.find(given or key)

    def _splits(self) -> Splits:
        sheet = self.sheet
        if self.task.split_by and (column := self._named(self.task.split_by, "split_by")):
            self.roles.setdefault(column, ("the shift, and so the split", "split_by:"))
            return shifts.from_shift(sheet, column, self.options, not self.to_apply)
        if column := self._named(self.task.split, "split"):
            self.roles[column] = ("the split", "split:")
            return shifts.from_column(sheet, column, self.report.warnings)
        labelled = has_label(self.labels.values)
        if self.to_apply or not labelled.any():
            return Splits.of({"test": np.arange(len(sheet))}, len(sheet))
        distinct = np.unique(self.times[labelled])
        if len(distinct) < 3:
            self.report.warnings.append(f"{sheet.path} has no split, so a random one is used. It measures no shift.")
            return Splits.random(labelled, 0)
        self.report.warnings.append(f"{sheet.path} has no split, so its times are cut 60 / 20 / 20.")
        first_test = min(round(0.8 * len(distinct)), len(distinct) - 1)
        first_valid = min(round(0.6 * len(distinct)), first_test - 1)
        part = np.searchsorted(distinct[[first_valid, first_test]], self.times, "right")
        return Splits.of({name: part == number for number, name in enumerate((TRAIN, VALID, "test"))}, len(sheet))

    def last_early_time(self) -> float:
        """Rows up to this time come before validation, or are in training's sight anyway."""
        in_training = self.splits.mask_of(TRAIN)
        if self.to_apply or not in_training.any() or not self.time_column:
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
        if not self.time_column:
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
        if column := self._named(self.task.env, "env"):
            self.roles.setdefault(column, ("the known environment", "env:"))
            return numbered(self.sheet.text(column))
        training = self.times[self.splits.mask_of(TRAIN)]
        if not self.time_column or not len(training):
            return None, []
        starts = np.unique(np.quantile(training, np.arange(1, PERIODS) / PERIODS, method="higher"))
        starts = starts[starts > training.min()]
        return np.searchsorted(starts, self.times, "right"), [f"period {each + 1}" for each in range(len(starts) + 1)]

    def nodes(self) -> Nodes:
        sheet = self.sheet
        nodes = Nodes(
            ids=read_ids(sheet, self.id_column), splits=self.splits, y=self.labels.values, classes=self.labels.classes
        )
        nodes.domain, nodes.domains = self._environments()
        if self.time_column:
            written: pa.Array = sheet.cells(self.time_column.name)
            nodes.more_keys = {self.time_column.name: written}
        for name in sheet.names:
            unused = fates.unused_fate("task", name, Unused("features belong in a table"))
            self.report.columns.append(
                fates.role_fate("task", name, *self.roles[name]) if name in self.roles else unused
            )
        return nodes
