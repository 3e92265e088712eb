"""Whatever a user gives as DATA, as a store."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from inl_scale.apps.relational.importing.opening import holds_linked_tables, opened_linked
from inl_scale.apps.tables.addresses import refuse_database_address
from inl_scale.apps.tables.folder import open_tables
from inl_scale.apps.tables.importer import import_tables
from inl_scale.apps.tables.in_memory import spooled, tables_in
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.recipe import Reading
from inl_scale.config.schema import ReadingSettings
from inl_scale.graph.remote import local_copy
from inl_scale.graph.store import Store
from inl_scale.graph.store_folder import is_store
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError
from inl_scale.utils.uris import check_answers, fetch_from, is_uri


@contextmanager
def opened(
    data: Any, reading: Reading | None = None, settings: ReadingSettings | None = None, has_notices: bool = True
) -> Iterator[Store]:
    """`data` is a store's path or URI, a folder of tables, a YAML file, tables in memory, or a PyG `Data`."""
    if isinstance(data, str | PathLike) and not Path(data).exists():
        refuse_database_address(data)
    if reading and reading.schema.extension and not (is_stored(data) or holds_linked_tables(data)):
        raise InputError("the model reads linked tables: give their YAML file, or a store that was imported from it")
    asked = settings.model_dump(include=set(ReadingSettings.model_fields), exclude_defaults=True) if settings else {}
    if holds_linked_tables(data):
        with opened_linked(data, reading, asked) as store:
            yield _with_notices(store, reading)
    elif tables := tables_in(data):
        with tempfile.TemporaryDirectory(prefix="inl-scale-", ignore_cleanup_errors=True) as folder:
            with spooled((reading.recipe.options if reading else asked) | tables) as options:
                store = import_tables(TableOptions.parse(options), Path(folder) / "store", reading)
            store.name = "the data"
            yield _with_notices(store, reading) if has_notices else store
    elif not isinstance(data, Store | str | PathLike):
        from inl_scale.apps.tables.from_pyg import store_from_pyg

        with tempfile.TemporaryDirectory(prefix="inl-scale-", ignore_cleanup_errors=True) as folder:
            yield _with_notices(store_from_pyg(data, Path(folder) / "store", reading, asked), reading)
    elif not isinstance(data, Store) and not is_uri(data) and Path(data).is_dir() and not is_store(Path(data)):
        yield _with_notices(open_tables(Path(data), reading, asked), reading)
    else:
        store = data if isinstance(data, Store) else _stored(data)
        if asked.get("edge_summaries") and not store.manifest.origin.get("options", {}).get("edge_summaries"):
            raise InputError(f"{store.name} holds no edge summaries: import it again with --edge-summaries")
        if asked.get("directed") and not store.manifest.directed:
            raise InputError(f"{store.name} is undirected: import it again with --directed")
        yield store


def is_stored(data: Any) -> bool:
    """Whether `data` is a store already, so that how its tables were read is settled."""
    return isinstance(data, Store) or (isinstance(data, str | PathLike) and (is_uri(data) or is_store(Path(data))))


def _with_notices(store: Store, reading: Reading | None) -> Store:
    if reading and reading.to_apply:  # otherwise they come with the store's other warnings
        for warning in store.manifest.report.warnings:
            notice(warning)
    return store


def _stored(location: str | PathLike[str]) -> Store:
    if not isinstance(location, str) or not is_uri(location):
        return Store(Path(location))
    check_answers(location)
    store = local_copy(fetch_from(location), location)
    store.uri = store.name = location
    return store
