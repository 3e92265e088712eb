"""`info`: what a store holds, and what in it will hurt."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from inl_scale.graph.schema import stored_rows
from inl_scale.graph.store import TRAIN, Store

SAMPLED_EDGES, SAMPLED_NODES = 200_000, 20_000
_FEWEST_TO_JUDGE = 30


def describe(store: Store) -> dict[str, Any]:
    manifest = store.manifest
    splits = {name: _describe_split(store, name) for name in manifest.splits}
    return {
        "nodes": store.num_nodes,
        "edges": len(store["indices"]) // (1 if manifest.directed else 2),
        "directed": manifest.directed,
        "weighted": "weight" in store,
        "features": len(manifest.features),
        "sparse": "x_indptr" in store,
        "multilabel": manifest.multilabel,
        "classes": manifest.classes,
        "domains": manifest.domains,
        "dropped": manifest.dropped,
        "bytes": sum(file.size for file in manifest.files.values()),
        "splits": splits,
        "warnings": _split_warnings(store, splits) + _feature_warnings(store),
    }


def _describe_split(store: Store, name: str) -> dict[str, Any]:
    """Degrees and homophily are those of the graph that the split may see."""
    members, labelled = store.members(name), store.labelled(name)
    degree, y = store["degree"][store.tier_of(name)], store["y"][labelled]
    counts = (y == 1).sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=len(store.manifest.classes))
    own = degree[members] if len(members) else np.zeros(1)
    return {
        "nodes": len(members),
        "labelled": len(labelled),
        "mean_degree": float(own.mean()),
        "median_degree": float(np.median(own)),
        "max_degree": int(own.max()),
        "isolated": int((degree[members] == 0).sum()),
        "class_counts": dict(zip(store.manifest.classes, counts.tolist())),
        "homophily": _homophily(store, labelled, degree[labelled]),
    }


def _homophily(store: Store, nodes: np.ndarray, degree: np.ndarray) -> float | None:
    """The share of edges whose ends have the same class; for many labels, the ends' mean Jaccard overlap."""
    ends = degree.cumsum(dtype=np.int64)
    if not len(ends) or not ends[-1]:
        return None
    ranks = np.linspace(0, ends[-1] - 1, min(SAMPLED_EDGES, ends[-1])).round().astype(np.int64)
    owner = np.searchsorted(ends, ranks, side="right")
    sources = store["indices"][store["indptr"][nodes[owner]] + ranks - (ends - degree)[owner]]
    ours, theirs = store["y"][nodes[owner]], store["y"][sources]
    if ours.ndim == 1:
        alike = (ours == theirs)[theirs >= 0]
    else:
        either = ((ours == 1) | (theirs == 1)).sum(axis=1) * (theirs.max(axis=1) >= 0)
        alike = ((ours == 1) & (theirs == 1)).sum(axis=1)[either > 0] / either[either > 0]
    return float(alike.mean()) if len(alike) else None


def _split_warnings(store: Store, splits: dict[str, dict[str, Any]]) -> list[str]:
    if not splits.get(TRAIN, {}).get("labelled"):
        return ["There is no labelled training node, so this store serves only `predict` and `evaluate`."]
    absent = [name for name, count in splits[TRAIN]["class_counts"].items() if not count]
    found = [f"Absent from training, and so never predicted: class {', '.join(map(repr, absent[:10]))}."] * bool(absent)
    for name in store.test_sets:
        if isolated := splits[name]["isolated"]:
            found.append(
                f"{isolated:,} of the {splits[name]['nodes']:,} nodes of '{name}' have no edges, "
                "so only their own features count."
            )
    return found


def _feature_warnings(store: Store) -> list[str]:
    nodes = store.labelled(TRAIN)
    nodes = nodes[:: max(1, len(nodes) // min(SAMPLED_NODES, max(500, 2 * 10**7 // len(store.manifest.features))))]
    if len(nodes) < _FEWEST_TO_JUDGE:
        return []
    x, y = sp.csc_matrix(stored_rows(store, nodes, store.tier_of(TRAIN))), store["y"][nodes]
    targets = list(y.T[:16]) if y.ndim == 2 else [y]
    columns: dict[str, list[int]] = {}
    for index, feature in enumerate(store.manifest.features):
        is_category = store.manifest.origin.get("kinds", {}).get(feature.column) == "category"
        columns.setdefault(feature.column if is_category else feature.name, []).append(index)
    found = []
    for name, indices in columns.items():
        values = x[:, indices] @ np.arange(1.0, len(indices) + 1)
        known = ~np.isnan(values)
        distinct = np.unique(values[known])
        unique_to_a_node = len(distinct) > 0.98 * len(values) and (distinct == distinct.round()).all()
        if unique_to_a_node and (len(indices) > 1 or np.median(np.diff(distinct)) < 1000 or "id" in name.lower()):
            found.append(f"The feature '{name}' differs for every node, like an id: drop it with --ignore.")
        elif len(distinct) > 1 and any(
            _gives_away(values[known], target[known], len(indices) > 1) for target in targets
        ):
            found.append(
                f"The feature '{name}' gives away the label: unless it is known in advance, drop it with --ignore."
            )
    return found


def _gives_away(values: np.ndarray, y: np.ndarray, categories: bool) -> bool:
    """Whether a look-up on this feature alone removes nearly all of a constant answer's errors."""
    values, y = values[y >= 0], y[y >= 0]
    groups = np.unique(values, return_inverse=True)[1]
    baseline_errors = len(y) - np.bincount(y, minlength=1).max()
    if baseline_errors < 5:
        return False
    if groups.max() >= len(y) // 5:  # too many values for a look-up: see whether the classes lie in runs
        ordered = y[np.lexsort((np.arange(len(y)) * 7919 % 1009, values))]
        return not categories and np.count_nonzero(np.diff(ordered)) < len(np.unique(y)) + 0.05 * baseline_errors
    table = sp.coo_matrix((np.ones(len(y)), (groups, y))).tocsr()
    return len(y) - table.max(axis=1).sum() <= 0.05 * baseline_errors
