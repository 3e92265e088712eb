"""The keys of linked tables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inl_scale.errors import InputError
from inl_scale.importing.ids import IdIndex
from inl_scale.importing.sheet import Sheet, mask_of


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
