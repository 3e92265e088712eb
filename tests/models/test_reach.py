"""A node's prediction depends on its own surroundings, and on nothing else that is asked for."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import GAT, GCN, GIN, DirGNNConv, GraphSAGE, SAGEConv, SGConv, to_hetero
from torch_geometric.utils import k_hop_subgraph, to_dense_adj, to_undirected

import inl_scale
from inl_scale.models.backbone import Shape
from inl_scale.models.module_probe import probe
from tests import user_models
from tests.streams import QUICK, described, stream


class Asleep(nn.Module):
    """Its far hops begin behind a ReLU that no input opens."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.far = GCN(inputs, 4, 2, inputs)
        self.near = SAGEConv(inputs, outputs)

    def forward(self, x, edge_index):
        return self.near(x + (self.far(x, edge_index) - 1000).relu(), edge_index)


class Dense(nn.Linear):
    def forward(self, x, edge_index):
        adjacency = to_dense_adj(edge_index, max_num_nodes=len(x))[0].T.to(x)
        return adjacency @ adjacency @ super().forward(x)


def both_ways(inputs, outputs):
    return DirGNNConv(SAGEConv(inputs, outputs))


def stock(kind, layers, **options):
    return lambda inputs, outputs: kind(inputs, 4, layers, outputs, **options)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (stock(GraphSAGE, 2), (2, False)),
        (stock(GraphSAGE, 3, aggr="max"), (3, False)),
        (stock(GIN, 2), (2, False)),
        (stock(GIN, 5), (5, False)),
        (stock(GAT, 2), (2, False)),
        (stock(GCN, 2), (3, False)),
        (lambda inputs, outputs: SGConv(inputs, outputs, K=4), (5, False)),
        (Asleep, (4, False)),
        (lambda inputs, outputs: Dense(inputs, outputs), (2, False)),
        (both_ways, (2, True)),
        (stock(GraphSAGE, 2, norm="graph_norm"), (None, False)),
    ],
)
def test_how_far_and_which_way_a_network_reads(model, expected):
    assert probe(model, Shape(features=2, hidden=4, layers=2, outputs=2)).reach == expected


def long_graph(count=240):
    """Only near numbers are joined, so that a few hops reach a small part."""
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": np.arange(count), "label": random.integers(2, size=count)})
    nodes["a"] = nodes.label + random.normal(size=count)
    nodes["split"] = np.resize(["train", "train", "valid", "test"], count)
    source = random.integers(count - 3, size=2 * count)
    return nodes, pd.DataFrame({"source": source, "target": source + random.integers(1, 4, len(source))})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "erm", "backbone": "gcn"},
        {"method": "inl", "backbone": "sage", "cluster_steps": 1},
        {"method": "erm", "backbone": "residual", "degree_features": "relative", "neighbour_labels": True},
        {"method": "linear"},
        {"method": "inl", "model": user_models.gcn, "cluster_steps": 1},
        {"method": "erm", "model": stock(GIN, 2)},
        {"method": "erm", "model": both_ways},
    ],
)
def test_the_surroundings_within_its_hops_give_the_whole_graphs_answer(settings, tmp_path):
    nodes, edges = long_graph()
    model = inl_scale.train((nodes, edges), tmp_path, **QUICK | {"epochs": 4} | settings).model
    assert settings.get("backbone") != "gcn" or model.hops == 3
    whole = model.predict((nodes, edges)).p_1
    for node in (43, 119, 203):
        near = k_hop_subgraph(node, model.hops, to_undirected(torch.tensor(edges.to_numpy().T)))[0].numpy()
        part = nodes.iloc[near], edges[edges.source.isin(near) & edges.target.isin(near)]
        assert len(near) < 60 and model.predict(part, nodes=[str(node)]).p_1[0] == pytest.approx(whole[node], abs=1e-5)


def test_a_network_that_reads_its_whole_batch_gets_the_whole_graph(tmp_path):
    tables = long_graph()
    model = inl_scale.train(
        tables, tmp_path / "run", model=stock(GraphSAGE, 2, norm="graph_norm"), method="erm", **QUICK
    ).model
    assert model.hops is None and model.predict(tables, nodes=["43"]).p_1[0] == model.predict(tables).p_1[43]
    with pytest.raises(inl_scale.InputError, match="edges that leave a node"):
        inl_scale.train(tables, tmp_path / "directed", model=both_ways, directed=True, method="erm", **QUICK)


def test_embeddings_are_the_last_layers_input_and_another_network_is_refused(tmp_path):
    nodes, edges = tables = long_graph()
    sage = stock(GraphSAGE, 2)
    run = inl_scale.train(tables, tmp_path / "run", model=sage, method="erm", **QUICK)
    inl_scale.predict(run.path, tables, tmp_path / "p.csv", embeddings=tmp_path / "e.parquet", model=sage)
    found = torch.tensor(pd.read_parquet(tmp_path / "e.parquet").drop(columns="id").to_numpy())
    edge_index = to_undirected(torch.tensor(edges.to_numpy().T))
    x = torch.tensor(nodes[["a"]].to_numpy())
    torch.testing.assert_close(found, run.model.embed(x, edge_index))
    last = run.model.predictor.backbone.module.convs[-1]
    torch.testing.assert_close(
        last(found, edge_index), run.model.predictor(run.model._batch(x, edge_index, None, None))
    )
    other = stock(GraphSAGE, 2, aggr="sum")
    for verb in (partial(inl_scale.predict, run.path, tables), partial(inl_scale.train, tables, run.path, resume=True)):
        with pytest.raises(inl_scale.InputError, match="computes something else"):
            verb(model=other)


def test_to_hetero_takes_any_names_and_is_known_again(tmp_path):
    def network(aggr):
        return lambda inputs, outputs, metadata: to_hetero(GraphSAGE(inputs, 8, 2, outputs, aggr=aggr), metadata)

    events = stream(300).rename(columns={"source": "customer.id", "target": "Customer #"})
    data = described(events, label="label", table=["items", "items"], id=["customer.id", "Customer #"])
    data["tables"] = {"items": {"id": "id"}, "class": data["tables"]["events"]}
    data["tables"]["class"]["links"] = {"customer.id": "items", "Customer #": "items"}
    run = inl_scale.train(data, tmp_path, model=network("mean"), **QUICK)
    assert run.model.predict(data).p_1.nunique() > 100
    with pytest.raises(inl_scale.InputError, match="computes something else"):
        inl_scale.load_model(tmp_path, model=network("max"))


@pytest.mark.parametrize("model", [None, stock(GraphSAGE, 2), stock(GAT, 2, heads=2)])
def test_start_from_matches_classes_by_name_and_names_a_new_column(model, tmp_path, caplog):
    nodes, edges = long_graph()
    nodes["label"] = np.array(["cat", "dog"])[nodes.label]
    network = {} if model else {"members": "deep"}  # validation would weigh several members afresh
    before = inl_scale.train(
        (nodes, edges), tmp_path / "earlier", model=model, method="erm", **network, **QUICK | {"epochs": 20}
    ).model
    later = nodes.assign(label=nodes.label.mask(nodes.id < 9, "bird"), chargebacks=nodes.a**2), edges
    again = {"start_from": tmp_path / "earlier", "model": model, "lr": 1e-9, "epochs": 1, "quiet": True}
    after = inl_scale.train(later, tmp_path / "run", **again).model.predict(later)
    odds = [np.log(each.p_dog / each.p_cat) for each in (before.predict((nodes, edges)), after)]
    np.testing.assert_allclose(*(each / each.std() for each in odds), atol=1e-2)
    assert "does not read chargebacks" in caplog.text.replace("'", "")
