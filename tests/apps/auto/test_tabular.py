import json

import lightgbm
import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import inl_scale
from inl_scale.apps.auto.tabular_fitting import RIDGE_PATH
from inl_scale.graph.build import write_store
from inl_scale.inference.evaluation import Evaluator
from inl_scale.inference.saved import SavedModel
from tests import oracle
from tests.graphs import toy_parts, toy_store

TASKS = {"binary": {"classes": 2}, "many labels": {"multilabel": True}, "wide": {"sparse": True, "features": 400}}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["linear", "trees"])
def test_they_learn_and_their_runs_are_evaluated_alike(tmp_path, method, task):
    store = toy_store(tmp_path / "store", count=600, **TASKS[task])
    run = inl_scale.train(store, tmp_path / "run", method=method, quiet=True)
    assert run.scores["test"] > 0.8 and inl_scale.evaluate(run.path, store)["scores"] == run.scores


def test_linear_is_logistic_regression_on_the_dense_summaries(toy, tmp_path):
    run = inl_scale.train(toy, tmp_path, method="linear", weight_decay=0.1, quiet=True)
    x, a = oracle.dense_graph(*toy_parts(), 54)
    walk, degree = oracle.mean_matrix(a), a.sum(1).log1p()
    relative = degree - walk @ degree
    x = torch.cat([x, (relative - relative.mean())[:, None]], 1)
    summaries = torch.cat([x, walk @ x, walk @ walk @ x], 1).numpy()
    summaries = (summaries - summaries.mean(0)) / summaries.std(0)
    penalty = 0.1 * RIDGE_PATH[run.best_epoch - 1]
    expected = (
        LogisticRegression(C=1 / (54 * penalty), tol=1e-8).fit(summaries, toy.labels[:54]).predict_proba(summaries)
    )
    model = SavedModel.load(run.path).model
    calibrated = softmax(np.log(expected) * model.schema.task.slope, axis=1)
    np.testing.assert_allclose(Evaluator(toy).predictions(model, "train"), calibrated, atol=1e-2)


def test_trees_are_saved_as_lightgbms_own_text(toy, tmp_path):
    run = inl_scale.train(toy, tmp_path, method="trees", quiet=True)
    text = SavedModel.load(run.path).model.fitted["text"].numpy().tobytes().decode()
    assert lightgbm.Booster(model_str=text).current_iteration() == 10 * run.best_epoch


def test_compare_says_when_a_simple_model_wins(cli, tmp_path):
    nodes, edges = toy_parts(600, classes=2)
    nodes.y = (np.sin(4 * nodes.x[:, 0]) > 0).astype(int)
    store = write_store(tmp_path / "wavy", nodes, [edges]).path
    flags = ("--methods", "linear,trees", "--trials", 2, "--seeds", 2, "--epochs", 3)
    printed = cli("compare", store, "--out", tmp_path / "study", *flags).ok().out
    for text in (printed, (tmp_path / "study" / "report.html").read_text()):
        assert all(words in text for words in ("A simple model wins: trees", "wavy", "a constant answer", "120"))
    assert len(list((tmp_path / "study" / "runs" / "trees").glob("trial-?"))) == 2
    assert json.loads((tmp_path / "study" / "summary.json").read_text())["chance"]["test"] == 0.5
