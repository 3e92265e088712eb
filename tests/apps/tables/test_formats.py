"""What we do not read is refused by name, and the manual's line does convert it."""

import gzip
import re
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse as sp

from harness.processes import ROOT
from tests.tables import EDGES, NODES, contents, edges_at, features

PATH = nx.path_graph(8)
nx.set_edge_attributes(PATH, 1.5, "weight")
MATRIX = nx.to_numpy_array(PATH)
WRITERS = {
    "GraphML": ("g.graphml", lambda name: nx.write_graphml(PATH, name)),
    "GEXF": ("g.xml", lambda name: nx.write_gexf(PATH, name)),
    "GML": ("g.gml", lambda name: nx.write_gml(PATH, name)),
    "Pajek": ("g.net", lambda name: nx.write_pajek(PATH, name)),
    "NetworkX": ("g.edgelist", lambda name: nx.write_edgelist(PATH, name)),
    "Matrix Market": (
        "g.mtx",
        lambda name: scipy.io.mmwrite(name, sp.coo_matrix(np.roll(MATRIX, (-1, -1), (0, 1))[:7, :7])),
    ),
    "SciPy": ("g.npz", lambda name: sp.save_npz(name, sp.csr_matrix(MATRIX))),
    "adjacency matrix": ("g.txt", lambda name: np.savetxt(name, MATRIX)),
    "named rows": ("g.csv", lambda name: pd.DataFrame(MATRIX).to_csv(name)),
    "edge_index": ("g.csv", lambda name: np.savetxt(name, np.array(PATH.edges).T, "%d", ",")),
    "JSON Lines": ("g.jsonl", lambda name: nx.to_pandas_edgelist(PATH).to_json(name, orient="records", lines=True)),
    "JSON": ("g.txt", lambda name: nx.to_pandas_edgelist(PATH).to_json(name, orient="records")),
    "pickle": ("g.pkl", lambda name: nx.to_pandas_edgelist(PATH).to_pickle(name)),
}


@pytest.fixture
def convert(tmp_path):
    def convert(name, file):
        code = re.search(rf"(?m)^\| {name}(?! Lines).*? \| `(.*?)`", (ROOT / "docs" / "data.md").read_text())[1]
        table = eval(code, {"nx": nx, "np": np, "pd": pd, "scipy": scipy, "file": str(tmp_path / file)})
        table.to_parquet(tmp_path / "converted.parquet")
        return "converted.parquet"

    return convert


@pytest.mark.parametrize("name", WRITERS)
def test_a_graph_in_another_format(load, convert, tmp_path, name):
    file, write = WRITERS[name]
    write(str(tmp_path / file))
    nodes = "id,label\n" + "".join(f"{node},{node % 2}\n" for node in PATH)
    outcome = load(nodes, None, names=("nodes.csv", file))
    outcome.refused(file, name)
    store = load(nodes, None, names=("nodes.csv", convert(name, file))).ok().store
    assert {(u, v) for u, v in edges_at(store, 2) if 0 < u < v} == {(node, node + 1) for node in range(1, 7)}


@pytest.mark.parametrize(
    "spelling", ["{}, {}", "[{} {}]", "{};{}", "{{{},{}}}", "({}, {})", "{} {}", "array([{}, {}])"]
)
def test_a_vector_spelt_another_way(load, convert, spelling):
    nodes = f'id,label,v\n01,a,"{spelling.format(0.5, -1.5)}"\n02,b,"{spelling.format(2.5, 1e-7)}"\n'
    outcome = load(nodes, "01 02\n")
    outcome.refused("'v'", "vectors")
    store = load(None, "01 02\n", names=(convert("vectors", "nodes.csv"), "edges.csv")).ok().store
    assert features(store) == {"v[0]": [0.5, 2.5], "v[1]": pytest.approx([-1.5, 1e-7])}


def test_archives_and_lakes(load, tmp_path):
    with zipfile.ZipFile(tmp_path / "n.zip", "w") as archive:
        archive.writestr("nodes.csv", NODES)
    outcome = load(None, EDGES, names=("n.zip", "edges.csv"))
    outcome.refused("zip archive")
    (tmp_path / "lake" / "_delta_log").mkdir(parents=True)
    load(NODES, None, names=("nodes.csv", "lake")).refused("Delta Lake", "Other formats")


def test_parquet_and_feather_are_known_by_their_contents(load, tmp_path):
    clean, table = contents(load()), pyarrow.csv.read_csv(tmp_path / "nodes.csv")
    pyarrow.parquet.write_table(table, tmp_path / "000000_0")
    pyarrow.feather.write_feather(table, tmp_path / "nodes.feather")
    for name in ("000000_0", "nodes.feather"):
        assert contents(load(None, EDGES, names=(name, "edges.csv"))) == clean


@pytest.mark.parametrize("rows_before", [0, 500])
def test_an_endless_row_is_refused(load, rows_before):
    nodes = "id,label,x\n" + "".join(f"{row},a,1\n" for row in range(rows_before)) + "z,b," + "9" * (30 << 20) + "\n"
    load(gzip.compress(nodes.encode(), 1), "0 1\n", names=("n.csv.gz", "e.csv")).refused("n.csv.gz", "8 MB")
