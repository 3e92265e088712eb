"""`info`: what a store holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.data_warnings import data_warnings
from inl_scale.graph.store import Store
from inl_scale.tasks.table import task_storing

SAMPLED_EDGES = 200_000
_LABELS_COMPARED = 1 << 24


def describe(store: Store) -> dict[str, Any]:
    manifest = store.manifest
    return {
        "nodes": store.num_nodes,
        "edges": len(store.adjacency.indices) // (1 if manifest.directed else 2),
        "directed": manifest.directed,
        "weighted": store.adjacency.weight is not None,
        "edge_kinds": manifest.edge_kinds,
        "features": len(manifest.features),
        "sparse": store.features.sparse is not None,
        "multilabel": manifest.multilabel,
        "task": task_storing(store.labels).model_fields["kind"].default,
        "classes": manifest.classes,
        "domains": manifest.domains,
        "dropped": manifest.dropped | manifest.report.dropped,
        "bytes": sum(file.size for file in manifest.files.values()),
        "columns": [report.model_dump() for report in manifest.report.columns],
        "splits": {name: _describe_split(store, name) for name in manifest.splits},
        "warnings": data_warnings(store),
        "import_warnings": len(manifest.report.warnings),  # they come first
    } | _describe_links(store)


def _describe_links(store: Store) -> dict[str, Any]:
    if store.extension is None:
        return {}
    info = tables_of(store).info
    tables = {
        name: {"rows": table.rows, "features": len(table.features), "timed": table.timed}
        for name, table in info.tables.items()
    }
    links = [link.model_dump() | {"edges": len(arrays.children)} for link, arrays in tables_of(store).links.items()]
    return {"entity": info.entity, "tables": tables, "links": links}


def _describe_split(store: Store, name: str) -> dict[str, Any]:
    """Degrees and homophily are those of the graph that the split may see."""
    members = store.members(name)
    labelled = store.labelled(name)
    degree = store.adjacency.degree[store.tier_of(name)]
    own = degree[members] if len(members) else np.zeros(1)
    return {
        "nodes": len(members),
        "labelled": len(labelled),
        "mean_degree": float(own.mean()),
        "median_degree": float(np.median(own)),
        "max_degree": int(own.max()),
        "isolated": int((degree[members] == 0).sum()),
        **task_storing(store.labels).describe(store.labels_of(labelled)),
        "homophily": _homophily(store, labelled, degree[labelled]),
    }


def _homophily(store: Store, nodes: np.ndarray, degree: np.ndarray) -> float | None:
    ends = degree.cumsum(dtype=np.int64)
    if not len(ends) or not ends[-1]:
        return None
    count = min(SAMPLED_EDGES, _LABELS_COMPARED // store.labels[0].size, ends[-1])
    ranks = np.linspace(0, ends[-1] - 1, count).round().astype(np.int64)
    owner = np.searchsorted(ends, ranks, side="right")
    entries = store.adjacency.indptr[nodes[owner]] + ranks - (ends - degree)[owner]
    ours = store.labels[nodes[owner]]
    theirs = store.labels[store.adjacency.indices[entries]]
    task = task_storing(store.labels)
    known = task.known(theirs)
    return task.homophily(ours[known], theirs[known]) if known.any() else None
