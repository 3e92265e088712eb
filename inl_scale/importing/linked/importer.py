"""`import linked`: tables, their keys and a task become a store whose nodes are the task's rows."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from inl_scale.errors import InputError
from inl_scale.graph.build import ArrayFiles, write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.linked import ALWAYS, Layout, LinkedInfo, LinkedTables, TableInfo
from inl_scale.graph.manifest import STORE_FORMAT, TRAIN, ImportReport
from inl_scale.graph.negatives import POSITIVE
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import check_destination
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.importing.labels import Labels
from inl_scale.importing.linked.description import Description, read_description
from inl_scale.importing.linked.histories import measures_of
from inl_scale.importing.linked.implied_table import ImpliedTable
from inl_scale.importing.linked.keys import KeyColumn
from inl_scale.importing.linked.leaks import leak_warnings
from inl_scale.importing.linked.pair_task import PairTask
from inl_scale.importing.linked.recipe import LinkedRecipe, Rules, TableRecipe
from inl_scale.importing.linked.sources import as_plain_file, name_of
from inl_scale.importing.linked.summaries import EarlierLabels, summaries_of
from inl_scale.importing.linked.table import TableImport
from inl_scale.importing.linked.task_table import TaskTable
from inl_scale.importing.linked.times import Clock, TimeColumn
from inl_scale.importing.options import LinkedOptions
from inl_scale.importing.recipe import Reading
from inl_scale.importing.sheet import Sheet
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
    description = read_description(options.tables)
    inputs = [options.tables, *description.files]
    check_not_an_input(out, inputs)
    report = ImportReport()
    for path in inputs:
        report.sources += [str(path.resolve()), os.path.relpath(path.resolve(), out.resolve())]
    with tempfile.TemporaryDirectory(prefix=".inl-scale-", dir=out.parent) as folder:
        wording = _copy_sources(description, Path(folder))
        (Path(folder) / "arrays").mkdir()
        try:
            return _Import(options, description, reading, ArrayFiles(Path(folder) / "arrays"), report).write(
                out, wording
            )
        except InputError as error:
            raise InputError(wording(str(error))) from None


def _copy_sources(description: Description, folder: Path) -> Callable[[str], str]:
    """Returns what words a reader's message for the user, who knows of no copy."""
    names = {}
    for number, part in enumerate(description.parts):
        copy = folder / f"source {number}.table"
        if as_plain_file(part, copy):
            names[str(copy)] = name_of(part)
            part.file = str(copy)

    def wording(text: str) -> str:
        for copy, name in names.items():
            text = text.replace(copy, name)
        return _as_keys(text)

    return wording


