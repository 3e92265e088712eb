"""Whatever a user gives as DATA, as a store."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from inl_scale.graph.remote import fetch_from, is_uri, local_copy
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store, is_store


@contextmanager
def opened(data: Any, model: Schema | None = None) -> Iterator[Store]:
    """`data` is a store's path or URI, a folder of tables, or a PyG `Data`."""
    if isinstance(data, Store):
        yield data
    elif is_uri(data):
        store = local_copy(fetch_from(data), data)
        store.uri = data
        yield store
    elif not isinstance(data, str | PathLike):
        from inl_scale.graph.from_pyg import store_from_pyg

        with tempfile.TemporaryDirectory(prefix="inl-scale-") as folder:
            yield store_from_pyg(data, Path(folder) / "store")
    elif Path(data).is_dir() and not is_store(Path(data)):
        from inl_scale.graph.tables.folder import open_tables

        yield open_tables(Path(data), model)
    else:
        yield Store(Path(data))
