"""A table with no file: the ids that links name. Each is known from the first row that names it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from inl_scale.apps.relational.tables import TableInfo
from inl_scale.apps.tables.ids import IdIndex
from inl_scale.graph.build import ArrayFiles
from inl_scale.graph.feature_names import Features
from inl_scale.graph.ids import id_order

_CHUNKS_AT_ONCE = 8


def _earliest(mentions: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(mentions).group_by("id").aggregate([("time", "min")]).rename_columns(["id", "time"])


class ImpliedTable:
    """Its rows are in the order of time, so a later id changes no earlier one's number."""

    def __init__(self, mentions: Iterable[pa.Table], is_timed: bool, has_ages: bool, last_early_time: float) -> None:
        held = [pa.schema({"id": pa.string(), "time": pa.float64()}).empty_table()]
        for chunk in mentions:
            held = [*held, chunk] if len(held) < _CHUNKS_AT_ONCE else [_earliest([*held, chunk])]
        table = _earliest(held)
        table = table.take(id_order(table["id"].combine_chunks())).sort_by("time")
        self.ids = table["id"].combine_chunks()
        self.time = table["time"].to_numpy()
        self.index = IdIndex(self.ids)
        self.order = np.arange(len(self.ids), dtype=np.int32)
        early_rows = int((self.time <= last_early_time).sum())
        self.info = TableInfo(rows=len(self.ids), early_rows=early_rows, timed=is_timed, features=Features(), kinds={})
        self.info.has_ages = has_ages or not is_timed

    def numbers_of(self, file_rows: np.ndarray) -> np.ndarray:
        return file_rows

    def write(self, arrays: ArrayFiles, prefix: str) -> TableInfo:
        arrays.append(f"{prefix}row", self.order, "<i4")
        arrays.append(f"{prefix}time", self.time if self.info.timed else None, "<f8")
        with pa.ipc.new_file(str(arrays.folder / f"{prefix}ids.arrow"), pa.schema({"id": pa.string()})) as writer:
            writer.write_table(pa.table({"id": self.ids}))
        return self.info
