"""Some nodes' values, by the user's own columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from inl_scale.checking.columns import Items
from inl_scale.graph.columns import Columns
from inl_scale.graph.derived import DEGREE_NAMES
from inl_scale.graph.feature_names import FeatureKind
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.stored_features import at_most, some_of
from inl_scale.loader.linked.temporal import TemporalSampler, routes_of

MOST_ROWS = 20_000
MOST_NAMED_COLUMNS = 512  # of a matrix; a wider one is judged as a whole
MOST_POSITIONS = 16  # of a column of vectors
FEWEST_RECENT_ROWS = 200
MOST_TREES = 4000  # task rows whose links are followed
_MOST_CELLS = 1 << 21


class ColumnValues(NamedTuple):
    key: str
    column: str  # that it is part of
    values: np.ndarray | Items
    shown: Callable[[float], str] = "{:.7g}".format
    is_date: bool = False


def _columns_of(columns: Columns, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
    stored = store.manifest.features
    x = store.features.rows(at_most(nodes, min(MOST_ROWS, max(500, _MOST_CELLS // store.features.cells_a_row))), tier)
    x = x if isinstance(x, np.ndarray) else x.tocsc()
    offsets = stored.offsets()
    position = {name: index for index, name in enumerate(stored.names)}
    spans = {(group.column, group.kind): span for group, span in stored.spans()}
    kinds = columns.origin.get("kinds") or {}
    is_read = np.isin(np.arange(len(columns.features)), columns.inputs)

    names_by_column: dict[tuple[str, FeatureKind], list[str]] = {}
    for group, span in columns.features.spans():
        names = [name for name, read in zip(group.all_names(), is_read[span]) if read or group.kind != "number"]
        names_by_column.setdefault((group.column, group.kind), []).extend(names)
    for (column, kind), names in names_by_column.items():
        places = np.array([position.get(name, -1) for name in names], int)
        if kind == "flag" and kinds.get(column) not in ("category", "set"):
            continue  # it only says that a number is missing
        if kind in ("flag", "word") or (len(names) > MOST_NAMED_COLUMNS and not column and sp.issparse(x)):
            known = sp.csr_matrix(x[:, places.clip(min=0)]).multiply(places >= 0).tocsr()
            known.eliminate_zeros()
            others = np.setdiff1d(np.arange(len(stored))[spans.get((column, kind), slice(0))], places)
            rates = np.asarray(x[:, others].mean(axis=0)).ravel()
            skipped = len(column) + 1 if column else 0
            unseen = {stored.names[each][skipped:]: rate for each, rate in zip(others, rates) if rate}
            items = Items(known, [name[skipped:] for name in names], unseen)
            yield ColumnValues(column or "features", column or "features", items)
            continue
        is_whole = bool(column) or len(names) > MOST_NAMED_COLUMNS
        for name, place in list(zip(names, places))[: MOST_POSITIONS if is_whole else None]:
            if place >= 0 and (column or not _follows_the_degree(name)):
                values = x[:, place] if isinstance(x, np.ndarray) else x[:, [place]].toarray().ravel()
                values = values.astype(np.float64) + offsets[place]
                own = ColumnValues(name, (column or "features") if is_whole else name, values)
                is_date = columns.kind_of(column).endswith("date")
                yield own._replace(shown=partial(columns.as_written, column), is_date=True) if is_date else own


def _follows_the_degree(name: str) -> bool:
    """Such a feature moves with the edges, which are judged by themselves."""
    is_summary = name.startswith(("edges: ", "edges in: ", "edges out: "))
    return name in DEGREE_NAMES or (is_summary and ": mean " not in name)


def _recent_rows(store: Store, name: str, nodes: np.ndarray) -> np.ndarray:
    """The rows of a table of events that these task rows lean on most."""
    assert store.linked
    table = store.linked.tables[name]
    times = store.linked.node_times[nodes]
    reach = max(store.linked.info.windows[:2], default=np.inf)
    first, last = table.visible(np.array([times.min() - reach, times.max()]))
    first = first if last - first >= FEWEST_RECENT_ROWS else 0
    return first + some_of(last - first, MOST_ROWS)


def _rows_by_table(schema: Schema, store: Store, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Those that the task rows reach. Of events, the recent ones: a long history would hide a new fault."""
    assert store.linked and schema.linked
    routes = routes_of(schema.linked, 2)
    reached = TemporalSampler(store.linked, routes, (16, 4), latest=True)(at_most(nodes, MOST_TREES), 0)
    found = {}
    for name in dict.fromkeys([*schema.linked.columns, *schema.linked.dates]):
        own = [(route, each.rows) for route, each in zip(routes, reached) if route.table == name]
        nearest = [rows for route, rows in own if route.hops == min(other.hops for other, _ in own)]
        are_events = store.linked.info.tables[name].timed and all(route.to_children for route, _ in own)
        if not own or (are_events and store.linked.info.windows):
            found[name] = _recent_rows(store, name, nodes)
        else:
            found[name] = at_most(np.unique(np.concatenate(nearest)), MOST_ROWS)
    return {name: rows for name, rows in found.items() if len(rows)}


def _columns_by_type(schema: Schema, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
    """Of a `HeteroData`. `nodes` are of the first type; each other type's columns are read in its own nodes."""
    origin = store.manifest.origin
    rows = store.table_rows[: store.manifest.tier_sizes[tier]]
    type_of = np.searchsorted(np.cumsum(origin["node_counts"]), rows, "right")
    first = 0
    for number, (name, width) in enumerate(origin["node_types"].items()):
        own = np.flatnonzero(type_of == number) if number else nodes
        columns = {store.manifest.features.names[first + index]: f"{name}.x[{index}]" for index in range(width)}
        first += width + 1
        for values in _columns_of(schema, store, own, tier) if len(own) else ():
            if values.key in columns or values.key == "features":
                column = columns[values.key] if values.key == values.column and values.key in columns else f"{name}.x"
                yield values._replace(key=f"{name}.{values.key}", column=column)


def values_by_column(schema: Schema, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
    if "node_counts" in store.manifest.origin:
        yield from _columns_by_type(schema, store, nodes, tier)
        return
    if schema.linked is None or store.linked is None:
        yield from _columns_of(schema, store, nodes, tier)
        return
    for name, rows in _rows_by_table(schema, store, nodes).items():
        if name in schema.linked.columns:
            for own in _columns_of(schema.linked.columns[name], store.table(name), rows, 0):
                yield own._replace(key=f"{name}.{own.key}", column=f"{name}.{own.column}")
        # Dates move on, so only how many have come is judged.
        ages = store.linked.ages_at(name, rows, np.full(len(rows), store.linked.node_times[nodes].max()))
        for column, age in zip(schema.linked.dates.get(name, ()), ages.T):
            yield ColumnValues(f"{name}.{column}", f"{name}.{column}", 0 * np.abs(age))


def degrees_by_kind(store: Store, nodes: np.ndarray, tier: int) -> dict[str, np.ndarray]:
    """In linked tables, the recent rows along each link that leads to the entity."""
    if store.linked is None:
        return {"edges": store.adjacency.degree[tier, nodes]}
    info = store.linked.info
    names = store.manifest.features.names
    x = sp.csc_matrix(store.features.rows(at_most(nodes, 5000), tier))
    found = {}
    for prefix, entity in info.ends.items():
        for link in (link for link in info.links if link.parent == entity):
            start = f"{prefix}{info.name_of(link)}: count "
            counts = [index for index, name in enumerate(names) if name.startswith(start)]
            found[f"{prefix}{link}"] = np.expm1(x[:, counts[:2][-1:]].toarray().ravel())
    return found
