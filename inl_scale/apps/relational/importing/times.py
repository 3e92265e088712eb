"""The rule of time: a task row sees a row, a date in a cell or a label only once that is known.

Everything here gives the moment from which something is known, on the task's own clock. Times are read and compared as
exact integers, and only then become moments, by one division that keeps their order. All later code only compares
such moments with the task's times.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa

from inl_scale.apps.relational.importing import instants
from inl_scale.apps.relational.importing.instants import DAY, HOUR, MILLISECOND, MINUTE, SECOND, Instants
from inl_scale.apps.relational.tables import NEVER
from inl_scale.apps.tables import dates
from inl_scale.apps.tables.dates import TimeKind
from inl_scale.apps.tables.numbers import as_plain_numbers, read_numbers
from inl_scale.apps.tables.sheet import Sheet, mask_of
from inl_scale.utils.errors import InputError

LATEST_ZONE = 12 * HOUR  # a day ends this long after it does in UTC
OTHER_UNIT = 30  # times larger or smaller
STEPS = (MILLISECOND, SECOND, MINUTE, HOUR)  # that a column of times may be rounded down to
_FIX = "give every row a date like 2024-02-01, or every row a number"


def unix_ticks_a_second(numbers: np.ndarray) -> int:
    """Of a column of times since 1970, or 0 if it does not look like one."""
    present = numbers[~np.isnan(numbers)]
    return int(instants.unix_ticks_a_second(np.quantile(present, 0.5, method="lower"))) if len(present) else 0


@dataclass
class TimeColumn:
    name: str
    kind: TimeKind | None  # None for numbers
    ticks_a_second: int = 0  # of numbers since 1970
    parts: Callable[[], Iterable[Sheet]] = tuple  # all of its table, where that is read a part at a time

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        written: str,
        trained: TimeKind | None,
        beside: Iterable[Sheet],
        parts: Callable[[], Iterable[Sheet]] = tuple,
    ) -> TimeColumn:
        """`trained` is the kind that the column had in training, if it had dates."""
        name = sheet.require(written, "time:")
        values = dates.without_zero_dates(sheet.values(name)).drop_null()
        numbers = as_plain_numbers(values)
        if numbers is not None and not (sheet.rules.reads_compact_times and dates.are_compact_dates(values)):
            if pa.types.is_float32(values.type):
                problem = f"the time {{}} in column '{name}' was rounded to float32: export it as integers or float64"
                sheet.refuse(np.abs(read_numbers(sheet, name, None)) > 2**24, name, problem)
            return cls(name, None, unix_ticks_a_second(numbers))
        kind = "date" if numbers is not None else dates.time_kind(values)
        column = cls(name, "date" if kind == "ambiguous date" else kind, parts=parts)
        if kind == "ambiguous date":
            is_settled = trained in ("day-first date", "month-first date")
            others = chain([sheet], beside)
            column.kind = column._proven_order() or (trained if is_settled else dates.order_in(others))
            if column.kind is None or (dates.may_begin_with_the_year(values) and not is_settled):
                raise dates.ambiguous_dates(sheet, name)
        return column

    def _proven_order(self) -> TimeKind | None:
        """A long table that is sorted by time may prove the order of day and month only further down."""
        orders = (dates.order_of(part, self.name) for part in self.parts())
        return next((each for each in orders if each == "day-first date" or each == "month-first date"), None)

    def kind_in(self, part: Sheet) -> TimeKind:
        """The parts of one table may spell their dates differently, but must agree on the order of day and month."""
        assert self.kind
        order = dates.order_of(part, self.name)
        if order == "date" or self.kind == "duration":
            return self.kind
        if self.kind == "date":
            self.kind = self._proven_order() if order == "ambiguous date" else order
        if self.kind is None or order not in (self.kind, "ambiguous date"):
            raise dates.ambiguous_dates(part, self.name)
        return self.kind

    @property
    def scale(self) -> str:
        return {None: "plain numbers", "duration": "durations or times of day"}.get(self.kind, "dates")

    @property
    def has_instants(self) -> bool:
        return bool(self.kind or self.ticks_a_second)

    def instants(self, sheet: Sheet, may_mix_units: bool = True) -> Instants:
        values = dates.without_zero_dates(sheet.values(self.name))
        if self.kind:
            return Instants.of_dates(values, self.kind_in(sheet))
        numbers = read_numbers(sheet, self.name, None, _FIX)
        units = instants.unix_ticks_a_second(numbers, self.ticks_a_second) if may_mix_units else self.ticks_a_second
        return Instants.of_unix(values, numbers, units)

    def in_order(self, sheet: Sheet) -> np.ndarray:
        """Moments that only order the table's rows, for a task with no time."""
        if not self.has_instants:
            return np.nan_to_num(read_numbers(sheet, self.name, None, _FIX), nan=NEVER)
        found = self.instants(sheet)
        return np.where(found.is_read, found.micros / SECOND, NEVER)


