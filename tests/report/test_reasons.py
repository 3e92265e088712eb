import pandas as pd
import pytest

import inl_scale
from benchmarks.trust import without
from tests.commands.test_check import accounts
from tests.graphs import shifted_store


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
