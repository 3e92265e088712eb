import numpy as np
import pytest
import torch
import yaml

import inl_scale
from inl_scale.inference.saved import SavedModel
from tests.apps.commands.test_check import accounts
from tests.graphs import assert_same_run, shifted_store
from tests.interruptions import interrupt, stop_at
from tests.shops import shop_tables, write_linked

STILL = {"lr": 1e-12, "weight_decay": 0, "epochs": 1, "quiet": True}


def with_a_new_city():
    nodes, edges = accounts(900, 1, split=True)
    nodes.loc[::3, "city"] = "Aarau"
    return nodes, edges


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "erm", "backbone": "sage"},
        {"method": "erm", "backbone": "residual", "scaling": "quantile", "degree_features": "all"},
    ],
)
def test_it_begins_by_ranking_as_the_earlier_model_did_and_learns_a_new_category(tmp_path, settings):
    first = inl_scale.train(accounts(900, 0, split=True), tmp_path / "first", epochs=4, quiet=True, **settings).path
    nodes, edges = with_a_new_city()
    still = inl_scale.train((nodes, edges), tmp_path / "still", start_from=first, **STILL)
    assert "city=Aarau" in still.model.features
    before, after = (inl_scale.predict(run, (nodes, edges)).p_1 for run in (first, still.path))
    assert before.corr(after, method="spearman") > 0.9995

    nodes["label"] = np.where(nodes.city == "Aarau", 2, nodes.label)
    grown = inl_scale.train((nodes, edges), tmp_path / "grown", start_from=first, epochs=15, batch_size=64, quiet=True)
    assert (grown.model.predict((nodes, edges)).prediction[::3] == "2").mean() > 0.95


def test_a_rare_new_class_is_given_time_to_be_learned(tmp_path):
    nodes, edges = accounts(900, 0, split=True)
    nodes["fraud_reports"] = np.random.default_rng(0).normal(size=len(nodes))
    first = inl_scale.train((nodes, edges), tmp_path / "first", method="erm", backbone="sage", quiet=True).path
    is_new = nodes.fraud_reports > 1.7
    nodes["label"] = np.where(is_new, 2, nodes.label)
    grown = inl_scale.train((nodes, edges), tmp_path / "grown", start_from=first, metric="macro-f1", quiet=True)
    assert (grown.model.predict((nodes, edges)).prediction[is_new] == "2").mean() > 0.6


def test_only_a_new_class_in_training_changes_the_pace_and_given_settings_win(tmp_path):
    nodes, edges = accounts(300, 0, split=True)
    nodes.loc[::10, "split"] = "test"
    inl_scale.train((nodes, edges), tmp_path / "first", method="erm", **STILL)

    def pace(name, earlier, new_class_in, **settings):
        is_new = (nodes.split == new_class_in) & (nodes.id % 3 == 0)
        tables = (nodes.assign(label=nodes.label.mask(is_new, 2)), edges)
        run = inl_scale.train(tables, tmp_path / name, start_from=tmp_path / earlier, **STILL, **settings)
        config = yaml.safe_load((run.path / "config.yaml").read_text())
        return config["patience"], config["average_steps"]

    assert pace("second", "first", "test") == (3, 20)
    assert pace("third", "second", "train") == (15, 10)
    assert pace("given", "first", "test", patience=7, average_steps=0) == (7, 0)


def test_a_robust_model_keeps_its_fixed_mask_and_the_run_resumes(tmp_path, monkeypatch):
    store = shifted_store(tmp_path / "store", 900)
    first = inl_scale.train(store, tmp_path / "first", epochs=8, quiet=True)
    settings = {"start_from": first.path, "epochs": 3, "quiet": True}
    calm = inl_scale.train(store, tmp_path / "calm", **settings)
    masks = [SavedModel.load(run.path).model.robust.feature_mask.gate for run in (first, calm)]
    assert torch.equal(*masks)
    stop_at(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        inl_scale.train(store, tmp_path / "stopped", **settings)
    inl_scale.train(store, tmp_path / "stopped", resume=True)
    assert_same_run(tmp_path / "stopped", calm.path)


def test_linked_tables_with_a_new_category(tmp_path):
    tables = shop_tables()
    first = inl_scale.train(
        write_linked(tmp_path / "old", tables), tmp_path / "first", method="inl", epochs=6, batch_size=50, quiet=True
    )
    tables["payments"].loc[::50, "channel"] = "barter"
    still = inl_scale.train(write_linked(tmp_path / "new", tables), tmp_path / "still", start_from=first.path, **STILL)
    assert (
        still.scores == pytest.approx(first.scores, abs=0.02) and "barter" in (still.path / "schema.json").read_text()
    )


def test_what_cannot_go_on_is_refused(cli, toy, tmp_path):
    for method in ("erm", "linear"):
        cli("train", toy.path, "--out", tmp_path / method, "--method", method, "--epochs", 1).ok()
    train = ("train", toy.path, "--out", tmp_path / "run", "--start-from")
    cli(*train, tmp_path / "linear").refused("single network")
    cli(*train, tmp_path / "erm", "--hidden", 32).refused("--hidden 64")
    cli(*train, tmp_path / "nowhere").refused("no model at")
