"""Per-node aggregates of the edge table's numeric columns, for each tier from only the edges that it may see."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.feature_names import Features
from inl_scale.ops.kernels import compiled


@compiled
def _accumulate(
    nodes: np.ndarray, tier: np.ndarray, values: np.ndarray, total: np.ndarray, count: np.ndarray, highest: np.ndarray
) -> None:
    for edge in range(len(nodes)):
        for column in range(values.shape[1]):
            value = values[edge, column]
            if not np.isnan(value):
                cell = (tier[edge], nodes[edge], column)
                total[cell] += value
                count[cell] += 1
                highest[cell] = max(highest[cell], value)


class _Totals:
    """[tiers, nodes, columns], of the edges that first appear in each tier. The last column counts rows."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.total = np.zeros(shape)
        self.count = np.zeros(shape, np.int32)
        self.highest = np.full(shape, -np.inf)

    def visible(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the sum and the maximum over each node's visible edges. With none, only the sum is known."""
        total = self.total.cumsum(axis=0)
        count = self.count.cumsum(axis=0)
        mean = np.where(count > 0, total / count.clip(min=1), np.nan)
        highest = np.where(count > 0, np.maximum.accumulate(self.highest, axis=0), np.nan)
        return mean, total, highest


class EdgeSummaries:
    """Repeated edges all count. `full` adds sums, maxima and counts to the means, and tells directions apart."""

    def __init__(self, columns: Sequence[str], tiers: int, nodes: int, directed: bool, full: bool) -> None:
        self.columns = columns
        self.full = full
        sides = ("edges out", "edges in") if directed and full else ("edges",)
        self.sides = {side: _Totals((tiers, nodes, len(columns) + 1)) for side in sides}

    def add(self, ends: np.ndarray, tier: np.ndarray, values: np.ndarray | None) -> None:
        rows = np.ones((len(ends), 1))
        values = rows if values is None else np.hstack([values, rows])
        real = ends[:, 0] != ends[:, 1]
        totals = list(self.sides.values())
        for end, own in ((0, totals[0]), (1, totals[-1])):
            _accumulate(ends[real, end], tier[real], values[real], own.total, own.count, own.highest)

    def features(self, degree: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the names, and the values as [tiers, nodes, features]. `degree` counts distinct neighbours."""
        if not self.full:
            mean, _, _ = self.sides["edges"].visible()
            return [f"mean {column}" for column in self.columns], mean[..., :-1]
        found = {}
        for side, totals in self.sides.items():
            mean, total, highest = totals.visible()
            for index, column in enumerate(self.columns):
                found[f"{side}: mean {column}"] = mean[..., index]
                found[f"{side}: total {column}"] = total[..., index]
                found[f"{side}: max {column}"] = highest[..., index]
            found[f"{side}: count"] = total[..., -1]
            if side != "edges out":  # a row of the store lists only the edges into its node
                found[f"{side}: repeats"] = total[..., -1] - degree
        return list(found), np.stack(list(found.values()), axis=-1)


def are_edge_summaries(features: Features) -> np.ndarray:
    mask = np.zeros(len(features), bool)
    for group, span in features.spans():
        mask[span] = not group.column and bool({"edges: count", "edges in: count"} & set(group.names))
    return mask


def summaries_of(edge_index: Tensor, edge_attr: Tensor, degree: Tensor, directed: bool) -> Tensor:
    """Compute the full aggregates of one graph in torch operations. `degree` counts distinct neighbours."""
    values = torch.cat([edge_attr, edge_attr.new_ones(edge_attr.shape[0], 1)], dim=1).double()
    values = values.masked_fill((edge_index[0] == edge_index[1])[:, None], torch.nan)
    sides = [(edge_index[0], values), (edge_index[1], values)]
    columns = []
    for nodes, own in sides if directed else [(edge_index.flatten(), torch.cat([values, values]))]:
        zeros = own.new_zeros(degree.shape[0], own.shape[1])
        total = zeros.index_add(0, nodes, own.nan_to_num())
        count = zeros.index_add(0, nodes, (~own.isnan()).double())
        highest = (zeros - torch.inf).scatter_reduce(
            0, nodes[:, None].expand_as(own), own.nan_to_num(-torch.inf), "amax"
        )
        by_column = torch.stack([total / count, total, highest.where(count > 0, torch.nan)], dim=2)
        columns += [by_column[:, :-1].flatten(1), total[:, -1:]]
    return torch.cat([*columns, columns[-1] - degree[:, None]], dim=1)
