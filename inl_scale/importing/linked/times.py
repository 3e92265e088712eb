"""The rule of time: a task row sees a row, a date in a cell or a label only once that is known.

Everything here gives the moment from which something is known, on the task's own clock. All later code only compares
such moments with the task's times.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.errors import InputError
from inl_scale.graph.linked import NEVER
from inl_scale.importing import dates
from inl_scale.importing.dates import DAY, TimeKind
from inl_scale.importing.numbers import as_plain_numbers, read_numbers
from inl_scale.importing.sheet import Sheet, mask_of

LATEST_ZONE = 12 * 3600  # a day ends this long after it does in UTC
OTHER_UNIT = 30  # times larger or smaller
_UNIX_UNITS = (1, 1e-3, 1e-6, 1e-9)
_FIX = "give every row a date like 2024-02-01, or every row a number"


def unix_unit(numbers: np.ndarray) -> float | None:
    """In seconds, if these look like times since 1970: from 1973 to 2286."""
    present = numbers[~np.isnan(numbers)]
    middle = np.median(present) if len(present) else 0
    return next((unit for unit in _UNIX_UNITS if 1e8 <= middle * unit < 1e10), None)


@dataclass
class TimeColumn:
    name: str
    kind: TimeKind | None  # None for plain numbers
    unit: float | None = None  # of numbers since 1970

    @classmethod
    def of(cls, sheet: Sheet, written: str, trained: TimeKind | None, beside: Iterable[Sheet]) -> TimeColumn:
        """`trained` is the kind that the column had in training, if it had dates."""
        name = sheet.require(written, "time:")
        values = dates.without_zero_dates(sheet.values(name)).drop_null()
        numbers = as_plain_numbers(values)
        if numbers is not None and not (sheet.format > 2 and dates.are_compact_dates(values)):
            return cls(name, None, unix_unit(numbers))
        is_settled = trained in ("day-first date", "month-first date")
        kind = "date" if numbers is not None else dates.time_kind(values, () if is_settled else chain([sheet], beside))
        if trained and is_settled and kind == "ambiguous date":
            kind = trained
        if kind == "ambiguous date":
            raise dates.ambiguous_dates(sheet, name)
        return cls(name, kind)

    @property
    def scale(self) -> str:
        return {None: "plain numbers", "duration": "durations or times of day"}.get(self.kind, "dates")


class Clock:
    """The task's way of counting time: dates as seconds since 1970, or numbers in the unit of its training."""

    def __init__(
        self, task: Sheet, column: TimeColumn, unit: float | None, zone: str | None, counts_periods: bool = True
    ) -> None:
        self.column = column
        self.in_dates = column.scale == "dates"
        self.unit = 1.0 if self.in_dates else column.unit and (unit or column.unit)
        self.zone = zone
        self.is_strict = False  # a row of the task's own instant is then not yet known
        self.counts_periods = counts_periods
        self.is_zoned = not self.in_dates or bool(dates.has_zone(task.values(column.name)).any())
        self.times, _ = self._read(task, column, "earliest")
        task.refuse(np.isnan(self.times), column.name, f"{{}} in column '{column.name}' is no time: {_FIX}")

    def _read(self, sheet: Sheet, column: TimeColumn, of_two: str = "latest") -> tuple[np.ndarray, np.ndarray]:
        """Each value's start and its end, which differ for a day or a month. NaN where there is none."""
        values = dates.without_zero_dates(sheet.values(column.name))
        if column.kind is None:
            numbers = read_numbers(sheet, column.name, None, _FIX)
            if not (self.unit and column.unit):
                return numbers, numbers
            periods = (numbers % round(DAY / column.unit) == 0) * DAY * self.counts_periods
            numbers = (
                numbers * round(column.unit * 1e9) / round(self.unit * 1e9) if column.unit != self.unit else numbers
            )
            return numbers, numbers + periods * round(1 / self.unit)
        starts = dates.read_seconds(values, column.kind)
        if column.kind == "duration":
            return starts, starts
        ends = starts + dates.periods_named(values, starts) * self.counts_periods
        is_plain = ~dates.has_zone(values)
        if self.zone:
            starts, ends = (np.where(is_plain, self._in_zone(each, of_two), each) for each in (starts, ends))
        elif self.counts_periods:
            is_other = (is_plain == self.is_zoned) & ~np.isnan(starts)
            is_plain_day = is_other & is_plain & (ends > starts) & (column is not self.column)
            problem = (
                f"{{}} in column '{column.name}' has {'no' if self.is_zoned else 'a'} time zone, unlike the task: "
                "add a line like `timezone: UTC` to the YAML file, for the times that name none"
            )
            sheet.refuse(is_other & ~is_plain_day, column.name, problem)
            ends += LATEST_ZONE * is_plain_day
        return starts / (self.unit or 1), ends / (self.unit or 1)

    def _in_zone(self, seconds: np.ndarray, of_two: str) -> np.ndarray:
        """`of_two` chooses where the clocks go back, and so show one time twice."""
        local = pa.array(np.rint(seconds * 1e6), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("us"))
        try:
            return dates.read_seconds(
                pc.assume_timezone(local, self.zone, ambiguous=of_two, nonexistent=of_two), "date"
            )
        except pa.ArrowInvalid:
            raise InputError(f"timezone: {self.zone} is not known: write it like UTC or Asia/Tokyo") from None

    def check_comparable(self, sheet: Sheet, column: TimeColumn) -> None:
        if len(sheet) and column.scale != self.column.scale:
            raise InputError(
                f"{sheet.path}: '{column.name}' holds {column.scale}, and the task's time holds {self.column.scale}: "
                "use one kind, with a day and its clock in one column"
            )

    def rows_known(self, sheet: Sheet, column: TimeColumn) -> tuple[np.ndarray, np.ndarray]:
        """When each row may have happened at the earliest, and from when it is known. A row with no time never is."""
        starts, ends = self._read(sheet, column)
        is_filled = mask_of(dates.without_zero_dates(sheet.values(column.name)).is_valid())
        is_unread = np.isnan(starts) & is_filled & (column.kind is not None)
        sheet.refuse(is_unread, column.name, f"{{}} in column '{column.name}' is no time: {_FIX}")
        return np.nan_to_num(starts, nan=NEVER), np.nan_to_num(self._known(starts, ends), nan=NEVER)

    def _known(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.maximum(ends, np.nextafter(starts, np.inf)) if self.is_strict else ends

    def check_unit(self, known: np.ndarray, where: object, column: TimeColumn) -> None:
        """Plain numbers that lie far from all of the task's are in another unit."""
        known = known[(known > 0) & (known < NEVER)]
        if column.kind or not len(known) or known.min() == known.max() or self.times.min() <= 0:
            return
        if known.min() > OTHER_UNIT * self.times.max() or OTHER_UNIT * known.max() < self.times.min():
            raise InputError(
                f"{where}: the times in '{column.name}' are about {np.median(known):.3g}, and the task's about "
                f"{np.median(self.times):.3g}: give both in one unit"
            )

    def cells_known(self, sheet: Sheet, name: str, kind: TimeKind | None) -> np.ndarray:
        """Of a column of dates, or with no `kind`, of times since 1970. NaN for a cell that is empty or no date."""
        if kind is None:
            column = TimeColumn(name, None, unix_unit(read_numbers(sheet, name, None)))
        else:
            column = TimeColumn(name, dates.as_written(sheet, name, kind))
        return self._known(*self._read(sheet, column))

    def is_a_time(self, sheet: Sheet, name: str) -> bool:
        """Whether a column of numbers counts time since 1970, as the task does."""
        if self.in_dates or not self.unit or not re.search(r"(?i)(_at|_on|_ts|date|time|timestamp)$", name):
            return False
        numbers = as_plain_numbers(sheet.values(name))
        return numbers is not None and unix_unit(numbers) is not None

    def labels_known(self, known_after: str) -> np.ndarray:
        """Of each task row's label."""
        import pandas as pd  # slow to import

        is_in_seconds = self.column.kind is not None
        # pandas would take a bare number for nanoseconds, and a month for a minute.
        if is_in_seconds and re.fullmatch(r"(?i)[\d.\s]+m?|P[^T]*[YM].*", known_after):
            raise InputError(f"known_after: {known_after} has no clear unit or length: write it like 90d, 12h or 15min")
        try:
            length = (
                pd.Timedelta(re.sub("d$", "D", known_after)).total_seconds() if is_in_seconds else float(known_after)
            )
        except ValueError:
            length = 0
        if not length > 0:
            example = "30d" if is_in_seconds else 30
            raise InputError(f"known_after: {known_after} is no positive length of time: write it like {example}")
        return self.times + length
