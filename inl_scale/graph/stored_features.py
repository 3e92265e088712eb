"""A store's unscaled features: the nodes' own, dense or sparse, and then those that depend on the visible edges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import scipy.sparse as sp

from inl_scale.graph.feature_names import Features
from inl_scale.ops.paging import read_ahead
from inl_scale.ops.sparse import Matrix

_CELLS_AT_ONCE = 1 << 22


class ShardedRows:
    """A dense matrix of which this machine holds only a part."""

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class StoredFeatures:
    """Values are as stored, so without their offsets."""

    def __init__(self, described: Features, arrays: Mapping[str, np.ndarray]) -> None:
        self.described = described
        self.width = len(described)
        self.dense: np.ndarray | ShardedRows | None = arrays.get("x")
        self.by_tier = arrays.get("x_by_tier")  # [tiers, nodes, features]
        self.is_paged = False  # its store exceeds memory
        self.sparse = None
        if "x_indptr" in arrays:
            self.sparse = (arrays["x_indptr"], arrays["x_indices"], arrays["x_values"])
        self.own_width = self.width - (0 if self.by_tier is None else self.by_tier.shape[-1])

    def rows(self, nodes: np.ndarray, tier: int) -> Matrix:
        derived = [] if self.by_tier is None else [self.by_tier[tier][nodes]]
        if self.is_paged and isinstance(self.dense, np.ndarray):
            read_ahead(self.dense, nodes)
        if self.sparse is None:
            own = [] if self.dense is None else [self.dense[nodes]]
            return np.hstack(own + derived, dtype=np.float32)
        indptr, indices, values = self.sparse
        counts = indptr[nodes + 1] - indptr[nodes]
        bounds = np.concatenate([[0], counts.cumsum()])
        entries = np.repeat(indptr[nodes] - bounds[:-1], counts) + np.arange(bounds[-1])
        rows = sp.csr_matrix((values[entries], indices[entries], bounds), (len(nodes), self.own_width))
        return sp.hstack([rows, sp.csr_matrix(derived[0])], format="csr") if derived else rows

    @property
    def cells_a_row(self) -> int:
        """About how many values a node has."""
        if self.sparse is None:
            return self.width
        indptr = self.sparse[0]
        return int(indptr[-1] // len(indptr)) + 1 + self.width - self.own_width

    def chunks(self, nodes: np.ndarray, tier: int) -> Iterator[Matrix]:
        step = max(1, _CELLS_AT_ONCE // self.cells_a_row)
        for start in range(0, len(nodes), step):
            yield self.rows(nodes[start : start + step], tier)


def offsets_for(values: np.ndarray) -> np.ndarray:
    """Return what to subtract from each column before it is stored as float32.

    That is its median where rounding would blur the differences between its values, and 0 elsewhere.
    """
    if values.dtype == np.float32 or np.array_equal(values, values.astype(np.float32), equal_nan=True):
        return np.zeros(values.shape[1])
    middle = _medians(values)
    distance = np.abs(values - middle)
    spread = _medians(np.where(distance > 0, distance, np.nan))
    rounding = np.spacing(np.abs(middle).astype(np.float32))
    return np.where((spread > 0) & (rounding > 1e-4 * spread), middle, 0)


def _medians(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values, axis=0).astype(np.float64)  # missing values go last
    count = np.count_nonzero(~np.isnan(ordered), axis=0)
    return np.nan_to_num(ordered[count // 2, np.arange(values.shape[1])])
