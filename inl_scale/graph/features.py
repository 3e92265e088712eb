"""Reading nodes' features as a model expects them: selected, scaled, and still sparse if stored so."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.memory import shared_tensor
from inl_scale.ops.sparse import Pattern, expand_ranges, spmm


@dataclass
class SparseRows:
    """Wide features, such as bags of words."""

    pattern: Pattern
    values: Tensor

    def __matmul__(self, weight: Tensor) -> Tensor:
        return spmm(self.pattern, self.values, weight)

    def __len__(self) -> int:
        return self.pattern.shape[0]

    def to_dense(self) -> Tensor:
        entries = (self.pattern.row, self.pattern.col)
        return self.values.new_zeros(self.pattern.shape).index_put_(entries, self.values, accumulate=True)


Rows = Tensor | SparseRows


def dense(x: Rows) -> Tensor:
    return x.to_dense() if isinstance(x, SparseRows) else x


def standardise(x: Tensor, center: Tensor, scale: Tensor) -> Tensor:
    return ((x - center) / scale).nan_to_num(nan=0.0)


class FeatureReader:
    def __init__(self, store: Store, schema: Schema, tier: int, dtype: torch.dtype, device: torch.device):
        self.dtype, self.width = dtype, len(schema.features)
        columns, stored_width = schema.columns_in(store), len(store.manifest.features)
        self.selects = not np.array_equal(columns, np.arange(stored_width))
        self.scales = any(feature.kind == "number" for feature in schema.features)
        self.columns = torch.as_tensor(columns, device=device)
        self.center = torch.tensor(schema.center, dtype=dtype, device=device)
        self.scale = torch.tensor(schema.scale, dtype=dtype, device=device)
        self.sparse = "x_indptr" in store
        if self.sparse:
            self.indptr, self.indices, self.values = (
                shared_tensor(store[name]).to(device) for name in ("x_indptr", "x_indices", "x_values")
            )
            position = np.full(stored_width, -1)
            position[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
            self.position = torch.as_tensor(position, device=device)
            numbers = [index for index, feature in enumerate(schema.features) if feature.kind == "number"]
            self.numbers = torch.tensor(numbers, dtype=torch.long, device=device)
        else:
            matrix = store["x"] if "x" in store else store["x_by_tier"][tier]
            self.values = shared_tensor(matrix[: store.manifest.tier_sizes[tier]]).to(device)

    def __call__(self, nodes: Tensor) -> Rows:
        return self._sparse_rows(nodes) if self.sparse else self._dense_rows(nodes)

    def _dense_rows(self, nodes: Tensor) -> Tensor:
        x = self.values.index_select(0, nodes).to(self.dtype)
        if self.selects:
            x = torch.where(self.columns >= 0, x[:, self.columns], 0)
        return standardise(x, self.center, self.scale) if self.scales else x

    def _sparse_rows(self, nodes: Tensor) -> SparseRows:
        starts = self.indptr.index_select(0, nodes)
        row, entry = expand_ranges(starts, self.indptr.index_select(0, nodes + 1) - starts)
        col, values = (self.indices.index_select(0, entry).long(), self.values.index_select(0, entry).to(self.dtype))
        if self.selects:
            col = self.position[col]
            row, col, values = row[col >= 0], col[col >= 0], values[col >= 0]
        if self.scales:
            row, col, values = self._with_scaled_numbers(len(nodes), row, col, values)
        return SparseRows(Pattern(row, col, (len(nodes), self.width)), values)

    def _with_scaled_numbers(self, count: int, row: Tensor, col: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Centring fills a column, so each numeric one gets an entry in every row."""
        slot = torch.searchsorted(self.numbers, col).clamp(max=len(self.numbers) - 1)
        numeric = self.numbers[slot] == col
        block = values.new_zeros(count, len(self.numbers))
        block[row[numeric], slot[numeric]] = values[numeric]
        block = standardise(block, self.center[self.numbers], self.scale[self.numbers])
        every_row = torch.arange(count, device=row.device).repeat_interleave(len(self.numbers))
        return (
            torch.cat([row[~numeric], every_row]),
            torch.cat([col[~numeric], self.numbers.repeat(count)]),
            torch.cat([values[~numeric], block.flatten()]),
        )
