"""Streaming a user's edge table as chunks of node rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inl_scale.console import notice
from inl_scale.errors import InputError
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.splits import Splits
from inl_scale.graph.tables.ids import IdIndex
from inl_scale.graph.tables.numbers import decimal_mark, looks_numeric, read_numbers
from inl_scale.graph.tables.options import TableOptions
from inl_scale.graph.tables.reader import read_sheets
from inl_scale.graph.tables.sheet import Sheet, column_key
from inl_scale.graph.tables.shifts import Times, edge_tiers, tier_ends


class EdgeTable:
    def __init__(self, options: TableOptions, ids: pa.Array) -> None:
        self.options, self.index = options, IdIndex(ids)
        self.sample = sample = next(filter(len, self._sheets()), None) or next(self._sheets())
        headerless = sample.names[0] == "1" and not (options.source or "1").strip("0123456789")
        if headerless and len(sample.names) < 2:
            raise InputError(f"{options.edges} has one column, and edges need two: set --delimiter")
        self.ends = (
            [options.source or "1", options.target or "2"]
            if headerless
            else [options.source or "source", options.target or "target"]
        )
        if sample.names[0] == "1" and len(sample) and not (headerless and self._starts_with_an_edge()):
            first = ", ".join(str(sample.table[name][0]) for name in sample.names[:8])
            raise InputError(
                f"{options.edges} has no column '{options.source or 'source'}', and its first row ({first}) is no edge "
                "between known nodes: name the columns with --source and --target, set --delimiter, "
                "or put # before a title"
            )
        self.ends = [sample.require(name, flag) for name, flag in zip(self.ends, ("--source", "--target"))]
        self.weight = sample.optional(options.weight, "weight")
        self.time = sample.require(options.edge_time, "--edge-time") if options.edge_time else None
        ignored = set(map(column_key, options.ignore))
        if self.weight and not options.weight and column_key(self.weight) in ignored:
            self.weight = None
        self.others = [
            name
            for name in sample.names
            if name not in (*self.ends, self.weight, self.time)
            and column_key(name) not in ignored
            and not name.startswith("(unnamed")
        ]
        if headerless and self.others:
            notice(
                f"{options.edges}: column {self.others[0]} is not used. "
                f"Pass --weight {self.others[0]} or --edge-time {self.others[0]} if it is one of those."
            )
            self.others = []

    def _starts_with_an_edge(self) -> bool:
        return any(self.index.rows_of(self.sample, name)[0] >= 0 for name in self.ends if name in self.sample.names)

    def _sheets(self) -> Iterator[Sheet]:
        return read_sheets(self.options.edges, self.options.source or "source", self.options)

    def numeric_columns(self) -> list[str]:
        return [
            name
            for name in self.others
            if column_key(name) not in ("id", "edge_id") and looks_numeric(self.sample.cells(name))
        ]

    def _rows(self, sheet: Sheet, name: str) -> np.ndarray:
        rows = self.index.rows_of(sheet, name)
        sheet.refuse(
            rows < 0,
            name,
            f"the node {{}} in column '{name}' is not in {self.options.nodes}: add it there, or remove the edge",
        )
        return rows

    def first_times(self) -> pa.Array:
        """The time of each node's earliest edge, for a graph whose nodes have no time of their own."""
        firsts = []
        for sheet in filter(len, self._sheets()):
            times = Times.read(sheet, str(self.time), self.options.decimal).values
            for name in self.ends:
                ends = pa.table({"node": self._rows(sheet, name), "time": pa.array(times, from_pandas=True)})
                firsts.append(ends.group_by("node").aggregate([("time", "min")]))
        first = pa.concat_tables(firsts).group_by("node").aggregate([("time_min", "min")])
        nodes = pa.array(np.arange(self.index.count), first["node"].type)
        return first["time_min_min"].take(pc.index_in(nodes, first["node"])).combine_chunks()

    def chunks(self, splits: Splits, features: list[str]) -> Iterator[Edges]:
        options = self.options
        mark: str | None = options.decimal
        for sheet in filter(len, self._sheets()):
            edges = Edges(*(self._rows(sheet, name) for name in self.ends))
            mark = decimal_mark(sheet, [name for name in (self.weight, *features) if name], mark)
            if self.weight:
                edges.weight = read_numbers(sheet, self.weight, mark)
                problem = f"the weight {{}} is negative or missing: correct it, or pass --ignore '{self.weight}'"
                sheet.refuse(~(edges.weight >= 0), self.weight, problem)
            if self.time:
                times = Times.read(sheet, self.time, options.decimal)
                edges.tier = edge_tiers(times, tier_ends(options, splits), splits.tier_count - 1)
            if features:
                edges.features = np.stack([read_numbers(sheet, name, mark) for name in features], axis=1)
            yield edges
