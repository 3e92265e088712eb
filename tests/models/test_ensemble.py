"""The default network: against its dense version, and on the signals that it must learn with no flag."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import inl_scale
from inl_scale.graph.build import write_store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.module import GraphModule
from inl_scale.inference.saved import SavedModel
from inl_scale.models.members import MEMBERS
from inl_scale.models.mixing import member_weights
from tests import oracle
from tests.graphs import history, toy_parts, toy_store, village_parts
from tests.training.test_mathematics import Case, close

ALL = {"backbone": "ensemble", "members": tuple(MEMBERS), "fanout": (-1, -1), "environment_source": "known"}
ALL |= {"batch_size": 1024}


def labels_nearby(case, a, folds):
    """Walks stop at the first labelled node of another fold."""
    centred = torch.eye(3).double()[case.y[:54]] - torch.eye(3).double()[case.y[:54]].mean(0)
    values = torch.cat([centred, torch.ones(54, 1)], 1)
    table = torch.zeros(len(a), 4, 3).double()
    for fold in np.unique(folds):
        is_known = torch.tensor(np.r_[folds[:54] != fold, np.zeros(len(a) - 54, bool)])[:, None]
        start = torch.cat([values, torch.zeros(len(a) - 54, 4)]) * is_known
        h = start
        for hop in range(1, 9):
            h = oracle.mean_matrix(a) @ h
            if hop in (1, 2, 4, 8):
                table[folds == fold, (1, 2, 4, 8).index(hop)] = (h[:, :3] / (h[:, 3:] + 0.001))[folds == fold]
            h = torch.where(is_known, start, h)
    return table


def case_of(tmp_path, graph, **settings):
    case = Case(tmp_path, graph, **ALL | settings)
    evaluator = Evaluator(case.store)
    case.folds = evaluator.known_labels(evaluator.view_for(case.model, "train"), "train").folds
    return case


@pytest.mark.parametrize("graph", ["plain", "words", "directed"])
def test_equation_8_and_its_gradient(tmp_path, graph):
    case = case_of(tmp_path, graph, penalty=0.7)
    by_member = oracle.member_logits(case.model, case.x, case.a, labels_nearby(case, case.a, case.folds))
    members = by_member.shape[1]
    table = case.trainer.source.table.repeat_interleave(members)
    y = case.y[:54].repeat(members)
    expected = oracle.objective("gradient-variance", 0.7, case.model, by_member.flatten(0, 1), y, table)
    value, gradient = case.step()
    close(value, expected.detach(), atol=1e-7)
    close(gradient, oracle.flat_gradient(expected, case.model.parameters()), atol=1e-7)


@pytest.mark.parametrize("graph", ["plain", "words"])
def test_layerwise_prediction_and_the_module_are_exact(tmp_path, monkeypatch, graph):
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_EDGES", 160)
    monkeypatch.setattr("inl_scale.graph.view.CHUNK_NODES", 32)
    case = case_of(tmp_path, graph)
    model = case.model
    model.mixture.copy_(torch.rand(len(MEMBERS), generator=torch.Generator().manual_seed(0)).softmax(0))
    x, a = case.dense(1)
    labels = labels_nearby(case, a, np.r_[case.folds, [9] * 18])
    expected = model.mixture[0] @ oracle.member_logits(model, x, a, labels, smooths=True).detach()
    close(torch.from_numpy(Evaluator(case.store).predictions(model, "valid")), expected.softmax(1)[54:], atol=1e-7)
    x, a = case.dense(2)
    without_labels = model.mixture[1] @ oracle.member_logits(model, x, a, torch.zeros(90, 4, 3).double(), smooths=True)
    ends = torch.tensor(np.stack([case.edges.source, case.edges.target]))
    close(GraphModule(model)(oracle.dense_graph(case.nodes, case.edges, 90)[0], ends), without_labels)


def test_the_masks_learn_only_in_steps_that_take_the_penalty(tmp_path):
    case = case_of(tmp_path, "plain", penalty_every=2, batch_size=18)
    masks = [*case.model.edge_mask.parameters(), *case.model.feature_mask.parameters()]
    learned = [any(each.grad.any() for each in masks) for _ in case.trainer.train(case.trainer.plan(1), 0)]
    assert learned == [True, False, True]


def test_nodes_with_and_without_labelled_neighbours_get_members_of_their_own():
    merits = {"linear": 0.6, "linear+labels": 0.9, "deep": 0.7, "curves+labels": 0.89, "curves": 0.3}
    with_labels, without = member_weights(merits, 1000, share_with_labels=0.9)
    assert with_labels.tolist() == [0, 0.5, 0, 0.5, 0]
    assert without.tolist() == [0.5, 0, 0.5, 0, 0]


def tables_of(label, edges=None, **columns):
    count = len(label)
    splits = np.resize(["train", "train", "train", "valid", "test"], count)
    nodes = pd.DataFrame({"id": np.arange(count), "split": splits, "label": label} | columns)
    ends = np.random.default_rng(9).integers(count, size=(2, 8 * count))
    return nodes, pd.DataFrame({"source": ends[0], "target": ends[1]}) if edges is None else edges


def score_of(tables, out, **settings):
    return inl_scale.train(tables, out, quiet=True, **{"epochs": 25} | settings).scores["test"]


def test_a_curve_of_a_nodes_own_number_is_learned_and_stays_flat_outside_trainings_range(tmp_path):
    x = np.random.default_rng(0).uniform(-3, 3, 2000)
    nodes, edges = tables_of(np.sin(3 * x).round(3), x=x)
    assert score_of((nodes, edges), tmp_path) > 0.8
    far = inl_scale.predict(tmp_path, (nodes.assign(x=x + 1e4), edges))
    assert far.prediction.abs().max() < 2


def test_neighbours_are_counted_where_validation_rewards_it(tmp_path):
    nodes, edges = tables_of(np.zeros(1500), x=np.random.default_rng(0).normal(size=1500))
    degree = np.bincount(edges.to_numpy().ravel(), minlength=1500)
    assert score_of((nodes.assign(label=(degree > 16) * 1), edges), tmp_path, transductive=True) > 0.95


def test_known_labels_are_read_and_a_node_with_none_nearby_is_not_misled(tmp_path):
    nodes, edges = village_parts(900)
    run = inl_scale.train(write_store(tmp_path / "store", nodes, edges), tmp_path / "run", epochs=20, quiet=True)
    assert run.scores["test"] > 0.9
    other = write_store(tmp_path / "other", *village_parts(900))
    hidden = Evaluator(other, hides_labels=True).predictions(run.model.predictor, "test")
    assert (hidden.argmax(axis=1) == nodes.y[720:]).mean() > 0.4


def test_a_nodes_own_label_never_reaches_its_prediction(tmp_path):
    run = inl_scale.train(
        toy_store(tmp_path / "store"), tmp_path / "run", members="linear+labels", epochs=3, quiet=True
    )
    nodes, edges = toy_parts()
    nodes.y[7] = (nodes.y[7] + 1) % 3
    changed = write_store(tmp_path / "changed", nodes, [edges])
    before, after = (run.model.predict(each)["p_c0"].to_numpy() for each in (tmp_path / "store", changed))
    assert before[7] == after[7] and (before != after).any()


@pytest.mark.parametrize("directed", [False, True])
def test_messages_are_weighted_by_their_kind_and_direction(tmp_path, directed):
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    source, target = random.integers(2000, size=(2, 12_000))
    is_paid = random.random(12_000) < 0.5
    label = (np.bincount(target, x[source] * (2 * is_paid - 1), 2000) > 0) * 1
    edges = pd.DataFrame({"source": source, "target": target, "kind": np.where(is_paid, "pays", "refunds")})
    tables = tables_of(label, edges, x=x)
    assert score_of(tables, tmp_path, directed=directed, transductive=True) > 0.85
    assert inl_scale.info(tables)["edge_kinds"] == ["kind=pays", "kind=refunds"]


def test_thousands_of_categories_are_learned_with_no_leak(tmp_path):
    random = np.random.default_rng(0)
    merchant = random.integers(1500, size=15_000)
    odds = {"signal": 3 * random.normal(size=1500)[merchant], "noise": np.zeros(15_000)}
    results = {}
    for name, own in odds.items():
        tables = tables_of((random.random(15_000) < expit(own)) * 1, merchant=[f"m{each}" for each in merchant])
        # With no one-hot features to memorise, only the target statistics tell the merchants apart.
        options = {"nodes": tables[0], "edges": tables[1][:100], "max_categories": 2}
        score_of(inl_scale.import_graph("tables", tmp_path / f"{name} store", **options), tmp_path / name, epochs=4)
        results[name] = json.loads((tmp_path / name / "result.json").read_text())
    assert results["signal"]["scores"]["test"] > 0.8
    assert history(tmp_path / "noise")[-1]["loss"] > 0.68  # a leak would let it fit the noise
    assert any("values of 'merchant'" in each and "of the rows" in each for each in inl_scale.info(tables)["warnings"])


def test_auto_reloads_a_network_that_was_retrained_with_more_categories(tmp_path):
    random = np.random.default_rng(0)
    merchant = random.integers(300, size=900)
    tables = tables_of(merchant % 2, merchant=[f"m{each}" for each in merchant])
    run = inl_scale.auto(tables, tmp_path, quiet=True)
    (network,) = (each for each in SavedModel.load(tmp_path).model.members if each.name == "network")
    first, second = (each.architecture.categories["merchant"] for each in (network.model, network.retrained))
    assert first < second and inl_scale.evaluate(tmp_path, tables)["scores"] == pytest.approx(run.scores)


def test_with_very_many_classes_there_is_one_member(tmp_path):
    run = inl_scale.train(tables_of(np.arange(3000) // 5, x=np.arange(3000) % 7), tmp_path, epochs=1, quiet=True)
    assert SavedModel.load(run.path).model.architecture.members == ("deep",)


def test_a_run_that_has_not_begun_to_learn_is_not_stopped_early(toy, tmp_path):
    inl_scale.train(toy, tmp_path, method="erm", lr=1e-9, members="linear", epochs=6, patience=1, quiet=True)
    assert len(history(tmp_path)) == 6


def test_a_large_graph_chooses_its_epoch_on_samples_and_is_scored_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("inl_scale.training.sizes.MOST_SPREAD_ENTRIES", 10)
    store = toy_store(tmp_path / "store", count=900)
    exact, sampled = (
        inl_scale.train(store, tmp_path / name, fanout=name, metric="accuracy", epochs=3, quiet=True)
        for name in ("-1,-1", "1,1")
    )
    assert history(exact.path)[exact.best_epoch - 1]["valid"] == exact.scores["valid"]
    assert history(sampled.path)[sampled.best_epoch - 1]["valid"] != sampled.scores["valid"]
    assert inl_scale.evaluate(sampled.path, store)["scores"] == pytest.approx(sampled.scores)