class Clock:
    """The task's way of counting time: in seconds since 1970, or in its own plain numbers.

    A model keeps `unit`, in seconds, which an older one has from its task. It also keeps `step`: the coarsest unit
    that the task's times are whole numbers of, in microseconds, or 1 for plain numbers; 0 if there is none.
    """

    def __init__(
        self, task: Sheet, column: TimeColumn, zone: str | None, is_strict: bool, unit: float | None, step: int | None
    ) -> None:
        self.column = column
        self.zone = zone
        self.is_strict = is_strict  # a row of the task's own instant is then not yet known
        self.in_dates = column.scale == "dates"
        self.unit = (unit or 1.0) if column.ticks_a_second else 1.0 if self.in_dates else None
        self.is_zoned = not self.in_dates or bool(dates.has_zone(task.values(column.name)).any())
        if zone:
            instants.check_zone(zone)
        if column.has_instants:
            self.instants = self._placed(task, column, column.instants(task), "earliest")
            self.times = self._moments(self.instants.micros, self.instants.is_read)
            own_step = max((each for each in STEPS if not (self.instants.micros % each).any()), default=0)
        else:
            self.times = read_numbers(task, column.name, None, _FIX)
            own_step = int(not (self.times % 1).any())
        self.step = own_step if step is None else min(step, own_step)
        task.refuse(np.isnan(self.times), column.name, f"{{}} in column '{column.name}' is no time: {_FIX}")

    def _moments(self, micros: np.ndarray, is_read: np.ndarray) -> np.ndarray:
        nanos_a_unit = round((self.unit or 1) * 1e9)
        moments = micros * 1000.0 if nanos_a_unit == 1 else micros / (nanos_a_unit // 1000)
        return np.where(is_read, moments, np.nan)

    def _name_no_zone(self, sheet: Sheet, column: TimeColumn) -> np.ndarray:
        return ~dates.has_zone(sheet.values(column.name)) & (column.scale == "dates")

    def _placed(
        self, sheet: Sheet, column: TimeColumn, written: Instants, of_two: Literal["earliest", "latest"]
    ) -> Instants:
        """With the times that name no zone moved from the file's zone to UTC."""
        is_local = self._name_no_zone(sheet, column)
        if self.zone:
            moved = instants.from_local(written.micros, self.zone, of_two)
            return written._replace(micros=np.where(is_local, moved, written.micros))
        is_day = is_local & (written.micros % DAY == 0) & (column is not self.column)
        problem = (
            f"{{}} in column '{column.name}' has {'no' if self.is_zoned else 'a'} time zone, unlike the task: "
            "add a line like `timezone: UTC` to the YAML file, for the times that name none"
        )
        is_other = (is_local == self.is_zoned) & (column.scale == "dates")
        sheet.refuse(is_other & written.is_read & ~is_day, column.name, problem)
        return written

    def _ends_of_days(self, sheet: Sheet, column: TimeColumn, written: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Of the day or the month that each time names, or else its start. A midnight names its day."""
        values = sheet.values(column.name)
        is_local = self._name_no_zone(sheet, column)
        is_day = (written % DAY == 0) | dates.are_written_midnights(values)
        ends = np.where(dates.are_months(values), instants.month_after(written), written + DAY * is_day)
        if not self.zone:
            return ends + LATEST_ZONE * (is_local & is_day & self.is_zoned)
        ends = np.where(is_local, instants.from_local(ends, self.zone, "latest"), ends)
        local = instants.to_local(starts, self.zone)
        return np.where(local % DAY == 0, np.maximum(ends, instants.from_local(local + DAY, self.zone, "latest")), ends)

    def _ends_of_steps(self, micros: np.ndarray) -> np.ndarray:
        """A time that is coarser than the task's may have been rounded down, so it names its whole unit."""
        ends = micros
        for step in (each for each in STEPS if each > self.step):
            is_whole = micros % step == 0
            if step <= SECOND or 2 * is_whole.sum() > len(micros):  # some events do fall on a whole minute
                ends = np.where(is_whole, micros + step, ends)
        return ends

    def _are_past_the_task(self, own: Instants) -> np.ndarray:
        """Whether each lies some nanoseconds after a task row of its own microsecond."""
        if not own.nanos.any():
            return np.zeros(len(own.nanos), bool)
        order = np.lexsort((self.instants.nanos, self.instants.micros))
        first = order[np.searchsorted(self.instants.micros[order], own.micros).clip(max=len(order) - 1)]
        return (self.instants.micros[first] == own.micros) & (self.instants.nanos[first] < own.nanos)

    def _read(self, sheet: Sheet, column: TimeColumn, may_mix_units: bool) -> tuple[np.ndarray, np.ndarray]:
        """When each may have happened at the earliest, and from when it is known. NaN where there is no time."""
        if not (column.has_instants and self.column.has_instants):
            starts = read_numbers(sheet, column.name, None, _FIX)
            ends = starts + (self.step == 0 and not (np.nan_to_num(starts) % 1).any())
            is_later = np.full(len(starts), self.is_strict)
        else:
            written = column.instants(sheet, may_mix_units)
            own = self._placed(sheet, column, written, "latest")
            micros = self._ends_of_steps(own.micros)
            if column.kind != "duration":
                micros = np.maximum(micros, self._ends_of_days(sheet, column, written.micros, own.micros))
            starts = self._moments(own.micros, own.is_read)
            ends = self._moments(micros, own.is_read)
            is_later = self.is_strict | self._are_past_the_task(own)
        return starts, np.where(is_later, np.maximum(ends, np.nextafter(starts, np.inf)), ends)

    def check_comparable(self, sheet: Sheet, column: TimeColumn) -> None:
        if len(sheet) and column.scale != self.column.scale:
            raise InputError(
                f"{sheet.path}: '{column.name}' holds {column.scale}, and the task's time holds {self.column.scale}: "
                "use one kind, with a day and its clock in one column"
            )

    def rows_known(self, sheet: Sheet, column: TimeColumn) -> tuple[np.ndarray, np.ndarray]:
        """When each row may have happened at the earliest, and from when it is known. A row with no time never is."""
        starts, known = self._read(sheet, column, may_mix_units=True)
        is_filled = mask_of(dates.without_zero_dates(sheet.values(column.name)).is_valid())
        is_unread = np.isnan(starts) & is_filled & (column.kind is not None)
        sheet.refuse(is_unread, column.name, f"{{}} in column '{column.name}' is no time: {_FIX}")
        return np.nan_to_num(starts, nan=NEVER), np.nan_to_num(known, nan=NEVER)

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
            column = TimeColumn(name, None, unix_ticks_a_second(read_numbers(sheet, name, None)))
        else:
            column = TimeColumn(name, dates.as_written(sheet, name, kind))
        return self._read(sheet, column, may_mix_units=False)[1]  # a birthday may well lie near 1970

    def is_a_time(self, sheet: Sheet, name: str) -> bool:
        """Whether a column of numbers counts time since 1970, as the task does."""
        if self.in_dates or not self.unit or not re.search(r"(?i)(_at|_on|_ts|date|time|timestamp)$", name):
            return False
        numbers = as_plain_numbers(sheet.values(name))
        return numbers is not None and unix_ticks_a_second(numbers) > 0

    def labels_known(self, known_after: str) -> np.ndarray:
        """Of each task row's label. A bare number is in the unit of the task's own numbers."""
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
        if not 0 < length < np.inf:
            example = "30d" if is_in_seconds else 30
            raise InputError(f"known_after: {known_after} is no positive length of time: write it like {example}")
        if not self.column.has_instants:
            return self.times + length
        micros = int(np.clip(round(length * SECOND / (self.column.ticks_a_second or 1)), 1, 2**62))
        return self._moments(self.instants.micros + micros, self.instants.is_read)
