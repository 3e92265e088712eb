"""What the generators start from: a base graph, and randomly initialised networks."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.datasets.catalog import BaseOptions
from inl_scale.apps.datasets.graphs import Graph
from inl_scale.apps.datasets.unshifted import NAMES, read_unshifted
from inl_scale.graph.store import Store
from inl_scale.ops.sparse import Matrix
from inl_scale.utils.errors import InputError
from inl_scale.utils.outputs import check_not_an_input

_NODES = 3000
_CLASSES = 6
_FEATURES = 64
_DEGREE = 4
_HOMOPHILY = 0.7
_SIGNAL = 0.2
_HIDDEN = 32


def _block_model(random: np.random.Generator) -> Graph:
    """Classes that link mostly among themselves, and whose features tell them apart only weakly."""
    y = np.arange(_NODES) % _CLASSES
    source = random.integers(_NODES, size=_NODES * _DEGREE // 2)
    classmate = random.integers(_NODES // _CLASSES, size=len(source)) * _CLASSES + y[source]
    target = np.where(random.random(len(source)) < _HOMOPHILY, classmate, random.integers(_NODES, size=len(source)))
    x = _SIGNAL * random.normal(size=(_CLASSES, _FEATURES))[y] + random.normal(size=(_NODES, _FEATURES))
    return Graph(x.astype(np.float32), y, np.stack([source, target]))


def base_graph(options: BaseOptions, random: np.random.Generator, out: Path) -> Graph:
    if options.base == "generated":
        if options.from_dir:
            raise InputError(f"--from needs --base, to say which data set it holds: {', '.join(NAMES)}")
        return _block_model(random)
    if options.base in NAMES:
        return read_unshifted(options.base, options)
    check_not_an_input(out, [Path(options.base)])
    store = Store(options.base)
    if store.manifest.multilabel or not store.manifest.classes:
        raise InputError(f"--base {options.base} must have one label column: choose another")
    target = np.repeat(np.arange(store.num_nodes), store.adjacency.degree[-1])
    x = store.features.rows(np.arange(store.num_nodes), store.last_tier)
    np.nan_to_num(x if isinstance(x, np.ndarray) else x.data, copy=False)
    return Graph(x, store.labels.astype(np.int64), np.stack([store.adjacency.indices, target]))


def standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-12)


def random_gnn(kind: str, graph: Graph, x: Matrix, outputs: int, random: np.random.Generator) -> np.ndarray:
    """Two untrained layers. Each output is standardised, or one class would take nearly every node."""
    looped = (graph.adjacency() + sp.identity(len(graph))).tocoo()
    degree = np.bincount(looped.row)
    for width in (_HIDDEN, outputs):
        h = x @ random.normal(size=(x.shape[1], width)) * x.shape[1] ** -0.5
        weight = (degree[looped.row] * degree[looped.col]) ** -0.5
        if kind == "gat":
            as_target, as_source = standardised(h @ random.normal(size=(width, 2))).T
            logits = as_target[looped.row] + as_source[looped.col]
            weight = np.exp(np.maximum(logits, 0.2 * logits).clip(max=50))
            weight /= np.bincount(looped.row, weight)[looped.row]
        h = sp.csr_matrix((weight, (looped.row, looped.col))) @ h
        x = h if kind == "sgc" else np.maximum(h, 0)
    return standardised(h)
