import json
import re
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest
import torch

import inl_scale
from inl_scale.apps.auto import portfolio
from inl_scale.graph.adjacency import Edges
from inl_scale.graph.build import write_store
from inl_scale.graph.store import Store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from tests.graphs import toy_store, village_parts
from tests.interruptions import interrupt, stop_at
from tests.tables import separable, write_tables


@pytest.fixture(scope="module", autouse=True)
def few_epochs():
    def shorter(*arguments):
        return {name: own | {"epochs": 6} for name, own in portfolio.candidates(*arguments).items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inl_scale.apps.auto.auto.candidates", shorter)
        yield


@pytest.fixture(scope="module")
def village(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("village")
    write_store(folder / "store", *village_parts(600))
    (folder / "printed").write_text(cli("auto", folder / "store", "--out", folder / "run").ok().out)
    return folder


def result_of(run):
    return json.loads((run / "result.json").read_text())


def test_it_reads_neighbours_labels_where_they_help_and_says_so(village):
    result = result_of(village / "run")
    lines = {line["name"]: line for line in result["candidates"]}
    assert {"linear", "trees", "network"} < set(lines) and sum(
        line["weight"] for line in lines.values()
    ) == pytest.approx(1)
    assert result["scores"]["test"] > 0.9 > 0.7 > lines["trees"]["valid"]
    assert all(line["weight_apart"] == 0 for name, line in lines.items() if "labels" in name)
    printed = (village / "printed").read_text()
    assert "Any other gets network" in printed
    assert not any("test" in result_of(run)["scores"] for run in (village / "run").glob("*/*/"))


def test_the_other_verbs_accept_its_run(cli, village, tmp_path):
    run, store = village / "run", village / "store"
    assert inl_scale.evaluate(run, store)["scores"] == result_of(run)["scores"]
    cli("predict", run, store, "--out", tmp_path / "p.csv", "--embeddings", tmp_path / "e.csv").ok()
    assert (
        len((tmp_path / "p.csv").read_text().splitlines()) == 601 == len(inl_scale.load_model(run).predict(store)) + 1
    )
    cli("explain", run, store, "--out", tmp_path / "explained").ok()
    assert "weight with labels" in (tmp_path / "explained" / "report.html").read_text()


def test_blanking_the_test_labels_changes_no_prediction(village, tmp_path):
    nodes, edges = village_parts(600)
    nodes.y[480:] = -1
    blanked = write_store(tmp_path / "store", nodes, edges)
    again = inl_scale.auto(blanked, tmp_path / "run", quiet=True)
    expected = inl_scale.predict(village / "run", village / "store")
    assert inl_scale.predict(village / "run", blanked) == expected == inl_scale.predict(again.path, blanked)


def test_a_separate_graph_gets_the_choice_for_nodes_apart(village, tmp_path):
    nodes, edges = village_parts(600)
    inside = [
        Edges(each.source[kept], each.target[kept])
        for each in edges
        if (kept := (each.source < 480) == (each.target < 480)).any()
    ]
    store = write_store(tmp_path / "store", nodes, inside)
    blend = SavedModel.load(village / "run").model
    evaluator = Evaluator(store)
    models = [model for member in blend.members if member.apart for model in (member.model, member.retrained)]
    mean = np.mean([evaluator.predictions(model, "test") for model in models], axis=0)
    expected = blend.schema.task.recalibrate(torch.from_numpy(mean))
    np.testing.assert_allclose(evaluator.predictions(blend, "test"), expected, atol=1e-6)


def thirds(label, **columns):
    """Tables with 200 nodes to train on, 200 to validate and 200 to test."""
    ids = [f"n{index}" for index in range(600)]
    nodes = {"id": ids, "label": label, "split": np.repeat(["train", "valid", "test"], 200)} | columns
    return pa.table(nodes), pa.table({"source": ids[::2], "target": ids[1::2]})


def test_it_learns_what_only_validation_shows_without_flattering_validation(tmp_path):
    """In training, `late` is noise. Afterwards it is the label, and `early` is noise."""
    random = np.random.default_rng(0)
    early, late = random.normal(size=(2, 600))
    label = np.where(np.where(np.arange(600) < 200, early, late) > 0, "yes", "no")
    tables = thirds(label, early=early, late=late)
    run = inl_scale.auto(tables, tmp_path / "run", shortcuts="keep", quiet=True)
    assert "Trained again with validation's labels" in run.leaderboard

    saved = SavedModel.load(run.path)
    for member in saved.model.members:
        member.retrained = None
    (tmp_path / "first.safetensors").write_bytes(saved.to_bytes())
    for split, is_same in (("valid", True), ("test", False)):
        first, both = (
            inl_scale.predict(each, tables, split=split) for each in (tmp_path / "first.safetensors", run.path)
        )
        assert (first == both) == is_same
    assert run.scores["test"] > inl_scale.evaluate(tmp_path / "first.safetensors", tables)["scores"]["test"] + 0.05


@pytest.mark.parametrize(
    ("envs", "is_joined", "is_retrained"), [("abc", False, False), ("abc", True, True), ("aab", False, True)]
)
def test_validation_on_a_separate_domain_is_not_trained_on(tmp_path, monkeypatch, envs, is_joined, is_retrained):
    only_linear = {"linear": {"method": "linear"}}
    monkeypatch.setattr("inl_scale.apps.auto.auto.candidates", lambda *_: only_linear)
    x = np.random.default_rng(0).normal(size=600)
    nodes, edges = thirds(np.where(x > 0, "yes", "no"), x=x, env=np.repeat(list(envs), 200))
    if is_joined:
        edges = pa.table({"source": nodes["id"][:200], "target": nodes["id"][200:400]})
    run = inl_scale.auto((nodes, edges), tmp_path / "run", quiet=True)
    assert [line["retrained"] for line in run.candidates] == [is_retrained]


def test_a_class_that_only_validation_has_is_not_retrained_on(tmp_path):
    x = np.random.default_rng(0).normal(size=600)
    label = np.array(["low", "middle", "high"])[np.digitize(x, [-0.5, 0.5])]
    label[200:210] = "novel"
    run = inl_scale.auto(thirds(label, x=x), tmp_path / "run", quiet=True)
    assert run.scores["test"] > 0.8 and "Left out" not in run.leaderboard and "Trained again" in run.leaderboard


def test_a_retraining_that_the_deadline_cuts_far_short_is_dropped(village, tmp_path, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    merge = Store.with_validation_in_training

    def slow_merge(store):
        clock[0] += 3600
        return merge(store)

    monkeypatch.setattr(Store, "with_validation_in_training", slow_merge)
    run = inl_scale.auto(village / "store", tmp_path / "run", minutes=5, quiet=True)
    for kept in run.path.glob("retrained/*"):
        assert json.loads((run.path / "candidates" / kept.name / "result.json").read_text())["best_epoch"] <= 2
    assert re.search("retrained/.*: no time was left", run.leaderboard)


def test_it_resumes_to_the_same_model(cli, village, tmp_path, monkeypatch):
    auto = ("auto", village / "store", "--out", tmp_path / "run")
    stop_at(monkeypatch, 40, interrupt)
    assert cli(*auto).status == 130
    cli("evaluate", tmp_path / "run", village / "store").ok()  # the best so far
    cli(*auto).refused("--resume")
    cli(*auto, "--resume", "--seed", 1).refused("--seed 0, not 1")
    assert "candidates/linear:" not in cli(*auto, "--resume").ok().err
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == (village / "run" / "model.safetensors").read_bytes()


def test_with_no_time_it_still_saves_a_model_and_says_what_it_left_out(village, tmp_path):
    run = inl_scale.auto(village / "store", tmp_path / "run", minutes=1e-4, quiet=True)
    assert [line["name"] for line in run.candidates] == ["network"] and "trees: no time was left" in run.leaderboard


def test_a_deadline_ends_a_candidate_in_mid_epoch(village, tmp_path, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr("inl_scale.training.fit.STEPS_BETWEEN_CHECKS", 1)
    stop_at(monkeypatch, 2, lambda trainer: clock.__setitem__(0, clock[0] + 3600))
    run = inl_scale.auto(village / "store", tmp_path / "run", minutes=5, quiet=True)
    assert [line["name"] for line in run.candidates] == ["network"]
    assert [file.name for file in (run.path / "candidates/network/checkpoints").iterdir()] == [
        "step-000000002.safetensors"
    ]


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_other_tasks(tmp_path, task):
    run = inl_scale.auto(toy_store(tmp_path / "store", count=450, **{task: True}), tmp_path / "run", quiet=True)
    assert run.scores["test"] > 0.7 and "Left out" not in run.leaderboard


def test_numeric_edge_columns_are_used_unasked(tmp_path):
    label = separable(200)["label"]
    ids = [f"n{index}" for index in range(200)]
    edges = {"source": ids, "target": np.roll(ids, 2), "amount": 10.5 + label}
    tables = write_tables(tmp_path / "tables", edges, label=label, noise=np.random.default_rng(0).random(200))
    assert inl_scale.auto(tables, tmp_path / "run", quiet=True).scores["test"] == 1


def test_a_folder_that_is_not_its_own_is_left_alone(cli, village, tmp_path):
    shutil.copytree(village / "run" / "candidates" / "linear", tmp_path / "run")
    cli("auto", village / "store", "--out", tmp_path / "run", "--resume").refused("not a run of `auto`")
