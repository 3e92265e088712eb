"""Node ids, which are text or integers of any size, and finding the row of each edge's ends."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.sheet import Sheet, is_text, mask_of
from inl_scale.graph.ids import as_text, hash_strings, id_hashes, text_buffers
from inl_scale.ops.kernels import compiled
from inl_scale.ops.simd import prefetch
from inl_scale.utils.errors import InputError


def as_integers(text: pa.Array) -> pa.Array | None:
    """The same ids as int64, if that changes the spelling of none."""
    try:
        numbers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(text.type).equals(text) else None


def _without_decimals(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1")


def key_text(sheet: Sheet, name: str) -> pa.Array:
    """A column of ids as text. Whole numbers are spelt as integers, whatever type an exporter gave them."""
    cells = sheet.cells(name)
    if not (pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)):
        return sheet.text(name)
    if pa.types.is_decimal(cells.type):
        return _without_decimals(pc.replace_substring_regex(sheet.text(name), r"^0E-\d+$", "0"))
    values = cells.to_numpy(zero_copy_only=False)
    is_rounded = np.spacing(np.abs(values)) > 1
    sheet.refuse(is_rounded, name, "the id {} was rounded as a number: export the ids as text or integers")
    is_whole = values % 1 == 0
    return pc.if_else(
        is_whole, pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string()), sheet.text(name)
    )


def read_ids(sheet: Sheet, name: str) -> pa.Array:
    cells = sheet.cells(name)
    text = key_text(sheet, name)
    sheet.refuse(mask_of(text.is_null()), name, f"the id in column '{name}' is empty: fill it in, or remove the row")
    rounded = mask_of(pc.match_substring_regex(text, r"^\d[.,]\d+[eE]\+\d+$"))
    sheet.refuse(rounded, name, "the id {} was rounded as a number: export the ids as text")
    total = mask_of(pc.match_substring_regex(text, r"^(?i)((grand )?totals?|sum):?$")) & (sheet.rows == sheet.rows[-1:])
    sheet.refuse(total, name, "the last id, {}, looks like a row of totals: remove it, or if it is a node, move it up")
    if pa.types.is_integer(cells.type):
        return cells
    typed_as_text = is_text(cells.type) and sheet.delimiter is None
    return text if typed_as_text else as_integers(text) or text


def joined_ids(ids: pa.Array, added: pa.Array) -> pa.Array:
    """`added` are text. All stay integers if they can."""
    text = as_text(pa.concat_arrays([each.cast(pa.large_string()) for each in (ids, added)]))
    return text if is_text(ids.type) and len(ids) else as_integers(text) or text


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


@compiled
def _look_up(
    starts: np.ndarray, data: np.ndarray, own_starts: np.ndarray, own_data: np.ndarray, table: np.ndarray, insert: bool
) -> np.ndarray:
    """Open addressing. Hashing is a pass of its own, so that the probes' cache misses overlap."""
    last = len(table) - 1
    found = (hash_strings(starts, data, 0) >> np.uint64(1)).astype(np.int64) & last
    for i in range(len(found)):
        prefetch(table, found[min(i + 16, len(found) - 1)])
        prefetch(own_starts, table[found[min(i + 8, len(found) - 1)]])
        slot = found[i]
        start = starts[i]
        size = starts[i + 1] - starts[i]
        while table[slot] >= 0:
            row = table[slot]
            theirs = own_starts[row]
            at = 0
            if own_starts[row + 1] - theirs == size:
                while at < size and data[np.uint64(start + at)] == own_data[np.uint64(theirs + at)]:
                    at += 1
                if at == size:
                    break
            slot = (slot + 1) & last
        found[i] = table[slot]
        if insert:
            table[slot] = i
    return found


class IdIndex:
    """PyArrow's `index_in` would hash all the ids again for each chunk of edges."""

    def __init__(self, ids: pa.Array) -> None:
        self.count = len(ids)
        self.own = text_buffers(as_text(ids))
        self.table = np.full(1 << (3 * len(ids)).bit_length(), -1, np.int32)
        _look_up(*self.own, *self.own, self.table, True)

    def _rows(self, text: pa.Array) -> np.ndarray:
        return _look_up(*text_buffers(text.fill_null("")), *self.own, self.table, False) if len(text) else np.arange(0)

    def rows_of(self, sheet: Sheet, name: str) -> np.ndarray:
        """-1 for an id that is unknown. Cells are trimmed only if they do not all match as they are."""
        cells = sheet.table[name]
        if pa.types.is_string(cells.type) and (rows := self._rows(cells.combine_chunks())).min(initial=0) >= 0:
            return rows
        text = key_text(sheet, name)
        rows = self._rows(text)
        if (rows < 0).any():  # pandas writes the id 10 as 10.0 once its column has a gap
            rows[rows < 0] = self._rows(_without_decimals(text.filter(rows < 0)))
        return rows


def plain_key(sheet: Sheet, name: str) -> pa.Array:
    """Pandas writes the id 10 as 10.0 once its column has a gap."""
    text = key_text(sheet, name)
    return text if pa.types.is_integer(sheet.table[name].type) else _without_decimals(text)


def key_hashes(sheet: Sheet, name: str) -> np.ndarray:
    return id_hashes(plain_key(sheet, name))
