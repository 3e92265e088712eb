import json
import re
import sys

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_undirected

import inl_scale
from harness.processes import run
from inl_scale.apps.tables.from_pyg import store_from_pyg
from inl_scale.graph.store import Store
from tests import user_models
from tests.graphs import NETWORK_METHODS, assert_same_run, history, toy_parts

SMALL = {"fanout": (3, 2), "batch_size": 30, "micro_batch": 7, "cluster_steps": 2, "epochs": 2, "quiet": True}
EDGES = "tests.user_models:WithEdges"


def graph(directed=False):
    nodes, edges = toy_parts()
    ends = torch.tensor(np.stack([edges.source, edges.target]))
    ends = ends[:, ends[0] != ends[1]].unique(dim=1)
    ends = ends if directed else to_undirected(ends)
    x, y, part = torch.tensor(nodes.x).float(), torch.tensor(nodes.y), torch.tensor(nodes.splits.member_of)
    x[:, 2] = 1  # a constant column keeps its place
    edge_attr = torch.stack([100.0 + ends.sum(dim=0), (y[ends[0]] == y[ends[1]]).float()], dim=1)
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2}
    return Data(x=x, y=y, edge_index=ends, edge_attr=edge_attr, **masks)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_from_pyg(graph(), tmp_path_factory.mktemp("edges") / "store", None, {}).path


def probabilities(table):
    return torch.tensor(table.select(["p_0", "p_1", "p_2"]).to_pandas().to_numpy())


@pytest.mark.parametrize("method", NETWORK_METHODS)
def test_every_method_trains_it_and_predicts_as_on_the_whole_graph(method, tmp_path):
    data = graph()
    model = inl_scale.train(data, tmp_path, model=user_models.WithEdges, method=method, **SMALL).model
    whole = model(data.x, data.edge_index, edge_attr=data.edge_attr).softmax(dim=1)
    torch.testing.assert_close(probabilities(model.predict(data, split="test")), whole[72:], atol=1e-5, rtol=0)
    assert model.predictor.backbone.module.norm.num_batches_tracked in (2, 4)  # one for each step


@pytest.mark.parametrize("model", [user_models.gcn, GraphSAGE(6, 8, 3, 3)])
def test_prediction_reads_as_far_as_the_model_does_in_any_memory(model, tmp_path, monkeypatch, caplog):
    data = graph(directed=True)
    trained = inl_scale.train(
        data, tmp_path, model=model, method="erm", directed=True, transductive=True, **SMALL
    ).model
    assert "reads 3 hops" in caplog.text
    expected = trained.predictor.backbone.module(data.x, data.edge_index)
    torch.testing.assert_close(trained.predictor(trained._batch(data.x, data.edge_index, None, None)), expected)
    all_at_once = probabilities(trained.predict(data))
    torch.testing.assert_close(all_at_once, trained(data.x, data.edge_index).softmax(dim=1))
    monkeypatch.setattr("inl_scale.models.whole_batches.MOST_CELLS", 4 * 60)
    torch.testing.assert_close(probabilities(trained.predict(data, eval_fanout=-1)), all_at_once)
    sampled = probabilities(trained.predict(data))
    torch.testing.assert_close(sampled, probabilities(trained.predict(data, eval_fanout=3)))
    torch.testing.assert_close(probabilities(trained.predict(data, nodes=["0"])), sampled[:1])
    assert not torch.allclose(sampled, all_at_once)


@pytest.mark.slow
def test_every_verb_takes_it_and_none_imports_it_unasked(cli, store, tmp_path):
    flags = ("--model", EDGES, "--fanout", "3,2", "--batch-size", 30, "--cluster-steps", 1, "--quiet")
    cli("train", store, "--out", tmp_path / "whole", "--method", "inl", "--epochs", 2, *flags).ok()
    cli("train", store, "--out", tmp_path / "run", "--method", "inl", "--epochs", 1, *flags).ok()
    cli("train", store, "--out", tmp_path / "run", "--resume", "--epochs", 2).ok()
    assert_same_run(tmp_path / "run", tmp_path / "whole", 0)
    for verb, *more in (("predict", "--out", tmp_path / "p.csv"), ("evaluate",), ("check", "--out", tmp_path / "c")):
        cli(verb, tmp_path / "run", store, *more).refused("--model")
        cli(verb, tmp_path / "run", store, *more, "--model", EDGES).ok()
    cli("explain", tmp_path / "run", store, "--out", tmp_path / "why", "--nodes", 80, "--model", EDGES).ok()
    cli("evaluate", tmp_path / "run", store, "--model", "tests.user_models:sage").refused("do not fit")
    cli("train", store, "--out", tmp_path / "next", "--start-from", tmp_path / "run", "--epochs", 1, *flags).ok()
    budget = ("--methods", "inl,linear", "--seeds", 1, "--trials", 1, "--epochs", 1)
    cli("compare", store, "--out", tmp_path / "study", *budget, *flags).ok()
    assert json.loads((tmp_path / "study" / "summary.json").read_text())["failures"] == []
    assert "model" in [each["name"] for each in inl_scale.auto(store, tmp_path / "auto", model=EDGES).candidates]


