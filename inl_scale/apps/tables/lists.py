"""Columns whose cells are lists: Parquet lists, or text such as [1, 2] or ["a", "b"]."""

from __future__ import annotations

import ast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.sheet import Sheet, is_text
from inl_scale.utils.errors import InputError


def holds_lists(cells: pa.Array) -> bool:
    if is_text(cells.type):
        return bool(pc.all(pc.match_substring_regex(cells, r"(?s)^\[.*\]$")).as_py())
    return pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type) or pa.types.is_fixed_size_list(cells.type)


def read_lists(sheet: Sheet, name: str) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """The row of each item, the items, and each row's length, which is -1 for a missing cell."""
    cells = sheet.values(name)
    if is_text(cells.type):
        parsed = [_parse(text) for text in cells.to_pylist()]
        problem = f'{{}} in column \'{name}\' is not a list: write it like [1, 2] or ["a", "b"], or --ignore the column'
        sheet.refuse(np.array([each is False for each in parsed], bool), name, problem)
        try:
            cells = pa.array(parsed)
        except (pa.ArrowException, OverflowError):
            raise InputError(f"{sheet.path}: the lists in column '{name}' mix kinds of value: use one kind") from None
    if not holds_lists(cells):
        sheet.refuse(
            cells.is_valid().to_numpy(zero_copy_only=False), name, f"{{}} in column '{name}' is not a list: correct it"
        )
        return np.arange(0), pa.nulls(0), np.full(len(sheet), -1)
    if pa.types.is_nested(cells.type.value_type):
        raise sheet.too_nested(name)
    lengths = pc.list_value_length(cells).fill_null(-1).to_numpy()
    return np.repeat(np.arange(len(sheet)), lengths.clip(min=0)), pc.list_flatten(cells), lengths


def _parse(text: str | None) -> list | bool | None:
    try:
        value = None if text is None else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False
    return value if value is None or isinstance(value, list) else False
