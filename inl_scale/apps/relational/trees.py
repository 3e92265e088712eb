"""What a network reads of linked tables: the sampled trees of some task rows, as one branch for each route."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inl_scale.apps.relational.pairs import FreshNegatives, pair_inputs, shared_rows
from inl_scale.apps.relational.stores import linked_schema_of, table_store
from inl_scale.apps.relational.tables import LinkedTables
from inl_scale.apps.relational.temporal import Reached, Route, TemporalSampler, routes_of
from inl_scale.graph.features import FeatureReader
from inl_scale.graph.view import CPU, View
from inl_scale.ops import sparse
from inl_scale.ops.sparse import Rows, moved, sent

AGE_WIDTH = 4
SHARED_WIDTH = 2  # in a pair's trees: whether a row is the other end, and whether that end reaches it too


@dataclass
class Branch:
    rows: np.ndarray  # of its table
    seeds: np.ndarray  # the position of each row's seed
    x: Rows
    ages: Tensor  # [rows, AGE_WIDTH for the row and for each of its dates, and then SHARED_WIDTH]
    pattern: sparse.Pattern  # from its rows to their owners
    weight: Tensor  # of each row
    visible: Tensor  # for each owner, how many rows there were to choose from


@dataclass
class Trees:
    n_id: Tensor  # the seeds
    branches: list[Branch]
    pair: Tensor | None  # the figures of each pair's own history

    @property
    def batch_size(self) -> int:
        return len(self.n_id)


class SampledTrees(NamedTuple):
    reached: list[Reached]
    asked: LinkedTables  # behind the seeds alone


class TreeReader:
    """`view` is of the task's rows, on the host."""

    def __init__(self, view: View, hops: int, fanout: Sequence[int], latest: bool, device: torch.device) -> None:
        assert isinstance(view.extension, LinkedTables)
        self.view = view
        self.device = device
        self.tables = view.extension
        self.negatives: FreshNegatives | None = None
        self.windows = np.array(linked_schema_of(view.schema).windows)
        self.dated = linked_schema_of(view.schema).dates
        self.temporal = TemporalSampler(self.tables, routes_of(linked_schema_of(view.schema), hops), fanout, latest)
        self.readers = {
            name: FeatureReader(table_store(view.stored, name), columns, 1, view.dtype, CPU)
            for name, columns in linked_schema_of(view.schema).columns.items()
            if len(self.tables.tables[name])
        }
        self.widths = {name: columns.width for name, columns in linked_schema_of(view.schema).columns.items()}

    def sample(self, seeds: np.ndarray, key: int) -> SampledTrees:
        asked = self.tables.of_nodes(seeds)
        if self.negatives:
            places, targets = self.negatives.targets(seeds, key)
            asked.ends[1][places] = asked.seen_at(asked.info.target, targets, asked.node_times[places])
        return SampledTrees(self.temporal.around(asked, key), asked)

    def _ages(self, route: Route, reached: Reached, times: np.ndarray) -> np.ndarray:
        """How much of a row is left after decay over each window, and its log age in shortest windows.

        Then the like for each of its dates, with whether it is known in the place of the longest window.
        """
        time = self.tables.tables[route.table].time
        columns = [np.zeros((len(reached.rows), AGE_WIDTH))]
        if time is not None and len(self.windows) and self.tables.info.tables[route.table].has_ages:
            offset = self.tables.info.tables[route.table].age_offset
            in_windows = (times[reached.seed] + offset - time[reached.rows]).clip(min=0)[:, None] / self.windows
            columns = [np.exp(-in_windows.clip(max=30)), np.log1p(in_windows[:, :1]) / 2]
        if route.table not in self.dated:
            return np.hstack(columns)
        for age in self.tables.ages_at(route.table, reached.rows, times[reached.seed]).T:
            in_windows = np.abs(age)[:, None] / self.windows[:2]
            log_age = np.sign(age)[:, None] * np.log1p(in_windows[:, :1]) / 2
            columns += [np.nan_to_num(np.hstack([np.exp(-in_windows.clip(max=30)), log_age])), ~np.isnan(age)[:, None]]
        return np.hstack(columns)

    def _branch(self, route: Route, reached: Reached, times: np.ndarray, shared: np.ndarray | None) -> Branch:
        device = self.device
        dtype = self.view.dtype
        rows = torch.from_numpy(reached.rows)
        x: Rows = torch.zeros(len(rows), self.widths.get(route.table, 0), dtype=dtype)
        if route.table in self.readers:
            x = self.readers[route.table](rows)
        owner = sent(torch.from_numpy(reached.owner), device)
        shape = (len(reached.visible), len(rows))
        pattern = sparse.Pattern(owner, torch.arange(len(rows), device=device), shape, in_order=True)
        if not sparse.uses_kernels(owner):
            pattern.compress()
        ages = self._ages(route, reached, times)
        return Branch(
            rows=reached.rows,
            seeds=reached.seed,
            x=moved(x, device),
            ages=sent(torch.from_numpy(ages if shared is None else np.hstack([ages, shared])).to(dtype), device),
            pattern=pattern,
            weight=torch.ones(len(rows), dtype=dtype, device=device),
            visible=sent(torch.from_numpy(reached.visible).to(dtype), device),
        )

    def trees_of(self, seeds: Tensor) -> Trees:
        """The same at every call."""
        return self.trees(seeds, self.sample(seeds.numpy(), 0))

    def trees(self, seeds: Tensor, sample: SampledTrees) -> Trees:
        reached, asked = sample
        routes = self.temporal.routes
        shared: Sequence[np.ndarray | None] = [None] * len(routes)
        pair = None
        if asked.info.target:
            shared = shared_rows(routes, reached, asked.ends, list(asked.info.ends.values()))
            pair = sent(torch.from_numpy(pair_inputs(asked)).to(self.view.dtype), self.device)
        branches = [
            self._branch(route, own, asked.node_times, flags) for route, own, flags in zip(routes, reached, shared)
        ]
        return Trees(sent(seeds, self.device), branches, pair)
