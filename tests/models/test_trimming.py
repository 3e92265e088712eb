"""Users' own networks, trimmed and layer by layer, against a plain call on the whole graph."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GAT, GCN, GIN, GCNConv, GraphConv, GraphSAGE, SAGEConv

import inl_scale
from harness.trainers import trainer_for
from inl_scale.invariance.messages import masked_messages
from inl_scale.utils.registry import MODULE, using_model
from tests import oracle
from tests.graphs import toy_parts, toy_store

NETWORKS = {
    "sage": lambda inputs, outputs: GraphSAGE(inputs, 8, 3, outputs),
    "projected sage": lambda inputs, outputs: GraphSAGE(inputs, 8, 2, outputs, project=True),
    "gin": lambda inputs, outputs: GIN(inputs, 8, 2, outputs),
    "gat": lambda inputs, outputs: GAT(inputs, 8, 3, outputs, heads=2),
    "gat with edge features": lambda inputs, outputs: GAT(inputs, 8, 2, outputs, edge_dim=2),
    "batch norm": lambda inputs, outputs: GraphSAGE(inputs, 8, 2, outputs, norm="batch_norm"),
    "gcn": lambda inputs, outputs: GCN(inputs, 8, 2, outputs),
    "jumping knowledge": lambda inputs, outputs: GraphSAGE(inputs, 8, 2, outputs, jk="cat"),
}
FALL_BACK = ("gcn", "jumping knowledge")


def graph(count=200):
    """It has self-loops, repeated edges and nodes with none."""
    torch.manual_seed(0)
    return Data(
        torch.randn(count, 5).double(), torch.randint(count - 5, (2, 3 * count)), torch.randn(3 * count, 2).double()
    )


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_infer_gives_the_whole_graphs_outputs(name, is_masked, monkeypatch, caplog):
    monkeypatch.setattr("inl_scale.inference.layer_by_layer.CHUNK_EDGES", 300)
    data = graph()
    data.edge_attr = data.edge_attr if "edge features" in name else None
    model = NETWORKS[name](5, 3)
    model = (inl_scale.Masked(model, 5) if is_masked else model).double()
    expected = model.eval()(data.x, data.edge_index, edge_attr=data.edge_attr).detach()
    model.train()
    torch.testing.assert_close(inl_scale.infer(model, data), expected)
    for nodes in (torch.tensor([199, 3, 50, 3]), torch.arange(200) % 9 == 0):
        torch.testing.assert_close(inl_scale.infer(model, data, nodes), expected[nodes])
    assert ("whole graph" in caplog.text) == (name in FALL_BACK) and model.training


def test_infer_reads_a_split_of_a_store(toy):
    model = GraphSAGE(6, 8, 2, 3)
    batch = next(iter(inl_scale.NeighborLoader(toy.path, [-1, -1], "valid", batch_size=18)))
    torch.testing.assert_close(inl_scale.infer(model, toy.path, "valid"), model(batch.x, batch.edge_index)[:18])


@pytest.mark.parametrize("layer", [SAGEConv(5, 3), GCNConv(5, 3), GraphConv(5, 3, "mean"), GraphConv(5, 3)], ids=str)
def test_a_fused_layer_has_pygs_values_and_second_derivatives(layer):
    data = graph(30)
    weight = torch.rand(90).double().requires_grad_()
    arguments = () if isinstance(layer, SAGEConv) else (weight,)
    inputs = [data.x.requires_grad_(), *arguments, *layer.double().parameters()]
    found = []
    for fuses in (False, True):
        with masked_messages(layer, None, fuses=fuses):
            output = layer(data.x, data.edge_index, *arguments)
        gradient = oracle.flat_gradient(output.sin().sum(), inputs, create_graph=True)
        found.append((output, oracle.flat_gradient(gradient.square().sum(), inputs)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["sage", "gin", "gat"])
def test_a_trimmed_step_has_the_gradient_of_a_whole_one(toy, name):
    gradients = []
    with using_model(NETWORKS[name]):
        for is_trimmed in (True, False):
            trainer = trainer_for(toy, backbone=MODULE, fanout=(3, 2, 2), dtype="float64", environment_source="known")
            module = trainer.model.user_module
            assert module.is_trimmed
            module._found = (module._found[0], is_trimmed)
            trainer.backward(next(trainer.loader.by_environment(trainer.plan(1))))
            gradients.append(torch.cat([each.grad.flatten() for each in trainer.parameters]))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", ["gat", "batch norm", "gcn"])
def test_a_run_predicts_as_its_module_does_and_says_if_it_cannot_trim(tmp_path, name, monkeypatch, caplog):
    monkeypatch.setattr("inl_scale.models.whole_batches.CHUNK_EDGES", 200)
    store = toy_store(tmp_path / "store")
    run = inl_scale.train(store, tmp_path / "run", model=NETWORKS[name], fanout=(3, 2, 2), epochs=2, quiet=True)
    assert ("runs on the whole batch" in caplog.text) == (name != "gat")
    nodes, edges = toy_parts()
    logits = run.model(torch.tensor(nodes.x), torch.tensor(np.stack([edges.source, edges.target])))
    np.testing.assert_allclose(run.model.predict(store)["p_c0"], logits.softmax(1)[:, 0].detach(), atol=1e-5)
