"""`import linked`: tables, their keys and a task become a store whose nodes are the task's rows."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from inl_scale.apps.relational.importing.all_tables import AllTables
from inl_scale.apps.relational.importing.description import Description, read_description
from inl_scale.apps.relational.importing.histories import measures_of
from inl_scale.apps.relational.importing.leaks import check_hides_own_events, leak_warnings
from inl_scale.apps.relational.importing.link_graph import shortcuts
from inl_scale.apps.relational.importing.pair_task import PairTask
from inl_scale.apps.relational.importing.recipe import LinkedRecipe
from inl_scale.apps.relational.importing.sources import as_plain_file, name_of
from inl_scale.apps.relational.importing.summaries import EarlierLabels, summaries_of
from inl_scale.apps.relational.importing.task_table import TaskTable
from inl_scale.apps.relational.importing.times import Clock, TimeColumn
from inl_scale.apps.relational.link_scores import POSITIVE
from inl_scale.apps.relational.stores import linked_schema_of
from inl_scale.apps.relational.tables import Layout, LinkedInfo, LinkedTables
from inl_scale.apps.tables import column_report
from inl_scale.apps.tables.labels import Labels
from inl_scale.apps.tables.options import LinkedOptions
from inl_scale.apps.tables.recipe import Reading
from inl_scale.graph.build import ArrayFiles, Nodes, write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.manifest import TRAIN, ImportReport
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import check_destination
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.tasks.table import task_storing
from inl_scale.tasks.task import StoredLabels
from inl_scale.utils.compat import FORMAT, ReadingRules
from inl_scale.utils.errors import InputError
from inl_scale.utils.outputs import check_not_an_input

_FLAG = re.compile(
    r"--(categorical|decimal|delimiter|encoding|ignore|label|max-categories|numeric|skip-rows|split-by|split|test|text"
    r"|train|unlabelled|valid)\b"
)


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
        self.reading = reading
        self.to_apply = bool(reading and reading.to_apply)
        self.earlier = LinkedRecipe.in_origin(reading.schema.origin) if reading else None
        if reading:
            self._check_fits(reading)
        elif unreachable := self.description.unreachable_tables():
            raise InputError(
                f"{self.file}: no link leads from '{self.description.task.table[0]}' to '{unreachable[0]}', "
                "so nothing would read it: give it links:, or remove it"
            )
        self.recipe = self.earlier or LinkedRecipe(format=FORMAT)
        self.rules = ReadingRules.of(self.recipe.format)
        self.task = (PairTask if len(description.task.table) > 1 else TaskTable)(
            description.task, reading, self.rules, report
        )
        self.tables = AllTables(description, self.task, arrays, self.rules, report)
        self._set_clock()
        self.task.read_labels_and_splits(options.task, self.recipe.label_mark)
        if not self.earlier:
            self.recipe.windows = self.task.windows()
            self.recipe.label_mark = self.task.labels.decimal_mark

    def _check_fits(self, reading: Reading) -> None:
        if reading.schema.extension is None or self.earlier is None:
            raise InputError(f"{self.file} describes linked tables, and the model was trained on nodes and edges")
        linked_schema_of(reading.schema).check_within(
            list(self.description.task.table), self.description.links, self.file
        )
        self._check_is_the_same_task(linked_schema_of(reading.schema).predicts_links, reading.is_scored)
        if bool(self.earlier.windows) != bool(self.description.task.time):
            fix = "give it one" if self.earlier.windows else "remove it"
            raise InputError(f"{self.file}: the task's time is not as in training: {fix}")
        if self.earlier.label_measures and not self.description.task.known_after:
            raise InputError(f"{self.file}: the model reads earlier labels: give the task its known_after")
        self._leave_out_what_is_new(linked_schema_of(reading.schema))

    def _check_is_the_same_task(self, predicts_links: bool, is_scored: bool) -> None:
        task = self.description.task
        if is_scored and (bool(task.label) if predicts_links else task.links):
            ours, theirs = ("links", "a label") if predicts_links else ("a label", "links")
            raise InputError(f"the task of {self.file} has {theirs}, and the model predicts {ours}: train a new one")
        task.links = predicts_links

    def _leave_out_what_is_new(self, layout: Layout) -> None:
        assert self.earlier
        tables = self.description.tables
        new = [name for name in tables if name not in self.earlier.tables]
        self.description.tables = {name: own for name, own in tables.items() if name not in new}
        for name, table in self.description.tables.items():
            known = [link.column for link in layout.links if link.child == name and not link.via]
            table.links = {column: table.links[column] for column in known}
        self.report.columns += [column_report.unused_report(name, "*", column_report.UNREAD) for name in new]

    def _set_clock(self) -> None:
        recipe = self.recipe
        task = self.task
        sheets = [task.sheet, *(table.first for table in self.tables.with_files.values())]
        if written := self.description.task.time:
            column = TimeColumn.of(task.sheet, written, recipe.time, sheets)
            unit = recipe.time_unit
            if not self.rules.records_task_time and column.ticks_a_second:
                unit = 1 / column.ticks_a_second
            clock = Clock(
                task.sheet, column, self.description.timezone, isinstance(task, PairTask), unit, recipe.time_step
            )
            task.use_clock(clock)
            if not self.earlier:
                recipe.time = column.kind
                recipe.time_unit = clock.unit if column.ticks_a_second else None
                recipe.time_step = clock.step
            elif self.rules.records_task_time and (recipe.time is None) != (column.kind is None):
                raise InputError(
                    f"{task.sheet.path}: the times are {column.scale}, unlike training's: write them as then"
                )
        for name, table in self.tables.with_files.items():
            trained = recipe.tables[name].time if self.earlier else None
            if trained and not table.table.time:
                raise InputError(f"{self.file}: '{name}' had a time in training: give it time: again")
            table.use_clock(task.clock, trained, sheets)

    def _layout(self) -> Layout:
        task = self.description.task
        entity, target = [*task.table, ""][:2]
        layout = Layout(
            entity=entity,
            target=target,
            links=self.description.links,
            windows=self.recipe.windows,
            predicts_links=task.links,
            undirected=isinstance(self.task, PairTask) and self.task.is_undirected,
        )
        if self.reading and self.reading.schema.extension:
            layout.links += [link for link in linked_schema_of(self.reading.schema).links if link.via]
        elif target:
            layout.links += shortcuts(layout)
        return layout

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

    def _task_arrays(self) -> dict[str, np.ndarray]:
        """What tells each task row's entities and its time."""
        task = self.task
        arrays = {"time": task.times}
        for end, column, name in zip(("entity", "target"), task.id_columns, self.description.task.table):
            arrays[end], arrays[f"{end}_seen"] = self.tables.entities(column, name)
        if isinstance(task, PairTask) and not task.clock:
            arrays["own_edge_time"] = task.own_edge_times
        return arrays

    def _finished_pairs(
        self, task: PairTask, tables: LinkedTables, arrays: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """`arrays`, with the negatives of links."""
        ends = [arrays["entity"], arrays["target"]]
        if task.clock and not self.to_apply:
            check_hides_own_events(tables, ends, task.splits.mask_of(TRAIN), self.file)
        if not tables.info.predicts_links or (self.reading and not self.reading.is_scored):
            return arrays
        rows = task.add_negatives(tables, ends)
        return {name: array[rows.target if name.startswith("target") else rows.link] for name, array in arrays.items()}

    def write(self, out: Path, wording: Callable[[str], str]) -> Store:
        task = self.task
        recipe = self.recipe
        layout = self._layout()
        self.tables.read_times_and_ids(layout)
        of_the_task = self._task_arrays()
        infos = self.tables.write(recipe)
        self.report.digest = f"{sum(table.digest for table in self.tables.with_files.values()) + task.digest():x}"
        dates = {
            name: {column: column in own.in_advance for column in own.dates}
            for name, own in recipe.tables.items()
            if own.dates
        }
        info = LinkedInfo.model_validate(dict(layout) | {"dates": dates, "tables": infos})
        if isinstance(task, PairTask):
            of_the_task = self._finished_pairs(
                task, LinkedTables(info, self.arrays.mapped() | of_the_task), of_the_task
            )
        tables = LinkedTables(info, self.arrays.mapped() | of_the_task)
        if not self.earlier:
            for name, own in tables.tables.items():
                recipe.tables[name].measures = measures_of(own.features, np.arange(infos[name].early_rows))

        nodes = task.nodes()
        nodes.time = of_the_task.pop("time")
        nodes.more_arrays |= of_the_task
        nodes.tie_breakers = ("negative", "target")
        nodes.x, nodes.features, untimed = summaries_of(tables, recipe, task.in_dates, self._earlier_labels(recipe))
        if task.clock and not self.to_apply:
            self.report.warnings += leak_warnings(nodes, untimed)
        self._finish_report(wording)
        return write_store(
            out,
            nodes,
            [],
            rules=self.rules,
            metric="average-precision" if layout.predicts_links else None,
            origin=self._origin(nodes),
            report=self.report,
            extension=(info, self.arrays),
        )

    def _origin(self, nodes: Nodes) -> dict[str, Any]:
        task = self.task
        origin: dict[str, Any] = {"linked": self.recipe.model_dump(mode="json"), "listed_labels": task.labels.listed}
        if task.split_rule:
            origin["split"] = task.split_rule.model_dump(mode="json")
        if "negative" in nodes.more_arrays:
            origin["own_rows"] = int((nodes.more_arrays["negative"] == POSITIVE).sum())
        if not self.rules.ages_inherited_times and not self.to_apply:
            origin["is_for_an_older_run"] = True
        return origin

    def _finish_report(self, wording: Callable[[str], str]) -> None:
        report = self.report
        report.warnings = list(dict.fromkeys(map(wording, report.warnings)))
        places = {
            name: {column: index for index, column in enumerate(table.first.names)}
            for name, table in self.tables.with_files.items()
        }
        order = {name: index for index, name in enumerate([*places, "task"])}
        report.columns.sort(
            key=lambda each: (order.get(each.table, -1), places.get(each.table, {}).get(each.column, 0))
        )
        for each in report.columns:
            each.change = _as_keys(each.change)


def _as_inputs(labels: Labels) -> StoredFeatures:
    names, values = task_storing(labels.values).as_columns(StoredLabels(labels.values, labels.classes, ""))
    return StoredFeatures(Features.named(names, "number", "label"), {"x": values.astype(np.float32)})
