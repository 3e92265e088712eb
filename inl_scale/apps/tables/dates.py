"""Dates as days since 1970, and durations and times of day as seconds. pandas parses those written as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables.sheet import Sheet, is_text, matches
from inl_scale.utils.errors import InputError

# A plain "date" has the year first or names its month, and so says nothing of how other dates are written.
TimeKind = Literal["date", "day-first date", "month-first date", "duration"]

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?"
YEAR_FIRST = r"^[12]\d{3}([-/](0[1-9]|1[0-2])|[-/.]\d{1,2}[-/.]\d{1,2}([ T-].*)?)$"
YEAR_LAST = r"^(\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d)([ ,].*)?$"
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?([01]\d|2[0-3])[0-5]\d[0-5]\d(Z|[+-]\d{4})?)?$"
_MONTH_NAMED = (
    rf"^(?i)([a-z]+,? )?(\d{{1,2}}[ .-]*{_MONTH}[ .,-]*(\d\d){{1,2}}|{_MONTH}\.? (\d{{1,2}},? )?\d{{4}}"
    rf"|\d{{4}}[ -]{_MONTH}[ -]\d{{1,2}}|{_MONTH} +\d{{1,2}} {_CLOCK}( \w+)? \d{{4}})(,?[ :]{_CLOCK}.{{0,10}})?$"
)
_MONTH_ALONE = rf"^(?i)(\d{{4}}[-/]\d\d|{_MONTH}\.? \d{{4}})$"
_ZONE = r"(:\d\d|T\d{6})(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)( \d{4})?$"
_SHORT_YEAR = rf"^(?i)(\d{{1,2}}/\d{{1,2}}/|\d{{1,2}}[ .-]*{_MONTH}[ .,-]*)"
# Into spellings that pandas reads, and reads alike in any year.
_REWRITES = {
    r"^(\d{4}-\d\d-\d\d)-(\d\d)\.(\d\d)\.": r"\1 \2:\3:",  # DB2
    r"^(\d{1,2}[A-Za-z]{3}(\d\d){1,2}):": r"\1 ",  # SAS
    rf"{_SHORT_YEAR}(69|[7-9]\d)([ ,].*|)$": r"\119\3\4",
    rf"{_SHORT_YEAR}(\d\d)([ ,].*|)$": r"\120\3\4",
}
_DURATION = (
    rf"^(-?\d+ days?,? \+?)?\d*{_CLOCK}$|^-?P(\d+[WD])*(T(\d+(\.\d+)?[HMS])+|\d+[WD])$"
    r"|^(-?\d+(\.\d+)? ?(days?|hours?|h|minutes?|min|seconds?|sec|s|ms) ?)+$"
)
DAY = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def without_zero_dates(values: pa.Array) -> pa.Array:
    """MySQL writes a missing date so."""
    return pc.if_else(pc.starts_with(values, "0000-00-00"), None, values) if is_text(values.type) else values


def are_compact_dates(values: pa.Array) -> bool:
    """Whether all are like 20240131, as text or as numbers."""
    return bool(len(values)) and all(matches(_as_text(part), _COMPACT).all() for part in (values[:8], values))


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):  # a column with gaps
        values = pc.if_else(pc.equal(pc.floor(values), values), values, None).cast(pa.int64(), safe=False)
    return pc.replace_substring_regex(values.cast(pa.string()), r"^(\d{8})\.0$", r"\1")


def _proven_order(year_last: pa.Array) -> TimeKind | None:
    over_twelve = "(1[3-9]|[23][0-9])"
    day_first = matches(year_last, rf"^{over_twelve}\D|^\d+\.").any()
    month_first = matches(year_last, rf"^\d+\D{over_twelve}\D").any()
    if day_first == month_first:
        return None
    return "day-first date" if day_first else "month-first date"


def _year_last(values: pa.Array) -> pa.Array:
    return values.filter(matches(values, YEAR_LAST)) if is_text(values.type) else pa.array([], pa.string())


def may_begin_with_the_year(values: pa.Array) -> bool:
    """Like 24/03/14, where the last number varies as a day does."""
    parts = pc.extract_regex(_year_last(values), r"^(?P<first>\d\d)/(?:0\d|1[0-2])/(?P<last>[0-2]\d|3[01])\b")
    if parts.null_count or not len(parts):
        return False
    return pc.count_distinct(parts.field("last")).as_py() > pc.count_distinct(parts.field("first")).as_py() + 1


def order_in(sheets: Iterable[Sheet]) -> TimeKind | None:
    """The order of day and month that the other columns prove, if they agree."""
    orders = {_proven_order(_year_last(sheet.cells(name))) for sheet in sheets for name in sheet.names} - {None}
    return orders.pop() if len(orders) == 1 else None


def time_kind(values: pa.Array, beside: Iterable[Sheet] = ()) -> TimeKind | Literal["ambiguous date"] | None:
    """Of a column's values, none of them missing. The tables `beside` it may settle whether the day comes first."""
    if not is_text(values.type):
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return "date"
        return "duration" if pa.types.is_duration(values.type) or pa.types.is_time(values.type) else None
    values = without_zero_dates(values).drop_null()
    nearly_all = 0.9 * len(values)
    if matches(values, _DURATION).sum() > nearly_all:
        return "duration"
    year_last = _year_last(values)
    if len(year_last) + matches(values, f"{YEAR_FIRST}|{_COMPACT}|{_MONTH_NAMED}").sum() <= nearly_all:
        return None
    if not len(year_last):
        return "date"
    if may_begin_with_the_year(year_last):
        return "ambiguous date"
    return _proven_order(year_last) or order_in(beside) or "ambiguous date"


