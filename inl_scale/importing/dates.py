"""Dates as days since 1970, and durations and times of day as seconds. pandas parses those written as text."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.importing.sheet import is_text, matches

TimeKind = Literal["date", "day-first date", "duration"]

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?"
YEAR_FIRST = r"^[12]\d{3}([-/](0[1-9]|1[0-2])|[-/.]\d{1,2}[-/.]\d{1,2}([ T].*)?)$"
YEAR_LAST = r"^(\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d)([ ,].*)?$"
_MONTH_NAMED = (
    rf"^(?i)([a-z]+,? )?(\d{{1,2}}[ .-]+{_MONTH}[ .,-]+(\d\d){{1,2}}|{_MONTH}\.? (\d{{1,2}},? )?\d{{4}})"
    rf"(,? {_CLOCK}.{{0,10}})?$"
)
_DURATION = (
    rf"^(-?\d+ days?,? \+?)?\d*{_CLOCK}$|^-?P(\d+[WD])*(T(\d+(\.\d+)?[HMS])+|\d+[WD])$"
    r"|^(-?\d+(\.\d+)? ?(days?|hours?|h|minutes?|min|seconds?|sec|s|ms) ?)+$"
)
_SECONDS_A_DAY = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def time_kind(values: pa.Array) -> TimeKind | Literal["ambiguous date"] | None:
    """Of a column's values, none of them missing."""
    if not is_text(values.type):
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return "date"
        return "duration" if pa.types.is_duration(values.type) or pa.types.is_time(values.type) else None
    nearly_all = 0.9 * len(values)
    if matches(values, _DURATION).sum() > nearly_all:
        return "duration"
    year_last = matches(values, YEAR_LAST)
    if (year_last | matches(values, f"{YEAR_FIRST}|{_MONTH_NAMED}")).sum() <= nearly_all:
        return None
    if not year_last.any():
        return "date"
    over_twelve = "(1[3-9]|[23][0-9])"
    day_first = matches(values.filter(year_last), rf"^{over_twelve}\D|^\d+\.").any()
    month_first = matches(values.filter(year_last), rf"^\d+\D{over_twelve}\D").any()
    if day_first == month_first:
        return "ambiguous date"
    return "day-first date" if day_first else "date"


def read_times(values: pa.Array, kind: TimeKind) -> np.ndarray:
    """float64, with NaN for a value that is missing or cannot be read."""
    return read_seconds(values, kind) / (1 if kind == "duration" else _SECONDS_A_DAY)


def read_seconds(values: pa.Array, kind: TimeKind) -> np.ndarray:
    if is_text(values.type):
        values = _parsed(values, kind)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if not hasattr(values.type, "unit"):
        return np.full(len(values), np.nan)
    ticks = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64()).cast(pa.float64(), safe=False)
    return ticks.to_numpy(zero_copy_only=False) / _TICKS_A_SECOND[values.type.unit]


def _parsed(text: pa.Array, kind: TimeKind) -> pa.Array:
    import pandas as pd  # slow to import, and most tables have no need of it

    if kind == "duration":
        text = pc.replace_substring_regex(text, r"^(\d+:\d\d)$", r"\1:00")
        return pa.array(pd.to_timedelta(text.to_pandas(), errors="coerce"))
    if kind == "day-first date":  # rewritten, since pandas would also swap the day and month of an ISO date
        text = pc.replace_substring_regex(text, r"^(\d{1,2})[-/.](\d{1,2})[-/.]", r"\2/\1/")
    return pa.array(pd.to_datetime(text.to_pandas(), format="mixed", utc=True, errors="coerce"))
