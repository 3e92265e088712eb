"""The public loop against Eq. 8 on dense matrices. Run as a program, this file is one rank."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import inl_scale
from harness.processes import free_port, run
from tests.invariance.test_corrections import shortcut

WEIGHT = 3.0


def problem():
    torch.manual_seed(0)
    linked = (torch.rand(30, 30) < 0.15).fill_diagonal_(False)
    env = torch.tensor([9606] * 9 + [-4] * 8 + [7] * 13)
    data = Data(x=torch.randn(30, 4).double(), edge_index=linked.nonzero().T, y=torch.randint(3, (30,)), env=env)
    model = inl_scale.Masked(GraphSAGE(4, 5, 2, 3), 4, 6).double()
    model.edges[2].weight.data *= 10
    return data, model


def oracle(data, model, seeds):
    a = torch.zeros(30, 30).double().index_put(tuple(data.edge_index.flip(0)), torch.ones(()).double())
    z = model.edges(data.x)
    mean = a * (z @ z.T).sigmoid() / a.sum(1, keepdim=True).clamp(min=1)
    first, second = model.model.convs
    h = data.x * model.features.logits.sigmoid()
    h = (first.lin_l(mean @ h) + first.lin_r(h)).relu()
    losses = cross_entropy(second.lin_l(mean @ h) + second.lin_r(h), data.y, reduction="none")[seeds]
    risks = [losses[data.env[seeds] == each].mean() for each in data.env[seeds].unique()]
    parameters = list(model.parameters())
    g = [torch.cat([each.flatten() for each in torch.autograd.grad(r, parameters, create_graph=True)]) for r in risks]
    risk, penalty = sum(risks) / len(risks), (torch.stack(g) - sum(g) / len(g)).square().sum() / len(g)
    return risk, penalty, torch.autograd.grad(risk + WEIGHT * penalty, parameters)


def check_steps():
    """With three ranks the first step leaves two of them without some environment, and the last one with no seeds."""
    data, model = problem()
    wrapped = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    seeds = torch.tensor([*range(20), 0, 29])
    loader = inl_scale.NeighborLoader(data, [-1, -1], seeds, batch_size=20, distributed=True)
    plan = loader.plan(data.env[seeds].unique(return_inverse=True)[1], 0)
    planned = [torch.cat([torch.tensor(micro.seeds) for micro in step]) for step in plan]
    for all_seeds, steps in ((seeds.split(20), ([batch] for batch in loader)), (planned, loader.by_environment(plan))):
        for own, batches in zip(all_seeds, steps, strict=True):
            losses = [cross_entropy(wrapped(b.x, b.edge_index), b.y, reduction="none")[: b.batch_size] for b in batches]
            env = [b.env[: b.batch_size] for b in batches]
            risk, penalty = (
                inl_scale.mean_risk(losses, env),
                inl_scale.gradient_variance(losses, env, wrapped.parameters()),
            )
            model.zero_grad()
            (risk + WEIGHT * penalty).backward()
            found = (risk, penalty, tuple(each.grad for each in model.parameters()))
            torch.testing.assert_close(found, oracle(data, model, own), atol=1e-11, rtol=0)
            assert penalty > 0.01


def check_corrections():
    """Ranks make unequal numbers of forward passes, and must stay alike."""
    loader = inl_scale.NeighborLoader(shortcut(400), [2, 2], batch_size=200, distributed=True)
    model = inl_scale.Masked(GraphSAGE(24, 4, 2, 3), 24)
    corrections = inl_scale.Corrections(loader, model)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for batches in loader.by_environment():
        env = [b.env[: b.batch_size] for b in batches]
        logits = [wrapped(b.x, b.edge_index)[: b.batch_size] + corrections.offset(e) for b, e in zip(batches, env)]
        losses = [cross_entropy(own, b.y[: b.batch_size], reduction="none") for own, b in zip(logits, batches)]
        (inl_scale.mean_risk(losses, env) + corrections.price()).backward()
    seen = [None] * dist.get_world_size()
    dist.all_gather_object(seen, (loader.environments, model.edges[0].weight.grad))
    assert corrections.are_on
    torch.testing.assert_close(seen[0], seen[-1])


def test_one_process():
    check_steps()


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_under_stock_ddp(ranks):
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node", ranks, "--master-port", free_port())
    assert run(sys.executable, *launcher, "--master-addr", "127.0.0.1", __file__).count("exact") == ranks


def test_mistakes_are_named():
    weight = torch.ones(3, requires_grad=True)
    with pytest.raises(inl_scale.InputError, match="reduction='none'"):
        inl_scale.mean_risk(weight.mean(), torch.zeros(3))
    with pytest.raises(inl_scale.InputError, match="runs out"):
        inl_scale.gradient_variance(weight, torch.zeros(3), iter([]))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_steps()
    check_corrections()
    torch.manual_seed(dist.get_rank())  # ranks need not share a seed
    data, model = problem()[0], None
    loader = inl_scale.NeighborLoader(data, [2, 2], batch_size=7, shuffle=True, distributed=True)
    env = inl_scale.ModularityEnvironments(4).refresh(loader, steps=2).tolist()
    seen = [None] * dist.get_world_size()
    dist.all_gather_object(seen, (env, [node for batch in loader for node in batch.input_id.tolist()]))
    assert all(each[0] == env for each in seen) and sorted(node for each in seen for node in each[1]) == list(range(30))
    print("exact")
    dist.destroy_process_group()
