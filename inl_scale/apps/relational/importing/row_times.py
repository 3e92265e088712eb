"""From when each row of a linked table is known: by its own time, by the rows that it belongs to, or as made up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inl_scale.apps.relational.importing.times import Clock, TimeColumn
from inl_scale.apps.relational.tables import ALWAYS, NEVER
from inl_scale.apps.tables.ids import IdIndex
from inl_scale.apps.tables.sheet import Sheet, mask_of


@dataclass
class DatedParent:
    """A table that a column links to. Its arrays follow the rows of its file."""

    column: str
    index: IdIndex
    starts: np.ndarray
    known: np.ndarray

    def times_of(self, sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
        """ALWAYS for an empty key. A key that its table lacks may be of a later row, so it is NEVER."""
        name = sheet.require(self.column, "links:")
        rows = self.index.rows_of(sheet, name)
        is_filled = mask_of(sheet.with_only(name, sheet.text(name)).values(name).is_valid())
        starts, known = (np.where(is_filled, NEVER, ALWAYS) for _ in range(2))
        starts[rows >= 0] = self.starts[rows[rows >= 0]]
        known[rows >= 0] = self.known[rows[rows >= 0]]
        return starts, known


@dataclass
class RowTimes:
    clock: Clock | None = None
    column: TimeColumn | None = None
    parents: list[DatedParent] = field(default_factory=list)  # a row waits for all of these
    made_up: Callable[[Sheet], np.ndarray] | None = None
    is_referred_to: bool = False

    @property
    def exist(self) -> bool:
        return bool(self.column or self.parents or self.made_up)

    def of(self, sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
        """When each row may have happened at the earliest, and from when it is known."""
        if self.made_up:
            return (self.made_up(sheet),) * 2
        starts = known = np.full(len(sheet), ALWAYS)
        if self.column and self.clock:
            starts, known = self.clock.rows_known(sheet, self.column)
        elif self.column:
            starts = known = self.column.in_order(sheet)
        for parent in self.parents:
            starts, known = np.maximum((starts, known), parent.times_of(sheet))
        if not self.parents:
            return starts, known
        # With all its links empty, an event has no time. A row that others name, such as a product, is simply old.
        oldest = min(parent.starts.min(initial=NEVER) for parent in self.parents)
        undated = oldest if self.is_referred_to else NEVER
        return np.where(known == ALWAYS, undated, starts), np.where(known == ALWAYS, undated, known)
