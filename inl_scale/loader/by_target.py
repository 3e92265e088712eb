"""A PyG `edge_index`, sorted by target for the samplers."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from inl_scale.errors import InputError
from inl_scale.ops.kernels import compiled
from inl_scale.ops.sparse import as_array


@compiled
def _counting_order(target: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    cursor = indptr[:-1].copy()
    order = np.empty(len(target), np.int64)
    for edge in range(len(target)):
        order[cursor[target[edge]]] = edge
        cursor[target[edge]] += 1
    return order


class EdgesByTarget:
    """Every edge stays as it is, repeats and self-loops too. `edge_ids` gives each entry's column in `edge_index`."""

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        source, target = edge_index.as_subclass(Tensor).cpu().long()
        if len(source) and not 0 <= edge_index.min() <= edge_index.max() < num_nodes:
            raise InputError(f"edge_index names nodes outside 0 to {num_nodes - 1}: correct it, or set num_nodes")
        self.degree = target.bincount(minlength=num_nodes).int()
        self.indptr = torch.nn.functional.pad(self.degree.cumsum(0), (1, 0))
        self._order = None
        if (target[1:] < target[:-1]).any():
            self._order = torch.from_numpy(_counting_order(as_array(target), as_array(self.indptr)))
        self.indices = source.int() if self._order is None else source.int()[self._order]

    def edge_ids(self, entries: Tensor) -> Tensor:
        return entries if self._order is None else self._order.index_select(0, entries)
