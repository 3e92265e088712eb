"""Sampled, micro-batched training against the dense oracle, in float64 with all neighbours."""

from functools import partial

import numpy as np
import pytest
import torch

from harness.pyg_peer import PygPeer
from harness.trainers import batches_by_environment, trainer_for
from inl_scale.graph.build import write_store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.module import GraphModule
from inl_scale.invariance.edge_draws import EdgeDraws
from inl_scale.invariance.modularity import clustering_loss, modularity_matrix
from inl_scale.loader.plan import MicroBatch
from inl_scale.ops import sparse
from tests import oracle
from tests.graphs import toy_parts

close = partial(torch.testing.assert_close, atol=1e-9, rtol=0)
EXACT = {"dtype": "float64", "dropout": 0, "fanout": (-1,) * 5, "micro_batch": 7, "hidden": 8, "mask_hidden": 5}
EXACT |= {"penalty_every": 1, "backbone": "gcn"}
BACKBONES = list(oracle.BACKBONES)
GRAPHS = {
    "plain": {},
    "weighted": {"weighted": True, "multilabel": True},
    "sparse": {"sparse": True, "features": 200},
    "directed": {"directed": True},
}


class Case:
    def __init__(self, tmp_path, graph="plain", **settings):
        options = {"sparse": True, "features": 400} if graph == "words" else dict(GRAPHS[graph])
        self.directed = options.pop("directed", False)
        self.nodes, self.edges = toy_parts(**options)
        self.store = write_store(tmp_path / "store", self.nodes, [self.edges], directed=self.directed)
        layers = {"layers": 3} if settings.get("backbone") in ("gcnii", "gpr") else {}
        self.trainer = trainer_for(self.store, **(EXACT | layers | settings))
        self.model, self.y = self.trainer.model, self.nodes.y
        with torch.no_grad():  # away from the start, where masks are near a half and biases are zero
            for parameter in self.model.parameters():
                parameter += 0.2 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(1))
        self.x, self.a = self.dense(0)

    def dense(self, tier):
        x, a = oracle.dense_graph(self.nodes, self.edges, self.store.manifest.tier_sizes[tier], self.directed)
        return oracle.inputs(x), a

    def batch(self, seeds):
        return next(self.trainer.loader.blocks([MicroBatch(np.array(seeds), 0)]))[1]

    def drawn_edges(self, steps):
        loader = self.trainer.loader
        draws = EdgeDraws(loader, torch.device("cpu"), loader.batch_size).draws(steps, "test")
        return [part for step in draws for part in step]

    def step(self):
        """The objective and its gradient, as one step over all training nodes gives them."""
        (step,) = self.trainer.plan(1)
        self.model.train().zero_grad()
        values = self.trainer.backward(next(self.trainer.loader.by_environment([step])))
        return values[0], self.gradient()

    def gradient(self):
        return torch.cat([parameter.grad.flatten() for parameter in self.model.parameters()])

    def check_step(self):
        config = self.trainer.context.config
        labelled = torch.tensor(self.trainer.context.nodes)
        scores = oracle.logits(self.model, self.x, self.a)[labelled]
        table = self.trainer.source.table
        expected = oracle.objective(config.objective, config.penalty, self.model, scores, self.y[labelled], table)
        value, gradient = self.step()
        close(value, expected.detach())
        close(gradient, oracle.flat_gradient(expected, self.model.parameters()))


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_equation_8_and_its_gradient(tmp_path, backbone, graph):
    network = "ego" if graph in ("plain", "directed") else "precomputed"
    case = Case(
        tmp_path, graph, method="inl", backbone=backbone, environment_source="known", penalty=0.7, mask_network=network
    )
    case.check_step()
    for mask in (case.model.edge_mask, case.model.feature_mask):
        assert all(parameter.grad.abs().max() > 1e-7 for parameter in mask.parameters())


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("method", ["erm", "irm", "vrex", "groupdro", "gil", "inl"])
def test_each_method_matches_its_dense_objective(tmp_path, method, recompute):
    case = Case(tmp_path, method=method, penalty=2, recompute=recompute, environments=2)
    case.trainer.refresh(1)
    assert method == "erm" or case.trainer.source.table.bincount().min() >= 4
    case.check_step()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_gpu_path_gives_the_same_on_a_cpu(tmp_path, monkeypatch, backbone):
    monkeypatch.setattr(sparse, "uses_kernels", lambda tensor: False)
    case = Case(tmp_path, "sparse", method="inl", backbone=backbone, environment_source="known", penalty=0.7)
    assert type(case.trainer.loader.node_sampler.sample.args[0]).__name__ == "DeviceSampler"
    case.check_step()


