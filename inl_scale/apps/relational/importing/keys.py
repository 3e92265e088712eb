"""The keys of linked tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from inl_scale.apps.relational.importing.description import JOINER, FileDescription
from inl_scale.apps.relational.negatives import chances
from inl_scale.apps.tables.ids import IdIndex, key_hashes, key_text, plain_key
from inl_scale.apps.tables.options import TableOptions
from inl_scale.apps.tables.reader import read_sheets
from inl_scale.apps.tables.sheet import Sheet, mask_of
from inl_scale.utils.errors import InputError


@dataclass
class KeyColumn:
    """A column of another table's ids, and a tally of those that the other lacks."""

    written: str
    parent: str
    index: IdIndex
    filled: int = 0
    unknown: int = 0
    first_unknown: str = ""

    def read(self, sheet: Sheet) -> np.ndarray:
        """Each cell's row in the other table's file, or -1."""
        name = sheet.require(self.written, "links:")
        rows = self.index.rows_of(sheet, name)
        if (rows < 0).any():
            is_filled = mask_of(sheet.with_only(name, sheet.text(name)).values(name).is_valid())
            unknown = (rows < 0) & is_filled
            if unknown.any() and not self.unknown:
                first = unknown & (unknown.cumsum() == 1)
                self.first_unknown = sheet.complaint(first, name, f"{{}} in column '{name}' is no id of {self.parent}")
            self.unknown += int(unknown.sum())
        self.filled += int((rows >= 0).sum())
        return rows.astype(np.int32)

    def warnings(self, must_match: bool) -> list[str]:
        if must_match and self.unknown > self.filled:
            raise InputError(f"{self.first_unknown}, like most of that column: check the link, and spell the ids alike")
        return [f"{self.first_unknown}. Such keys ({self.unknown:,}) link to nothing."] if self.unknown else []


def oriented(sheet: Sheet, source: str, target: str, times: np.ndarray | None = None) -> tuple[Sheet, np.ndarray]:
    """With the ends of each edge in an order that a hash gives; and which rows were turned round.

    The hash covers an event's time. Otherwise a pair's history would all run one way, and only a negative's both.
    """
    one, other = (key_hashes(sheet, name) for name in (source, target))
    salt = np.uint64(0) if times is None else times.view(np.uint64)
    is_turned = chances(one * np.uint64(31) + other + salt, 5) > chances(other * np.uint64(31) + one + salt, 5)
    ids = {name: key_text(sheet, name) for name in (source, target)}
    table = sheet.table
    for name, opposite in ((source, target), (target, source)):
        table = table.set_column(sheet.names.index(name), name, pc.if_else(is_turned, ids[opposite], ids[name]))
    return replace(sheet, table=table), is_turned


def _parts_of(sheet: Sheet, key: str) -> list[str]:
    """The columns of a composite key, which is written like store+item."""
    if sheet.find(key) or JOINER not in key:
        return []
    return [sheet.require(part.strip(), "id: or links:") for part in key.split(JOINER)]


def keyed_sheets(part: FileDescription, keys: Sequence[str], options: TableOptions) -> Iterator[Sheet]:
    """Each composite key becomes a column, whose cells are like 12|A7."""
    for sheet in read_sheets(part.path, keys[0].split(JOINER)[0].strip() or keys[0], options, part.skip_rows):
        for key in keys:
            if names := _parts_of(sheet, key):
                cells = [pc.replace_substring_regex(plain_key(sheet, name), r"[|\\]", r"\\\0") for name in names]
                sheet = replace(sheet, table=sheet.table.append_column(key, pc.binary_join_element_wise(*cells, "|")))
        yield sheet


def key_parts(sheet: Sheet, keys: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The roles of the columns that composite keys are made of."""
    found = {key: [sheet.find(part.strip()) for part in key.split(JOINER)] for key in keys if JOINER in key}
    return {name: (f"part of the key {key}", "id:, links:") for key, names in found.items() for name in names if name}
