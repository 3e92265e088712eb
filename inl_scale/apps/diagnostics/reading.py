"""Some nodes' values, by the user's own columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.diagnostics.columns import Items
from inl_scale.graph.columns import Columns
from inl_scale.graph.derived import DEGREE_NAMES
from inl_scale.graph.feature_names import FeatureKind
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.keys import at_most

MOST_ROWS = 20_000
MOST_NAMED_COLUMNS = 512  # of a matrix; a wider one is judged as a whole
MOST_POSITIONS = 16  # of a column of vectors
_MOST_CELLS = 1 << 21


class ColumnValues(NamedTuple):
    key: str
    column: str  # that it is part of
    values: np.ndarray | Items
    shown: Callable[[float], str] = "{:.7g}".format
    is_date: bool = False


def columns_of(columns: Columns, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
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


def columns_by_type(schema: Schema, store: Store, nodes: np.ndarray, tier: int) -> Iterator[ColumnValues]:
    """Of a `HeteroData`. `nodes` are of the first type; each other type's columns are read in its own nodes."""
    origin = store.manifest.origin
    rows = store.table_rows[: store.manifest.tier_sizes[tier]]
    type_of = np.searchsorted(np.cumsum(origin["node_counts"]), rows, "right")
    first = 0
    for number, (name, width) in enumerate(origin["node_types"].items()):
        own = np.flatnonzero(type_of == number) if number else nodes
        columns = {store.manifest.features.names[first + index]: f"{name}.x[{index}]" for index in range(width)}
        first += width + 1
        for values in columns_of(schema, store, own, tier) if len(own) else ():
            if values.key in columns or values.key == "features":
                column = columns[values.key] if values.key == values.column and values.key in columns else f"{name}.x"
                yield values._replace(key=f"{name}.{values.key}", column=column)
