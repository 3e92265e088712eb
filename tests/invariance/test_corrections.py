"""The corrections, and the features that are unstable by region: against dense formulas, and in whole runs."""

import json

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv, GraphSAGE, SAGEConv

import inl_scale
from examples.own_loop import fit
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.splits import Splits
from inl_scale.invariance.anova import unstable_features
from inl_scale.invariance.label_priors import LabelPriors
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.plan import MicroBatch
from tests import oracle
from tests.graphs import assert_same_run
from tests.invariance.test_detector import proposed

CPU = torch.device("cpu")


def shortcut(count=900, ratio=0.9, seed=0):
    """8 real features and 16 that tell the environment. Half of the edges keep to a class, and half to one of those."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    env = np.where(random.random(count) < ratio, y, (y + random.integers(1, 3, count)) % 3)
    means = np.random.default_rng(0).normal(size=(3, 24))
    x = np.hstack([0.5 * means[y, :8], 1.5 * means[env, 8:]]) + random.normal(size=(count, 24))
    orders = [np.lexsort((random.random(count), each)) for each in (y, y, env, env)]
    ends = np.hstack([np.stack([order[:-1], order[1:]]) for order in orders])
    return Data(
        x=torch.tensor(x).float(),
        edge_index=torch.tensor(np.hstack([ends, ends[::-1]])),
        y=torch.tensor(y),
        truth=torch.tensor(env),
        train_mask=torch.arange(count) % 5 > 0,
        val_mask=torch.arange(count) % 5 == 0,
    )


def store_of(path, data, later=None, env=None):
    """`later` is the test graph."""
    graphs = [data, later or shortcut(300, 1 / 3, seed=1)]
    count = data.num_nodes
    members = {"train": data.train_mask.nonzero()[:, 0], "valid": data.val_mask.nonzero()[:, 0]}
    members["test"] = count + torch.arange(graphs[1].num_nodes)
    x, y = (torch.cat([each[name] for each in graphs]).numpy() for name in ("x", "y"))
    splits = Splits.of({name: each.numpy() for name, each in members.items()}, len(y))
    domains = {"domain": torch.cat([each.truth for each in graphs]).numpy(), "domains": list("abc")} if env else {}
    nodes = Nodes(ids=np.arange(len(y)), splits=splits, x=x, y=y, classes=list("xyz"), **domains)
    return write_store(path, nodes, [Edges(*data.edge_index.numpy()), Edges(*graphs[1].edge_index.numpy() + count)])


def seeds_of(x, y):
    data = Data(x=torch.as_tensor(x), y=torch.as_tensor(y), edge_index=torch.zeros(2, 0).long())
    return Seeds.of(inl_scale.NeighborLoader(data, [1]), CPU)


def test_the_readmes_loop_drops_the_shortcut(caplog):
    torch.manual_seed(0)
    model, later = fit(shortcut(), GraphSAGE(24, 16, 2, 3), epochs=12), shortcut(600, 0, seed=1)
    assert "3 environments" in caplog.text and "corrections are on" in caplog.text
    logits = model(later.x, later.edge_index)
    assert (logits.argmax(dim=1) == later.y).float().mean() > 0.5  # the shortcut now points at a wrong class
    fresh = inl_scale.Masked(GraphSAGE(24, 16, 2, 3), 24)
    fresh.load_state_dict(model.state_dict())
    torch.testing.assert_close(fresh(later.x, later.edge_index), logits)
    assert model.feature_mask()[8:].median() < 0.05 < 0.5 < model.feature_mask()[:8].median()


@pytest.mark.parametrize("kind", ["no tie", "only classes"])
def test_with_no_shortcut_nothing_changes(caplog, kind):
    data = shortcut(ratio=1 / 3)
    if kind == "only classes":
        data.x[:, 8:] = torch.randn(900, 16)
    model, loader = inl_scale.Masked(GraphSAGE(24, 8, 2, 3), 24), inl_scale.NeighborLoader(data, [3, 3])
    before = {name: each.clone() for name, each in model.state_dict().items()}
    corrections = inl_scale.Corrections(loader, model)
    assert "corrections are off" in caplog.text and loader.environments is None
    assert corrections.offset(data.truth) == corrections.price() == 0 and corrections.weight(data.y) == 1
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize("columns", [1, 3])
def test_one_column_or_its_one_hot_block_is_never_taken_for_a_shortcut(columns):
    data = shortcut()
    data.x = torch.cat([data.x[:, :8], torch.eye(3)[data.truth][:, :columns]], dim=1)
    model = inl_scale.Masked(GraphSAGE(data.num_features, 8, 2, 3), data.num_features)
    assert not inl_scale.Corrections(inl_scale.NeighborLoader(data, [3, 3]), model).are_on


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_class_shares_leave_nothing_for_the_environment_to_tell(kind):
    data = shortcut(30_000)
    env, one_hot = data.truth.numpy(), np.eye(3)[data.y]
    y = {"classes": data.y, "labels": one_hot, "numbers": data.y + 0.3 * torch.randn(30_000)}[kind]
    shares = LabelPriors.of(seeds_of(data.x, y), env, 3)
    assert shares.are_uneven
    for each in range(3):
        own = env == each
        if kind == "numbers":
            assert np.average(y[own], weights=shares.weights[own]) == pytest.approx(1, abs=0.05)
            continue
        overall = torch.tensor(one_hot.mean(axis=0))
        offset = torch.tensor(shares.offsets[each])
        blind = (overall.log() + offset).softmax(0) if kind == "classes" else (overall.logit() + offset).sigmoid()
        np.testing.assert_allclose(blind, one_hot[own].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("kind", ["labels", "numbers"])
def test_the_detector_finds_it_in_other_tasks(kind):
    data = shortcut()
    data.y = torch.eye(3)[data.y] if kind == "labels" else data.y + 0.2 * torch.randn(900)
    loader = inl_scale.NeighborLoader(data, [3, 3], input_nodes=data.train_mask, batch_size=50)
    corrections = inl_scale.Corrections(loader, inl_scale.Masked(GraphSAGE(24, 8, 2, 3), 24))
    batch = next(iter(loader))
    is_rare = batch.truth[:50] != shortcut().y[batch.input_id]
    if kind == "numbers":
        weight = corrections.weight(batch.input_id)
        assert weight[is_rare].mean() > 2 * weight[~is_rare].mean()
    else:
        assert corrections.offset(batch.env[:50]).shape == (50, 3)


@pytest.mark.parametrize("count", [4000, 400_000])
def test_the_gate_is_the_same_at_a_hundred_times_the_nodes(count):
    random = np.random.default_rng(0)
    y, env = random.integers(3, size=count), random.integers(4, size=count)
    strength = np.array([[1, 1, 1, 1], [1, 1.05, 0.95, 1], [0, 0.03, 0, -0.03], [1, 0.6, 0.3, 0], [1, -1, 1, -1]])
    x = np.c_[strength.T[env] * (y[:, None] - 1), env] + random.normal(size=(count, 6))
    assert unstable_features(seeds_of(x, y), env, 4).tolist() == [False, False, False, True, True, False]


def test_the_robust_models_step_is_its_dense_objective(tmp_path):
    settings = {"dtype": "float64", "dropout": 0, "fanout": (-1, -1), "hidden": 8, "micro_batch": 50, "backbone": "gcn"}
    proposal, trainer = proposed(store_of(tmp_path / "store", shortcut(300)), penalty=0.7, penalty_every=1, **settings)
    trainer.refresh(1)
    model, loss, view = trainer.model, trainer.context.node_loss, trainer.context.view
    batch = trainer.loader.blocks_of(MicroBatch(np.arange(240), 0))
    a, masked = (
        torch.zeros(240, 240).double().index_put_((batch.target, batch.source), weights)
        for weights in (batch.weight, model.edge_mask(batch, 1))
    )
    directions = model.feature_mask.directions
    x = view.features(view.all_nodes()) * model.feature_mask.invariance()
    h = oracle.BACKBONES["gcn"](model.backbone, x - x @ directions @ directions.T, masked, a)
    table = torch.from_numpy(proposal.table).long()
    counts = torch.eye(3).double()[table].T @ torch.eye(3).double()[loss.y]
    overall = (counts.sum(0) + 0.5) / (counts.sum() + 1.5)
    offset = ((counts + 3 * overall) / (counts.sum(1, keepdim=True) + 3) / overall).log()
    logits = model.classify(h) + offset[table]
    expected = oracle.objective("gradient-variance", 0.7, model, logits, loss.y, trainer.source.table)
    found = trainer.backward(next(trainer.loader.by_environment(trainer.plan(1))))[0]
    gradient = torch.cat([each.grad.flatten() for each in trainer.parameters])
    torch.testing.assert_close(found, expected.detach(), atol=1e-9, rtol=0)
    torch.testing.assert_close(gradient, oracle.flat_gradient(expected, trainer.parameters), atol=1e-9, rtol=0)


@pytest.mark.parametrize("is_corrected", [False, True])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("aggr", ["mean", "add"])
def test_a_mean_under_the_corrected_mask_is_a_weighted_one(aggr, flow, is_corrected):
    torch.manual_seed(0)
    x, edge_index = torch.randn(30, 5).double(), torch.randint(28, (2, 90))
    layer = GraphConv(5, 3, aggr, flow=flow)
    model = inl_scale.Masked(layer, 5).double()
    if is_corrected:
        model.sign_edges().reader.data.normal_()
        model.likeness.coefficients.data.fill_(-3)

    ends = tuple(edge_index.flip(0) if flow == "source_to_target" else edge_index)
    weight = model.edge_mask(x, edge_index)
    a, kept = (x.new_zeros(30, 30).index_put(ends, each, accumulate=True) for each in (x.new_ones(90), weight))
    degree = (kept if is_corrected else a).sum(dim=1, keepdim=True).clamp(min=1) if aggr == "mean" else 1
    masked = x * model.feature_mask()
    expected = layer.lin_rel(kept @ masked / degree) + layer.lin_root(masked)

    found = model(x, edge_index)
    learned = [each for each in model.parameters() if each.requires_grad]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(oracle.flat_gradient(each.square().sum(), learned) for each in (found, expected)))


def test_a_users_corrected_model_predicts_and_exports_with_weighted_means(tmp_path):
    store = store_of(tmp_path / "store", shortcut(400))
    run = inl_scale.train(store, tmp_path / "run", shortcuts="remove", model=SAGEConv, dtype="float64", epochs=1)
    model, later = run.model, shortcut(40)
    sizes = ({0: torch.export.Dim.AUTO}, {1: torch.export.Dim.AUTO})
    program = torch.export.export(model, (later.x, later.edge_index), dynamic_shapes=sizes).module()

    # Each leaf is like the others, so any weighted mean of them is their plain mean.
    x = later.x[torch.arange(2000).clamp(max=1)]
    star = torch.stack([torch.arange(1, 2000), torch.zeros(1999).long()])
    masked = model.predictor.feature_mask.masked(model._inputs(x))
    calibrated = model.predictor.schema.task.module_outputs(model.predictor.user_module.module(masked, star))
    torch.testing.assert_close(program(x, star)[0], calibrated[0])


def test_inl_beats_its_published_form_and_resumes(cli, tmp_path):
    store = store_of(tmp_path / "store", shortcut(), shortcut(600, 0, seed=1)).path
    flags = ("--method", "inl", "--dtype", "float64", "--batch-size", 200)
    outcome = cli("train", store, *flags, "--epochs", 12, "--out", tmp_path / "a").ok()
    assert "Found 3 environments" in outcome.err
    cli("train", store, *flags, "--epochs", 12, "--as-published", "--out", tmp_path / "published").ok()
    ours, published = (json.loads((tmp_path / name / "result.json").read_text()) for name in ("a", "published"))
    assert ours["scores"]["test"] > published["scores"]["test"] + 0.2 and "shortcuts" not in published
    assert inl_scale.evaluate(tmp_path / "a", store)["scores"] == ours["scores"]
    for epochs in (5, 12):
        cli("train", store, *flags, "--epochs", epochs, "--out", tmp_path / "b", "--resume").ok()
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_the_default_and_auto_do_not_lean_on_the_shares_of_env(tmp_path):
    graphs = [shortcut(), shortcut(600, 0, seed=1)]
    for each in graphs:
        each.x = torch.cat([each.x[:, :8], torch.eye(3)[each.truth]], dim=1)
        each.edge_index = each.edge_index[:, :0]
    store = store_of(tmp_path / "store", *graphs, env=True)
    erm, default = (inl_scale.train(store, tmp_path / name, method=name, epochs=20) for name in ("erm", "inl"))
    auto = inl_scale.auto(store, tmp_path / "auto", metric="accuracy", quiet=True)
    assert min(default.scores["test"], auto.scores["test"]) > erm.scores["test"] + 0.15
    assert "label prior" in auto.leaderboard


@pytest.mark.slow
def test_unstable_features_are_masked_for_another_region_and_named(tmp_path):
    store = inl_scale.generate("shift", tmp_path / "store", regions=True)
    erm, default = (inl_scale.train(store, tmp_path / name, method=name, epochs=30) for name in ("erm", "inl"))
    assert default.scores["test"] > erm.scores["test"] + 0.1
    inl_scale.explain(default.path, store, tmp_path / "out")
    assert "is unstable for" in (tmp_path / "out" / "report.html").read_text()
