"""What is judged of linked tables: the rows that some task rows reach, and how many lie along each link."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.diagnostics.reading import MOST_ROWS, ColumnValues, columns_of
from inl_scale.apps.relational.stores import linked_schema_of, table_store, tables_of
from inl_scale.apps.relational.temporal import TemporalSampler, routes_of
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.keys import at_most, some_of

FEWEST_RECENT_ROWS = 200
MOST_TREES = 4000  # task rows whose links are followed


def _recent_rows(store: Store, name: str, nodes: np.ndarray) -> np.ndarray:
    """The rows of a table of events that these task rows lean on most."""
    table = tables_of(store).tables[name]
    times = tables_of(store).node_times[nodes]
    reach = max(tables_of(store).info.windows[:2], default=np.inf)
    first, last = table.visible(np.array([times.min() - reach, times.max()]))
    first = first if last - first >= FEWEST_RECENT_ROWS else 0
    return first + some_of(last - first, MOST_ROWS)


def _rows_by_table(schema: Schema, store: Store, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Those that the task rows reach. Of events, the recent ones: a long history would hide a new fault."""
    routes = routes_of(linked_schema_of(schema), 2)
    reached = TemporalSampler(tables_of(store), routes, (16, 4), latest=True)(at_most(nodes, MOST_TREES), 0)
    found = {}
    for name in dict.fromkeys([*linked_schema_of(schema).columns, *linked_schema_of(schema).dates]):
        own = [(route, each.rows) for route, each in zip(routes, reached) if route.table == name]
        nearest = [rows for route, rows in own if route.hops == min(other.hops for other, _ in own)]
        are_events = tables_of(store).info.tables[name].timed and all(route.to_children for route, _ in own)
        if not own or (are_events and tables_of(store).info.windows):
            found[name] = _recent_rows(store, name, nodes)
        else:
            found[name] = at_most(np.unique(np.concatenate(nearest)), MOST_ROWS)
    return {name: rows for name, rows in found.items() if len(rows)}


def values_by_table(schema: Schema, store: Store, nodes: np.ndarray) -> Iterator[ColumnValues]:
    for name, rows in _rows_by_table(schema, store, nodes).items():
        if name in linked_schema_of(schema).columns:
            for own in columns_of(linked_schema_of(schema).columns[name], table_store(store, name), rows, 0):
                yield own._replace(key=f"{name}.{own.key}", column=f"{name}.{own.column}")
        # Dates move on, so only how many have come is judged.
        ages = tables_of(store).ages_at(name, rows, np.full(len(rows), tables_of(store).node_times[nodes].max()))
        for column, age in zip(linked_schema_of(schema).dates.get(name, ()), ages.T):
            yield ColumnValues(f"{name}.{column}", f"{name}.{column}", 0 * np.abs(age))


def rows_by_link(store: Store, nodes: np.ndarray, tier: int) -> dict[str, np.ndarray]:
    """The recent rows along each link that leads to the entity."""
    info = tables_of(store).info
    names = store.manifest.features.names
    x = sp.csc_matrix(store.features.rows(at_most(nodes, 5000), tier))
    found = {}
    for prefix, entity in info.ends.items():
        for link in (link for link in info.links if link.parent == entity):
            start = f"{prefix}{info.name_of(link)}: count "
            counts = [index for index, name in enumerate(names) if name.startswith(start)]
            found[f"{prefix}{link}"] = np.expm1(x[:, counts[:2][-1:]].toarray().ravel())
    return found