@pytest.mark.slow
def test_two_ray_workers_give_the_same_weights(store, tmp_path):
    lines = []
    for workers in (1, 2):
        settings = SMALL | {"method": "inl", "dtype": "float64", "penalty": 1, "batch_size": 53, "workers": workers}
        inl_scale.train(store, tmp_path / str(workers), model=user_models.WithEdges, on_epoch=lines.append, **settings)
    assert_same_run(tmp_path / "1", tmp_path / "2")
    assert lines == history(tmp_path / "1") + history(tmp_path / "2")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("FalseSecondDerivative", ["'spread' (SparseProduct)", "second derivatives"]),
        ("Reordering", ["'conv' (SAGEConv)", "--no-edge-mask"]),
        ("cached", ["cached=False"]),
        ("SparseProduct", ["(in_channels, out_channels)"]),
        ("absent", ["package.module:function"]),
    ],
)
def test_what_would_be_silently_wrong_is_refused(train, model, words, tmp_path):
    train("--model", f"tests.user_models:{model}").refused(*words)
    assert not (tmp_path / "run").exists()


def test_what_is_only_doubtful_trains_with_a_notice(train):
    train("--model", "tests.user_models:FalseSecondDerivative", "--method", "erm", "--epochs", 1).ok()
    assert "sums over neighbours" in train("--model", "tests.user_models:gin", "--epochs", 1, out="sums").ok().err
    assert "--fanout" not in train("--model", "tests.user_models:sage", "--epochs", 1, out="means").ok().err


@pytest.mark.parametrize(
    "settings",
    [{"backbone": name} for name in ("gcn", "sage", "gat", "residual", "gpr")]
    + [{"model": user_models.sage}, {"model": user_models.WithEdges}],
)
@pytest.mark.parametrize("method", ["erm", "inl"])
def test_export_takes_any_number_of_nodes_and_edges(settings, method, tmp_path):
    data = graph()
    model = inl_scale.train(data, tmp_path, method=method, **SMALL | settings | {"epochs": 1}).model
    any_size = torch.export.Dim.AUTO
    sizes = ({0: any_size}, {1: any_size}, None, {0: any_size})
    program = torch.export.export(model, (data.x, data.edge_index, None, data.edge_attr), dynamic_shapes=sizes).module()
    other = (torch.randn(200, 6), torch.randint(200, (2, 900)), None, torch.randn(900, 2))
    torch.testing.assert_close(program(*other), model(*other))


def test_export_with_an_edge_mask_on_layers_that_add_self_loops(tmp_path):
    data = graph()
    model = inl_scale.train(data, tmp_path, method="inl", model=user_models.gcn, **SMALL | {"epochs": 1}).model
    any_size = torch.export.Dim.AUTO
    sizes = ({0: any_size}, {1: any_size})
    program = torch.export.export(model, (data.x, data.edge_index), dynamic_shapes=sizes).module()
    other = (torch.randn(200, 6), torch.randint(200, (2, 900)))
    torch.testing.assert_close(program(*other), model(*other))


def test_the_module_derives_the_edge_summaries_as_the_import_does(tmp_path):
    for directed in (False, True):
        data = graph(directed)
        data.edge_attr[::7, 0] = torch.nan
        settings = SMALL | {"method": "erm", "directed": directed, "neighbour_labels": False}
        model = inl_scale.train(data, tmp_path / str(directed), **settings).model
        whole = model(data.x, data.edge_index, edge_attr=data.edge_attr)
        saved = whole.softmax(dim=1)[72:]
        torch.testing.assert_close(probabilities(model.predict(data, split="test")), saved, atol=1e-5, rtol=0)


def test_edge_features_follow_their_edges_whatever_the_order(tmp_path):
    data = graph()
    data.edge_index = data.edge_index.repeat(1, 2)
    data.edge_attr = torch.cat([data.edge_attr, data.edge_attr - 1])
    stores = []
    for name in "ab":
        order = torch.randperm(data.num_edges)
        data.edge_index, data.edge_attr = data.edge_index[:, order], data.edge_attr[order]
        stores.append(Store(store_from_pyg(data, tmp_path / name, None, {}).path))
    adjacency, rows = stores[0].adjacency, stores[0].table_rows
    ends = rows[np.repeat(np.arange(90), np.diff(adjacency.indptr))] + rows[adjacency.indices]
    assert (adjacency.edge_attr[:, 0] == 100 + ends).all() and stores[0].fingerprint == stores[1].fingerprint


def test_test_edges_change_no_weight(tmp_path):
    for name, shift in (("a", 0), ("b", 1000)):
        data = graph()
        data.edge_attr[data.test_mask[data.edge_index].any(dim=0)] += shift
        inl_scale.train(data, tmp_path / name, model=user_models.WithEdges, method="inl", **SMALL)
    assert_same_run(tmp_path / "a", tmp_path / "b", 0)


def test_the_example_learns_on_real_proteins(shared, tmp_path):
    output = run(sys.executable, "examples/own_model.py", shared / "real_shifts" / "proteins", tmp_path, 8)
    scores = re.findall(r"'valid': ([\d.]+)", output)
    assert len(scores) == 2 and min(map(float, scores)) > 0.55


@pytest.mark.slow
def test_the_example_of_a_users_own_ray_trainer(toy, tmp_path):
    private = {"HOME": tmp_path, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0}
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud's metadata addresses
    output = run(sys.executable, "examples/own_ray_trainer.py", toy.path, tmp_path / "results", **private)
    before, after = re.search(r"went from (\S+) to (\S+),", output).groups()
    assert float(after) < float(before)
