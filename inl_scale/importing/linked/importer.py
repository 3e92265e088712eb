"""`import linked`: tables, their keys and a task become a store whose nodes are the task's rows."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from inl_scale.errors import InputError
from inl_scale.graph.build import ArrayFiles, write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.linked import ALWAYS, LinkedInfo, LinkedTables, TableInfo
from inl_scale.graph.manifest import STORE_FORMAT, TRAIN, ImportReport
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import check_destination
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.importing.labels import Labels
from inl_scale.importing.linked.description import read_description
from inl_scale.importing.linked.histories import Reach, measures_of
from inl_scale.importing.linked.keys import KeyColumn
from inl_scale.importing.linked.leaks import leak_warnings
from inl_scale.importing.linked.recipe import LinkedRecipe, Rules
from inl_scale.importing.linked.summaries import EarlierLabels, Summariser
from inl_scale.importing.linked.table import TableImport
from inl_scale.importing.linked.task_table import TaskTable
from inl_scale.importing.linked.times import Clock, TimeColumn
from inl_scale.importing.options import LinkedOptions
from inl_scale.importing.recipe import Reading
from inl_scale.outputs import check_not_an_input
from inl_scale.tasks.table import task_storing
from inl_scale.tasks.task import StoredLabels

_FLAG = re.compile(
    r"--(categorical|decimal|delimiter|encoding|ignore|label|max-categories|numeric|skip-rows|split-by|split|test|text"
    r"|train|unlabelled|valid)\b"
)


MOST_LATE_ENTITIES = 0.25  # of the task's rows; with more, their time is likely that of their last change


def _as_keys(text: str) -> str:
    """The readers name flags, and here each is a key of the YAML file."""
    return _FLAG.sub(lambda flag: flag[1].replace("-", "_") + ":", text)


def import_linked(options: LinkedOptions, out: Path, reading: Reading | None = None) -> Store:
    check_destination(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".inl-scale-", dir=out.parent) as folder:
        try:
            return _Import(options, out, reading, ArrayFiles(Path(folder))).write()
        except InputError as error:
            raise InputError(_as_keys(str(error))) from None


class _Import:
    def __init__(self, options: LinkedOptions, out: Path, reading: Reading | None, arrays: ArrayFiles) -> None:
        self.file = options.tables
        self.description = read_description(self.file)
        check_not_an_input(out, [self.file, *self.description.files])
        self.out = out
        self.arrays = arrays
        self.report = ImportReport()
        self.to_apply = bool(reading and reading.to_apply)
        self.earlier = LinkedRecipe.in_origin(reading.schema.origin) if reading else None
        if reading:
            self._check_fits(reading)
        elif unreachable := self.description.unreachable_tables():
            raise InputError(
                f"{self.file}: no link leads from '{self.description.task.table}' to '{unreachable[0]}', "
                "so nothing would read it: give it links:, or remove it"
            )
        self.recipe = self.earlier or LinkedRecipe(format=STORE_FORMAT)
        resumes_an_older_run = self.recipe.format < 3 and reading is not None and reading.purpose == "resume"
        self.rules = Rules(self.recipe.format, are_mended=not resumes_an_older_run)
        self.task = TaskTable(self.description.task, reading, self.rules, self.report)
        self.tables = {
            name: TableImport(name, table, f"table{number}_", arrays, self.rules, self.report)
            for number, (name, table) in enumerate(self.description.tables.items())
        }
        self._set_clock()
        self.task.read_labels_and_splits(options.task, self.recipe.label_mark)
        if not self.earlier:
            self.recipe.windows = self.task.windows()
            self.recipe.label_mark = self.task.labels.decimal_mark

    def _check_fits(self, reading: Reading) -> None:
        if reading.schema.linked is None or self.earlier is None:
            raise InputError(f"{self.file} describes linked tables, and the model was trained on nodes and edges")
        reading.schema.linked.check_within(self.description.task.table, self.description.links, self.file)
        if bool(self.earlier.windows) != bool(self.description.task.time):
            fix = "give it one" if self.earlier.windows else "remove it"
            raise InputError(f"{self.file}: the task's time is not as in training: {fix}")
        if self.earlier.label_measures and not self.description.task.known_after:
            raise InputError(f"{self.file}: the model reads earlier labels: give the task its known_after")
        self.description.tables = {
            name: own for name, own in self.description.tables.items() if name in self.earlier.tables
        }
        for name, table in self.description.tables.items():
            known = [link.column for link in reading.schema.linked.links if link.child == name]
            table.links = {column: table.links[column] for column in known}

    def _set_clock(self) -> None:
        recipe = self.recipe
        task = self.task
        sheets = [task.sheet, *(table.first for table in self.tables.values())]
        if written := self.description.task.time:
            column = TimeColumn.of(task.sheet, written, recipe.time, sheets)
            clock = Clock(task.sheet, column, recipe.time_unit, self.description.timezone, self.rules.are_mended)
            task.use_clock(clock)
            if not self.earlier:
                recipe.time = column.kind
                recipe.time_unit = column.unit
            elif recipe.format > 2 and (recipe.time is None) != (column.kind is None):
                raise InputError(
                    f"{task.sheet.path}: the times are {column.scale}, unlike training's: write them as then"
                )
        for name, table in self.tables.items():
            table.use_clock(task.clock, recipe.tables[name].time if self.earlier else None, sheets)

    def _entities(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the task's rows; and which are there by then. An entity that is asked about on its first day is."""
        task = self.task
        table = self.tables[self.description.task.table]
        key = self._key(task.id_column, table.name)
        file_rows = key.read(task.sheet)
        self.report.warnings += key.warnings(must_match=not self.to_apply)
        is_known = file_rows >= 0
        is_late = np.append(table.starts, ALWAYS)[file_rows] > task.times
        if table.time_column and is_late.sum() > MOST_LATE_ENTITIES * is_known.sum() and self.rules.are_mended:
            problem = (
                f"{{}} is asked about before its time in '{table.time_column.name}' of {table.table.file}: "
                "give as time: the column that says when it came to exist, or give none"
            )
            task.sheet.refuse(is_late, task.id_column, problem)
        return table.numbers_of(file_rows), is_known & ~is_late

    def _key(self, column: str, parent: str) -> KeyColumn:
        index = self.tables[parent].index
        assert index is not None
        return KeyColumn(column, parent, index)

    def _write_table(self, table: TableImport, recipe: LinkedRecipe) -> TableInfo:
        """And its links."""
        if not self.earlier:
            recipe.tables[table.name] = table.judged_recipe()
        links = {number: link for number, link in enumerate(self.description.links) if link.child == table.name}
        keys = [self._key(link.column, link.parent) for link in links.values()]
        info, file_rows = table.read_keys_and_features(recipe.tables[table.name], keys)
        for (number, link), key, rows in zip(links.items(), keys, file_rows):
            self.report.warnings += key.warnings(must_match=not self.to_apply)
            parent = self.tables[link.parent].numbers_of(rows)
            children = np.flatnonzero(parent >= 0).astype(np.int32)
            shape = (len(self.tables[link.parent].order), len(parent))
            by_parent = sp.csr_matrix((np.ones(len(children), bool), (parent[children], children)), shape)
            self.arrays.append(f"link{number}_parent", parent, "<i4")
            self.arrays.append(f"link{number}_indptr", by_parent.indptr, "<i8")
            self.arrays.append(f"link{number}_children", by_parent.indices, "<i4")
        return info

    def _earlier_labels(self, recipe: LinkedRecipe) -> EarlierLabels | None:
        written = self.description.task.known_after
        if not written or (self.earlier and not recipe.label_measures):
            return None
        if not self.task.clock:
            raise InputError(f"{self.file}: known_after needs the task to have a time: give it one")
        features = _as_inputs(self.task.labels)
        if not self.earlier:
            recipe.label_measures = measures_of(features, np.flatnonzero(self.task.splits.mask_of(TRAIN)))
        if not recipe.label_measures:
            return None
        known_from = self.task.clock.labels_known(written)
        return EarlierLabels(features, recipe.label_measures, known_from, self.task.splits.node_tiers())

    def write(self) -> Store:
        description = self.description
        task = self.task
        entity = description.task.table
        last_early_time = task.last_early_time()
        referred = {entity, *(link.parent for link in description.links)}
        for name, table in self.tables.items():
            table.read_times_and_ids(last_early_time, name in referred)
        entities, are_there = self._entities()

        recipe = self.recipe
        infos = {name: self._write_table(table, recipe) for name, table in self.tables.items()}
        dates = {
            name: {column: column in own.in_advance for column in own.dates}
            for name, own in recipe.tables.items()
            if own.dates
        }
        info = LinkedInfo(entity=entity, links=description.links, windows=recipe.windows, dates=dates, tables=infos)
        of_the_task = {"entity": entities, "entity_seen": are_there, "time": task.times}
        tables = LinkedTables(info, self.arrays.mapped() | of_the_task)
        if not self.earlier:
            for name, own in tables.tables.items():
                recipe.tables[name].measures = measures_of(own.features, np.arange(infos[name].early_rows))

        nodes = task.nodes()
        nodes.entity = entities
        nodes.entity_seen = are_there if self.rules.are_mended else None
        nodes.time = task.times
        summariser = Summariser(Reach(tables, recipe), task.in_dates, self._earlier_labels(recipe))
        nodes.x, nodes.features = summariser.summaries()
        if task.clock and not self.to_apply:
            self.report.warnings += leak_warnings(nodes, summariser.untimed)
        self._finish_report()
        origin: dict[str, Any] = {"linked": recipe.model_dump(mode="json"), "listed_labels": task.labels.listed}
        origin |= {"split": task.split_rule.model_dump(mode="json")} if task.split_rule else {}
        return write_store(
            self.out, nodes, [], format=recipe.format, origin=origin, report=self.report, linked=(info, self.arrays)
        )

    def _finish_report(self) -> None:
        report = self.report
        report.warnings = list(dict.fromkeys(map(_as_keys, report.warnings)))
        places = {
            name: {column: index for index, column in enumerate(table.first.names)}
            for name, table in self.tables.items()
        }
        order = [*self.tables, "task"]
        report.columns.sort(key=lambda each: (order.index(each.table), places.get(each.table, {}).get(each.column, 0)))
        for each in report.columns:
            each.change = _as_keys(each.change)
        for path in (self.file, *self.description.files):
            report.sources += [str(path.resolve()), os.path.relpath(path.resolve(), self.out.resolve())]


def _as_inputs(labels: Labels) -> StoredFeatures:
    names, values = task_storing(labels.values).as_columns(StoredLabels(labels.values, labels.classes, ""))
    return StoredFeatures(Features.named(names, "number", "label"), {"x": values.astype(np.float32)})
