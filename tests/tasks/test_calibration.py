import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import inl_scale
from inl_scale.tasks.calibration import platt_scaling, temperature_scaling
from tests.tables import write_tables


def test_the_fits_agree_with_scikit_learn_and_with_the_truth():
    random = np.random.default_rng(0)
    logits = random.normal(2, 6, (20_000, 3))
    truth = random.random(logits.shape) < expit(logits * [0.3, 2, -1] + [-4, 1, 0])
    slope, shift = platt_scaling(logits, truth, np.ones_like(truth))
    for column in (0, 1):
        theirs = LogisticRegression(C=1e9, tol=1e-8).fit(logits[:, [column]], truth[:, column])
        assert (slope[column], shift[column]) == pytest.approx((theirs.coef_[0, 0], theirs.intercept_[0]), rel=0.02)
    assert slope[2] > 0  # the order is never turned round
    classes = (softmax(0.4 * logits, axis=1).cumsum(axis=1) < random.random((len(logits), 1))).sum(axis=1)
    assert temperature_scaling(logits, np.zeros(3), classes) == pytest.approx(0.4, rel=0.03)


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    random = np.random.default_rng(0)
    x = random.normal(size=12_000)
    label = (random.random(len(x)) < expit(1.5 * x - 5)).astype(int)
    nodes = pd.DataFrame({"id": np.arange(len(x)), "x": x, "label": label, "split": ["train", "valid", "test"] * 4000})
    data = (nodes, pd.DataFrame({"source": [0], "target": [3]}))
    settings = {"method": "erm", "class_weight": "balanced", "epochs": 5, "quiet": True}
    return inl_scale.train(data, tmp_path_factory.mktemp("rare"), **settings), data


def test_balanced_classes_still_give_true_probabilities_in_the_same_order(rare):
    run, (nodes, edges) = rare
    chance = inl_scale.predict(run.path, (nodes, edges), split="test").p_1.to_numpy()
    gaps = (chance - nodes.label[2::3].to_numpy())[np.argsort(chance)]
    assert np.mean([abs(part.mean()) for part in np.array_split(gaps, 10)]) < 0.015
    result = json.loads((run.path / "result.json").read_text())
    assert result["scores"]["valid"] == pytest.approx(result["selection"]["score"], abs=1e-6)


def test_the_saved_threshold_a_given_one_and_a_budget_decide(rare, cli, toy, tmp_path):
    run, data = rare
    saved = json.loads((run.path / "result.json").read_text())["thresholds"]["1"]
    for threshold, options in ((saved, {}), (0.03, {"threshold": 0.03})):
        found = inl_scale.predict(run.path, data, **options)
        assert ((found.prediction == "1") == (found.p_1 >= threshold)).all()
    found = pd.read_csv(inl_scale.predict(run.path, data, tmp_path / "p.csv", top=25, split="test"))
    assert len(found) == 4000 and set(found.query("prediction == 1").id) == set(found.nlargest(25, "p_1").id)
    cli("train", toy.path, "--out", tmp_path / "run", "--method", "linear").ok()
    for flag in ("--top", "--threshold"):
        cli("predict", tmp_path / "run", toy.path, "--out", tmp_path / "p.csv", flag, 1).refused(flag, "multiclass")


def test_balanced_classes_decide_as_equals_and_keep_their_true_shares(tmp_path):
    random = np.random.default_rng(0)
    label = random.choice(3, 1500, p=[0.8, 0.15, 0.05])
    columns = {f"x{each}": random.normal(size=1500) + (label == each) for each in (1, 2)}
    tables = write_tables(tmp_path / "tables", label=label, **columns)
    run = inl_scale.train(tables, tmp_path / "run", method="linear", class_weight="balanced", quiet=True)
    found = run.model.predict(tables).to_pandas()
    assert found.filter(like="p_").mean().tolist() == pytest.approx([0.8, 0.15, 0.05], abs=0.03)
    assert (found.prediction == "2").mean() > 0.15
