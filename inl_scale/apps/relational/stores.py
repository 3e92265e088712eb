"""Typed access to the linked tables behind a store, and to their part of a schema."""

from __future__ import annotations

import copy
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from inl_scale.apps.relational.tables import Layout, Link, LinkedTables
from inl_scale.graph.columns import Columns
from inl_scale.graph.manifest import IDS
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import current_file
from inl_scale.utils.errors import InputError


class LinkedSchema(Layout):
    columns: dict[str, Columns]  # by table; one with no features is left out

    def check_within(self, ends: list[str], links: Collection[Link], where: object) -> None:
        if ends != list(self.ends.values()):
            theirs, ours = ("' and '".join(each) for each in (ends, self.ends.values()))
            raise InputError(f"the task of {where} is about '{theirs}', and the model's about '{ours}'")
        for link in self.links:
            if link not in links and not link.via:
                raise InputError(f"{where} lacks the link from {link} to {link.parent} that the model reads: add it")


def tables_of(store: Store) -> LinkedTables:
    assert isinstance(store.extension, LinkedTables)
    return store.extension


def linked_schema_of(schema: Schema) -> LinkedSchema:
    assert isinstance(schema.extension, LinkedSchema)
    return schema.extension


def summarises_earlier_labels(schema: Schema) -> bool:
    return bool(schema.origin.get("linked", {}).get("label_measures"))


def table_store(store: Store, name: str) -> Store:
    """One of the linked tables, to read features from. Its first tier holds the rows from before validation."""
    info = tables_of(store).info.tables[name]
    own = copy.copy(store)
    changes = {
        "features": info.features,
        "tier_sizes": [info.early_rows, info.rows],
        "origin": {"kinds": info.kinds, "options": store.manifest.origin["linked"]["tables"][name]},
    }
    own.manifest = store.manifest.model_copy(update=changes)
    own.features = tables_of(store).tables[name].features
    own.name = f"'{name}' in {store.name}"
    own._moments = {}
    return own


def row_names(store: Store, name: str, rows: np.ndarray) -> list[str]:
    """What the user calls some rows of a linked table: by their ids, or by their places in its file."""
    places = tables_of(store).tables[name].file_rows[rows]
    ids = row_ids(store, name, rows)
    if ids is None:
        return [f"{name} row {place + 1}" for place in places]
    return [f"{name} {each}" for each in ids.to_pylist()]


def row_ids(store: Store, name: str, rows: np.ndarray) -> pa.ChunkedArray | None:
    file = f"table{list(tables_of(store).tables).index(name)}_{IDS}"
    if file not in store.manifest.files:
        return None
    ids = pa.ipc.open_file(pa.memory_map(str(current_file(store.path, file)))).read_all()["id"]
    return ids.take(tables_of(store).tables[name].file_rows[rows])


def all_row_ids(store: Store, name: str) -> pa.Array:
    """Of a table that has ids, by its rows' numbers."""
    ids = row_ids(store, name, np.arange(len(tables_of(store).tables[name])))
    assert ids is not None
    return ids.combine_chunks()
