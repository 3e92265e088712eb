"""Rows of a user's table, which remember where they came from so that errors can say."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.errors import InputError


def column_key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def mask_of(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


@dataclass
class Sheet:
    path: Path  # as the user named it
    table: pa.Table
    rows: np.ndarray  # the line of a text file, or the row of a Parquet file, from 1
    files: np.ndarray  # of each row: a part of `path`, or `path` itself

    @classmethod
    def joined(cls, sheets: Sequence[Sheet]) -> Sheet:
        for sheet in sheets:
            if set(sheet.names) != set(sheets[0].names):
                raise InputError(f"the parts of {sheet.path} have different columns: give them all the same")
        return cls(
            sheets[0].path,
            pa.concat_tables([sheet.table for sheet in sheets], promote_options="permissive"),
            np.concatenate([sheet.rows for sheet in sheets]),
            np.concatenate([sheet.files for sheet in sheets]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, name: str) -> str | None:
        return next((own for own in self.names if column_key(own) == column_key(name)), None)

    def require(self, name: str, flag: str) -> str:
        found = self.find(name)
        if found is None:
            listed = ", ".join(self.names[:12]) + ", ..." * (len(self.names) > 12)
            raise InputError(f"{self.path} has no column '{name}', only {listed}: name the right one with {flag}")
        return found

    def optional(self, given: str | None, default: str) -> str | None:
        """The column that a flag names, or else the one named like the flag, if there is one."""
        return self.require(given, f"--{default}") if given else self.find(default)

    def cells(self, name: str) -> pa.Array:
        """A column, with text trimmed and empty cells as nulls."""
        column = self.table[name].combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if not is_text(column.type):
            return column
        column = pc.utf8_trim_whitespace(column)
        empty = pc.equal(pc.binary_length(column), 0)
        return pc.if_else(empty, None, column) if pc.any(empty).as_py() else column

    def text(self, name: str) -> pa.Array:
        column = self.cells(name)
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        try:
            return column.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(f"{self.path}: column '{name}' holds {column.type}: flatten it, or --ignore it") from None

    def keeping(self, keep: np.ndarray) -> Sheet:
        return self if keep.all() else Sheet(self.path, self.table.filter(keep), self.rows[keep], self.files[keep])

    def refuse(self, bad: np.ndarray, name: str, problem: str) -> None:
        """If any row is `bad`, fail on the first. `{}` in `problem` stands for its cell in column `name`."""
        if bad.any():
            index = int(bad.argmax())
            cell = self.table[name][index].as_py()
            shown = repr(str("" if cell is None else cell).strip()[:60])
            others = f" ({bad.sum() - 1:,} more like it)" if bad.sum() > 1 else ""
            raise InputError(f"{self.files[index]}, row {self.rows[index]}: {problem.replace('{}', shown, 1)}{others}")
