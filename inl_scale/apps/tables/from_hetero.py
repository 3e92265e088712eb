"""A PyG `HeteroData` as one directed graph, whose nodes and edges carry their types as features.

A model keeps the types and their widths, so that a later `HeteroData` is laid out by name as training's was.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from inl_scale.graph.schema import Schema
from inl_scale.utils.errors import InputError

EdgeType = tuple[str, str, str]
_OF_NODES = {"x", "num_nodes"}
_OF_EDGES = {"edge_index", "edge_attr", "edge_weight"}


def _as_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return value.toarray() if sp.issparse(value) else np.asarray(value)
    value = value.detach().cpu().to_dense()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _columns(own: Any, name: str, rows: int, kind: object) -> np.ndarray:
    """An attribute as a matrix, which has no columns if it is absent."""
    values = _as_array(own[name]) if name in own else np.zeros((rows, 0))
    if values.ndim == 0 or len(values) != rows or values.dtype.kind not in "biuf":
        raise InputError(f"the {name} of {kind!r} has shape {values.shape}: give numbers, with {rows} rows")
    return values.reshape(rows, int(np.prod(values.shape[1:]))).astype(np.float32)


def _labelled_type(data: Any, trained_on: str | None) -> str:
    found = [name for name in data.node_types if (name == trained_on if trained_on else "y" in data[name])]
    if len(found) != 1:
        wanted = f"the model predicts '{trained_on}'" if trained_on else f"{len(found)} of them have y"
        raise InputError(
            f"the data has the node types {', '.join(data.node_types)}, and {wanted}: give y to just that one"
        )
    return found[0]


def _size_of(data: Any, name: str) -> int:
    if name not in data.node_types or not len(data[name].keys()):
        return 0
    if data[name].num_nodes is None:
        raise InputError(f"the node type '{name}' has no size: give it x or num_nodes")
    return int(data[name].num_nodes)


def _with_a_flag(values: np.ndarray, width: int, kind: object, flag_first: bool) -> sp.csr_matrix:
    if len(values) and values.shape[1] != width:
        raise InputError(f"{kind!r} has {values.shape[1]} features, and had {width} in training: give it the same")
    parts = [np.ones((len(values), 1)), values.reshape(len(values), width)]
    return sp.csr_matrix(np.hstack(parts if flag_first else parts[::-1]), dtype=np.float32)


def _ends(data: Any, kind: EdgeType, sizes: dict[str, int]) -> np.ndarray:
    ends = _as_array(data[kind].edge_index).astype(np.int64)
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(f"the edge_index of {kind} has shape {ends.shape}: give 2 rows, of sources and of targets")
    if not ((ends >= 0) & (ends < [[sizes.get(kind[0], 0)], [sizes.get(kind[2], 0)]])).all():
        raise InputError(f"the edge_index of {kind} names nodes that its types lack: correct it, or set num_nodes")
    return ends


def _edges(
    data: Any, given: list[EdgeType], widths: dict[EdgeType, int], sizes: dict[str, int]
) -> dict[str, np.ndarray]:
    """Each edge runs both ways. It has a flag for each type and direction, and then that type's own features."""
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()])))
    count = sum(sizes.values())
    keys, blocks, weights = [], [], []
    for kind, width in widths.items():
        own = data[kind] if kind in given else {}
        ends = _ends(data, kind, sizes) if kind in given else np.zeros((2, 0), np.int64)
        source, target = ends + [[starts.get(kind[0], 0)], [starts.get(kind[2], 0)]]
        keys += [source * count + target, target * count + source]
        blocks += [_with_a_flag(_columns(own, "edge_attr", len(source), kind), width, kind, flag_first=True)] * 2
        weights += [_columns(own, "edge_weight", len(source), kind).prod(axis=1)] * 2
    pairs, pair_of = np.unique(np.concatenate(keys), return_inverse=True)
    merging = sp.csr_matrix(
        (np.ones(len(pair_of), np.float32), (pair_of, np.arange(len(pair_of)))), (len(pairs), len(pair_of))
    )
    edges = {"edge_index": np.stack(np.divmod(pairs, count))}
    edges["edge_attr"] = (merging @ sp.block_diag(blocks, format="csr")).toarray()
    if any("edge_weight" in data[kind] for kind in widths if kind in given):
        edges["edge_weight"] = merging @ np.concatenate(weights)
    return edges


