"""A PyG `HeteroData` as one directed graph, whose nodes and edges carry their types as features."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from inl_scale.errors import InputError


def _labelled_type(data: Any, trained_on: str | None) -> str:
    found = [name for name in data.node_types if (name == trained_on if trained_on else "y" in data[name])]
    if len(found) != 1:
        wanted = f"the model predicts '{trained_on}'" if trained_on else f"{len(found)} of them have y"
        raise InputError(
            f"the data has the node types {', '.join(data.node_types)}, and {wanted}: give y to just that one"
        )
    return found[0]


def _node_features(data: Any, types: list[str]) -> sp.csr_matrix:
    """Each type has columns of its own, the last of which is 1."""
    blocks = []
    for name in types:
        own = data[name]
        x = (
            own.x.detach().cpu().to_dense().reshape(own.num_nodes, -1).float()
            if "x" in own
            else torch.zeros(own.num_nodes, 0)
        )
        blocks.append(sp.csr_matrix(torch.nn.functional.pad(x, (0, 1), value=1).numpy()))
    return sp.block_diag(blocks, format="csr")


def _edges(data: Any, starts: dict[str, int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each edge runs both ways. It has a flag for each type and direction, and then that type's own features."""
    keys = []
    blocks = []
    for kind in sorted(data.edge_types):
        own = data[kind]
        ends = own.edge_index.cpu().long().numpy()
        if ends.size and not ((ends >= 0) & (ends < [[data[kind[0]].num_nodes], [data[kind[2]].num_nodes]])).all():
            raise InputError(f"the edge_index of {kind} names nodes that its types lack: correct it, or set num_nodes")
        source, target = ends + [[starts[kind[0]]], [starts[kind[2]]]]
        values = own.edge_attr.detach().cpu().float().numpy() if "edge_attr" in own else np.zeros((len(source), 0))
        block = sp.csr_matrix(np.column_stack([np.ones(len(source)), values]), dtype=np.float32)
        keys += [source * count + target, target * count + source]
        blocks += [block, block]
    pairs, pair_of = np.unique(np.concatenate(keys), return_inverse=True)
    merged = sp.csr_matrix((np.ones(len(pair_of), np.float32), (pair_of, np.arange(len(pair_of))))) @ sp.block_diag(
        blocks, format="csr"
    )
    return np.stack(np.divmod(pairs, count)), merged.toarray()


def as_one_graph(data: Any, trained_on: str | None) -> tuple[Any, dict[str, Any]]:
    """And what a store must remember: the labelled type, whose nodes come first, and their number."""
    if not data.edge_types:
        raise InputError("the data has no edge type: give it an edge_index")
    labelled = _labelled_type(data, trained_on)
    types = [labelled, *sorted(set(data.node_types) - {labelled})]
    if None in (sizes := [data[name].num_nodes for name in types]):
        raise InputError(f"the node type '{types[sizes.index(None)]}' has no size: give it x or num_nodes")
    count = sum(sizes)
    graph = {"num_nodes": count, "x": _node_features(data, types)}
    graph["edge_index"], graph["edge_attr"] = _edges(data, dict(zip(types, np.cumsum([0, *sizes]))), count)
    for name, value in data[labelled].items():
        if name in ("y", "env") or name.endswith("_mask"):
            value = value.long() if name == "y" and not value.is_floating_point() else value
            others = value.new_full((count - sizes[0], *value.shape[1:]), 0 if name.endswith("_mask") else -1)
            value = torch.cat([value, others * torch.nan if value.is_floating_point() and name == "y" else others])
        graph.setdefault(name, value)
    return SimpleNamespace(**graph), {"node_type": labelled, "own_rows": sizes[0]}
