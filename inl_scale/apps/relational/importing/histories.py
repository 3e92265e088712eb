"""What each task row can reach within two links: single rows, and histories of many."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from inl_scale.apps.relational.importing.recipe import LinkedRecipe, Measure
from inl_scale.apps.relational.tables import ALWAYS, Link, LinkedTables
from inl_scale.graph.moments import column_moments
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.ops.keys import some_of

MOST_NUMBERS = 64  # of a table
MOST_VALUES = 8  # the commonest of a column of categories or words
RAREST_SHARE = 0.01
STEPS_A_DEVIATION = 2**16
_FITTED_ROWS = 100_000


def measures_of(features: StoredFeatures, rows: np.ndarray) -> list[Measure]:
    """Those that vary in `rows`."""
    described = features.described
    if not len(rows) or not len(described):
        return []
    moments = column_moments(features, rows[some_of(len(rows), _FITTED_ROWS)], 0)
    varies = moments.highest > moments.lowest
    chosen = np.flatnonzero(varies & described.of_kind("number"))[:MOST_NUMBERS].tolist()
    for group, span in described.spans():
        if group.kind != "number":
            commonest = span.start + np.argsort(-moments.mean[span], kind="stable")[:MOST_VALUES]
            chosen += [each for each in commonest if varies[each] and moments.mean[each] >= RAREST_SHARE]
    offsets = described.offsets()
    steps = 2 ** np.floor(np.log2(moments.deviation.clip(min=1e-30) / STEPS_A_DEVIATION))
    return [
        Measure(name=described.names[each], column=described.columns[each], offset=offsets[each], step=steps[each])
        for each in sorted(chosen)
    ]


def values_of(features: StoredFeatures, measures: list[Measure], rows: np.ndarray) -> np.ndarray:
    """[rows, measures]. A row of -1 has only missing values, and a category that no row has is 0."""
    position = {name: index for index, name in enumerate(features.described.names)}
    present = [index for index, measure in enumerate(measures) if measure.name in position]
    values = np.zeros((len(rows), len(measures)), np.float32)
    if present and (rows >= 0).any():
        stored = features.rows(rows.clip(min=0), 0)[:, [position[measures[index].name] for index in present]]
        values[:, present] = stored if isinstance(stored, np.ndarray) else stored.toarray()
    values[rows < 0] = np.nan
    return values


def named(path: str, measures: list[Measure]) -> list[Measure]:
    return [
        each.model_copy(update={"name": f"{path}.{each.name}", "column": f"{path}.{each.column}"}) for each in measures
    ]


@dataclass
class SingleRow:
    """The entity's own row, or one that it refers to."""

    path: str
    table: str
    rows: np.ndarray  # for each task row, or -1


@dataclass
class History:
    """Events, each of which belongs to a key, and the key whose events each task row reads."""

    path: str
    table: str
    keys: np.ndarray  # -1 for none
    times: np.ndarray | None
    asked: np.ndarray
    measures: list[Measure]
    values: Callable[[np.ndarray], np.ndarray]  # of some events
    of_dates: bool = False  # its one measure is a date, and is summarised by its age


class Reach:
    def __init__(self, tables: LinkedTables, recipe: LinkedRecipe, end: int = 0) -> None:
        self.tables = tables
        self.recipe = recipe
        self.info = tables.info
        self.times = tables.node_times
        self.prefix, entity = list(self.info.ends.items())[end]
        self.own = SingleRow(entity, entity, tables.ends[end])

    def _from(self, table: str) -> list[Link]:
        return [link for link in self.info.links if link.child == table]

    def _to(self, table: str) -> list[Link]:
        return [link for link in self.info.links if link.parent == table]

    def _parents(self, row: SingleRow) -> list[SingleRow]:
        return [
            SingleRow(f"{row.path}.{link.column}", link.parent, self.tables.parents_at(link, row.rows, self.times))
            for link in self._from(row.table)
        ]

    def single_rows(self) -> list[SingleRow]:
        parents = self._parents(self.own)
        return [self.own, *parents, *(further for parent in parents for further in self._parents(parent))]

    def values(self, table: str, rows: np.ndarray) -> np.ndarray:
        return values_of(self.tables.tables[table].features, self.recipe.tables[table].measures, rows)

    def _with_parents(self, table: str, links: list[Link], rows: np.ndarray) -> np.ndarray:
        """A parent counts only if it was there by the row's own time."""
        times = self.tables.tables[table].times_of(rows)
        parents = [self.values(link.parent, self.tables.parents_at(link, rows, times)) for link in links]
        return np.hstack([self.values(table, rows), *parents])

    def _children(self, link: Link, path: str, asked: np.ndarray, onward: list[Link]) -> History:
        measures = named(path, self.recipe.tables[link.child].measures)
        for other in onward:
            measures += named(f"{path}.{other.column}", self.recipe.tables[other.parent].measures)
        values = partial(self._with_parents, link.child, onward)
        times = self.tables.tables[link.child].time
        return History(path, link.child, self.tables.links[link].parent, times, asked, measures, values)

    def _grandchildren(self, first: Link, second: Link) -> History:
        """Each is visible once the row between is too."""
        history = self._children(second, f"{self.info.name_of(first)} > {self.info.name_of(second)}", self.own.rows, [])
        between = self.tables.tables[first.child]
        is_linked = history.keys >= 0
        if between.time is not None:
            history.times = self.tables.tables[second.child].times_of(np.arange(len(is_linked)))
            history.times[is_linked] = np.maximum(history.times[is_linked], between.time[history.keys[is_linked]])
        history.keys = np.append(self.tables.links[first].parent, -1)[history.keys]
        return history

    def _dates_of(self, history: History) -> Iterator[History]:
        """Each column of dates is a history of its own, since a date may come after its row."""
        dates = self.tables.tables[history.table].dates
        step = 60 / (self.recipe.time_unit or 1)  # a minute
        for index, (column, in_advance) in enumerate(self.info.dates.get(history.table, {}).items()):
            assert dates is not None
            own = dates[:, index]
            times = history.times if in_advance else np.fmax(own, ALWAYS if history.times is None else history.times)
            path = f"{history.path}.{column}"
            age = Measure(name=f"{path} age", column=path, step=step)
            keys = np.where(np.isnan(own), -1, history.keys)
            yield History(path, history.table, keys, times, history.asked, [age], own[:, None].__getitem__, True)

    def histories(self) -> Iterator[History]:
        for history in self._along_links():
            yield history
            yield from self._dates_of(history)

    def _along_links(self) -> Iterator[History]:
        for link in self._to(self.own.table):
            onward = [other for other in self._from(link.child) if other != link]
            yield self._children(link, self.info.name_of(link), self.own.rows, onward)
            for second in self._to(link.child):
                yield self._grandchildren(link, second)
        for parent in self._parents(self.own):
            for link in self._to(parent.table):
                yield self._children(link, f"{parent.path} > {self.info.name_of(link)}", parent.rows, [])
