"""A run's two models, and the evidence that chooses between them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import inl_scale
from inl_scale.inference.evidence import Contrasts
from tests.graphs import assert_same_run, history

SHORT = ("--epochs", 8, "--quiet")


def segments(ties=(0.85, 0.85, 1 / 3), count=3000, seed=0):
    """Twelve columns give a node's segment. `ties` says how often that is its class, in training and in two tests."""
    random = np.random.default_rng(0)
    label = random.integers(3, size=count)
    split = np.resize(["train"] * 4 + ["valid"] * 2 + ["lasts", "breaks"], count)
    tie = pd.Series(split).map(dict(zip(("train", "lasts", "breaks"), ties)) | {"valid": ties[0]}).to_numpy()
    segment = np.where(random.random(count) < tie, label, (label + random.integers(1, 3, count)) % 3)
    real = 0.9 * np.eye(3, 6)[label] + random.normal(size=(count, 6))
    spurious = 3 * np.tile(np.eye(3), 4)[segment] + random.normal(size=(count, 12))
    real[np.isin(split, ["lasts", "breaks"])] += seed
    nodes = pd.concat([pd.DataFrame(real).add_prefix("real_"), pd.DataFrame(spurious).add_prefix("hint_")], axis=1)
    nodes = nodes.assign(id=np.arange(count), label=np.array(list("abc"))[label], split=split)
    return nodes, pd.DataFrame({"source": np.arange(count), "target": (np.arange(count) + 8) % count})


def written(folder, tables):
    folder.mkdir()
    for name, table in zip(("nodes", "edges"), tables):
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def paired(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paired")
    data = written(folder / "data", segments())
    return folder / "run", data, cli("train", data, "--out", folder / "run", "--epochs", 8).ok()


def result_of(run):
    return json.loads((run / "result.json").read_text())


@pytest.mark.parametrize("leak", [0, 0.7, -1.5])
@pytest.mark.parametrize("left", [1, 0.3, 0, -0.5])
def test_the_share_left_is_unbiased_and_its_error_is_true(left, leak):
    """With a `leak`, the robust model's logits follow the environment too. At -1.5 that cancels its classes."""
    random = np.random.default_rng(0)

    def drawn(count, strength):
        group = random.integers(3, size=count)
        label = np.where(random.random(count) < 1 / 3 + strength / 2, group, (group + random.integers(1, 3, count)) % 3)
        logits = 2 * np.eye(3)[label] + leak * np.eye(3)[group] + random.normal(size=(count, 3))
        return logits, group.astype(str), np.eye(3)[label]

    found = [Contrasts.fit(*drawn(400, 1)).share_left(*drawn(600, left)[:2]) for _ in range(40)]
    shares = np.array([each.share for each in found])
    assert shares.mean() == pytest.approx(left, abs=0.04)
    assert np.mean([each.error for each in found]) == pytest.approx(shares.std(), rel=0.35)


def test_with_no_clear_difference_on_validation_there_is_no_test():
    random = np.random.default_rng(0)
    assert (
        Contrasts.fit(random.normal(size=(500, 3)), random.integers(3, size=500).astype(str), np.ones((500, 1))) is None
    )


def test_each_test_set_gets_the_model_that_suits_it_and_the_user_is_told(paired):
    run, data, outcome = paired
    ordinary, robust = (inl_scale.evaluate(run, data, shortcuts=rule)["scores"] for rule in ("keep", "remove"))
    scores = result_of(run)["scores"]
    assert scores["lasts"] == ordinary["lasts"] > robust["lasts"] + 0.1
    assert scores["breaks"] == robust["breaks"] > ordinary["breaks"] + 0.1
    assert inl_scale.evaluate(run, data)["scores"] == scores
    said = " ".join(outcome.err.split())
    assert all(words in said for words in ("hint_0", "ordinary model scores", "--shortcuts keep", "has broken"))
    assert all("modularity" in line and line["penalty"] > 0 for line in history(run))


def test_a_few_nodes_get_the_whole_sets_answer(cli, paired, tmp_path):
    run, data, _ = paired
    everything = inl_scale.predict(run, data).to_pandas().set_index("id")
    outcome = cli("predict", run, data, "--nodes", "6,7", "--out", tmp_path / "few.csv").ok()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "few.csv").p_a, everything.p_a[[6, 7]], atol=1e-5)
    assert "robust model for 'breaks'" in outcome.err


