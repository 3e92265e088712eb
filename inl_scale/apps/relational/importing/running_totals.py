"""Counts and sums of events as of given times, by DuckDB. The cost is that of sorting, however long a history is."""

from __future__ import annotations

from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

FURTHEST_STEPS = 2**32  # of one value, so that no sum overflows


@dataclass
class Totals:
    """For each question, over the events of its key up to its time."""

    events: np.ndarray
    latest: np.ndarray  # the position of the last of them, or -1
    sums: np.ndarray  # [questions, measures], of the values that are not missing
    counts: np.ndarray

    def without(self, before: Totals, after: Totals) -> Totals:
        """Less the events that came between two earlier questions."""
        return Totals(
            self.events - after.events + before.events,
            np.where(self.latest == after.latest, before.latest, self.latest),
            self.sums - after.sums + before.sums,
            self.counts - after.counts + before.counts,
        )


def totals_as_of(
    engine: duckdb.DuckDBPyConnection,
    keys: np.ndarray,
    times: np.ndarray,
    steps: np.ndarray,
    asked_keys: np.ndarray,
    asked_times: np.ndarray,
) -> Totals:
    """`steps` is [events, measures], and is rounded to whole numbers. Each key's events are in the order of time."""
    missing = np.isnan(steps)
    whole = np.nan_to_num(steps).clip(-FURTHEST_STEPS, FURTHEST_STEPS).round().astype(np.int64)
    with_gaps = np.flatnonzero(missing.any(axis=0))
    summed = [np.ones(len(keys), np.int64), *whole.T, *(~missing[:, with_gaps]).T.astype(np.int64)]
    columns = {f"c{index}": np.ascontiguousarray(column) for index, column in enumerate(summed)}
    engine.register("events", pa.table({"key": keys, "time": times, "position": np.arange(len(keys)), **columns}))
    engine.register("asked", pa.table({"key": asked_keys, "time": asked_times, "number": np.arange(len(asked_keys))}))

    # An event counts from the first question that may see it, so the running sums are over questions.
    found = engine.sql(f"""
        WITH moments AS (SELECT DISTINCT key, time FROM asked),
        added AS (
            SELECT moments.key, moments.time, max(position) AS latest,
                {", ".join(f"sum({name})::BIGINT AS {name}" for name in columns)}
            FROM events ASOF JOIN moments ON events.key = moments.key AND events.time <= moments.time
            GROUP BY ALL
        ),
        running AS (
            SELECT key, time, latest, {", ".join(f"(sum({name}) OVER so_far)::BIGINT AS {name}" for name in columns)}
            FROM added WINDOW so_far AS (PARTITION BY key ORDER BY time ROWS UNBOUNDED PRECEDING)
        )
        SELECT number, latest, {", ".join(columns)}
        FROM asked ASOF JOIN running ON asked.key = running.key AND asked.time >= running.time
    """).fetchnumpy()

    table = np.zeros((len(columns), len(asked_keys)), np.int64)
    for row, name in zip(table, columns):
        row[found["number"]] = found[name]
    latest = np.full(len(asked_keys), -1)
    latest[found["number"]] = found["latest"]
    width = steps.shape[1]
    counts = np.repeat(table[:1], width, axis=0)
    counts[with_gaps] = table[1 + width :]
    return Totals(table[0], latest, table[1 : 1 + width].T, counts.T)
