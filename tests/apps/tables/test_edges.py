"""Edge columns, unknown ends and edge times."""

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.graph.store import Store
from tests.tables import edges_at, features, separable, write_tables

NODES = "id,label,split,x\n1,a,train,1.5\n2,b,train,2.5\n3,a,test,3.5\n"


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("wide", [False, True])
def test_summaries_are_those_of_the_visible_rows(tmp_path, directed, wide):
    random = np.random.default_rng(0)
    edges = pd.DataFrame(random.integers(300, size=(3000, 2)) % 300, columns=["source", "target"])
    edges["amount"] = np.where(random.random(3000) < 0.1, np.nan, random.integers(-9, 99, 3000))
    own = {"shop": [f"s{node % 150}" for node in range(300)]} if wide else {}
    tables = write_tables(tmp_path, edges.to_dict("list"), id=np.arange(300), **separable(), **own)
    files = {"nodes": tables / "nodes.csv", "edges": tables / "edges.csv"}
    store = Store(inl_scale.import_graph("tables", tmp_path / "s", **files, edge_summaries=True, directed=directed))
    for tier, size in enumerate(store.manifest.tier_sizes):
        seen = edges[(edges.source != edges.target) & (edges[["source", "target"]].max(axis=1) < size)]
        sides = {
            "edges in": seen.assign(node=seen.target, other=seen.source),
            "edges out": seen.assign(node=seen.source, other=seen.target),
        }
        found = features(store, tier)
        for side, rows in (sides if directed else {"edges": pd.concat(sides.values())}).items():
            by_node = rows.groupby("node")
            expected = {
                "mean amount": by_node.amount.mean(),
                "total amount": by_node.amount.sum(),
                "max amount": by_node.amount.max(),
            }
            expected |= {"count": by_node.size()} | (
                {} if side == "edges out" else {"repeats": by_node.size() - by_node.other.nunique()}
            )
            for name, values in expected.items():
                np.testing.assert_allclose(np.array(found[f"{side}: {name}"])[values.index], values, rtol=1e-6)
    assert "signal" in found and (store.features.sparse is not None) == wide


@pytest.mark.parametrize("wide", [False, True])
def test_an_edge_column_counts_with_no_flag(cli, tmp_path, wide):
    label, ids = separable()["label"], [f"n{node}" for node in range(300)]
    edges = {"source": ids, "target": np.roll(ids, 2), "amount": 10 + 990 * label}
    own = {"shop": [f"s{node % 150}" for node in range(300)]} if wide else {}
    tables = write_tables(tmp_path / "t", edges, label=label, noise=np.random.default_rng(0).random(300), **own)
    assert (
        "'amount' is not used"
        in cli("train", tables, "--out", tmp_path / "plain", "--epochs", 1, "--no-edge-summaries").ok().err
    )
    run = inl_scale.train(tables, tmp_path / "run", epochs=20, quiet=True)
    assert run.scores["test"] == 1 and inl_scale.evaluate(run.path, tables)["scores"] == run.scores


def test_an_edge_list_imports_alone(cli, tmp_path):
    (tmp_path / "edges.txt").write_text("# a graph\n10 2\n2 3\n")
    cli("import", "tables", "--edges", tmp_path / "edges.txt", "--out", tmp_path / "store").ok()
    assert Store(tmp_path / "store").ids.to_pylist() == [2, 3, 10] and inl_scale.info(tmp_path)["edges"] == 2


def test_unknown_ends_are_refused_dropped_or_added_with_their_first_edge(load):
    edges = "1 2\n1 early\n3 early\n3 late\n"
    load(NODES, edges).refused("'early'", "--unknown-ends add")
    assert "3 edges with an unknown end" in load(NODES, edges, "--unknown-ends", "drop").ok().out
    store = load(NODES, edges, "--unknown-ends", "add").ok().store
    assert store.ids.to_pylist() == ["1", "2", "early", "3", "late"] and store.manifest.tier_sizes[0] == 3
    assert store.labels.tolist() == [0, 1, -1, 0, -1] and len(edges_at(store, 2)) == 8


def test_one_column_number_may_name_the_ids_and_the_edges_times(load):
    flags = ("--id", 1, "--label", 2, "--source", 2, "--target", 3, "--split-by", 1, "--edge-time", 1, "--train", "..4")
    store = load("1 a\n2 b\n3 a\n4 b\n", "1 4 3\n8 2 1\n", *flags).ok().store
    assert store.ids.take(store.members("train")).to_pylist() == [3, 4]


@pytest.mark.parametrize(
    ("time", "finding"), [(1_650_000_000, "neither sees any edge"), (3, "within training's range")]
)
def test_edge_times_in_another_unit(load, time, finding):
    nodes = "id,label,year\n1,a,2022\n2,b,2022\n3,a,2023\n4,b,2024\n"
    flags = ("--split-by", "year", "--edge-time", "at", "--train", "..2022", "--valid", 2023)
    assert finding in load(nodes, f"source,target,at\n1,2,{time}\n3,4,{time}\n", *flags).ok().err


def test_dates_that_split_by_reads_and_refuses(load):
    flags = ("--split-by", "day", "--train", "..2024-01")
    store = load("id,label,day\n1,a,2024/01/03\n2,b,2024/1/31\n3,a,2024/02/01\n4,b,NA\n", "1 2\n", *flags).ok().store
    assert [len(store.members(name)) for name in ("train", "test")] == [2, 1]
    load("id,label,day\n1,a,45294\n", "1 1\n", *flags).refused("nodes.csv", "'day'", "serial dates")
