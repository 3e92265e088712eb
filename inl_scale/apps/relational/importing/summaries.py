"""What `linear` and `trees` read of linked tables: counts, means and last values along the links, as of each row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

import duckdb
import numpy as np

from inl_scale.apps.relational.importing.histories import History, Reach, SingleRow, named, values_of
from inl_scale.apps.relational.importing.recipe import LinkedRecipe, Measure
from inl_scale.apps.relational.importing.running_totals import totals_as_of
from inl_scale.apps.relational.pair_history import pair_figures
from inl_scale.apps.relational.tables import ALWAYS, LinkedTables
from inl_scale.graph.feature_names import FeatureGroup, Features
from inl_scale.graph.stored_features import StoredFeatures
from inl_scale.ops.paging import scratch_array

_CELLS_AT_ONCE = 1 << 23
_ROWS_AT_ONCE = 1 << 16
_UNITS = {"d": 86_400, "h": 3600, "s": 1}


@dataclass
class EarlierLabels:
    features: StoredFeatures
    measures: list[Measure]
    known_from: np.ndarray
    tiers: np.ndarray  # a row reads no label of a later split than its own


def _batches(keys: np.ndarray, asked: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Events and task rows with the same keys, about `most` events at a time."""
    count = max(keys.max(initial=0), asked.max(initial=0)) + 2
    questions = np.bincount(asked + 1, minlength=count)
    questions[0] = 0
    cost = (np.bincount(keys + 1, minlength=count) + 4 * questions) * (questions > 0)
    batch_of = np.where(cost > 0, cost.cumsum() // most, -1).astype(np.int16)
    of_events = batch_of[keys + 1]
    of_asked = batch_of[asked + 1]
    for batch in np.unique(batch_of[batch_of >= 0]):
        yield np.flatnonzero(of_events == batch), np.flatnonzero(of_asked == batch)


@dataclass
class EndSummaries:
    reach: Reach
    in_dates: bool
    labels: EarlierLabels | None

    @property
    def _is_timed(self) -> bool:
        return bool(self.reach.info.windows)

    def _spelt(self, length: float) -> str:
        if not self.in_dates:
            return f"{length:.4g}"
        unit = next((name for name, seconds in _UNITS.items() if length >= seconds), "s")
        return f"{length / _UNITS[unit]:.4g}{unit}"

    def _in_days(self, lengths: np.ndarray) -> np.ndarray:
        return lengths / (_UNITS["d"] if self.in_dates else 1)

    def _windows(self, history: History) -> list[float]:
        return self.reach.info.windows if history.times is not None else []

    def _row_columns(self, row: SingleRow) -> list[Measure]:
        has_age = self._is_timed and self.reach.info.tables[row.table].timed
        age = [Measure(name=f"{row.path}: age", column=row.path)] if has_age else []
        dates = [Measure(name=f"{column}: age", column=column) for column in self.reach.info.dates.get(row.table, ())]
        return named(row.path, self.reach.recipe.tables[row.table].measures + dates) + age

    def _history_columns(self, history: History) -> list[Measure]:
        spans = [f"in {self._spelt(length)}" for length in self._windows(history)] + ["so far"]
        is_ordered = history.times is not None
        columns = [Measure(name=f"{history.path}: count {span}", column=history.path) for span in spans]
        if self._windows(history):
            columns.append(Measure(name=f"{history.path}: age of the last", column=history.path))
        for measure in history.measures:
            for what in [f"mean {span}" for span in spans] + ["last"] * is_ordered:
                columns.append(measure.model_copy(update={"name": f"{measure.name}: {what}"}))
        return columns

    def _fill_row(self, out: np.ndarray, row: SingleRow) -> None:
        table = self.reach.tables.tables[row.table]
        offset = self.reach.info.tables[row.table].age_offset
        for start in range(0, len(out), _ROWS_AT_ONCE):
            own = slice(start, start + _ROWS_AT_ONCE)
            ages = self.reach.tables.ages_at(row.table, row.rows[own], self.reach.times[own])
            values = np.hstack([self.reach.values(row.table, row.rows[own]), self._in_days(ages)])
            out[own, : values.shape[1]] = values
            if out.shape[1] > values.shape[1]:
                ages = np.full(len(values), np.nan)
                seen = row.rows[own] >= 0
                ages[seen] = self._in_days(
                    self.reach.times[own][seen] + offset - table.times_of(row.rows[own][seen])
                ).clip(min=0)
                out[own, -1] = ages

    def _fill_history(self, engine: duckdb.DuckDBPyConnection, out: np.ndarray, history: History) -> None:
        windows = self._windows(history)
        offset = self.reach.info.tables[history.table].age_offset if history.table else 0
        steps = np.array([measure.step for measure in history.measures])
        for events, asked in _batches(history.keys, history.asked, _CELLS_AT_ONCE // (len(steps) + 4)):
            times = np.full(len(events), ALWAYS) if history.times is None else history.times[events]
            in_order = np.argsort(times, kind="stable")
            events = events[in_order]
            times = times[in_order]
            values = history.values(events)
            now = self.reach.times[asked]
            moments = np.concatenate([now - max(0, length - offset) for length in windows] + [now])
            asked_keys = np.tile(history.asked[asked], len(windows) + 1).astype(history.keys.dtype)
            as_of = partial(totals_as_of, engine, history.keys[events], times, values / steps, asked_keys)
            totals = as_of(moments)
            if (own_edge_times := self.reach.tables.own_edge_times) is not None:
                own = own_edge_times[asked]
                totals = totals.without(as_of(np.minimum(np.nextafter(own, -np.inf), now)), as_of(np.minimum(own, now)))

            def in_each_span(total: np.ndarray, count: int = len(asked)) -> np.ndarray:
                """[task rows, ..., spans]: the total now, less that at each window's start."""
                by_moment = total.reshape(len(windows) + 1, count, *total.shape[1:])
                return np.moveaxis(np.concatenate([by_moment[-1] - by_moment[:-1], by_moment[-1:]]), 0, -1)

            counts = in_each_span(totals.counts)
            by_measure = np.where(counts > 0, in_each_span(totals.sums) / counts.clip(min=1) * steps[:, None], np.nan)
            parts = [np.log1p(in_each_span(totals.events))]
            latest = totals.latest[-len(asked) :]
            if windows:
                parts.append(self._in_days(now + offset - np.append(times, np.nan)[latest])[:, None])
            if history.times is not None:
                last = np.vstack([values, np.full((1, len(steps)), np.nan)])[latest]
                by_measure = np.concatenate([by_measure, last[:, :, None]], axis=2)
            if history.of_dates:
                by_measure = self._in_days(now[:, None, None] - by_measure)
            out[asked] = np.hstack([*parts, by_measure.reshape(len(asked), -1)])

    def _label_histories(self) -> list[History]:
        """One for each split, all for the same columns."""
        labels = self.labels
        if labels is None:
            return []
        keys = self.reach.own.rows
        values = partial(values_of, labels.features, labels.measures)
        measures = named("earlier", labels.measures)
        history = History("earlier labels", "", keys, labels.known_from, keys, measures, values)
        is_known = ~np.isnan(labels.features.rows(np.arange(len(keys)), 0)).all(axis=1)
        return [
            replace(
                history,
                keys=np.where(is_known & (labels.tiers <= tier), keys, -1),
                asked=np.where(labels.tiers == tier, keys, -1),
            )
            for tier in np.unique(labels.tiers)
        ]

    def __post_init__(self) -> None:
        self.rows = self.reach.single_rows()
        self.histories = [[history] for history in self.reach.histories()]
        self.histories += [self._label_histories()] if self.labels else []
        blocks = [*map(self._row_columns, self.rows), *(self._history_columns(each[0]) for each in self.histories)]
        self.blocks = [[_prefixed(self.reach.prefix, measure) for measure in block] for block in blocks]

    def untimed(self) -> dict[str, str]:
        """The summaries of tables that have no time of their own, and those tables."""
        infos = self.reach.info.tables
        tables = [row.table for row in self.rows] + [each[0].table for each in self.histories]
        return {
            measure.name: table
            for block, table in zip(self.blocks, tables)
            for measure in block
            if table and (infos[table].inherits_time or not infos[table].timed) and not measure.name.endswith(": age")
        }

    def fill(self, x: np.ndarray) -> None:
        """Counts are given as log(1 + count), and ages of dates in days."""
        outs = np.split(x, np.cumsum([len(block) for block in self.blocks]), axis=1)
        for out, row in zip(outs, self.rows):
            self._fill_row(out, row)
        with duckdb.connect() as engine:
            engine.execute("SET temp_directory = ''")  # first, since the next forbids changing it
            engine.execute("SET enable_external_access = false")
            engine.execute("SET enable_progress_bar = false")
            for out, parts in zip(outs[len(self.rows) :], self.histories):
                out[:, : len(self._windows(parts[0])) + 1] = 0
                for history in parts:
                    self._fill_history(engine, out, history)


def _prefixed(prefix: str, measure: Measure) -> Measure:
    return measure.model_copy(update={"name": prefix + measure.name, "column": prefix + measure.column})


def _pair_columns(reach: Reach, rows: slice) -> list[tuple[Measure, np.ndarray]]:
    """Each figure of the pairs, and what their last event held."""
    tables = reach.tables
    found = []
    for table, figure in pair_figures(tables.of_nodes(rows)):
        found.append((Measure(name=f"{figure.column}: {figure.what}", column=figure.column), figure.values))
        if figure.events is not None:
            measures = named(figure.column, reach.recipe.tables[table].measures)
            last = [each.model_copy(update={"name": f"{each.name}: last"}) for each in measures]
            found += zip(last, reach.values(table, figure.events).T)
    return found


def summaries_of(
    tables: LinkedTables, recipe: LinkedRecipe, in_dates: bool, labels: EarlierLabels | None
) -> tuple[np.ndarray, Features, dict[str, str]]:
    """Of each end of the task's rows, and then of the pair; with those that come from untimed tables."""
    ends = [EndSummaries(Reach(tables, recipe, end), in_dates, labels) for end in range(len(tables.ends))]
    blocks = [[measure for block in end.blocks for measure in block] for end in ends]
    of_pairs = [measure for measure, _ in _pair_columns(ends[0].reach, slice(0))]
    columns = [*chain(*blocks), *of_pairs] or [Measure(name="nothing", column="")]
    x = scratch_array((len(tables.node_times), len(columns)), np.float32)
    x[:] = np.nan
    *outs, pair_out = np.split(x, np.cumsum(list(map(len, blocks))), axis=1)
    for end, out in zip(ends, outs):
        end.fill(out)
    for start in range(0, len(x) if of_pairs else 0, _ROWS_AT_ONCE):
        own = slice(start, start + _ROWS_AT_ONCE)
        pair_out[own] = np.stack([values for _, values in _pair_columns(ends[0].reach, own)], axis=1)
    return x, _as_features(columns), {name: table for end in ends for name, table in end.untimed().items()}


def _as_features(columns: list[Measure]) -> Features:
    groups = []
    for column, own in groupby(columns, key=lambda measure: measure.column):
        measures = list(own)
        offsets = [measure.offset for measure in measures]
        names = [measure.name for measure in measures]
        groups.append(FeatureGroup(kind="number", column=column, names=names, offsets=offsets if any(offsets) else []))
    return Features(groups=groups)
