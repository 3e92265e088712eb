import numpy as np
import pytest

import inl_scale
from tests.commands.test_check import accounts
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


def test_a_gated_model_keeps_its_gates_and_the_run_resumes(tmp_path, monkeypatch):
    store = shifted_store(tmp_path / "store", 900)
    first = inl_scale.train(store, tmp_path / "first", epochs=8, quiet=True)
    settings = {"start_from": first.path, "epochs": 3, "quiet": True}
    calm = inl_scale.train(store, tmp_path / "calm", **settings)
    assert calm.model.predictor.feature_mask.gate.equal(first.model.predictor.feature_mask.gate)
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
    cli(*train, tmp_path / "erm", "--hidden", 64).refused("--hidden 32")
    cli(*train, tmp_path / "nowhere").refused("no model at")
