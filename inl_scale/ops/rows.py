"""Nodes' features, dense or sparse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from inl_scale.ops.memory import sent
from inl_scale.ops.sparse import Pattern, spmm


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


def moved(x: Rows, device: torch.device) -> Rows:
    if isinstance(x, Tensor):
        return sent(x, device)
    pattern = Pattern(sent(x.pattern.row, device), sent(x.pattern.col, device), x.pattern.shape)
    return SparseRows(pattern, sent(x.values, device))


def first(rows: Tensor, count: int) -> Tensor:
    """Even a slice of all rows would cost a pass over them in each derivative."""
    return rows if rows.shape[0] == count else rows[:count]


def as_matrix(x: Rows) -> np.ndarray | sp.csr_matrix:
    """For NumPy's and SciPy's linear algebra."""
    if isinstance(x, SparseRows):
        row, col, values = (each.cpu().numpy() for each in (x.pattern.row, x.pattern.col, x.values.double()))
        return sp.csr_matrix((values, (row, col)), x.pattern.shape)
    return x.double().cpu().numpy()
