"""ogb's data set objects, as the attributes of a PyG `Data`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

METRICS = {"acc": "accuracy", "rocauc": "roc-auc"}


def graph_of(dataset: Any) -> tuple[Any, str]:
    """The graph of a `PygNodePropPredDataset` or a `NodePropPredDataset`, with its split; and its metric."""
    graph = dataset[0]
    if isinstance(graph, tuple):
        names = {"node_feat": "x", "edge_feat": "edge_attr"}
        attributes = {names.get(name, name): value for name, value in graph[0].items()} | {"y": graph[1]}
    else:
        attributes = {"x": None, "num_nodes": graph.num_nodes} | graph.to_dict()
    for name in ("node_species", "node_year"):
        if name in attributes:
            attributes["env"] = attributes.pop(name)
    attributes |= {f"{split}_idx": nodes for split, nodes in dataset.get_idx_split().items()}
    return SimpleNamespace(**attributes), METRICS[dataset.eval_metric]
