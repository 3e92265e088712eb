"""WebKB (CMU; packed by Pei et al.): the kind of a web page, across three universities."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from inl_scale.datasets.catalog import Origin
from inl_scale.datasets.download import Files, reading
from inl_scale.datasets.graphs import Graph, as_domains, checked_edges
from inl_scale.graph.build import write_store
from inl_scale.graph.store import TRAIN, VALID, Store

URL = "https://raw.githubusercontent.com/graphdml-uiuc-jlu/geom-gcn/master/new_data"
CLASSES = 5


def _university(files: Files, name: str) -> Graph:
    def get(file: str) -> Path:
        return files.get(f"{name}/{file}", f"{name}/**/{file}")

    with reading(get("out1_node_feature_label.txt")) as path:
        rows = np.loadtxt(path.read_text("utf-8").replace("\t", ",").splitlines(), np.int64, delimiter=",", skiprows=1)
        rows = rows[rows[:, 0].argsort()]
        y = np.arange(CLASSES)[rows[:, -1]]
    with reading(get("out1_graph_edges.txt")) as path:
        edges = np.loadtxt(path, np.int64, skiprows=1, usecols=(0, 1), ndmin=2).T
    return Graph(rows[:, 1:-1].astype(np.float32), y, checked_edges(edges, len(y), path))


def webkb(options: Origin, out: Path) -> Store:
    files = Files("webkb", URL, options)
    graphs = {name: _university(files, name) for name in ("wisconsin", "cornell", "texas")}
    nodes, edges = as_domains(graphs, {"wisconsin": TRAIN, "cornell": VALID}, [str(each) for each in range(CLASSES)])
    return write_store(out, nodes, edges, metric="accuracy")
