"""Per-tier quantities computed from the adjacency alone."""

from __future__ import annotations

import numpy as np

from inl_scale.ops.kernels import compiled

DEGREE_NAMES = ["log degree", *(f"{what} of neighbours' log degree" for what in ("mean", "spread", "min", "max"))]
RELATIVE_DEGREE = "log degree less neighbours'"
DEGREE_RANK = "rank of degree in its own graph"
FEWEST_IN_A_GRAPH = 50  # nodes; those of a smaller component are ranked among all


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
    """Return a node's log degree, and aggregates of its neighbours'."""
    out = np.zeros((*degree.shape, len(DEGREE_NAMES)), np.float32)
    for tier in range(len(degree)):
        _degree_profile(indptr, indices, degree[tier], out[tier])
    return DEGREE_NAMES, out


@compiled
def _components(indptr: np.ndarray, indices: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """Label connected components by union-find. SciPy's would need a copy of each tier's edges."""
    root = np.arange(len(degree))
    for node in range(len(degree)):
        for other in indices[indptr[node] : indptr[node] + degree[node]]:
            one, two = node, int(other)
            while root[one] != one or root[two] != two:
                root[one], root[two] = root[root[one]], root[root[two]]
                one, two = root[one], root[two]
            root[max(one, two)] = min(one, two)
    for node in range(len(degree)):
        root[node] = root[root[node]]
    return root


def _ranks(degree: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """The share of each node's `graph` that has a lower degree, with ties counted by half."""
    step = int(degree.max(initial=0)) + 1
    keys = graph * step + degree
    ordered = np.sort(keys[degree > 0])
    first, end = (np.searchsorted(ordered, (graph + offset) * step) for offset in (0, 1))
    middle = (np.searchsorted(ordered, keys) + np.searchsorted(ordered, keys, "right")) / 2
    return (middle - first) / (end - first).clip(min=1)


def degree_ranks(indptr: np.ndarray, indices: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """[tiers, nodes]: within each connected graph, so that they mean the same in a graph of another size."""
    ranks = np.zeros(degree.shape, np.float32)
    for tier, own in enumerate(degree):
        graph = _components(indptr, indices, own)
        is_large = np.bincount(graph)[graph] >= FEWEST_IN_A_GRAPH
        ranks[tier] = np.where(is_large, _ranks(own, graph), _ranks(own, 0 * graph))
    return ranks