def test_check_says_that_the_shortcut_has_broken(cli, paired, tmp_path):
    run, data, _ = paired
    assert "has broken in 'breaks'" in " ".join(cli("check", run, data, "--out", tmp_path).ok().out.split())
    choices = json.loads((tmp_path / "check.json").read_text())["shortcuts"]
    assert choices["lasts"]["share_left"] > 0.7 and abs(choices["breaks"]["share_left"]) < 0.3


def test_explain_and_the_module_take_a_run_of_two_models(cli, paired, tmp_path):
    run, data, _ = paired
    cli("explain", run, data, "--nodes", "6,7", "--out", tmp_path).ok()
    model = inl_scale.load_model(run)
    assert not model.predictor.architecture.is_robust
    assert model(torch.randn(5, 18), torch.tensor([[0, 1], [1, 2]])).shape == (5, 3)


def test_unlabelled_nodes_are_tested_as_a_group_of_their_own(paired, caplog):
    nodes, edges = segments()
    is_new = nodes.split == "breaks"
    tables = nodes.assign(label=nodes.label.mask(is_new), split=nodes.split.mask(is_new)), edges
    found = inl_scale.predict(paired[0], tables)
    assert (found.prediction == nodes.label)[is_new].mean() > 0.55
    assert "robust model for the unlabelled nodes" in caplog.text


def test_other_test_nodes_change_no_saved_weight(cli, paired, tmp_path):
    data = written(tmp_path / "data", segments(ties=(0.85, 0, 1), seed=5))
    cli("train", data, "--out", tmp_path / "run", *SHORT).ok()
    assert_same_run(paired[0], tmp_path / "run", tolerance=0)


def test_it_resumes_without_searching_again(cli, paired, tmp_path, monkeypatch):
    run, data, _ = paired
    cli("train", data, "--out", tmp_path, "--epochs", 3, "--quiet").ok()
    monkeypatch.setattr("inl_scale.training.models.propose", None)
    cli("train", data, "--out", tmp_path, *SHORT, "--resume").ok()
    assert_same_run(run, tmp_path, tolerance=0)
    assert result_of(tmp_path)["shortcuts"] == result_of(run)["shortcuts"]


def test_start_from_goes_on_with_both_models(paired, tmp_path):
    run, data, _ = paired
    scores = inl_scale.train(data, tmp_path, start_from=run, epochs=2, quiet=True).scores
    assert scores == pytest.approx(result_of(run)["scores"], abs=0.05)


@pytest.mark.parametrize("method", ["train", "auto"])
def test_a_lasting_categorical_column_is_kept(tmp_path, method):
    random = np.random.default_rng(0)
    nodes, edges = segments(count=1600)
    country = random.integers(3, size=1600)
    is_fraud = random.random(1600) < expit(2 * country - 3 + nodes.real_5)
    nodes = nodes.filter(regex="real|id|split").assign(country=np.array(list("ABC"))[country], label=is_fraud * 1)
    scores = getattr(inl_scale, method)((nodes, edges), tmp_path / "run", quiet=True).scores
    linear = inl_scale.train((nodes, edges), tmp_path / "linear", method="linear", quiet=True).scores
    assert scores["lasts"] + scores["breaks"] > linear["lasts"] + linear["breaks"] - 0.06


@pytest.mark.slow
def test_auto_follows_the_same_rule(paired, tmp_path):
    run = inl_scale.auto(paired[1], tmp_path, quiet=True)
    assert "robust model for 'breaks'" in run.leaderboard
    assert run.scores["breaks"] > 0.55 and run.scores["lasts"] > 0.85
    assert inl_scale.evaluate(tmp_path, paired[1])["scores"] == run.scores
