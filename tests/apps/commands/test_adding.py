"""New nodes against a store get the answer that they would get inside it."""

import numpy as np
import pandas as pd
import pytest

import inl_scale
from tests.inference.test_pair import segments

CASES = {
    "plain": ([], ["x", "y"], {}),
    "weights, numbers and kinds": (["weight", "amount", "kind"], ["x"], {}),
    "directed": (["amount"], ["x"], {"directed": True}),
    "no features": ([], [], {}),
    "many categories": ([], ["x", "shop"], {}),
    "a named backbone": (["weight"], ["x", "y"], {"backbone": "gcn"}),
    "trees": ([], ["x", "y"], {"method": "trees", "neighbour_labels": True}),
}
NEW = ["n402", "n400", "n401"]


def tables(edge_columns=(), node_columns=("x",)):
    random = np.random.default_rng(0)
    label = random.integers(2, size=403)
    nodes = pd.DataFrame({"id": [f"n{index}" for index in range(403)], "label": pd.array(label, "Int64")})
    nodes = nodes.assign(x=label + random.normal(size=403), y=random.normal(size=403))
    nodes = nodes.assign(
        shop=[f"s{each}" for each in np.arange(403) % 130], split=np.resize(["train"] * 5 + ["valid", "test"], 403)
    )
    nodes.loc[400:, ["label", "split"]] = None
    ends = np.hstack([random.integers(400, size=(2, 1200)), [[400, 400, 7, 401, 400], [3, 7, 401, 400, 3]]])
    edges = pd.DataFrame({"source": nodes.id[ends[0]].to_numpy(), "target": nodes.id[ends[1]].to_numpy()})
    edges = edges.assign(
        weight=random.uniform(1, 2, 1205), amount=random.lognormal(size=1205), kind=random.choice(["a", "b"], 1205)
    )
    return nodes[["id", "label", "split", *node_columns]], edges[["source", "target", *edge_columns]]


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_that_inside_the_grown_graph(tmp_path, name):
    edge_columns, node_columns, settings = CASES[name]
    nodes, edges = tables(edge_columns, node_columns)
    reading = {"directed": settings.get("directed", False)}
    store = inl_scale.import_graph("tables", tmp_path / "store", nodes=nodes[:400], edges=edges[:1200], **reading)
    model = inl_scale.train(store, tmp_path / "run", epochs=3, quiet=True, **settings).model
    added = nodes[400:].drop(columns=["label", "split"]), edges[1200:]
    asked = [NEW[0], "n7", *NEW[1:]]
    found = model.predict(store, nodes=asked, added=added)
    assert found.id.tolist() == asked and len(model.predict(store, added=added)) == 3
    np.testing.assert_allclose(found.p_1, model.predict((nodes, edges), nodes=asked).p_1, atol=1e-5)


def test_they_get_the_model_of_the_last_test_set(tmp_path):
    nodes, edges = segments()
    nodes["split"] = nodes.split.replace("breaks", "later")
    model = inl_scale.train((nodes, edges), tmp_path, epochs=4, quiet=True).model
    added = nodes[7:8].assign(id=9999), pd.DataFrame({"source": [9999], "target": [7]})
    by_rule = {
        rule: model.predict((nodes, edges), added=added, shortcuts=rule).p_a[0] for rule in ("auto", "keep", "remove")
    }
    assert by_rule["auto"] == by_rule["remove"] != by_rule["keep"]


@pytest.mark.parametrize(
    ("ids", "ends", "words"),
    [
        (["n3"], ("n3", "n4"), "already in"),
        (["z"], ("z", "q"), "neither added nor in"),
        (["z"], ("n3", "n4"), "two stored"),
    ],
)
def test_mistakes_are_named(tmp_path, ids, ends, words):
    model = inl_scale.train(tables(), tmp_path, method="linear", quiet=True).model
    added = pd.DataFrame({"id": ids, "x": 0.5}), pd.DataFrame([ends], columns=["source", "target"])
    with pytest.raises(inl_scale.InputError, match=words):
        model.predict(tables(), added=added)