def test_eerm_matches_its_dense_objective_on_the_edited_graphs(tmp_path):
    case = Case(tmp_path, method="eerm", penalty=1.5, micro_batch=100)
    (step,) = case.trainer.plan(1)
    parts = case.trainer.source.edit(case.model, next(case.trainer.loader.by_environment([step])))
    risks = []
    for batch in (each.blocks for each in parts):
        a = torch.zeros_like(case.a).index_put_(
            (batch.n_id[batch.target], batch.n_id[batch.source]), batch.weight, True
        )
        flips = (a - case.a).abs()
        assert set(a.unique().tolist()) == {0, 1} and a.diagonal().sum() == 0
        assert 1 <= flips.sum(1).min() <= flips.sum(1).max() <= 5
        assert (a > case.a).any() and (a < case.a).any()
        risks.append(oracle.losses(oracle.logits(case.model, case.x, a, case.a), case.y).mean())
    expected = torch.stack(risks).var(correction=0) + 1.5 * torch.stack(risks).mean()
    case.model.zero_grad()
    close(case.trainer.backward(parts)[0], expected.detach())
    close(case.gradient(), oracle.flat_gradient(expected, case.model.parameters()))


@pytest.mark.parametrize("network", ["ego", "precomputed"])
def test_edge_masks(tmp_path, network):
    case = Case(tmp_path, method="inl", mask_network=network)
    batch = case.batch([5, 9, 1])
    pattern = batch.block(1).pattern
    expected = oracle.edge_mask(case.model, case.x, case.a)[batch.n_id[pattern.row], batch.n_id[pattern.col]]
    assert expected.std() > 0.01
    close(case.model.edge_mask(batch, 1), expected)


def test_gil_keeps_its_share_of_the_whole_graph(tmp_path):
    case = Case(tmp_path, method="gil", keep_edges=0.4)
    case.trainer.refresh(1)
    kept = (oracle.edge_mask(case.model, case.x, case.a) > 0)[case.a > 0]
    assert kept.double().mean() == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("balance", [0, 0.5])
@pytest.mark.parametrize(("graph", "network"), [("plain", "ego"), ("weighted", "precomputed")])
def test_modularity_and_the_clustering_loss(tmp_path, graph, network, balance):
    case = Case(tmp_path, graph, method="inl", mask_network=network)
    source = case.trainer.source.clustering
    (part,) = case.drawn_edges(1)
    links = source.links(part, *source.variant_part(case.model, part))
    b, shares = oracle.modularity(source.network, case.model, case.x, case.a)
    close(modularity_matrix(links), b)
    ours, expected = clustering_loss(links, balance), oracle.clustering_loss(b, shares, balance)
    close(ours, expected)
    close(*(oracle.flat_gradient(loss, source.network.parameters()) for loss in (ours, expected)))


