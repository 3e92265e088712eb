"""Keeping a command's output off the tables that a graph came from."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.folder import table_name
from inl_scale.apps.tables.labels import label_columns
from inl_scale.apps.tables.options import TABLE_NAMES, TableOptions
from inl_scale.apps.tables.reader import read_sheets
from inl_scale.apps.tables.recipe import Recipe
from inl_scale.apps.tables.sheet import Sheet
from inl_scale.graph.store import Store
from inl_scale.utils.errors import InputError
from inl_scale.utils.outputs import check_not_an_input


def check_spares_the_data(out: Path, data: Any, store: Store, flag: str = "--out") -> None:
    """`store` is `data`, opened."""
    check_not_an_input(out, store.input_paths(), flag)
    in_table_folder = isinstance(data, str | Path) and Path(data).resolve() != store.path.resolve()
    if in_table_folder and out.resolve().parent == Path(data).resolve() and table_name(out) in TABLE_NAMES:
        raise InputError(f"{out} would take the place of an input table: choose another {flag}")
    if not store.manifest.rules.records_sources and out.is_file() and _is_laid_out_like_a_source(out, store):
        raise InputError(f"{out} is a table that {store.name} was imported from, or a copy: choose another {flag}")


def _is_laid_out_like_a_source(file: Path, store: Store) -> bool:
    """Format 1 keeps no paths, so its tables are known by their columns and their ids."""
    recipe = Recipe.model_validate(store.manifest.origin)
    if not recipe.ids:
        return False
    options = TableOptions.parse(recipe.options | {"edges": file})
    with suppress(InputError, StopIteration):
        sheet = next(filter(len, read_sheets(file, options.id, options)))
        has_columns = all(sheet.find(name) for name in recipe.kinds or ())
        has_more_than_ids = recipe.kinds or label_columns(sheet, options.label, required=False)
        if has_columns and has_more_than_ids and _holds_ids(sheet, options.id, store):
            return True
    with suppress(InputError, StopIteration):
        sheet = next(filter(len, read_sheets(file, options.source or "source", options)))
        defaults = ("1", "2") if sheet.headerless else ("source", "target")
        ends = (options.source or defaults[0], options.target or defaults[1])
        return not sheet.find("invariance") and all(_holds_ids(sheet, name, store) for name in ends)
    return False


def _holds_ids(sheet: Sheet, name: str, store: Store) -> bool:
    cells = sheet.text(sheet.require(name, "a header"))[:100].unique()
    return 2 * pc.sum(pc.is_in(store.ids.cast(pa.large_string()), cells.cast(pa.large_string()))).as_py() > len(cells)
