import copy
from unittest.mock import patch

import pandas as pd
import pytest
import torch

import inl_scale
from harness.trainers import trainer_for
from inl_scale.apps.diagnostics import occlusion
from inl_scale.apps.relational.network import LinkedPredictor
from tests.apps.commands.test_check import accounts
from tests.graphs import shifted_store
from tests.shops import DESCRIPTION, shop_tables, write_linked


def without(reasons, node, nodes, edges):
    """The user's own tables, with those cells blank and those edges gone."""
    nodes = nodes.copy()
    for name in reasons[reasons.kind == "feature"].name:
        nodes[name] = nodes[name].mask(nodes.id.astype(str) == node)
    ends = [edges[end].astype(str) for end in ("source", "target")]
    others = reasons[reasons.kind == "neighbour"].name
    return nodes, edges[~(((ends[0] == node) & ends[1].isin(others)) | ((ends[1] == node) & ends[0].isin(others)))]


@pytest.mark.parametrize("settings", [{"method": "erm", "backbone": "sage", "epochs": 5}, {"method": "trees"}])
def test_a_contribution_is_what_removing_it_from_the_tables_changes(tmp_path, settings):
    nodes, edges = accounts(400, 0, split=True)
    nodes = nodes.drop(columns="note")
    model = inl_scale.train((nodes, edges), tmp_path / "run", quiet=True, **settings).model
    inl_scale.explain(tmp_path / "run", (nodes, edges), tmp_path / "out", nodes="7")
    reasons = pd.read_csv(tmp_path / "out" / "reasons.csv", dtype={"name": str})
    assert (
        list(reasons) == ["id", "kind", "name", "value", "contribution"]
        and reasons.contribution.abs().is_monotonic_decreasing
    )
    features = reasons.query("kind == 'feature'").set_index("name").value
    assert features["city"] == nodes.city[7] and float(features["age"]) == pytest.approx(nodes.age[7], rel=1e-5)
    assert set(reasons.query("kind == 'neighbour'").name) == {
        *map(str, edges.query("source == 7").target),
        *map(str, edges.query("target == 7").source),
    }

    whole = model.predict((nodes, edges), nodes="7").p_1[0]
    # Trees read degrees too, and those stay as they were when a neighbour is left out.
    for row in reasons.index[(reasons.kind == "feature") | (settings["method"] == "erm")]:
        changed = model.predict(without(reasons.loc[[row]], "7", nodes, edges), nodes="7").p_1[0]
        assert reasons.contribution[row] == pytest.approx(whole - changed, abs=1e-5)

    page = (tmp_path / "out" / "report.html").read_text()
    relied_on = page.split("What it relies on")[1]
    assert relied_on.index(">age<") < relied_on.index(">city<") and f"the chance of 1 is {whole:.3g}" in page
    assert "A review budget" in page


def test_with_no_gate_the_page_still_names_the_columns_of_the_environments(tmp_path):
    store = shifted_store(tmp_path / "store", 900)
    run = inl_scale.train(store, tmp_path / "run", epochs=2, feature_mask=False, edge_mask=False, quiet=True).path
    inl_scale.explain(run, store, tmp_path / "out")
    defining = (tmp_path / "out" / "report.html").read_text().split("features that define them")[1].split("</table>")[0]
    assert all(f">x{index}<" in defining for index in range(6, 14))


def test_values_are_shown_as_they_were_written(tmp_path):
    nodes, edges = accounts(200, 0, labelled=True)
    nodes["joined"] = (pd.Timestamp("2008-05-25") + pd.to_timedelta(nodes.index * 3, "D")).strftime("%Y-%m-%d")
    nodes["member"] = nodes.index % 2 == 1
    nodes["price"] = 12345.67 + nodes.index / 4
    inl_scale.train((nodes, edges), tmp_path / "run", method="linear", quiet=True)
    inl_scale.explain(tmp_path / "run", (nodes, edges), tmp_path / "out", nodes="0")
    values = pd.read_csv(tmp_path / "out" / "reasons.csv", dtype=str).set_index("name").value
    assert values[["joined", "member", "price"]].tolist() == ["2008-05-25", "false", "12345.67"]


def test_large_surroundings_still_reach_every_hop(toy, monkeypatch):
    monkeypatch.setattr(occlusion, "MOST_EXACT_NODES", 3)
    view = trainer_for(toy, method="erm", transductive=True).context.view
    assert occlusion._surroundings(view, torch.tensor([5]), 10, (100, 8, 4)).degree.min() > 0


@pytest.mark.slow
def test_many_links_cost_explain_few_passes(tmp_path, monkeypatch):
    tables = shop_tables()
    description = copy.deepcopy(DESCRIPTION)
    for number in range(8):
        tables["payments"][f"party{number}"] = tables["payments"].payer.to_numpy()[::-1]
        description["tables"]["payments"]["links"][f"party{number}"] = "accounts"
    data = write_linked(tmp_path, tables, description)
    inl_scale.train(data, tmp_path / "run", epochs=1, hidden=8, quiet=True)
    with patch.object(LinkedPredictor, "embed", autospec=True, side_effect=LinkedPredictor.embed) as embed:
        inl_scale.explain(tmp_path / "run", data, tmp_path / "out", nodes="a1")
    assert embed.call_count < 20 < 100 < len(pd.read_csv(tmp_path / "out" / "reasons.csv"))