class _Import:
    def __init__(
        self,
        options: LinkedOptions,
        description: Description,
        reading: Reading | None,
        arrays: ArrayFiles,
        report: ImportReport,
    ) -> None:
        self.file = options.tables
        self.description = description
        self.arrays = arrays
        self.report = report
        self.implied: dict[str, ImpliedTable] = {}
        self.to_apply = bool(reading and reading.to_apply)
        self.earlier = LinkedRecipe.in_origin(reading.schema.origin) if reading else None
        if reading:
            self._check_fits(reading)
        elif unreachable := self.description.unreachable_tables():
            raise InputError(
                f"{self.file}: no link leads from '{self.description.task.table[0]}' to '{unreachable[0]}', "
                "so nothing would read it: give it links:, or remove it"
            )
        self.recipe = self.earlier or LinkedRecipe(format=STORE_FORMAT)
        resumes_an_older_run = self.recipe.format < 3 and reading is not None and reading.purpose == "resume"
        self.rules = Rules(self.recipe.format, are_mended=not resumes_an_older_run)
        self.task = (PairTask if len(description.task.table) > 1 else TaskTable)(
            description.task, reading, self.rules, report
        )
        self.tables = {
            name: TableImport(name, table, f"table{number}_", arrays, self.rules, self.report)
            for number, (name, table) in enumerate(self.description.tables.items())
            if table.file
        }
        self._set_clock()
        self.task.read_labels_and_splits(options.task, self.recipe.label_mark)
        if not self.earlier:
            self.recipe.windows = self.task.windows()
            self.recipe.label_mark = self.task.labels.decimal_mark

    def _check_fits(self, reading: Reading) -> None:
        if reading.schema.linked is None or self.earlier is None:
            raise InputError(f"{self.file} describes linked tables, and the model was trained on nodes and edges")
        reading.schema.linked.check_within(list(self.description.task.table), self.description.links, self.file)
        self.description.task.links = reading.schema.linked.predicts_links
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
            clock.is_strict = isinstance(task, PairTask)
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

    def _hide_the_pairs(self, layout: Layout) -> None:
        """Of a task with no times, in each table of edges."""
        if isinstance(self.task, PairTask) and not self.task.clock:
            for table in {link.child for link, _ in layout.pair_links()}:
                ends = [[link.column for link in pair] for pair in layout.pair_links() if pair[0].child == table]
                self.tables[table].made_up_times = partial(_latest_of, self.task.made_up_times, ends)

    def _imply(self, name: str, last_early_time: float) -> ImpliedTable:
        naming = [(self.tables[link.child], link.column) for link in self.description.links if link.parent == name]
        mentions = (chunk for table, column in naming for chunk in table.first_mentions(column))
        return ImpliedTable(mentions, any(table.is_timed for table, _ in naming), last_early_time)

    def _referred(self, name: str) -> TableImport | ImpliedTable:
        return self.implied.get(name) or self.tables[name]

    def _entities(self, column: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Of the task's rows; and which are there by then. An entity that is asked about on its first day is."""
        task = self.task
        key = self._key(column, name)
        file_rows = key.read(task.sheet)
        if name in self.implied:  # there only once an earlier row has named it
            return file_rows, np.zeros(len(file_rows), bool)
        table = self.tables[name]
        self.report.warnings += key.warnings(must_match=not self.to_apply)
        is_known = file_rows >= 0
        is_late = np.append(table.starts, ALWAYS)[file_rows] > task.times
        if table.time_column and is_late.sum() > MOST_LATE_ENTITIES * is_known.sum() and self.rules.are_mended:
            problem = (
                f"{{}} is asked about before its time in '{table.time_column.name}' of {table.table.file}: "
                "give as time: the column that says when it came to exist, or give none"
            )
            task.sheet.refuse(is_late, column, problem)
        return table.numbers_of(file_rows), is_known & ~is_late

    def _key(self, column: str, parent: str) -> KeyColumn:
        index = self._referred(parent).index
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
            parent = self._referred(link.parent).numbers_of(rows)
            children = np.flatnonzero(parent >= 0).astype(np.int32)
            shape = (len(self._referred(link.parent).order), len(parent))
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

    def _write_tables(self, layout: Layout) -> tuple[dict[str, TableInfo], dict[str, np.ndarray]]:
        """Also returns the arrays that tell each task row's entities."""
        description = self.description
        last_early_time = self.task.last_early_time()
        referred = {*description.task.table, *(link.parent for link in description.links)}
        self._hide_the_pairs(layout)
        for name, table in self.tables.items():
            table.read_times_and_ids(last_early_time, name in referred)
        self.implied = {
            name: self._imply(name, last_early_time) for name in description.tables if name not in self.tables
        }
        ends = {}
        for end, column, name in zip(("entity", "target"), self.task.id_columns, description.task.table):
            ends[end], ends[f"{end}_seen"] = self._entities(column, name)
        infos = {}
        for number, name in enumerate(description.tables):
            if name in self.implied:
                self.recipe.tables.setdefault(name, TableRecipe(kinds={}))
                infos[name] = self.implied[name].write(self.arrays, f"table{number}_")
            else:
                infos[name] = self._write_table(self.tables[name], self.recipe)
        return infos, ends

    def write(self, out: Path, wording: Callable[[str], str]) -> Store:
        description = self.description
        task = self.task
        recipe = self.recipe
        entity, target = [*description.task.table, ""][:2]
        layout = Layout(
            entity=entity,
            target=target,
            links=description.links,
            windows=recipe.windows,
            predicts_links=description.task.links,
        )
        infos, ends = self._write_tables(layout)
        dates = {
            name: {column: column in own.in_advance for column in own.dates}
            for name, own in recipe.tables.items()
            if own.dates
        }
        info = LinkedInfo.model_validate(dict(layout) | {"dates": dates, "tables": infos})
        tables = LinkedTables(info, self.arrays.mapped() | ends | {"time": task.times})
        if not self.earlier:
            for name, own in tables.tables.items():
                recipe.tables[name].measures = measures_of(own.features, np.arange(infos[name].early_rows))

        nodes = task.nodes()
        nodes.of_linked_rows |= ends if self.rules.are_mended else {"entity": ends["entity"]}
        nodes.time = task.times
        nodes.x, nodes.features, untimed = summaries_of(tables, recipe, task.in_dates, self._earlier_labels(recipe))
        if task.clock and not self.to_apply:
            self.report.warnings += leak_warnings(nodes, untimed)
        self._finish_report(wording)
        origin: dict[str, Any] = {"linked": recipe.model_dump(mode="json"), "listed_labels": task.labels.listed}
        origin |= {"split": task.split_rule.model_dump(mode="json")} if task.split_rule else {}
        if "negative" in nodes.of_linked_rows:
            origin["own_rows"] = int((nodes.of_linked_rows["negative"] == POSITIVE).sum())
        metric = "average-precision" if layout.predicts_links else None
        linked = (info, self.arrays)
        return write_store(
            out, nodes, [], format=recipe.format, metric=metric, origin=origin, report=self.report, linked=linked
        )

    def _finish_report(self, wording: Callable[[str], str]) -> None:
        report = self.report
        report.warnings = list(dict.fromkeys(map(wording, report.warnings)))
        places = {
            name: {column: index for index, column in enumerate(table.first.names)}
            for name, table in self.tables.items()
        }
        order = [*self.tables, "task"]
        report.columns.sort(key=lambda each: (order.index(each.table), places.get(each.table, {}).get(each.column, 0)))
        for each in report.columns:
            each.change = _as_keys(each.change)


def _latest_of(times_by: Callable[[Sheet, list[str]], np.ndarray], ends: list[list[str]], sheet: Sheet) -> np.ndarray:
    return np.max([times_by(sheet, columns) for columns in ends], axis=0)


def _as_inputs(labels: Labels) -> StoredFeatures:
    names, values = task_storing(labels.values).as_columns(StoredLabels(labels.values, labels.classes, ""))
    return StoredFeatures(Features.named(names, "number", "label"), {"x": values.astype(np.float32)})
