import numpy as np
import torch
from torch_geometric.data import Data

import inl_scale
from harness.trainers import trainer_for
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from tests import oracle
from tests.graphs import toy_store
from tests.training.test_mathematics import EXACT, close


def dense_logits(model, x, a, e):
    """e[v, u] holds the features of the edge from u to v."""
    z = model.edge_mask.output((x @ model.edge_mask.network.weight).relu())
    a = a * (z @ z.T).sigmoid()
    net = model.backbone
    h = ((x * model.feature_mask.logits.sigmoid()) @ net.entry.weight + net.entry.bias).relu()
    for norm, gates, inner, outer in zip(net.norm, net.gates, net.inner, net.outer):
        g = norm(h)
        weights = 2 * (e @ gates.weight + gates.bias).sigmoid() * oracle.mean_matrix(a)[..., None]
        means = torch.einsum("vuc,uch->vch", weights, g.unflatten(1, (4, -1))).flatten(1)
        h = (
            h
            + (torch.cat([g, means, weights.sum(1)], 1) @ inner.weight + inner.bias).relu() @ outer.weight
            + outer.bias
        )
    return model.head_output(model.head_hidden(net.norm[-1](h)).relu())


def test_equation_8_and_inference_equal_the_dense_version(tmp_path):
    store = toy_store(tmp_path / "store", edge_features=True)
    settings = {"method": "inl", "backbone": "edge-gated", "environment_source": "known", "mask_network": "own"}
    trainer = trainer_for(store, **EXACT | settings | {"fanout": (-1, -1, -1), "penalty": 0.7})
    model, view = trainer.model, trainer.context.view
    target, source, entries = view.incoming(view.all_nodes())
    a = torch.zeros(54, 54).double().index_put((target, source), torch.ones(()).double())
    e = torch.zeros(54, 54, 2).double().index_put((target, source), view.edge_attr(entries))
    logits = dense_logits(model, view.features(view.all_nodes()), a, e)
    expected = oracle.objective(
        "gradient-variance", 0.7, model, logits, store.labels[:54].astype(int), trainer.source.table
    )
    (step,) = trainer.plan(1)
    close(trainer.backward(next(trainer.loader.by_environment([step])))[0], expected.detach())
    close(
        torch.cat([each.grad.flatten() for each in model.parameters()]),
        oracle.flat_gradient(expected, model.parameters()),
    )
    close(torch.from_numpy(Evaluator(store).predictions(model, "train")), logits.softmax(1).detach())


def test_by_default_an_edges_features_say_which_neighbour_counts(tmp_path):
    """Each node has the same edge features in all, so no summary of them can tell."""
    torch.manual_seed(0)
    x, neighbours = torch.randn(1200, 1), torch.randint(600, (2, 600))
    y = torch.cat([torch.full((600,), -1), (x[neighbours[0], 0] > 0).long()])
    edge_index = torch.stack([neighbours.flatten(), torch.arange(600, 1200).repeat(2)])
    data = Data(x=x, y=y, edge_index=edge_index, edge_attr=(torch.arange(1200) < 600).float()[:, None])
    settings = {"directed": True, "method": "erm", "batch_size": 64, "epochs": 20, "metric": "accuracy", "quiet": True}
    scores = [
        inl_scale.train(data, tmp_path / str(len(own)), **settings | own).scores["test"]
        for own in ({}, {"backbone": "sage"})
    ]
    assert scores[0] > 0.9 > scores[1]


def test_generated_edge_features_carry_signal(cli, toy, tmp_path):
    cli("generate", "proteins-like", "--scale", 0.01, "--edge-features", "--out", tmp_path / "store").ok()
    store = Store(tmp_path / "store")
    adjacency = store.adjacency
    agree = (
        store.labels[np.repeat(np.arange(store.num_nodes), adjacency.degree[-1])] == store.labels[adjacency.indices]
    ).mean(1)
    assert adjacency.edge_attr.shape[1] == 8 and np.corrcoef(agree, adjacency.edge_attr.sum(1))[0, 1] > 0.1
    cli("train", toy.path, "--backbone", "edge-gated", "--out", tmp_path / "run").refused("edge columns")
