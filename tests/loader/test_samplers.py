import numpy as np
import pytest
import torch
from scipy import stats
from torch_geometric.loader import NeighborLoader

import inl_scale
from harness.trainers import trainer_for
from inl_scale.graph.store import Store
from inl_scale.loader.plan import MicroBatch, merge_small, plan_epoch, shard
from inl_scale.loader.samplers import CompiledSampler, DeviceSampler


@pytest.fixture(scope="module")
def view(toy):
    return trainer_for(toy, method="erm", transductive=True).context.view


def check_sample(view, sample, seeds, fanout):
    """Real edges, none twice, as many as asked for, and nodes in order of distance."""
    nodes = sample.nodes
    assert nodes[: len(seeds)].tolist() == seeds.tolist() and len(nodes.unique()) == len(nodes)
    assert torch.equal(view.indices[sample.entries].long(), nodes[sample.source])
    offset = sample.entries - view.indptr[nodes[sample.target]]
    assert ((offset >= 0) & (offset < view.degree[nodes[sample.target]])).all()
    assert len(sample.entries.unique()) == len(sample.entries)
    taken = sample.target.bincount(minlength=len(nodes)).split(sample.nodes_per_hop)
    for hop, (own, count) in enumerate(zip(nodes.split(sample.nodes_per_hop), [*fanout, 0])):
        assert torch.equal(taken[hop], view.degree[own].clamp(max=count if count >= 0 else 90).long())
    assert sample.edges_per_hop == [int(each.sum()) for each in taken[:-1]]


@pytest.mark.parametrize("fanout", [(3, 2), (1,), (-1, -1), (100, 1, 2)])
@pytest.mark.parametrize("by_layer", [False, True])
def test_both_samplers_draw_the_same_valid_batches(view, fanout, by_layer):
    compiled, in_torch = (kind(view, fanout, by_layer) for kind in (CompiledSampler, DeviceSampler))
    random = np.random.default_rng(0)
    for seeds in ([0], [1], [], [1, 0], *(random.permutation(90)[:size] for size in (5, 30, 90))):
        seeds, key = torch.tensor(seeds, dtype=torch.long), int(random.integers(2**63))
        sample = compiled(seeds, key)
        check_sample(view, sample, seeds, fanout)
        torch.testing.assert_close(tuple(sample), tuple(in_torch(seeds, key)))


@pytest.mark.parametrize("count", [1, 7, 30])
@pytest.mark.parametrize("by_layer", [False, True])
def test_each_neighbour_of_a_hub_has_an_equal_chance(view, count, by_layer):
    sampler, degree = CompiledSampler(view, (count,), by_layer), int(view.degree[0])
    drawn = torch.cat([sampler(torch.tensor([0]), key).entries for key in range(3000)]).bincount()
    assert len(drawn) == degree > 40
    assert min(stats.binomtest(int(each), 3000, count / degree).pvalue for each in drawn) > 1e-3 / degree


@pytest.mark.parametrize("fanout", [(5, 5), (150,)])
def test_layer_sampling_holds_fewer_nodes_where_neighbourhoods_overlap(tmp_path, fanout):
    store = Store(inl_scale.generate("proteins-like", tmp_path / "store", scale=0.05))
    view = trainer_for(store, method="erm").context.view
    seeds = torch.arange(20)
    uniform, layer = (CompiledSampler(view, fanout, by_layer)(seeds, 1) for by_layer in (False, True))
    assert len(layer.nodes) < len(uniform.nodes) and layer.edges_per_hop[0] == uniform.edges_per_hop[0]
    torch.testing.assert_close(tuple(layer), tuple(DeviceSampler(view, fanout, True)(seeds, 1)))


def test_sampled_weights_sum_to_the_full_degree(toy):
    stream = trainer_for(toy, method="erm", fanout=(2, 2)).context.loader
    _, batch = next(stream.blocks([MicroBatch(np.arange(10), 3)]))
    torch.testing.assert_close(batch.block(0).degree, stream.source.graph.degree[:10].float())
    assert batch.n_id.max() < 54  # nothing beyond the training graph
    assert isinstance(stream, NeighborLoader) and type(stream) is inl_scale.NeighborLoader


@pytest.mark.parametrize("count", [1, 3, 20])
def test_prefetching_gives_the_same_batches(toy, count):
    stream = trainer_for(toy, method="erm", fanout=(2, 2)).context.loader
    plan = [MicroBatch(np.arange(index, index + 5), index) for index in range(count)]
    plain = [batch.n_id for _, batch in stream.blocks(plan)]
    stream.source.waits = True
    torch.testing.assert_close([batch.n_id for _, batch in stream.blocks(plan)], plain)


@pytest.mark.parametrize("seed", range(25))
def test_a_plan_holds_each_node_once_and_spreads_environments_evenly(seed):
    random = np.random.default_rng(seed)
    count, batch, micro, workers = (int(random.integers(1, most)) for most in (700, 200, 60, 6))
    nodes, table = np.sort(random.permutation(1000)[:count]), random.choice(4, count, p=random.dirichlet([0.6] * 4))
    steps = plan_epoch(nodes, table, seed=seed, epoch=1, batch_size=batch, micro_batch=micro)
    shared = [step[position] for step in steps for rank in range(workers) for position in shard(step, rank, workers)]
    assert sorted(np.concatenate([each.seeds for each in shared])) == list(nodes)
    assert len({each.key for each in shared}) == len(shared) and max(len(each.seeds) for each in shared) <= micro
    merged = merge_small(table, 4 * len(steps))
    for each in shared:
        assert set(merged[np.searchsorted(nodes, each.seeds)]) == {each.environment}
    for environment in np.unique(merged):
        shares = [sum(len(each.seeds) for each in step if each.environment == environment) for step in steps]
        assert np.ptp(shares) <= 1 and (min(shares) >= 4 or len(np.unique(merged)) == 1)


@pytest.mark.parametrize("count", [2, 7, 25])
def test_a_hub_has_many_samples_and_any_two_neighbours_can_meet(view, count):
    sampler, degree = CompiledSampler(view, (count,)), int(view.degree[0])
    samples = np.stack([sampler(torch.tensor([0]), key).entries.numpy() for key in range(20_000)])
    assert len({frozenset(each) for each in samples[:200].tolist()}) > 170
    chosen = np.zeros((len(samples), degree))
    np.put_along_axis(chosen, samples, 1, axis=1)
    assert (chosen.T @ chosen > 0).mean() > 0.99
