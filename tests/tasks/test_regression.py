import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import inl_scale
from inl_scale.methods.table import METHODS
from tests.graphs import toy_store


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("numbers") / "store", count=300, regression=True)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"self-training"}))
def test_every_method_learns_negative_targets_with_some_missing(numbers, tmp_path, method):
    settings = {"epochs": 10, "batch_size": 60, "flips": 1, "cluster_steps": 2, "backbone": "sage"}
    run = inl_scale.train(numbers, tmp_path, method=method, quiet=True, **settings)
    assert run.metric == "r2" and run.scores["test"] > 0.5


def test_self_training_says_that_it_needs_classes(cli, numbers, tmp_path):
    cli("train", numbers.path, "--out", tmp_path / "run", "--method", "self-training").refused(
        "self-training, which need"
    )


def test_every_verb(cli, numbers, tmp_path):
    run = tmp_path / "run"
    assert "a numeric label" in cli("info", numbers.path).ok().out
    cli("train", numbers.path, "--out", run, "--epochs", 10, "--metric", "mae").ok()
    cli("predict", run, numbers.path, "--out", tmp_path / "p.csv").ok()
    table = pd.read_csv(tmp_path / "p.csv")
    assert list(table) == ["id", "prediction"] and len(table) == 300
    nodes = numbers.labelled("test")
    oracles = {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error}
    for metric, oracle in oracles.items():
        scores = json.loads(cli("evaluate", run, numbers.path, "--metric", metric, "--json").ok().out)["scores"]
        assert scores["test"] == pytest.approx(oracle(numbers.labels[nodes], table["prediction"][nodes]))
    cli("explain", run, numbers.path, "--out", tmp_path / "explained").ok()
    flags = ("--metric", "rmse", "--methods", "vrex", "--trials", 2, "--seeds", 2, "--epochs", 2)
    assert "rmse, in the label's unit" in cli("compare", numbers.path, "--out", tmp_path / "study", *flags).ok().out
    cli("evaluate", run, numbers.path, "--metric", "accuracy").refused("regression", "r2")


@pytest.mark.parametrize(
    ("labels", "flags", "expected"),
    [
        (["-1", "0.5", "", "NaN"], (), [-1, 0.5, np.nan, np.nan]),
        (["-1", "2", "2", ""], ("--task", "regression"), [-1, 2, 2, np.nan]),
    ],
)
def test_only_an_empty_cell_or_nan_is_missing(load, labels, flags, expected):
    rows = "".join(f"n{row},{label},{row % 2}.5,train\n" for row, label in enumerate(labels))
    store = load("id,label,x,split\n" + rows, "source,target\nn0,n1\n", *flags).ok().store
    np.testing.assert_array_equal(store.labels, expected)
