"""Times as exact integers, so that one instant is equal to itself in any unit, zone or file."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.apps.tables import dates
from inl_scale.utils.errors import InputError

# In microseconds. Nanoseconds in int64 would not reach the years 1600 or 9999, which databases do hold.
MILLISECOND = 1000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNIX_TICKS_A_SECOND = (1, 10**3, 10**6, 10**9)


class Instants(NamedTuple):
    micros: np.ndarray  # since 1970; 0 where there is none
    nanos: np.ndarray  # past those
    is_read: np.ndarray

    @classmethod
    def of_ticks(cls, ticks: pa.Array, ticks_a_second: int | np.ndarray) -> Instants:
        seconds, rest = np.divmod(ticks.fill_null(0).to_numpy(), ticks_a_second)
        micros, nanos = np.divmod(rest * (10**9 // ticks_a_second), 1000)
        return cls(seconds * SECOND + micros, nanos, ticks.is_valid().to_numpy(zero_copy_only=False))

    @classmethod
    def of_dates(cls, values: pa.Array, kind: dates.TimeKind) -> Instants:
        return cls.of_ticks(*dates.read_ticks(values, kind))

    @classmethod
    def of_unix(cls, values: pa.Array, numbers: np.ndarray, ticks_a_second: int | np.ndarray) -> Instants:
        """`numbers` are the `values` in float64, which would round whole nanoseconds."""
        if not pa.types.is_floating(values.type):
            with suppress(pa.ArrowInvalid):
                return cls.of_ticks(values.cast(pa.int64()), ticks_a_second)
        micros = np.rint(np.nan_to_num(numbers) * SECOND / ticks_a_second).clip(-(2**62), 2**62).astype(np.int64)
        return cls(micros, np.zeros_like(micros), ~np.isnan(numbers))


def unix_ticks_a_second(numbers: np.ndarray, otherwise: int = 0) -> np.ndarray:
    """For each number that looks like a time since 1970, from 1973 to 2286, the unit that it counts in."""
    fits = [(numbers >= 1e8 * each) & (numbers < 1e10 * each) for each in UNIX_TICKS_A_SECOND]
    return np.select(fits, UNIX_TICKS_A_SECOND, otherwise)


def month_after(micros: np.ndarray) -> np.ndarray:
    months = micros.astype("datetime64[us]").astype("datetime64[M]")
    return (months + 1).astype("datetime64[us]").astype(np.int64)


def check_zone(zone: str) -> None:
    try:
        to_local(np.zeros(1, np.int64), zone)
    except pa.ArrowInvalid:
        raise InputError(f"timezone: {zone} is not known: write it like UTC or Asia/Tokyo") from None


def to_local(micros: np.ndarray, zone: str) -> np.ndarray:
    return pc.local_timestamp(pa.array(micros, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()


def from_local(micros: np.ndarray, zone: str, of_two: Literal["earliest", "latest"]) -> np.ndarray:
    """`of_two` chooses where the clocks go back, and so show one time twice."""
    local = pa.array(micros, pa.timestamp("us"))
    return pc.assume_timezone(local, zone, ambiguous=of_two, nonexistent=of_two).cast(pa.int64()).to_numpy()
