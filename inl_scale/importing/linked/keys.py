"""The times and the keys of linked tables."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from inl_scale.errors import InputError
from inl_scale.importing.dates import TimeKind, read_seconds, time_kind
from inl_scale.importing.ids import IdIndex
from inl_scale.importing.numbers import read_numbers
from inl_scale.importing.sheet import Sheet, mask_of


@dataclass
class TimeColumn:
    """Dates become seconds, and numbers stay as they are."""

    name: str
    kind: TimeKind | None

    @classmethod
    def of(cls, sheet: Sheet, written: str) -> TimeColumn:
        name = sheet.require(written, "time:")
        kind = time_kind(sheet.values(name).drop_null())
        if kind == "ambiguous date":
            raise InputError(
                f"{sheet.path}: the dates in '{name}' may begin with the day or the month: write them like 2024-02-01"
            )
        return cls(name, kind)

    def read(self, sheet: Sheet) -> np.ndarray:
        fix = "give every row a date like 2024-02-01, or every row a number"
        values = sheet.values(self.name)
        times = read_seconds(values, self.kind) if self.kind else read_numbers(sheet, self.name, None, fix)
        sheet.refuse(np.isnan(times), self.name, f"{{}} in column '{self.name}' is no time: {fix}")
        return times


def length_of_time(written: str, in_dates: bool) -> float:
    import pandas as pd  # slow to import

    # pandas would take a bare number for nanoseconds and `m` for minutes, and labels would be read too soon.
    if in_dates and re.fullmatch(r"[\d.\s]+m?", written):
        raise InputError(f"known_after: {written} has no clear unit: write it like 30d, 12h or 15min")
    try:
        length = pd.Timedelta(re.sub("d$", "D", written)).total_seconds() if in_dates else float(written)
    except ValueError:
        length = 0
    if not length > 0:
        raise InputError(
            f"known_after: {written} is no positive length of time: write it like {'30d' if in_dates else 30}"
        )
    return length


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
        if (rows < 0).any():  # pandas writes the id 10 as 10.0 once its column has a gap
            whole = pc.replace_substring_regex(sheet.text(name), r"^(-?\d+)[.,]0+$", r"\1")
            rows = np.where(rows < 0, self.index.rows_of(sheet.with_only(name, whole), name), rows)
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
