"""Predicting some nodes touches only their surroundings, and gives what the whole graph would."""

import numpy as np
import pyarrow.parquet
import pytest
import torch

import inl_scale
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.features import FeatureReader
from inl_scale.graph.store import Store
from tests.graphs import toy_parts

MODELS = {
    "gcn with a mask": {"method": "inl", "cluster_steps": 1},
    "gat": {"method": "inl", "backbone": "gat", "mask_network": "ego", "cluster_steps": 1},
    "labels": {"method": "erm", "backbone": "residual", "neighbour_labels": True},
    "trees": {"method": "trees"},
}


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """Long and thin, so that a node's surroundings are a small part of it."""
    nodes, _ = toy_parts(900)
    order = np.random.default_rng(0).permutation(900)
    edges = [Edges(order, np.roll(order, gap), weight=np.linspace(1, 2, 900)) for gap in (1, 2, 3)]
    return write_store(tmp_path_factory.mktemp("ring") / "store", nodes, edges)


@pytest.mark.parametrize("fanout", [(), (3, 2)])
@pytest.mark.parametrize("name", MODELS)
def test_some_nodes_get_what_they_get_among_all(ring, tmp_path, monkeypatch, name, fanout):
    run = inl_scale.train(ring, tmp_path, epochs=1, quiet=True, eval_fanout=fanout, **MODELS[name]).path
    whole = inl_scale.predict(run, ring).to_pandas().set_index("id").p_c0
    few = inl_scale.predict(run, ring, nodes="n800,n3,n650").to_pandas()
    assert few.id.tolist() == ["n800", "n3", "n650"]
    np.testing.assert_allclose(few.p_c0, whole[few.id], atol=1e-5)
    monkeypatch.setattr("inl_scale.inference.subgraph.NODES_IN_A_PIECE", 200)
    test = inl_scale.predict(run, ring, split="test").to_pandas()
    np.testing.assert_allclose(test.p_c0, whole[720:], atol=1e-5)
    exact = inl_scale.predict(run, ring, eval_fanout=-1)["p_c0"]
    assert np.allclose(exact, whole, atol=1e-5) == (not fanout)
    np.testing.assert_allclose(inl_scale.predict(run, ring, eval_fanout="6,6")["p_c0"], exact, atol=1e-5)


def test_on_a_large_graph_nothing_has_a_row_for_every_node(tmp_path, monkeypatch):
    store = Store(inl_scale.generate("papers-like", tmp_path / "store", nodes=100_000))
    assert store.features.dense.dtype == np.float16 and store.features.dense.shape == (100_000, 128)
    assert len(store.adjacency.indices) / 2 == pytest.approx(1_500_000, rel=0.01) and (store.labels >= 0).sum() == 1000

    def small_only(shape, dtype, device):
        assert shape[0] < 70_000 or len(shape) == 1
        return torch.empty(shape, dtype=dtype)

    for module in ("graph.node_tables", "graph.aggregates", "inference.evaluation"):
        monkeypatch.setattr(f"inl_scale.{module}.scratch", small_only)
    monkeypatch.setattr("inl_scale.training.sizes.MOST_AGGREGATE_BYTES", 1 << 20)
    settings = {"backbone": "gcn", "epochs": 3, "batch_size": 64, "fanout": "5,5", "cluster_steps": 1, "quiet": True}
    run = inl_scale.train(store, tmp_path / "run", eval_fanout="5,5", **settings)
    assert run.scores["valid"] > 0.2

    read = []
    original = FeatureReader.__call__
    monkeypatch.setattr(FeatureReader, "__call__", lambda self, nodes: read.append(nodes) or original(self, nodes))
    inl_scale.predict(run.path, store, nodes="99990,5")
    assert 12 < len(torch.cat(read).unique()) <= 2 * (1 + 5 + 25)


def test_unknown_ids_and_splits_are_named(cli, toy, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--method", "linear").ok()
    predict = ("predict", tmp_path / "run", toy.path, "--out", tmp_path / "p.csv")
    cli(*predict, "--nodes", "n1,n900").refused("'n900'")
    cli(*predict, "--split", "later").refused("--split later", "'test'")
    cli(*predict, "--eval-fanout", "0,3").refused("--eval-fanout", "positive")


def test_a_folder_of_parts_replaces_only_earlier_parts(cli, toy, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--method", "linear").ok()
    predict = ("predict", tmp_path / "run", toy.path, "--out", f"{tmp_path / 'parts'}/")
    cli(*predict).ok()
    cli(*predict, "--split", "test").ok()
    assert pyarrow.parquet.read_table(tmp_path / "parts") == inl_scale.predict(tmp_path / "run", toy, split="test")
    pyarrow.parquet.write_table(pyarrow.table({"mine": [1]}), tmp_path / "parts" / "part-00001.parquet")
    cli(*predict).refused("part-00001.parquet", "no earlier prediction")
