"""Linked tables given as DATA: a YAML file, or what it would hold."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from inl_scale.apps.relational.importing.description import description_file, read_description
from inl_scale.apps.tables.folder import cached_import
from inl_scale.apps.tables.in_memory import described_in_a_file, is_described
from inl_scale.apps.tables.options import LinkedOptions
from inl_scale.apps.tables.recipe import Reading
from inl_scale.graph.store import Store


def holds_linked_tables(data: Any) -> bool:
    return is_described(data) or description_file(data) is not None


@contextmanager
def opened_linked(data: Any, reading: Reading | None, asked: dict[str, Any]) -> Iterator[Store]:
    from inl_scale.apps.relational.importing.importer import import_linked  # DuckDB is needed only here

    def write(file: Path | None, out: Path) -> Store:
        return import_linked(LinkedOptions.parse({"tables": file, "task": asked.get("task")}), out, reading)

    file = description_file(data)
    description = read_description(file) if file else None
    if file and description and not any(part.is_on_a_server for part in description.parts):
        journals = [Path(f"{path}{suffix}") for path in description.files for suffix in ("-wal", ".wal")]
        paths = [file, *description.files, *filter(Path.exists, journals)]  # a database's latest rows lie in those
        yield cached_import(file, paths, reading, asked, partial(write, file))
        return
    # Nothing tells when a table on a server or in memory has changed, so it is never cached.
    with tempfile.TemporaryDirectory(prefix="inl-scale-", ignore_cleanup_errors=True) as folder:
        with nullcontext(file) if file else described_in_a_file(data) as written:
            store = write(written, Path(folder) / "store")
        store.name = str(data) if file else "the data"
        yield store
