"""Cora, CiteSeer (Yang et al.'s packing) and Amazon-Photo (Shchur et al.): no shift, and bases for generators."""

from __future__ import annotations

import pickle
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from inl_scale.apps.datasets.catalog import CitationOptions, Origin
from inl_scale.apps.datasets.download import Files, reading
from inl_scale.apps.datasets.graphs import Graph, checked_edges
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store

PLANETOID_URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
PHOTO_URL = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"


class _ArraysOnly(pickle.Unpickler):
    """Planetoid is published as pickles, which could otherwise run any code."""

    ALLOWED = {
        ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
        ("numpy", "ndarray"): np.ndarray,
        ("numpy", "dtype"): np.dtype,
        ("scipy.sparse.csr", "csr_matrix"): sp.csr_matrix,
        ("collections", "defaultdict"): defaultdict,
        ("__builtin__", "list"): list,
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return self.ALLOWED[module, name]


def _planetoid(name: str, origin: Origin) -> Graph:
    files = Files(name, PLANETOID_URL, origin)

    def load(part: str) -> Any:
        with reading(files.get(f"ind.{name}.{part}")) as path, path.open("rb") as file:
            return _ArraysOnly(file, encoding="latin1").load()

    features = sp.vstack([load("allx"), load("tx")], format="csr")
    labels = np.vstack([load("ally"), load("ty")])
    with reading(files.get(f"ind.{name}.test.index")) as path:
        listed = np.loadtxt(path, np.int64)
        rows = np.concatenate([np.arange(len(labels) - len(listed)), listed])
    # CiteSeer has nodes with no row in the files. They get no features and no label.
    y = np.full(rows.max() + 1, -1)
    y[rows] = labels.argmax(axis=1)
    place = sp.csr_matrix((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (len(y), len(rows)))
    edges = np.array([(node, other) for node, others in load("graph").items() for other in others]).T
    return Graph(place @ features, y, checked_edges(edges, len(y), files.get(f"ind.{name}.graph")))


def _photo(origin: Origin) -> Graph:
    with (
        reading(Files("photo", PHOTO_URL, origin).get("amazon_electronics_photo.npz")) as path,
        np.load(path) as arrays,
    ):
        x, adjacency = (
            sp.csr_matrix(
                tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")), arrays[f"{name}_shape"]
            )
            for name in ("attr", "adj")
        )
        return Graph((x > 0).astype(np.float32), arrays["labels"].astype(np.int64), np.stack(adjacency.nonzero()))


NAMES = ("cora", "citeseer", "photo")


def read_unshifted(name: str, origin: Origin) -> Graph:
    return _photo(origin) if name == "photo" else _planetoid(name, origin)


def _write(name: str, options: CitationOptions, out: Path) -> Store:
    graph = read_unshifted(name, options)
    nodes = Nodes(
        ids=np.arange(len(graph)),
        splits=Splits.random(graph.y >= 0, options.seed).transductive(),
        x=graph.x,
        y=graph.y,
        classes=[str(each) for each in range(graph.y.max() + 1)],
    )
    return write_store(out, nodes, [Edges(*graph.edges)], metric="accuracy")


cora, citeseer, photo = (partial(_write, name) for name in NAMES)