def test_mini_batches_of_edges_estimate_the_whole_graphs_modularity(tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.invariance.edge_draws.WHOLE_GRAPH_ENTRIES", 0)
    case = Case(tmp_path, method="inl", batch_size=4000, micro_batch=1000)
    case.trainer.refresh(1)
    source = case.trainer.source.clustering
    parts = case.drawn_edges(10)
    links = sum(source.links(part, *source.variant_part(case.model, part)) for part in parts)
    expected = oracle.modularity(source.network, case.model, case.x, case.a)[0]
    assert len(parts) == 40 and expected.trace() > 0.05
    torch.testing.assert_close(modularity_matrix(links), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_hessian_vector_products_match_finite_differences(tmp_path, backbone):
    case = Case(tmp_path, method="inl", backbone=backbone, fanout=(3, 2), dropout=0.3)
    batch, parameters = case.batch(range(20)), list(case.model.parameters())
    start = torch.nn.utils.parameters_to_vector(parameters).detach()
    direction = torch.randn(len(start), dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def gradient(shift):
        torch.nn.utils.vector_to_parameters(start + shift * direction, parameters)
        torch.manual_seed(0)
        return oracle.flat_gradient(case.trainer.context.node_loss(case.model(batch), batch).sum(), parameters, True)

    exact = oracle.flat_gradient(gradient(0) @ direction, parameters)
    torch.testing.assert_close(exact, (gradient(1e-7) - gradient(-1e-7)).detach() / 2e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_zero_mask_removes_the_neighbours(tmp_path, backbone):
    case = Case(tmp_path, method="erm", backbone=backbone)
    batch = case.batch([0, 4, 7])
    alone = oracle.BACKBONES[backbone](case.model.backbone, case.x, 0 * case.a, 0 * case.a)[[0, 4, 7]]
    assert not torch.allclose(case.model.backbone(batch), alone)
    batch.x[3:] *= 1e3
    close(case.model.backbone(batch, torch.zeros_like(batch.weight)), alone)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_layerwise_prediction_and_the_module_are_exact(tmp_path, monkeypatch, backbone, graph):
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_EDGES", 40)
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_NODES", 8)
    monkeypatch.setattr("inl_scale.ops.memory.SPILL_BYTES", 1000)
    case = Case(
        tmp_path, graph, method="inl", backbone=backbone, mask_network="ego" if graph == "plain" else "precomputed"
    )
    for tier, split in enumerate(("train", "valid", "test")):
        expected = oracle.logits(case.model, *case.dense(tier)).detach()
        ours = Evaluator(case.store).predictions(case.model, split)
        close(torch.from_numpy(ours), case.model.schema.task.predictions(expected)[case.store.labelled(split)])
    ends = torch.tensor(np.stack([case.edges.source, case.edges.target]))
    weight = None if case.edges.weight is None else torch.tensor(case.edges.weight).float()
    close(GraphModule(case.model)(oracle.dense_graph(case.nodes, case.edges, 90)[0], ends, weight).detach(), expected)


@pytest.mark.parametrize("graph", ["plain", "sparse"])
@pytest.mark.parametrize("method", ["erm", "inl"])
def test_the_benchmarks_pyg_peer_computes_our_gradient(tmp_path, method, graph):
    source = {"environment_source": "known"} if method == "inl" else {}
    case = Case(tmp_path, graph, method=method, backbone="sage", penalty=0.7, **source)
    peer = PygPeer(case.trainer)
    peer.backward(list(map(peer.inputs, batches_by_environment(case.trainer, case.trainer.plan(1)[0]))))
    close(torch.cat([parameter.grad.flatten() for parameter in peer.parameters()]), case.step()[1])


@pytest.mark.parametrize("method", ["eerm", "inl"])
def test_the_gpu_path_builds_only_valid_csr(tmp_path, monkeypatch, method):
    monkeypatch.setattr(sparse, "uses_kernels", lambda tensor: False)
    monkeypatch.setattr("inl_scale.invariance.edge_draws.WHOLE_GRAPH_ENTRIES", 0)
    build = torch.sparse_csr_tensor
    monkeypatch.setattr(torch, "sparse_csr_tensor", lambda *parts, **_: build(*parts, check_invariants=True))
    case = Case(tmp_path, method=method, micro_batch=1 if method == "eerm" else 200, cluster_steps=1, batch_size=400)
    case.trainer.refresh(1)
    (step,) = case.trainer.plan(1)
    assert case.trainer.take_step(next(case.trainer.loader.by_environment([step]))).isfinite().all()
