"""The library in a user's own loop, and under the trainer."""

import copy
import pickle

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GraphSAGE
from torch_geometric.utils import dropout_edge

import inl_scale
from inl_scale import InputError, Masked, ModularityEnvironments, NeighborLoader
from tests.tables import separable, write_tables


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(x=torch.randn(60, 4), edge_index=torch.randint(60, (2, 400)), y=torch.arange(60) % 3)


def nodes_of(batches):
    return [batch.n_id.tolist() for batch in batches]


def test_a_pickled_loader_and_two_iterators_give_the_same_batches(data):
    loader = NeighborLoader(data, [3, 2], batch_size=16, shuffle=True, seed=1)
    expected = nodes_of(pickle.loads(pickle.dumps(loader)))
    first, second = iter(loader), iter(loader)
    assert nodes_of(batch for batch, _ in zip(first, second)) == expected


def test_an_interrupted_sample_leaves_no_trace(data, monkeypatch):
    loader = NeighborLoader(data, [-1, -1], batch_size=16)
    expected = nodes_of(loader)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("inl_scale.loader.samplers._sample_hop", interrupt)
        next(iter(loader))
    assert nodes_of(loader) == expected


def test_disjoint_ego_graphs_need_no_extension(data):
    batch = next(iter(NeighborLoader(data, [3, 2], batch_size=8, disjoint=True)))
    source, target = batch.edge_index
    assert torch.equal(batch.batch[source], batch.batch[target]) and batch.batch[:8].tolist() == list(range(8))
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


def test_a_transform_runs_in_the_workers_and_sees_env(data):
    def transform(batch):
        batch.seen = (torch.utils.data.get_worker_info() is not None, "env" in batch)
        return batch

    loader = NeighborLoader(data, [2, 2], batch_size=30, num_workers=1, transform=transform, filter_per_worker=True)
    ModularityEnvironments(4).refresh(loader, steps=1)
    assert [tuple(batch.seen) for batch in loader] == [(True, True)] * 2


def test_saved_environments_go_on_alike(data):
    loader, first, second = NeighborLoader(data, [2, 2]), ModularityEnvironments(4), ModularityEnvironments(4)
    first.refresh(loader, steps=3)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(first.refresh(loader, steps=3), second.refresh(loader, steps=3))


def test_a_sparse_gradient_has_the_dense_ones_variance():
    found = []
    for sparse in (False, True):
        torch.manual_seed(0)
        table = torch.nn.Embedding(5, 2, sparse=sparse)
        found.append(inl_scale.gradient_variance(table(torch.arange(4)).square(), torch.arange(4) % 2, [table.weight]))
    torch.testing.assert_close(*found)


def test_masked_follows_dropped_edges_and_refuses_cached_ones(data):
    class Dropping(GraphSAGE):
        def forward(self, x, edge_index):
            return super().forward(x, dropout_edge(edge_index, 0.5)[0])

    model = Masked(Dropping(4, 8, 2, 3), 4)
    model(data.x, data.edge_index).sum().backward()
    assert model.edges[0].weight.grad.any()
    with pytest.raises(InputError, match="cached"):
        Masked(GCNConv(4, 3, cached=True), 4)


def test_a_folder_of_tables(tmp_path):
    folder = write_tables(tmp_path / "tables", **separable(60))
    assert (batch := next(iter(NeighborLoader(folder, [2], "train", batch_size=5)))).y[: batch.batch_size].min() >= 0


@pytest.mark.parametrize(("part", "name"), [(NeighborLoader, "filter_fn"), (ModularityEnvironments, "infer")])
def test_train_runs_on_the_public_parts(toy, tmp_path, monkeypatch, part, name):
    monkeypatch.setattr(part, name, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        inl_scale.train(toy, tmp_path, method="inl", epochs=1)