def ambiguous_dates(sheet: Sheet, name: str) -> InputError:
    return InputError(
        f"{sheet.path}: the dates in '{name}' are ambiguous, and may begin with the day, the month or the year: "
        "write them like 2024-02-01"
    )


def as_written(sheet: Sheet, name: str, trained: TimeKind, beside: Iterable[Sheet] = ()) -> TimeKind:
    """How to read a column now: as it proves itself, or else as training did."""
    year_last = _year_last(sheet.cells(name))
    if trained == "duration" or not len(year_last):
        return trained
    if proven := _proven_order(year_last):
        return proven
    if trained != "date" or not sheet.rules.records_day_order:  # older models have "date" for the month first too
        return trained
    if proven := order_in([sheet, *beside]):
        return proven
    raise ambiguous_dates(sheet, name)


def has_zone(values: pa.Array) -> np.ndarray:
    if is_text(values.type):
        return matches(values, _ZONE)
    return np.full(len(values), getattr(values.type, "tz", None) is not None)


def order_of(sheet: Sheet, name: str) -> TimeKind | Literal["ambiguous date"]:
    """What a column of dates shows of the order of day and month. A plain "date" needs none."""
    year_last = _year_last(sheet.cells(name))
    return (_proven_order(year_last) or "ambiguous date") if len(year_last) else "date"


def are_months(values: pa.Array) -> np.ndarray:
    return matches(values, _MONTH_ALONE) if is_text(values.type) else np.zeros(len(values), bool)


def are_written_midnights(values: pa.Array) -> np.ndarray:
    """Whether each is a midnight in the zone that it is written in, if that is not UTC."""
    if is_text(values.type):
        return matches(values, r"[T ]00:00(:00(\.0+)?)? ?[+-]")
    if getattr(values.type, "tz", None):
        return read_seconds(pc.local_timestamp(values), "date") % DAY == 0
    return np.zeros(len(values), bool)


def read_times(values: pa.Array, kind: TimeKind) -> np.ndarray:
    """float64, with NaN for a value that is missing or cannot be read."""
    return read_seconds(values, kind) / (1 if kind == "duration" else DAY)


def read_ticks(values: pa.Array, kind: TimeKind) -> tuple[pa.Array, int]:
    """Exact counts in int64, with nulls for what cannot be read; and how many of them make a second."""
    if kind != "duration" and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        values = _as_text(values)
    if is_text(values.type):
        values = _parsed(values, kind)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if not hasattr(values.type, "unit"):
        return pa.nulls(len(values), pa.int64()), 1
    ticks = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return ticks.cast(pa.int64()), _TICKS_A_SECOND[values.type.unit]


def read_seconds(values: pa.Array, kind: TimeKind) -> np.ndarray:
    ticks, ticks_a_second = read_ticks(values, kind)
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / ticks_a_second


def _parsed(text: pa.Array, kind: TimeKind) -> pa.Array:
    import pandas as pd  # slow to import, and most tables have no need of it

    if kind == "duration":
        text = pc.replace_substring_regex(text, r"^(\d+:\d\d)$", r"\1:00")
        return pa.array(pd.to_timedelta(text.to_pandas(), errors="coerce"))
    text = _as_text(without_zero_dates(text))
    if not matches(text.drop_null(), r"^\d{4}-\d\d-\d\d([ T]|$)").all():
        for pattern, replacement in _REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
    if kind == "day-first date":  # rewritten, since pandas would also swap the day and month of an ISO date
        text = pc.replace_substring_regex(text, r"^(\d{1,2})[-/.](\d{1,2})[-/.]", r"\2/\1/")
    return pa.array(pd.to_datetime(text.to_pandas(), format="mixed", utc=True, errors="coerce"))
