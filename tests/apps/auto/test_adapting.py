"""`auto --transductive` and `--start-from`, and self-training."""

import json

import numpy as np
import pytest
import torch

import inl_scale
from inl_scale.apps.auto.auto import Search, config_of
from inl_scale.apps.auto.blender import Blender, Finished
from inl_scale.apps.auto.stages import examples
from inl_scale.apps.commands.settings import AutoOptions
from inl_scale.config.run import Config
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import Nodes, write_store
from inl_scale.graph.schema import fit_schema
from inl_scale.graph.splits import Splits
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from tests import oracle
from tests.graphs import toy_parts


def rare_class_store(path, seed=0, shuffles_test_labels=False):
    """Class 2 has three labelled nodes, and is half of the test."""
    random = np.random.default_rng(seed)
    y = np.r_[np.arange(357) % 2, [2] * 3, np.arange(120) % 2, np.arange(300) % 4].clip(max=2)
    x = 1.2 * np.eye(3, 12)[y] + random.normal(size=(len(y), 12))
    order = np.lexsort((random.random(len(y)), y))
    splits = Splits.of(dict(zip(("train", "valid", "test"), np.split(np.arange(len(y)), [360, 480]))), len(y))
    y[480:] = random.permutation(y[480:]) if shuffles_test_labels else y[480:]
    nodes = Nodes(ids=np.arange(len(y)), splits=splits, x=x, y=y, classes=list("abc"))
    return write_store(path, nodes, [Edges(order[:-gap], order[gap:]) for gap in (1, 2, 9)])


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    store = rare_class_store(folder / "store")
    return store, inl_scale.auto(store, folder / "run", transductive=True, metric="accuracy", quiet=True)


@pytest.mark.slow
def test_it_finds_a_class_that_is_rare_in_training_and_predicts_other_nodes_later(adapted, tmp_path):
    store, run = adapted
    assert run.scores["test"] > 0.9 > inl_scale.train(store, tmp_path / "plain", method="linear").scores["test"]
    assert (
        "has moved by" in run.leaderboard
        and {each["name"]: each["weight"] for each in run.candidates}["self-training"] > 0.8
    )
    assert inl_scale.evaluate(run.path, rare_class_store(tmp_path / "other", seed=1))["scores"]["test"] > 0.85


def test_test_labels_change_no_choice_or_prediction(adapted, tmp_path):
    store, run = adapted
    other = inl_scale.auto(
        rare_class_store(tmp_path / "store", 0, True), tmp_path / "run", transductive=True, metric="accuracy"
    )
    assert other.scores["test"] < 0.6 and other.model.predict(store) == run.model.predict(store)


def test_separate_graphs_reach_no_candidate(adapted, tmp_path):
    def seeing_all(store):
        options = AutoOptions(transductive=True)
        search = Search(store, fit_schema(store, Config(), True), tmp_path, options, None, 0, {})
        return [name for name, each in search.portfolio.items() if config_of(options, each).transductive]

    joined, _ = adapted
    assert {"linear", "network", "self-training"} <= set(seeing_all(joined))
    nodes, _ = toy_parts(count=90)
    nodes.splits = Splits.of(dict(zip(("train", "valid", "test"), np.split(np.arange(90), 3))), 90)
    separate = write_store(tmp_path / "store", nodes, [Edges(np.arange(0, 90, 2), np.arange(1, 90, 2))])
    assert seeing_all(separate) == []
    with_validation = [Edges(np.r_[0:30, 60:75], np.r_[30:60, 75:90])]
    assert seeing_all(write_store(tmp_path / "joined", nodes, with_validation)) == []


def test_self_training_needs_class_shares_that_moved_far(adapted):
    store, run = adapted
    models = {name: SavedModel.load(run.path / "candidates" / name).model for name in ("linear", "self-training")}
    blender = Blender(store, models["linear"].schema, Evaluator(store).group, True)
    for name, model in models.items():
        blender.enter(name, Finished(model, 1, 1))
    for blender.moved_shares, is_kept in ((None, False), (0.3, False), (0.5, True)):
        assert ("self-training" in [member.name for member in blender.blend()[0].members]) == is_kept


def test_start_from_keeps_the_choices_and_trains_only_those(adapted, cli, tmp_path):
    _, run = adapted
    data = rare_class_store(tmp_path / "store", seed=2).path
    assert "--start-from" in cli("auto", data, "--out", tmp_path / "next", "--start-from", run.path).ok().out
    cli("auto", data, "--out", tmp_path / "next", "--start-from", run.path, "--resume").ok()
    result = json.loads((tmp_path / "next" / "result.json").read_text())
    earlier, later = (
        {each["name"]: each["weight_apart"] for each in lines if each["weight"]}
        for lines in (run.candidates, result["candidates"])
    )
    assert later == pytest.approx(earlier)
    assert {each["name"] for each in result["candidates"]} == earlier.keys()
    assert result["validation"]["kept_choices"]
    assert result["scores"]["test"] > 0.9
    cli("auto", data, "--out", tmp_path / "a", "--start-from", tmp_path).refused("no finished run")
    cli("auto", data, "--out", tmp_path / "b", "--start-from", run.path, "--no-transductive").refused("self-training")


def test_the_spread_features_equal_dense_appnp(tmp_path):
    nodes, edges = toy_parts()
    store = write_store(tmp_path / "store", nodes, [edges])
    inl_scale.train(store, tmp_path / "run", method="self-training")
    x, a = oracle.dense_graph(nodes, edges, 54)
    h = start = torch.nn.functional.normalize(oracle.inputs(x))
    for _ in range(10):
        h = 0.9 * oracle.gcn_matrix(a, a) @ h + 0.1 * start
    found = examples(Evaluator(store), SavedModel.load(tmp_path / "run").model, "train", np.arange(54)).summaries
    torch.testing.assert_close(found, torch.nn.functional.normalize(h).float())
