"""Node ids, which are text or integers of any size, and finding the row of each edge's ends."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.errors import InputError
from inl_scale.graph.tables.sheet import Sheet, is_text, mask_of


def _as_integers(text: pa.Array) -> pa.Array | None:
    """The same ids as int64, if that changes the spelling of none."""
    try:
        numbers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(pa.string()).equals(text) else None


def read_ids(sheet: Sheet, name: str) -> pa.Array:
    cells, text = sheet.cells(name), sheet.text(name)
    sheet.refuse(mask_of(text.is_null()), name, f"the id in column '{name}' is empty: fill it in, or remove the row")
    rounded = mask_of(pc.match_substring_regex(text, r"^\d[.,]\d+[eE]\+\d+$"))
    sheet.refuse(rounded, name, "the id {} was rounded as a number: export the ids as text")
    if pa.types.is_integer(cells.type):
        return cells
    typed_as_text = is_text(cells.type) and sheet.files[0].suffix.lower() in (".parquet", ".pq")
    return text if typed_as_text else _as_integers(text) or text


def distinct_rows(sheet: Sheet, name: str, compared: list[str]) -> np.ndarray:
    """Which rows to keep. A repeated id must repeat its values too."""
    codes = sheet.text(name).dictionary_encode().indices.to_numpy()
    first = np.unique(codes, return_index=True)[1][codes]
    repeats = np.flatnonzero(first != np.arange(len(sheet)))
    for column in compared if len(repeats) else ():
        cells = sheet.cells(column)
        for row, ours, theirs in zip(repeats, cells.take(repeats).to_pylist(), cells.take(first[repeats]).to_pylist()):
            if str(ours) != str(theirs):
                raise InputError(
                    f"{sheet.files[row]}, row {sheet.rows[row]}: the id '{sheet.text(name)[row]}' repeats row "
                    f"{sheet.rows[first[row]]} with a different '{column}': keep one row for each node"
                )
    return first == np.arange(len(sheet))


class IdIndex:
    """Small integer ids go through an array, and all others through PyArrow's hash table."""

    def __init__(self, ids: pa.Array) -> None:
        self.text = ids.cast(pa.string())
        numbers = _as_integers(self.text)
        self.table: np.ndarray | None = None
        if numbers is not None and 0 <= pc.min(numbers).as_py() <= pc.max(numbers).as_py() < 8 * len(ids) + 1024:
            self.table = np.full(pc.max(numbers).as_py() + 2, -1, np.int32)
            self.table[numbers.to_numpy()] = np.arange(len(ids))

    def rows_of(self, sheet: Sheet, name: str) -> np.ndarray:
        """-1 for an id that is unknown."""
        if self.table is not None:
            try:
                numbers = sheet.table[name].cast(pa.int64()).fill_null(-1).to_numpy()
                return self.table[numbers.clip(-1, len(self.table) - 1)]
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                pass  # some cell is not a plain integer, so compare as text
        return pc.index_in(sheet.text(name), self.text).fill_null(-1).to_numpy()
