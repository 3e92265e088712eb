import json
import shutil

import numpy as np
import pytest

from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.splits import Splits
from inl_scale.graph.store import Store
from inl_scale.utils.compat import FORMAT
from inl_scale.utils.errors import InputError
from tests.graphs import toy_parts, toy_store


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_each_tier_is_a_prefix_that_holds_just_its_edges(tmp_path, monkeypatch, seed, directed):
    monkeypatch.setattr("inl_scale.graph.adjacency.ENTRIES_IN_MEMORY", 300)
    monkeypatch.setattr("inl_scale.graph.adjacency._READ_EDGES", 64)
    random, (nodes, _) = np.random.default_rng(seed), toy_parts(count=30)
    role = random.integers(4, size=30)
    nodes.splits = Splits.of({name: role == index for index, name in enumerate(("train", "valid", "test"))}, 30)
    (source, target), weight = random.integers(30, size=(2, 500)), random.integers(1, 9, 500)
    own_tier = random.integers(3, size=500)
    parts = np.array_split(np.arange(500), 3)
    chunks = [Edges(source[part], target[part], weight[part], own_tier[part]) for part in parts]
    store = write_store(tmp_path / "store", nodes, chunks, directed=directed)

    expected = {}
    for u, v, w, t in zip(source, target, weight, own_tier):
        for pair in [] if u == v else [(u, v)] if directed else [(u, v), (v, u)]:
            expected[pair] = min(expected.get(pair, (9, 0)), (max(t, role[u] % 3, role[v] % 3), -w))
    for tier in range(3):
        rows = [
            (node, entry)
            for node in range(30)
            for entry in store.adjacency.indptr[node] + np.arange(store.adjacency.degree[tier, node])
        ]
        found = {
            (store.table_rows[store.adjacency.indices[entry]], store.table_rows[node]): store.adjacency.weight[entry]
            for node, entry in rows
        }
        assert len(found) == len(rows)
        assert found == {pair: -w for pair, (t, w) in expected.items() if t <= tier}
        assert store.adjacency.weighted_degree[tier].sum() == sum(found.values())
    loops = (source == target).sum()
    assert store.manifest.dropped == {
        "self-loops": loops,
        "repeated edges": 500 - loops - len(expected) // (2 - directed),
    }


def test_the_order_of_edges_in_a_file_does_not_matter(tmp_path, toy):
    nodes, edges = toy_parts()
    assert (
        write_store(tmp_path / "store", nodes, [Edges(edges.target[::-1], edges.source[::-1])]).fingerprint
        == toy.fingerprint
    )
    assert toy.adjacency.weight is None


def test_a_graph_with_no_edges_has_one_environment(tmp_path, cli):
    store = write_store(tmp_path / "store", toy_parts()[0], [])
    for method in ("inl", "gil", "eerm", "inl-plus"):
        cli("train", store.path, "--method", method, "--epochs", 1, "--out", tmp_path / method).ok()
    assert json.loads((tmp_path / "inl" / "metrics.jsonl").read_text())["environment_sizes"] == [54, 0, 0]


def test_damaged_and_newer_stores_are_refused(tmp_path, toy, cli):
    path = shutil.copytree(toy.path, tmp_path / "store")
    manifest = (path / "store.json").read_text()
    (path / "store.json").write_text(manifest.replace(f'"format":{FORMAT}', '"format":99'))
    cli("info", path).refused("format 99", "upgrade")
    (path / "store.json").write_text(manifest[:50])
    cli("info", path).refused("store.json", "damaged")
    (path / "store.json").write_text(manifest)
    (path / "indices.bin").write_bytes(b"1234")
    cli("info", path).refused("indices.bin", "truncated")


def test_a_failed_or_killed_import_leaves_the_earlier_store(tmp_path):
    before = toy_store(tmp_path / "store").fingerprint

    def failing():
        yield toy_parts(seed=1)[1]
        raise InputError("a bad row")

    with pytest.raises(InputError, match="a bad row"):
        write_store(tmp_path / "store", toy_parts(seed=1)[0], failing())
    assert Store(tmp_path / "store").fingerprint == before
    (tmp_path / "store").rename(tmp_path / ".store.earlier")  # as a killed import of format 1 left it
    assert Store(tmp_path / "store").fingerprint == before
    assert toy_store(tmp_path / "store", seed=1).fingerprint != before


def test_a_folder_of_other_files_is_never_replaced(tmp_path, cli):
    (tmp_path / "thesis.txt").write_text("mine")
    cli("generate", "proteins-like", "--scale", 0.002, "--out", tmp_path).refused("not a graph store")
    assert (tmp_path / "thesis.txt").read_text() == "mine"
