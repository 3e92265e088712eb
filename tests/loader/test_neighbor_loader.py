import sys

import numpy as np
import pytest
import torch
import torch_geometric
from torch_geometric.data import Data
from torch_geometric.nn import GCN, GraphSAGE

import inl_scale
from harness.processes import run
from inl_scale import InputError, NeighborLoader
from inl_scale.graph.build import write_store
from tests.graphs import toy_parts


@pytest.fixture
def data():
    """Directed and unsorted, with repeated edges and self-loops."""
    torch.manual_seed(0)
    return Data(
        x=torch.randn(60, 5),
        edge_index=torch.randint(60, (2, 400)),
        edge_attr=torch.randn(400, 3),
        y=torch.arange(60),
        train_mask=torch.arange(60) % 3 > 0,
        title="kept",
    )


@pytest.mark.parametrize(("network", "hops"), [(GraphSAGE, 2), (GCN, 3)])
def test_all_neighbours_give_the_whole_graphs_output(data, network, hops):
    model = network(5, 8, 2, 3)
    whole = model(data.x, data.edge_index)
    for batch in NeighborLoader(data, [-1] * hops, torch.tensor([7, 3, 7, 59, 20]), batch_size=2):
        seeds = batch.n_id[: batch.batch_size]
        torch.testing.assert_close(model(batch.x, batch.edge_index)[: len(seeds)], whole[seeds])


def test_a_batch_carries_every_attribute(data):
    loader = NeighborLoader(data, [3, 2], data.train_mask, batch_size=16, shuffle=True, transform=lambda each: each)
    assert isinstance(loader, torch_geometric.loader.NeighborLoader) and (len(loader), loader.batch_size) == (3, 16)
    seeds = []
    for batch in loader:
        assert torch.equal(batch.x, data.x[batch.n_id]) and torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id]) and batch.title == "kept"
        assert (sum(batch.num_sampled_nodes), sum(batch.num_sampled_edges)) == (batch.num_nodes, batch.num_edges)
        degree = data.edge_index[1].bincount(minlength=60)[batch.input_id]
        assert torch.equal(batch.edge_index[1].bincount(minlength=99)[: batch.batch_size], degree.clamp(max=3))
        seeds += batch.y[: batch.batch_size].tolist()
    assert sorted(seeds) == data.train_mask.nonzero().flatten().tolist()


def test_attributes_keep_their_type_and_gradient(data):
    data.learned = torch.randn(60, 2, requires_grad=True)
    data.brief = torch.randn(60, 2).bfloat16()
    data.of_the_graph = torch.ones(7)
    batch = next(iter(NeighborLoader(data, [3], batch_size=8)))
    assert batch.learned.requires_grad and torch.equal(batch.brief, data.brief[batch.n_id])
    assert batch.of_the_graph is data.of_the_graph and isinstance(data.x, torch.Tensor)


@pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="needs pyg-lib")
@pytest.mark.parametrize("options", [{}, {"subgraph_type": "bidirectional"}, {"disjoint": True}])
def test_batches_equal_pygs_own(data, options):
    kinds = (NeighborLoader, torch_geometric.loader.NeighborLoader)
    for ours, theirs in zip(*(kind(data, [-1, -1], data.train_mask, batch_size=9, **options) for kind in kinds)):
        assert set(ours.keys()) == set(theirs.keys())
        assert ours.get("num_sampled_nodes") == theirs.get("num_sampled_nodes")  # bidirectional batches have none
        edges = [sorted(each.n_id[each.edge_index].T.tolist()) for each in (ours, theirs)]
        assert edges[0] == edges[1] and torch.equal(ours.input_id, theirs.input_id)


@pytest.mark.filterwarnings("ignore")
def test_epochs_differ_and_loader_workers_change_nothing(data):
    def epochs(**options):
        loader = NeighborLoader(data, [2], batch_size=30, generator=torch.Generator().manual_seed(1), **options)
        return [[batch.e_id.tolist() for batch in loader] for _ in range(2)]

    first, second = epochs()
    assert first != second and epochs(num_workers=1, persistent_workers=True) == [first, second]


def test_a_stores_split_sees_its_own_graph_and_labels(tmp_path):
    nodes, edges = toy_parts()
    edges.features = (edges.source + edges.target)[:, None].astype(float)
    store = write_store(tmp_path / "store", nodes, [edges], edge_features=["sum"])
    for split, first, end in (("train", 0, 54), ("valid", 54, 72)):
        (batch,) = NeighborLoader(store.path, [-1, -1], split, batch_size=99)
        assert sorted(batch.n_id[: batch.batch_size].tolist()) == list(range(first, end)) and batch.n_id.max() < end
        assert batch.y.tolist() == np.where(batch.n_id >= first, nodes.y[batch.n_id], -1).tolist()
        np.testing.assert_allclose(batch.x, nodes.x[batch.n_id], rtol=1e-6)
        assert np.corrcoef(batch.edge_attr[:, 0], batch.n_id[batch.edge_index].sum(dim=0))[0, 1] > 1 - 1e-6
        assert batch.env.tolist() == nodes.domain[batch.n_id].tolist()
    with pytest.raises(InputError, match="train, valid, test"):
        NeighborLoader(store.path, [2])


def test_bad_input(data):
    for arguments, words in (((5,), "each hop"), (([2], torch.tensor([60])), "input_nodes")):
        with pytest.raises(InputError, match=words):
            NeighborLoader(data, *arguments)
    with pytest.raises(InputError, match="no environments"):
        next(NeighborLoader(data, [2]).by_environment())


def test_the_library_needs_only_torch_pyg_numpy_and_numba():
    code = """
import runpy
from importlib.machinery import PathFinder
absent = {"ray", "pydantic", "pyarrow", "pandas", "duckdb", "rich", "yaml", "lightgbm"}
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)
runpy.run_path("examples/own_loop.py", run_name="__main__")
"""
    assert float(run(sys.executable, "-c", code).split()[-1]) > 0.6


def test_a_mask_of_integers_is_refused():
    data = Data(x=torch.randn(40, 2), edge_index=torch.randint(40, (2, 100)))
    with pytest.raises(inl_scale.InputError, match="looks like a mask"):
        inl_scale.NeighborLoader(data, [2], (torch.arange(40) >= 30).to(torch.uint8))
