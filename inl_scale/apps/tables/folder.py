"""A folder of tables or a YAML file, given as DATA: imported on first use, and again when the tables change."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from inl_scale.apps.tables.importer import import_tables
from inl_scale.apps.tables.options import TABLE_NAMES, TableOptions
from inl_scale.apps.tables.reader import files_of
from inl_scale.apps.tables.recipe import Reading
from inl_scale.graph.store import Store
from inl_scale.utils.compat import FORMAT
from inl_scale.utils.errors import InputError
from inl_scale.utils.files import cache_folder, cached, write_whole


def table_name(path: Path) -> str:
    return path.name.lower().split(".")[0]


def _find(folder: Path, name: str) -> Path | None:
    found = [path for path in sorted(folder.iterdir()) if table_name(path) == name]
    if len(found) > 1:
        raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}: keep one of them")
    return found[0] if found else None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def open_tables(folder: Path, reading: Reading | None, asked: dict[str, Any]) -> Store:
    """`asked` holds the import flags that the command itself takes."""
    tables = {name: _find(folder, name) for name in TABLE_NAMES}
    if not tables["edges"]:
        raise InputError(
            f"{folder} is no graph store, and holds no 'nodes' and 'edges' tables: make a store with `inl-scale import`"
        )
    options = TableOptions.parse((reading.recipe.options if reading else asked) | tables)
    reading = reading and replace(reading, is_scored=True)  # so that `predict` and `evaluate` share one import
    return cached_import(folder, options.paths(), reading, asked, partial(_imported, options, reading))


def _imported(options: TableOptions, reading: Reading | None, out: Path) -> Store:
    try:
        return import_tables(options, out, reading)
    except InputError as error:
        if not re.search(r" --[a-z]", str(error)) or "python -c" in str(error):
            raise
        for_a_model = "" if reading else ", and `inl-scale info --run RUN` reads tables as a model's were read"
        raise InputError(f"{error}. `inl-scale import tables` takes such flags{for_a_model}") from None


def cached_import(
    data: Path, paths: list[Path], reading: Reading | None, asked: dict[str, Any], write: Callable[[Path], Store]
) -> Store:
    purpose: object = asked
    if reading:
        purpose = [
            reading.purpose,
            reading.is_scored,
            reading.schema.task.kind,
            reading.schema.origin,
            reading.recipe.model_dump(),
            reading.schema.width,
        ]
    out = cache_folder("tables", _digest([str(data.resolve()), purpose]))
    states = [(str(file), file.stat()) for path in paths for file in files_of(path)]
    stamp = _digest([FORMAT, [(file, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for file, each in states]])

    stamp_file = out.with_suffix(".stamp")

    def build() -> Store:
        stamp_file.unlink(missing_ok=True)
        shutil.rmtree(out, ignore_errors=True)
        store = write(out)
        write_whole(stamp_file, stamp)
        return store

    store = cached(out, lambda: Store(out) if stamp_file.read_bytes() == stamp.encode() else None, build)
    store.name = str(data)
    return store
