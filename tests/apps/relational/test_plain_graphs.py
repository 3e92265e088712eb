"""Pairs in a graph with no times."""

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.opening import opened
from tests.graphs import assert_same_run
from tests.streams import QUICK


def friendships(people=120):
    random = np.random.default_rng(0)
    ends = np.column_stack(np.triu_indices(people, 1))
    ends = ends[random.random(len(ends)) < np.where(ends[:, 0] // 12 == ends[:, 1] // 12, 0.5, 0.004)]
    edges = pd.DataFrame([*ends, (0, people)], columns=["source", "target"])  # the last has one friend
    return edges.assign(years=random.integers(9, size=len(edges)).astype(float))


def described(edges, task=None, **keys):
    table = {"file": edges[["source", "target", "years"]], "links": {"source": "people", "target": "people"}}
    rows = {"file": edges if task is None else task, "table": ["people", "people"]}
    return {"tables": {"people": {"id": "id"}, "edges": table}, "task": rows | (keys or {"links": True})}


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_a_pair_is_predicted_from_every_edge_but_its_own(method, tmp_path):
    edges = friendships()
    model = inl_scale.train(described(edges), tmp_path, method=method, **QUICK).model
    among_all = model.predict(described(edges)).p_1
    for row in (0, 50, 200, len(edges) - 1):
        alone = model.predict(described(edges.drop(row), edges.loc[[row]])).p_1[0]
        assert alone == pytest.approx(among_all[row], abs=1e-5)
    advice = model.predict(described(edges), recommend=3)
    both_ways = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    assert advice.merge(both_ways).empty and advice.groupby("source").size().tolist() == [3] * 121
    assert (advice.source // 12 == advice.target // 12)[advice["rank"] == 1].mean() > 0.8


def test_the_order_of_an_edges_ends_changes_nothing(tmp_path, caplog):
    edges = friendships()
    turned = edges.copy()
    turned[["source", "target"]] = np.random.default_rng(0).permuted(edges[["source", "target"]], axis=1)
    runs = [inl_scale.train(described(own), tmp_path / name, **QUICK) for name, own in (("a", edges), ("b", turned))]
    assert_same_run(runs[0].path, runs[1].path, 0)
    ours, theirs = (runs[0].model.predict(described(own)) for own in (edges, turned))
    assert ours.p_1.equals(theirs.p_1) and theirs.source.equals(turned.source) and "undirected" in caplog.text
    with opened(described(edges, links=True, directed=True)) as store:
        assert not tables_of(store).info.undirected


def test_edges_with_no_label_are_part_of_the_graph():
    edges = friendships()
    edges["label"] = (edges.years > 4).astype("Int64").where(edges.index % 4 == 0)
    with (
        opened(described(edges, label="label")) as whole,
        opened(described(edges, edges.dropna(), label="label")) as some,
    ):
        for split in ("train", "valid", "test"):
            np.testing.assert_array_equal(*(each.features.dense[each.labelled(split)] for each in (whole, some)))


def test_test_links_change_no_weight(tmp_path):
    edges = friendships()
    edges["split"] = np.resize(["train"] * 4 + ["valid", "test"], len(edges))
    fewer = edges[(edges.split != "test") | (edges.index % 4 == 1)]
    for name, own in (("a", edges), ("b", fewer)):
        inl_scale.train(described(own), tmp_path / name, **QUICK)
    assert_same_run(tmp_path / "a", tmp_path / "b", 0)
