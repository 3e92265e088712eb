"""Reading all the linked tables: when each row is known, what it links to, and which rows the task asks about."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from inl_scale.apps.relational.importing import link_graph
from inl_scale.apps.relational.importing.description import Description
from inl_scale.apps.relational.importing.implied_table import ImpliedTable
from inl_scale.apps.relational.importing.keys import KeyColumn
from inl_scale.apps.relational.importing.pair_task import PairTask
from inl_scale.apps.relational.importing.recipe import LinkedRecipe, TableRecipe
from inl_scale.apps.relational.importing.row_times import DatedParent
from inl_scale.apps.relational.importing.table import TableImport
from inl_scale.apps.relational.importing.task_table import TaskTable
from inl_scale.apps.relational.tables import ALWAYS, Layout, Link, TableInfo
from inl_scale.apps.tables.ids import key_hashes, plain_key
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.graph.build import ArrayFiles
from inl_scale.graph.manifest import ImportReport
from inl_scale.utils.compat import ReadingRules

MOST_LATE_ENTITIES = 0.25  # of the task's rows; with more, their time is likely that of their last change

Hashes = Callable[[Sheet], np.ndarray]


class AllTables:
    def __init__(
        self, description: Description, task: TaskTable, arrays: ArrayFiles, rules: ReadingRules, report: ImportReport
    ) -> None:
        self.names = list(description.tables)
        self.task = task
        self.arrays = arrays
        self.rules = rules
        self.report = report
        self.with_files = {
            name: TableImport(name, table, f"table{number}_", arrays, rules, report)
            for number, (name, table) in enumerate(description.tables.items())
            if table.file
        }
        self.implied: dict[str, ImpliedTable] = {}

    def __getitem__(self, name: str) -> TableImport | ImpliedTable:
        return self.implied.get(name) or self.with_files[name]

    def read_times_and_ids(self, layout: Layout) -> None:
        self.layout = layout
        last_early_time = self.task.last_early_time()
        referred = {*layout.ends.values(), *(link.parent for link in layout.links)}
        for name in link_graph.parents_first(self.names, layout.links):
            if table := self.with_files.get(name):
                table.times.is_referred_to = name in referred
                table.times.parents = self._dated_parents(table)
                if isinstance(self.task, PairTask):
                    self._settle_pairs(table, self.task)
                table.read_times_and_ids(last_early_time, name in referred)
        self.implied = {name: self._imply(name, last_early_time) for name in self.names if name not in self.with_files}

    def _dated_parents(self, table: TableImport) -> list[DatedParent]:
        """A row with no time takes that of the rows it belongs to. One with a shortcut waits for the row between."""
        between = {link.via[0] for link in self.layout.links if link.via and link.child == table.name}
        found = []
        for link in link_graph.one_way(self.layout.links):
            parent = self.with_files.get(link.parent)
            if link.child != table.name or parent is None or (table.times.column and link.column not in between):
                continue
            if parent.times.exist if self.task.clock else parent.times.made_up:
                assert parent.index
                found.append(DatedParent(link.column, parent.index, parent.starts, parent.time))
        return found

    def _settle_pairs(self, table: TableImport, task: PairTask) -> None:
        pairs = [pair for pair in self.layout.pair_links() if pair[0].child == table.name]
        if self.layout.undirected and len(pairs) == 1 and not any(link.via for link in pairs[0]):
            table.undirected_ends = [link.column for link in pairs[0]]
        if pairs and not task.clock:
            ends = [[self._hashes_along(link) for link in pair] for pair in pairs]
            table.times.made_up = partial(_latest_made_up_time, task, ends)

    def _hashes_along(self, link: Link) -> Hashes:
        if not link.via:
            return lambda sheet: key_hashes(sheet, sheet.require(link.column, "links:"))
        first, last = link_graph.steps_of(link, self.layout.links)
        hashes = np.append(self.with_files[last.child].hashes_of(last.column), np.uint64(0))
        key = self._key(first.column, first.parent)
        return lambda sheet: hashes[key.read(sheet)]

    def _imply(self, name: str, last_early_time: float) -> ImpliedTable:
        task = self.task
        asked = [plain_key(task.sheet, column) for column, end in zip(task.id_columns, task.task.table) if end == name]
        asked_ids = pa.chunked_array(asked, pa.string()).unique()
        naming = [link for link in self.layout.links if link.parent == name and not link.via]
        times = [self.with_files[link.child].times for link in naming]
        mentions = (
            part for link in naming for part in self.with_files[link.child].first_mentions(link.column, asked_ids)
        )
        has_ages = self.rules.ages_inherited_times or any(each.column for each in times)
        return ImpliedTable(mentions, any(each.exist for each in times), has_ages, last_early_time)

    def _key(self, column: str, parent: str) -> KeyColumn:
        index = self[parent].index
        assert index is not None
        return KeyColumn(column, parent, index)

    def entities(self, column: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Of the task's rows; and which are there by then. An entity that is asked about on its first day is."""
        task = self.task
        key = self._key(column, name)
        file_rows = key.read(task.sheet)
        if name in self.implied:  # there only once an earlier row has named it, and many may have no row yet
            self.report.warnings += key.warnings(must_match=not task.to_apply and not key.filled)
            return file_rows, np.zeros(len(file_rows), bool)
        table = self.with_files[name]
        self.report.warnings += key.warnings(must_match=not task.to_apply)
        is_known = file_rows >= 0
        if table.times.column is None:
            return table.numbers_of(file_rows), is_known
        is_late = np.append(table.starts, ALWAYS)[file_rows] > task.times
        if is_late.sum() > MOST_LATE_ENTITIES * is_known.sum():
            problem = (
                f"{{}} is asked about before its time in '{table.times.column.name}' of {table.table.file}: "
                "give as time: the column that says when it came to exist, or give none"
            )
            task.sheet.refuse(is_late, column, problem)
        return table.numbers_of(file_rows), is_known & ~is_late

    def write(self, recipe: LinkedRecipe) -> dict[str, TableInfo]:
        """The tables and the links. A table that `recipe` lacks is judged, and entered in it."""
        infos = {}
        for number, name in enumerate(self.names):
            if name in self.implied:
                recipe.tables.setdefault(name, TableRecipe(kinds={}))
                infos[name] = self.implied[name].write(self.arrays, f"table{number}_")
                continue
            if name not in recipe.tables:
                recipe.tables[name] = self.with_files[name].judged_recipe()
            infos[name] = self._write_table(self.with_files[name], recipe.tables[name])
        for link in (link for link in self.layout.links if link.via):
            first, last = (self._written_parents(each) for each in link_graph.steps_of(link, self.layout.links))
            self._write_link(link, np.append(last, -1)[first])
        return infos

    def _write_table(self, table: TableImport, recipe: TableRecipe) -> TableInfo:
        links = [link for link in self.layout.links if link.child == table.name and not link.via]
        keys = [self._key(link.column, link.parent) for link in links]
        info, file_rows = table.read_keys_and_features(recipe, keys)
        for link, key, rows in zip(links, keys, file_rows):
            self.report.warnings += key.warnings(must_match=not self.task.to_apply)
            self._write_link(link, self[link.parent].numbers_of(rows))
        return info

    def _written_parents(self, link: Link) -> np.ndarray:
        return self.arrays.mapped()[f"link{self.layout.links.index(link)}_parent"]

    def _write_link(self, link: Link, parent: np.ndarray) -> None:
        number = self.layout.links.index(link)
        children = np.flatnonzero(parent >= 0).astype(np.int32)
        shape = (len(self[link.parent].order), len(parent))
        by_parent = sp.csr_matrix((np.ones(len(children), bool), (parent[children], children)), shape)
        self.arrays.append(f"link{number}_parent", parent, "<i4")
        self.arrays.append(f"link{number}_indptr", by_parent.indptr, "<i8")
        self.arrays.append(f"link{number}_children", by_parent.indices, "<i4")


def _latest_made_up_time(task: PairTask, pairs: list[list[Hashes]], sheet: Sheet) -> np.ndarray:
    return np.max([task.made_up_times(source(sheet), target(sheet)) for source, target in pairs], axis=0)
