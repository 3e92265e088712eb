"""Rows of a user's table, which remember where they came from so that errors can say."""

from __future__ import annotations

import re
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.graph import ids
from inl_scale.ops.keys import at_most
from inl_scale.utils.compat import ReadingRules
from inl_scale.utils.errors import InputError

# In any letter case, and in a column of any kind. An empty cell is missing too.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "none", "-", "?", ".")

_SAMPLED_ROWS = 50_000


@lru_cache(maxsize=1 << 16)
def column_key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def mask_of(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return mask_of(pc.match_substring_regex(text, pattern))


def without_missing_words(text: pa.Array) -> pa.Array:
    missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING_WORDS))
    return pc.if_else(missing, None, text) if missing.true_count else text


def _bytes_as_text(column: pa.Array) -> pa.Array:
    """UUIDs in their usual spelling, and other bytes that are no text in hexadecimal."""
    is_uuid = getattr(column.type, "extension_name", "") == "arrow.uuid"
    kinds = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    if not is_uuid and not any(is_kind(column.type) for is_kind in kinds):
        return column
    if not is_uuid:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.string())
    encoded = (column.storage if is_uuid else column).dictionary_encode()
    spelt = [str(uuid.UUID(bytes=each)) if is_uuid else each.hex() for each in encoded.dictionary.to_pylist()]
    return pa.array(spelt, pa.string()).take(encoded.indices)


@dataclass
class Sheet:
    path: Path  # as the user named it
    table: pa.Table
    rows: np.ndarray  # the line of a text file, or the row of a Parquet file, from 1
    files: np.ndarray  # of each row: a part of `path`, or `path` itself
    delimiter: str | None = None  # None if the columns came with types
    headerless: bool = False  # the columns are then named by their numbers
    rules: ReadingRules = ReadingRules()

    @classmethod
    def of(cls, path: Path, file: Path, table: pa.Table, rows: np.ndarray) -> Sheet:
        return cls(path, table, rows, np.broadcast_to(np.array(file, object), len(rows)))

    @classmethod
    def joined(cls, sheets: Sequence[Sheet]) -> Sheet:
        return replace(
            sheets[0],
            table=pa.concat_tables([sheet.table for sheet in sheets], promote_options="permissive"),
            rows=np.concatenate([sheet.rows for sheet in sheets]),
            files=np.concatenate([sheet.files for sheet in sheets]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    @cached_property
    def _by_key(self) -> dict[str, str]:
        numbers = {str(index + 1): name for index, name in enumerate(self.names)}
        return numbers | {column_key(name): name for name in self.names}

    def find(self, name: str) -> str | None:
        """By its name, or else by its number from 1."""
        return self._by_key.get(column_key(name))

    def require(self, name: str, flag: str) -> str:
        found = self.find(name)
        if found is None:
            listed = ", ".join(self.names if len(self.names) <= 12 else [*self.names[:12], "..."])
            raise InputError(f"{self.path} has no column '{name}', only {listed}: name the right one with {flag}")
        return found

    def optional(self, given: str | None, default: str, may_be_absent: bool = False) -> str | None:
        """The column that a flag names, or else the one named like the flag, if there is one."""
        return self.require(given, f"--{default}") if given and not may_be_absent else self.find(given or default)

    def cells(self, name: str) -> pa.Array:
        """A column, with text trimmed and empty cells as nulls."""
        column = self.table[name]
        is_too_long = pa.types.is_string(column.type) and column.nbytes > ids.MOST_SHORT_BYTES
        column = (ids.as_text(column) if is_too_long else column).combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        column = _bytes_as_text(column)
        if not is_text(column.type):
            return column
        column = pc.utf8_trim_whitespace(column)
        empty = pc.equal(pc.binary_length(column), 0)
        return pc.if_else(empty, None, column) if empty.true_count else column

    def values(self, name: str) -> pa.Array:
        """`cells`, with the words for a missing value as nulls too."""
        cells = self.cells(name)
        return without_missing_words(cells) if is_text(cells.type) else cells

    def text(self, name: str) -> pa.Array:
        column = self.cells(name)
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        try:
            return ids.as_text(column)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise self.too_nested(name) from None

    def too_nested(self, name: str) -> InputError:
        return InputError(f"{self.path}: column '{name}' holds {self.table[name].type}: flatten it, or --ignore it")

    def keeping(self, keep: np.ndarray) -> Sheet:
        if keep.all():
            return self
        return replace(self, table=self.table.filter(keep), rows=self.rows[keep], files=self.files[keep])

    def sample(self, among: np.ndarray) -> Sheet:
        """Of the rows in a mask: all of them, unless they are very many."""
        keep = np.zeros(len(self), bool)
        keep[at_most(np.flatnonzero(among), _SAMPLED_ROWS)] = True
        return self.keeping(keep)

    def pieces(self, most: int) -> Iterator[Sheet]:
        for start in range(0, len(self), most):
            own = slice(start, start + most)
            yield replace(self, table=self.table[own], rows=self.rows[own], files=self.files[own])

    def with_only(self, name: str, cells: pa.Array) -> Sheet:
        """The same rows, with this one column."""
        return replace(self, table=pa.table({name: cells}))

    def complaint(self, bad: np.ndarray, name: str, problem: str) -> str:
        """Of the first `bad` row. `{}` in `problem` stands for its cell in column `name`."""
        index = int(bad.argmax())
        cell = self.table[name][index].as_py()
        shown = repr(str("" if cell is None else cell).strip()[:60])
        others = f" ({bad.sum() - 1:,} more like it)" if bad.sum() > 1 else ""
        return f"{self.files[index]}, row {self.rows[index]}: {problem.replace('{}', shown, 1)}{others}"

    def refuse(self, bad: np.ndarray, name: str, problem: str) -> None:
        if bad.any():
            raise InputError(self.complaint(bad, name, problem))
