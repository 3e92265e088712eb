"""A PyG `Data` object as a store. Nodes keep their indices as ids."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from inl_scale.console import notice
from inl_scale.errors import InputError
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Matrix, Nodes, write_store
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import TRAIN, VALID, Store, has_label
from inl_scale.graph.tables.columns import checked_matrix

_MASKS = {TRAIN: ("train_mask",), VALID: ("val_mask", "valid_mask"), "test": ("test_mask",)}


def _array(data: Any, name: str, rows: int | None = None) -> np.ndarray | None:
    value = getattr(data, name, None)
    if value is None:
        return None
    array = torch.as_tensor(value).detach().cpu().numpy()
    if rows is not None and len(array) != rows:
        raise InputError(f"data.{name} has {len(array)} rows where {rows} are needed")
    return array


def _features(x: torch.Tensor) -> Matrix:
    x = x.detach().cpu().float()
    if x.ndim != 2:
        raise InputError(f"data.x has shape {tuple(x.shape)}: give a row of features for each node")
    if x.layout == torch.strided:
        return x.numpy()
    entries = x.to_sparse_coo().coalesce()
    return sp.csr_matrix((entries.values().numpy(), tuple(entries.indices().numpy())), x.shape)


def _labels(y: np.ndarray | None, count: int) -> tuple[np.ndarray, list[str]]:
    if y is None:
        return np.full(count, -1), []
    y = np.nan_to_num(y.reshape(count, -1).astype(np.float64), nan=-1).clip(min=-1)
    if (y != y.round()).any():
        raise InputError("data.y is continuous: inl-scale does classification, so cut it into classes")
    if y.shape[1] > 1:
        if y.max() > 1:
            raise InputError("data.y has several columns, so each must hold 0 or 1")
        return y.astype(np.int8), [str(index) for index in range(y.shape[1])]
    classes = np.unique(y[y >= 0])
    return np.where(y[:, 0] < 0, -1, np.searchsorted(classes, y[:, 0])), [str(int(each)) for each in classes]


def _splits(data: Any, labelled: np.ndarray) -> Splits:
    members = {}
    for split, names in _MASKS.items():
        for name in names:
            if (mask := _array(data, name, len(labelled))) is not None:
                if mask.ndim != 1:
                    raise InputError(f"data.{name} holds several splits: choose one column, such as [:, 0]")
                members[split] = mask.astype(bool)
    if members:
        return Splits.of(members, len(labelled))
    if labelled.any():
        notice("The data has no train_mask, so a random split is used. It measures no shift.")
    return Splits.random(labelled, 0)


def store_from_pyg(data: Any, out: Path) -> Store:
    if getattr(data, "edge_index", None) is None:
        raise InputError("the data must be a path, or a PyG Data with one node type and an edge_index")
    count, ends = int(data.num_nodes), _array(data, "edge_index", 2)
    assert ends is not None
    if ends.size and not 0 <= ends.min() <= ends.max() < count:
        raise InputError(f"data.edge_index names nodes outside 0 to {count - 1}")
    y, classes = _labels(_array(data, "y", count), count)
    nodes = Nodes(ids=np.arange(count), splits=_splits(data, has_label(y)), y=y, classes=classes)
    if data.x is not None:
        nodes.x, nodes.features = checked_matrix(_features(data.x), "data.x", standardise=False)
    if (env := _array(data, "env", count)) is not None:
        domains, nodes.domain = np.unique(env.reshape(count), return_inverse=True)
        nodes.domains = [str(name) for name in domains]
    edges = Edges(ends[0], ends[1], _array(data, "edge_weight", ends.shape[1]))
    if edges.weight is not None and not (np.isfinite(edges.weight) & (edges.weight >= 0)).all():
        raise InputError("data.edge_weight must be finite and not negative")
    if data.x is None and (attributes := _array(data, "edge_attr", ends.shape[1])) is not None:
        edges.features = attributes.reshape(len(attributes), -1)
    names = [] if edges.features is None else [f"edge_attr[{index}]" for index in range(edges.features.shape[1])]
    return write_store(out, nodes, [edges], edge_features=names)
