"""Per-tier quantities computed from the adjacency alone."""

from __future__ import annotations

import numpy as np

from inl_scale.ops.kernels import compiled

DEGREE_NAMES = ["log degree", *(f"{what} of neighbours' log degree" for what in ("mean", "spread", "min", "max"))]
RELATIVE_DEGREE = "log degree less neighbours'"


@compiled
def prefix_sums(starts: np.ndarray, degree: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[tiers, rows]: the sum of `values` over each row's visible entries."""
    sums = np.zeros(degree.shape)
    for tier in range(degree.shape[0]):
        for row in range(degree.shape[1]):
            for entry in range(starts[row], starts[row] + degree[tier, row]):
                sums[tier, row] += values[entry]
    return sums


@compiled
def _degree_profile(indptr: np.ndarray, indices: np.ndarray, degree: np.ndarray, out: np.ndarray) -> None:
    log_degree = np.log1p(degree.astype(np.float64))
    for node in range(len(degree)):
        if degree[node]:
            around = log_degree[indices[indptr[node] : indptr[node] + degree[node]]]
            out[node, 0] = log_degree[node]
            out[node, 1] = around.mean()
            out[node, 2] = around.std()
            out[node, 3] = around.min()
            out[node, 4] = around.max()


def degree_features(indptr: np.ndarray, indices: np.ndarray, degree: np.ndarray) -> tuple[list[str], np.ndarray]:
    """A node's log degree, and a summary of its neighbours'."""
    out = np.zeros((*degree.shape, len(DEGREE_NAMES)), np.float32)
    for tier in range(len(degree)):
        _degree_profile(indptr, indices, degree[tier], out[tier])
    return DEGREE_NAMES, out
