"""Target statistics for categorical columns with too many values for a weight each.

A value's statistic is the smoothed mean of the centred labels of the training nodes that have it. A training node
gets the statistic of the other folds alone, so that a model cannot learn to read its own label there.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from inl_scale.graph.ids import id_hashes
from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.graph.view import View

FEWEST_VALUES = 100  # in training; a column with fewer is learned as well from its one-hot features
PRIOR_NODES = 2.0
FOLDS = 10
_NODES_AT_ONCE = 1 << 18


def many_valued_columns(store: Store, tier: int) -> dict[str, int]:
    """Return the number of values in training of each categorical column that gets target statistics."""
    kinds = store.manifest.origin.get("kinds") or {}
    spans = [(group.column, span) for group, span in store.manifest.features.spans() if group.kind == "flag"]
    counts = {
        column: int(np.count_nonzero(store.moments(tier).mean[span]))
        for column, span in spans
        if kinds.get(column) == "category"
    }
    return {column: count for column, count in counts.items() if count > FEWEST_VALUES}


def _keys_of(names: list[str]) -> np.ndarray:
    return id_hashes(pa.array(names, pa.string())).view(np.int64)


def _values_of(view: View, nodes: Tensor, column: str) -> np.ndarray:
    """Return the hash of each node's value, or 0 where it has none."""
    whole, numbers = view.in_store(nodes)
    store = whole.stored
    found = np.zeros(len(numbers), np.int64)
    for group, span in store.manifest.features.spans():
        if group.column != column or group.kind != "flag":
            continue
        for start in range(0, len(numbers), _NODES_AT_ONCE):
            rows = sp.coo_matrix(store.features.rows(numbers[start : start + _NODES_AT_ONCE], whole.tier)[:, span])
            found[start + rows.row] = _keys_of([group.names[index] for index in rows.col])
    return found


def _smoothed(sums: Tensor) -> Tensor:
    """Turn sums of centred labels, followed by their count, into means that are shrunk towards 0."""
    return sums[:, :-1] / (sums[:, -1:] + PRIOR_NODES)


class TargetStatistics(nn.Module):
    """The sums of one column's labels by value. Values are known by the hashes of their names."""

    hashes: Tensor  # ascending
    sums: Tensor

    def __init__(self, column: str, values: int, label_width: int) -> None:
        super().__init__()
        self.column = column
        self.register_buffer("hashes", torch.full((values + 1,), torch.iinfo(torch.long).max))
        self.register_buffer("sums", torch.zeros(values + 1, label_width + 1))

    def _rows_of(self, hashes: np.ndarray) -> Tensor:
        """An unknown value gets the last row, which stays empty."""
        asked = torch.from_numpy(hashes).to(self.hashes.device)
        rows = torch.searchsorted(self.hashes, asked)
        return rows.where(self.hashes[rows] == asked, len(self.hashes) - 1)

    def cross_fit(self, view: View, known: KnownLabels) -> Tensor:
        """Sum the training labels, and return each training node's statistics from the other folds."""
        hashes = _values_of(view, torch.from_numpy(known.nodes), self.column)
        distinct = np.unique(hashes[hashes != 0])[: len(self.hashes) - 1]
        self.hashes.fill_(torch.iinfo(torch.long).max)[: len(distinct)] = torch.from_numpy(distinct)
        rows = self._rows_of(hashes)
        labels = torch.from_numpy(np.hstack([known.centred, np.ones((len(rows), 1))])).to(self.sums)
        labels[rows == len(self.hashes) - 1] = 0
        self.sums.zero_().index_add_(0, rows, labels)
        folds = torch.from_numpy((id_hashes(view.stored.ids.take(known.nodes)) % FOLDS).astype(np.int64))
        cells, cell = (rows * FOLDS + folds.to(rows.device)).unique(return_inverse=True)
        of_own_fold = labels.new_zeros(len(cells), labels.shape[1]).index_add_(0, cell, labels)
        return _smoothed(self.sums[rows] - of_own_fold[cell])

    def of_nodes(self, view: View, nodes: Tensor) -> Tensor:
        return _smoothed(self.sums[self._rows_of(_values_of(view, nodes, self.column))])

    def of_one_hot(self, x: Tensor, schema: Schema) -> Tensor:
        """Read the values from a model's inputs, which have a column for each of the commonest."""
        columns = [
            index for index, position in enumerate(schema.inputs) if schema.features.columns[position] == self.column
        ]
        names = [schema.input_names[index] for index in columns]
        return x[:, columns] @ _smoothed(self.sums[self._rows_of(_keys_of(names))])
