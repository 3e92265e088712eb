"""Facebook-100 (Traud, Mucha and Porter): self-declared gender, tested on unseen schools."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from inl_scale.apps.datasets.catalog import FacebookOptions
from inl_scale.apps.datasets.download import Absent, Files, reading
from inl_scale.apps.datasets.graphs import Graph, as_domains, checked_edges
from inl_scale.apps.tables import columns
from inl_scale.graph.build import write_store
from inl_scale.graph.manifest import TRAIN, VALID
from inl_scale.graph.store import Store
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError

URL = "https://github.com/sisaman/pyg-datasets/raw/main/datasets/facebook100"
TRAINING_SETS = (
    ("JohnsHopkins55", "Caltech36", "Amherst41"),
    ("Bingham82", "Duke14", "Princeton12"),
    ("WashU32", "Brandeis99", "Carnegie49"),
)
VALIDATION = ("Cornell5", "Yale4")
TESTS = ("Penn94", "Brown11", "Texas80")
COLUMNS = {"status": 0, "major": 2, "second major": 3, "dorm": 4, "year": 5, "high school": 6}
_GENDER = 1


def _school(files: Files, school: str) -> Graph:
    """With the raw codes as `x`. A code of 0 means missing, for gender too."""
    with reading(files.get(f"{school}.mat", school.replace("sH", "s H") + ".mat")) as path:
        content = scipy.io.loadmat(path)
        codes = content["local_info"].astype(np.int64)
        edges = np.stack(scipy.sparse.triu(content["A"]).nonzero())
        return Graph(codes, np.array([-1, 0, 1])[codes[:, _GENDER]], checked_edges(edges, len(codes), path))


def facebook100(options: FacebookOptions, out: Path) -> Store:
    files = Files("facebook100", URL, options)
    roles = dict.fromkeys(TRAINING_SETS[options.training_set - 1], TRAIN) | dict.fromkeys(VALIDATION, VALID)
    graphs = {school: _school(files, school) for school in roles}
    for school in TESTS:
        try:
            graphs[school] = _school(files, school)
        except Absent:
            notice(f"The test school {school} is absent, and is skipped.")
    if len(graphs) == len(roles):
        raise InputError(f"none of the test schools {', '.join(TESTS)} was found: add one to the folder")
    nodes, edges = as_domains(graphs, roles, ["1", "2"])
    codes = np.asarray(nodes.x)
    cells = {
        name: pa.array(codes[:, index], mask=codes[:, index] == 0).cast(pa.string()) for name, index in COLUMNS.items()
    }
    nodes.x, nodes.features = columns.side_by_side(
        [columns.one_hot(np.arange(len(codes)), column, len(codes), name) for name, column in cells.items()]
    )
    return write_store(out, nodes, edges, metric="accuracy", origin={"kinds": dict.fromkeys(COLUMNS, "category")})
