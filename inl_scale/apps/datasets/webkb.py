"""WebKB (CMU; packed by Pei et al.): the kind of a web page, across three universities."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from inl_scale.apps.datasets.catalog import Origin
from inl_scale.apps.datasets.download import Files, reading
from inl_scale.apps.datasets.graphs import Graph, as_domains, checked_edges
from inl_scale.graph.build import write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.store import Store
from inl_scale.utils.errors import InputError

# The usual copy of this repository has Texas's pages under Cornell's name.
URL = "https://raw.githubusercontent.com/bingzhewei/geom-gcn/1124af1/new_data"
CLASSES = ["course", "faculty", "project", "staff", "student"]
# Each university's file numbers the classes in its own way.
NUMBERING = {
    "wisconsin": ("staff", "course", "student", "faculty", "project"),
    "cornell": ("course", "staff", "faculty", "student", "project"),
    "texas": ("course", "staff", "project", "student", "faculty"),
}


def _university(files: Files, name: str) -> Graph:
    def get(file: str) -> Path:
        return files.get(f"{name}/{file}", f"{name}/**/{file}")

    with reading(get("out1_node_feature_label.txt")) as path:
        rows = np.loadtxt(path.read_text("utf-8").replace("\t", ",").splitlines(), np.int64, delimiter=",", skiprows=1)
        rows = rows[rows[:, 0].argsort()]
        y = np.array([CLASSES.index(each) for each in NUMBERING[name]])[rows[:, -1]]
    with reading(get("out1_graph_edges.txt")) as path:
        edges = np.loadtxt(path, np.int64, skiprows=1, usecols=(0, 1), ndmin=2).T
    return Graph(rows[:, 1:-1].astype(np.float32), y, checked_edges(edges, len(y), path))


def webkb(options: Origin, out: Path) -> Store:
    files = Files("webkb-2022", URL, options)
    graphs = {name: _university(files, name) for name in NUMBERING}
    if np.array_equal(graphs["cornell"].x, graphs["texas"].x):
        raise InputError(
            f"the Cornell pages in {files.folder or files.cache} are a copy of Texas's: "
            "replace them with those of github.com/bingzhewei/geom-gcn"
        )
    nodes, edges = as_domains(graphs, {"wisconsin": TRAIN, "cornell": VALID}, CLASSES)
    return write_store(out, nodes, edges, metric="accuracy")