def _of_all_nodes(name: str, value: Any, count: int) -> Any:
    """An attribute of the labelled type, with a blank for each node of another."""
    if name not in ("y", "env", "env_id") and not name.endswith("_mask"):
        return value
    values = _as_array(value)
    if name.endswith("_mask"):
        blank = np.zeros((), values.dtype)
    elif name == "y" and values.dtype.kind in "biuf":
        blank = np.array(np.nan)
    else:
        blank = np.array(None)
    return np.concatenate([values, np.broadcast_to(blank, (count - len(values), *values.shape[1:]))])


def _widths(
    data: Any, labelled: str, given: list[EdgeType], trained: dict[str, Any]
) -> tuple[dict[str, int], dict[EdgeType, int]]:
    if "node_types" in trained:
        return trained["node_types"], {tuple(kind): width for *kind, width in trained["edge_types"]}  # type: ignore[misc]
    types = [labelled, *sorted(set(data.node_types) - {labelled})]
    of_nodes = {name: _columns(data[name], "x", _size_of(data, name), name).shape[1] for name in types}
    counts = {kind: _as_array(data[kind].edge_index).shape[-1] for kind in given}
    return of_nodes, {kind: _columns(data[kind], "edge_attr", counts[kind], kind).shape[1] for kind in given}


def _unused(data: Any, labelled: str, node_widths: dict[str, int], edge_widths: dict[EdgeType, int]) -> list[str]:
    """But for the labelled type's attributes, which are named as a `Data`'s are."""
    found = []
    for kind, own in (*data.node_items(), *data.edge_items()):
        if kind not in node_widths and kind not in edge_widths:
            found.append(repr(kind))
        elif kind != labelled:
            found += [f"{name} of {kind!r}" for name in sorted(set(own.keys()) - _OF_NODES - _OF_EDGES)]
    return found


def as_one_graph(data: Any, schema: Schema | None, warnings: list[str]) -> tuple[Any, dict[str, Any]]:
    """And what a store must remember: the types, of which the labelled one comes first, and their sizes."""
    trained = schema.origin if schema else {}
    given = sorted(kind for kind in data.edge_types if "edge_index" in data[kind])
    if not given:
        raise InputError("the data has no edge type with an edge_index: give it one")
    labelled = _labelled_type(data, trained.get("node_type"))
    node_widths, edge_widths = _widths(data, labelled, given, trained)
    if unused := _unused(data, labelled, node_widths, edge_widths):
        warnings.append(f"These parts of the data are not used: {', '.join(unused)}.")
    if absent := [repr(kind) for kind in (*node_widths, *edge_widths) if kind not in (*data.node_types, *given)]:
        warnings.append(f"The model was trained with these types, which the data lacks: {', '.join(absent)}.")

    sizes = {name: _size_of(data, name) for name in node_widths}
    count = sum(sizes.values())
    blocks = [
        _with_a_flag(_columns(data[name] if sizes[name] else {}, "x", sizes[name], name), width, name, flag_first=False)
        for name, width in node_widths.items()
    ]
    graph = {name: _of_all_nodes(name, value, count) for name, value in data[labelled].items()}
    graph |= {"num_nodes": count, "x": sp.block_diag(blocks, format="csr")} | _edges(data, given, edge_widths, sizes)
    origin = {"node_type": labelled, "own_rows": sizes[labelled]}
    if schema is None or "node_types" in trained:
        edge_types = [[*kind, width] for kind, width in edge_widths.items()]
        origin |= {"node_types": node_widths, "edge_types": edge_types, "node_counts": list(sizes.values())}
    elif schema.edges and len(schema.edges.names) != graph["edge_attr"].shape[1]:
        raise InputError("this older model knows edge types only by their order, and the data has others: train again")
    return SimpleNamespace(**graph), origin
