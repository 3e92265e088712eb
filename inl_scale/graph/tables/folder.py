"""A folder of tables given as DATA: imported on first use, and again when the tables change."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from inl_scale.errors import InputError
from inl_scale.files import cache_folder, write_whole
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import STORE_FORMAT, Store, is_store
from inl_scale.graph.tables.importer import import_tables
from inl_scale.graph.tables.options import TableOptions
from inl_scale.graph.tables.reader import files_of


def _find(folder: Path, stem: str) -> Path | None:
    found = [path for path in sorted(folder.iterdir()) if path.name.lower().split(".")[0] == stem]
    if len(found) > 1:
        raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}: keep one of them")
    return found[0] if found else None


def open_tables(folder: Path, model: Schema | None = None) -> Store:
    """With `model`, the tables are read by the options and the columns that its training data was."""
    tables = {stem: _find(folder, stem) for stem in ("nodes", "edges", "features")}
    if not tables["nodes"] or not tables["edges"]:
        raise InputError(
            f"{folder} is no graph store, and holds no 'nodes' and 'edges' tables: make a store with `inl-scale import`"
        )
    saved: dict[str, Any] = model.origin.get("options", {"directed": model.directed}) if model else {}
    options = TableOptions.parse(saved | tables)
    name = hashlib.sha256(str(folder.resolve()).encode()).hexdigest()[:24] + ("-for-a-model" if model else "")
    out, note = cache_folder("tables", name), cache_folder("tables", f"{name}.json")
    files = [(str(file), file.stat()) for table in tables.values() if table for file in files_of(table)]
    stamp = json.dumps(
        [STORE_FORMAT, model and model.model_dump(mode="json", include={"origin", "task", "features"})]
        + [[file, found.st_size, found.st_mtime_ns, found.st_ctime_ns] for file, found in files]
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".import")):  # commands that share a folder wait for one import
        if not (is_store(out) and note.exists() and note.read_text() == stamp):
            note.unlink(missing_ok=True)
            import_tables(options, out, model)
            write_whole(note, stamp)
        return Store(out)
