"""Users' tables, as people really save them."""

import csv
import gzip
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import scipy.sparse as sp

import inl_scale
from inl_scale.graph.store import Store
from tests.graphs import history
from tests.tables import EDGES, NODES, contents, edges_at, features


def commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


def header(change):
    return lambda text: change(text.split("\n", 1)[0]) + "\n" + text.split("\n", 1)[1]


SAVED_AS = {
    "semicolons and decimal commas": commas,
    "thousands points": lambda text: commas(text).replace("1200,5", "1.200,5"),
    "thousands commas": lambda text: text.replace("1200.5", '"1,200.5"'),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 2),
    "no last ending": str.rstrip,
    "header case and spaces": header(
        lambda line: re.sub("id|label|split|source|target|weight", lambda m: f" {m[0].upper()} ", line)
    ),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n", 3) + "\n\n",
    "title": lambda text: "Export of id and source data, 2025\n\n" + text,
    "padded title": lambda text: "Customers" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "sep line": lambda text: "sep=;\n" + commas(text),
    "all quoted": lambda text: re.sub(r"[^,\n]+", lambda m: f'"{m[0]}"', text),
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
    "decomposed accents": lambda text: text.replace("ü", "u\u0308", 1),
    "NA for missing": lambda text: text.replace("train,,", "train,N/A,").replace("f,,", "f,NA,"),
    "full-width digits": lambda text: text.replace("1.5", "１.５"),
    "a full stop after a split": lambda text: text.replace("train", "Ｔrain.", 1),
    "a repeated row": lambda text: text.replace("b,ok,train,-2.25,Oslo\n", "b,ok,train,-2.25,Oslo\n" * 2),
}


def test_a_clean_table(load):
    outcome = load().ok()
    store, manifest = outcome.store, outcome.store.manifest
    assert store.ids.take(np.argsort(store.table_rows)).to_pylist() == ["007", *"bcdefg"]
    assert manifest.classes == ["fraud", "ok"] and manifest.splits == {"train": 0, "valid": 1, "2025": 2}
    found = features(store)
    np.testing.assert_equal(found["amount"], [1.5, -2.25, np.nan, 1200.5, 0, 3, 4])
    assert found["amount is missing"] == [0, 0, 1, 0, 0, 0, 0] and found["city=Oslo"] == [0, 1, 0, 1, 0, 1, 0]
    assert "city=NA" not in found
    assert edges_at(store, 0) == {("007", "b"), ("b", "007"), ("b", "c"), ("c", "b")}
    assert sorted(store.adjacency.weight) == sorted([0.5, 2, 1, 1.25, 1] * 2)
    assert "1 self-loops, 1 repeated edges" in outcome.out
    assert edges_at(load(NODES, EDGES, "--directed").store, 0) == {("007", "b"), ("b", "007"), ("b", "c")}


@pytest.mark.parametrize("form", SAVED_AS)
def test_other_ways_to_save_it_give_the_same_store(load, form):
    assert contents(load(SAVED_AS[form](NODES), SAVED_AS[form](EDGES))) == contents(load())


def test_gzip_parquet_parts_and_encodings_give_the_same_store(load, tmp_path):
    clean = contents(load())
    assert (
        contents(load(*(gzip.compress(text.encode()) for text in (NODES, EDGES)), names=("n.csv.gz", "e.csv.gz")))
        == clean
    )
    load(NODES.encode("cp1252")).refused("nodes.csv", "--encoding")
    assert contents(load(NODES.encode("utf-16"), EDGES.encode("utf-16"), "--encoding", "utf-16")) == clean
    load()
    for name in ("nodes", "edges"):
        table = pyarrow.csv.read_csv(tmp_path / f"{name}.csv")
        (tmp_path / name).mkdir()
        (tmp_path / name / "_SUCCESS").touch()
        for part, rows in enumerate((table[:3], table[3:])):
            pyarrow.parquet.write_table(rows, tmp_path / name / f"part-{part}.parquet")
    assert contents(load(None, None, names=("nodes", "edges"))) == clean


@pytest.mark.parametrize(
    "edges",
    ["# a graph\n# From To\n1 2\n2   3\n# more\n\n3 4 # last\n", "#x\n1\t2\n2\t3\n#\ty\n3\t4", "1,2\r\n2,3\r\n3,4\r\n"],
)
def test_headerless_edge_lists_and_degree_features(load, edges):
    store = (
        load("id,label,split\n1,a,train\n2,b,train\n3,a,valid\n4,b,test\n", edges, names=("n.csv", "e.txt")).ok().store
    )
    assert len(edges_at(store, 2)) == 6
    for tier, degrees in enumerate(([1, 1, 0, 0], [1, 2, 1, 0], [1, 2, 2, 1])):
        assert features(store, tier)["log degree"] == pytest.approx(np.log1p(degrees))


def test_kinds_of_edge_are_normalised_and_near_twins_are_pointed_out():
    nodes = pd.DataFrame({"id": range(100), "label": [0, 1] * 50, "split": "train"})
    kinds = ["café"] * 40 + ["cafe\u0301"] * 20 + ["bar"] * 38 + ["Bar"]
    facts = inl_scale.info((nodes, pd.DataFrame({"source": range(99), "target": range(1, 100), "kind": kinds})))
    assert facts["columns"][-1]["became"] == "3 kinds of edge"
    assert any("'kind=Bar' and 'kind=bar'" in each for each in facts["warnings"])


def test_a_graph_without_features_gets_the_means_of_its_visible_edges(load):
    store = (
        load("id,label,split\n1,a,train\n2,b,train\n3,a,test\n", "source,target,cost,kind\n1,2,4,x\n2,3,10,y\n")
        .ok()
        .store
    )
    assert features(store, 0)["edges: mean cost"][:2] == [4, 4] and features(store, 2)["edges: mean cost"] == [4, 7, 10]


@pytest.mark.parametrize("ids", [[2**63 - 1, -5, 0], [10**30, 10**30 + 1, 7], ["01", "1", "1.0"], ["NA", "#1", "né e"]])
def test_ids_come_back_unchanged(load, cli, tmp_path, ids):
    load(
        "id,label,split,x\n{},a,train,1\n{},b,train,2\n{},a,test,3\n".format(*ids),
        "source,target\n{},{}\n{},{}\n".format(*ids, ids[1]),
    ).ok()
    cli("train", tmp_path / "store", "--out", tmp_path / "run", "--epochs", 1, "--method", "erm").ok()
    cli("predict", tmp_path / "run", tmp_path / "store", "--out", tmp_path / "p.csv").ok()
    assert [row["id"] for row in csv.DictReader((tmp_path / "p.csv").read_text().splitlines())] == list(map(str, ids))


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        (NODES, EDGES.replace("c,d", "\nc,zz"), ("edges.csv, row 5", "'zz'", "add it")),
        (NODES + "b,ok,train,9,Oslo\n", EDGES, ("nodes.csv, row 9", "'b' repeats row 3", "amount")),
        (
            NODES.replace("\nb,", "\n \nb,").replace("1200.5", "lots"),
            EDGES,
            ("nodes.csv, row 6", "'lots'", "--categorical"),
        ),
        (NODES.replace("1200.5", "$12"), EDGES, ("row 5", "'$12'")),
        (NODES.replace("1200.5", "inf"), EDGES, ("nodes.csv, row 5", "infinite")),
        (NODES.replace("1200.5", "1e60"), EDGES, ("row 5", "too large")),
        (NODES.replace("1200.5", "1200,5"), EDGES, ("nodes.csv, row 5", "6 cells", "mend")),
        (NODES.replace(",0,NA", ",0"), EDGES, ("row 6", "4 cells")),
        (NODES.replace("\nb,", "\n,"), EDGES, ("row 3", "empty")),
        (NODES.replace("g,ok", "g,OK"), EDGES, ("letter case",)),
        (NODES.replace("g,ok", "g,ok."), EDGES, ("'ok.'", "spell it one way")),
        (NODES + "Total,,,1206.75,\n", EDGES, ("row 9", "totals")),
        (NODES.replace("1.5", "#DIV/0!"), EDGES, ("row 2", "not a number")),
        (NODES.replace("id,", "name,"), EDGES, ("'id'", "--id")),
        (NODES.replace("city", "Amount"), EDGES, ("two columns",)),
        ("", EDGES, ("nodes.csv", "no rows")),
        ("id,label\n", EDGES, ("nodes.csv", "no rows")),
        ('id,label,x\na,u,"1,234"\nb,v,5\n', "a b\n", ("row 2", "--decimal")),
        ("id;label;x\na;u;1,5\nb;v;2.5\nc;v;3,5\n", "a b\n", ("row 3", "--decimal")),
        ("id,label\n" + "".join(f"{i},{i * 7}\n" for i in range(50)), "1 2\n", ("'label'", "--task regression")),
        ("id,label_a,label_b\na,0,1\nb,2,0\n", "a b\n", ("row 3", "0 or 1")),
        (NODES, EDGES.replace("b,c,2", "b,c,-2"), ("edges.csv, row 3", "negative")),
        (NODES, EDGES.replace("source,target", "from,to"), ("from, to", "--source")),
        (NODES, 'source,target,note\nb,c,"open\nc,d,x\nd,e,y\n', ("edges.csv, row 2", "never closes")),
        (NODES, "b c\nc d e\n", ("edges.csv, row 2", "3 cells")),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_bad_tables_name_the_file_the_row_and_the_fix(load, tmp_path, nodes, edges, words):
    before = load().store.fingerprint
    load(nodes, edges).refused(*words)
    assert Store(tmp_path / "store").fingerprint == before


def test_flags_settle_what_is_ambiguous(load):
    nodes = 'id,label,x\na,u,"1,234"\nb,v,5\n'
    assert features(load(nodes, "a b\n", "--decimal", ".").ok().store)["x"] == [1234, 5]
    assert features(load(nodes, "a b\n", "--decimal", ",").ok().store)["x"] == pytest.approx([1.234, 5])
    assert list(
        features(
            load(
                "id,a\nid:label:x\na:u:1\nb:v:2\n", "a:b\n", "--delimiter", ":", "--skip-rows", 1, "--categorical", "x"
            )
            .ok()
            .store
        )
    ) == ["x=1", "x=2"]


def test_lists_matrices_and_many_labels(load, tmp_path):
    nodes = 'id,label_a,label_b,v,tags\nx,1,,"[0.5, 1]","[""p"", ""q""]"\ny,0.0,true,"[2, 3]",[]\n'
    store = load(nodes, "x y\n").ok().store
    assert features(store) == {"v[0]": [0.5, 2], "v[1]": [1, 3], "tags=p": [1, 0], "tags=q": [1, 0]}
    assert store.labels[np.argsort(store.table_rows)].tolist() == [[1, -1], [0, 1]]
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 4]]))
    sp.save_npz(tmp_path / "x.npz", sp.csr_matrix([[1, 2], [3, 4]]))
    for name in ("x.npy", "x.npz"):
        assert features(load(nodes, "x y\n", "--features", tmp_path / name, "--ignore", "v,tags").ok().store) == {
            "x0": [1, 3],
            "x1": [2, 4],
        }
    load(NODES, EDGES, "--features", tmp_path / "x.npy").refused("x.npy", "7 rows")


@pytest.mark.parametrize(
    ("times", "flags"),
    [
        (("2010", "2011", "2012", "2013", "2014"), ("--train", "..2011", "--valid", "2012", "--test", "2013..")),
        (
            ("2023-01-05", "2023-12-31T23:00", "2024-01-01", "2024-07-01", "2024-09-01"),
            ("--train", "..2023", "--valid", "2024-01..2024-06"),
        ),
    ],
)
def test_a_shift_in_time_keeps_later_edges_out(load, times, flags):
    nodes = "id,label,when,x\n" + "".join(
        f"{name},{index % 2},{time},1\n" for index, (name, time) in enumerate(zip("abcde", times))
    )
    edges = f"source,target,at\na,b,{times[2]}\nb,c,{times[2]}\nc,a,{times[4]}\nd,e,{times[4]}\n"
    store = load(nodes, edges, "--split-by", "when", "--edge-time", "at", *flags).ok().store
    assert [len(store.members(name)) for name in store.manifest.splits] == [2, 1, 2]
    assert [len(edges_at(store, tier)) // 2 for tier in range(3)] == [0, 2, 4]
    assert list(features(store)) == ["x"]


def test_a_shift_in_place_and_its_mistakes(load):
    by_city = ("--split-by", "city", "--train", "oslo")
    store = load(NODES, EDGES, *by_city, "--valid", "Zürich", "--test", "Bern").ok().store
    assert {name: len(store.members(name)) for name in store.manifest.splits} == {"train": 3, "valid": 2, "Bern": 1}
    assert store.manifest.tier_sizes == [3, 5, 7]  # the node of no split is not seen in training
    load(NODES, EDGES, *by_city[:2]).refused("--train", "Bern, NA, Oslo")
    load(NODES, EDGES, *by_city, "--valid", "Paris").refused("Paris")
    load(NODES, EDGES, *by_city, "--valid", "Oslo").refused("apart")
    load("id,label,day\na,0,01/02/2024\n", "a a\n", "--split-by", "day", "--train", "..2024").refused(
        "row 2", "ambiguous date"
    )
    assert "measures no shift" in load(NODES.replace("split", "group")).ok().err


def month(folder, count, seed, columns=("id", "label", "amount", "plan"), plans=("basic", "pro"), share=0.08):
    """Rare fraud, which `amount` and `plan` hint at."""
    random = np.random.default_rng(seed)
    fraud = random.random(count) < share
    ids = np.array([f"u{seed}-{index}" for index in range(count)])
    table = {
        "id": ids,
        "label": np.where(fraud, "fraud", "ok"),
        "amount": 1e6 + 1e4 * (random.normal(size=count) + 2.5 * fraud),
        "plan": np.where(fraud, plans[0], random.choice(plans, count)),
    }
    folder.mkdir(exist_ok=True)
    pyarrow.csv.write_csv(pa.table({name: table[name] for name in columns}), folder / "nodes.csv")
    pyarrow.csv.write_csv(pa.table({"source": ids, "target": random.permutation(ids)}), folder / "edges.csv")
    return fraud


def test_next_months_tables_and_a_rare_class(cli, tmp_path):
    month(tmp_path / "now", 800, 0)
    run, flags = tmp_path / "run", ("--method", "erm", "--backbone", "sage", "--epochs", 30)
    assert "roc-auc" in cli("train", tmp_path / "now", "--out", run, *flags, "--class-weight", "balanced").ok().out
    assert (
        json.loads(cli("evaluate", run, tmp_path / "now", "--json").out)["scores"]
        == json.loads((run / "result.json").read_text())["scores"]
    )

    def predict(data):
        cli("predict", run, data, "--out", tmp_path / "p.parquet").ok()
        return pyarrow.parquet.read_table(tmp_path / "p.parquet").to_pydict()

    fraud = month(tmp_path / "next", 500, 1, ("plan", "amount", "id"), ("basic", "brand new", "pro"))
    found = predict(tmp_path / "next")
    said = np.array(found["prediction"]) == "fraud"
    assert found["id"][:2] == ["u1-0", "u1-1"] and 2 * (said & fraud).sum() / (said.sum() + fraud.sum()) > 0.5
    assert np.array(found["p_fraud"])[said].min() > np.array(found["p_fraud"])[~said].max()
    tables = ("--nodes", tmp_path / "next" / "nodes.csv", "--edges", tmp_path / "next" / "edges.csv")
    cli("import", "tables", *tables, "--out", tmp_path / "store").ok()
    assert predict(tmp_path / "store") == found  # the model's scaling, not the new table's
    cli("evaluate", run, tmp_path / "next").refused("no labelled node")
    cli("predict", run, tmp_path / "next", "--out", tmp_path / "next" / "nodes.csv").refused("input table")

    month(tmp_path / "next", 500, 1, ("id", "plan"))  # a changed folder is imported again
    cli("predict", run, tmp_path / "next", "--out", tmp_path / "p.csv").refused("lacks the column 'amount'")
    cli("import", "tables", *tables, "--out", tmp_path / "store").ok()
    cli("predict", run, tmp_path / "store", "--out", tmp_path / "p.csv").refused("'amount'")
    assert not (tmp_path / "p.csv").exists()


def test_class_weights_metrics_and_the_positive_class(cli, tmp_path):
    month(tmp_path / "data", 600, 0)

    def train(name, *flags):
        cli(
            "train",
            tmp_path / "data",
            "--out",
            tmp_path / name,
            "--method",
            "erm",
            "--backbone",
            "sage",
            "--epochs",
            12,
            *flags,
        ).ok()
        cli("predict", tmp_path / name, tmp_path / "data", "--out", tmp_path / "p.parquet").ok()
        return json.loads((tmp_path / name / "result.json").read_text()), np.mean(
            pyarrow.parquet.read_table(tmp_path / "p.parquet")["p_fraud"]
        )

    rare, _ = train("rare", "--metric", "f1")
    assert train("common", "--metric", "f1", "--positive", "ok")[0]["scores"]["valid"] > 0.9 > rare["scores"]["valid"]
    assert train("balanced", "--metric", "average-precision", "--class-weight", "balanced")[1] < 0.1
    losses = [history(tmp_path / name)[-1]["loss"] for name in ("rare", "balanced")]
    assert losses[1] > 1.5 * losses[0]  # the rare class weighs more, though its chances stay true
    cli("train", tmp_path / "data", "--out", tmp_path / "x", "--positive", "yes").refused("fraud or ok")


def test_info_warns_of_what_will_hurt(load):
    random = np.random.default_rng(0)
    rows = [
        f"{i},{'rare' if i > 195 else 'ab'[i % 2]},{'train' if i < 150 else 'test'},"
        f"{9000 + 7 * i},{'xy'[i % 2]},{i % 2 + random.random() / 2},{random.random()}"
        for i in range(200)
    ]
    out = load("id,label,split,account,verdict,score,noise\n" + "\n".join(rows), "0 2\n1 3\n4 5\n6 8\n").ok().out
    for expected in (
        "class 'rare'",
        "unused: an id",
        "'verdict' gives away",
        "'score' gives away",
        "50 of the 50 nodes of 'test'",
        " 0.75 ",
    ):
        assert expected in out
    assert "'noise'" not in out


def test_a_column_that_changes_kind_is_not_silently_dropped(load, cli, tmp_path):
    nodes = "id,label,split,zone\n1,a,train,10\n2,b,train,20\n"
    load(nodes, "1 2\n", "--categorical", "zone").ok()
    cli("train", tmp_path / "store", "--out", tmp_path / "run", "--epochs", 1).ok()
    load(nodes, "1 2\n").ok()
    cli("predict", tmp_path / "run", tmp_path / "store", "--out", tmp_path / "p.csv").refused("'zone'", "--categorical")


def test_a_large_node_table_passes_through_disk_to_the_same_store(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(500),
        "label": np.arange(500) % 2,
        "big": 1e12 + random.random(500),
        "city": ["a", "b"] * 250,
    }
    vectors = [None, *random.normal(size=(499, 5)).tolist()]
    pyarrow.parquet.write_table(pa.table(columns | {"vector": vectors}), tmp_path / "nodes.parquet", row_group_size=90)
    tables = {"nodes": tmp_path / "nodes.parquet", "edges": pa.table({"source": [0, 1], "target": [1, 2]})}
    whole = Store(inl_scale.import_graph("tables", tmp_path / "whole", **tables))
    monkeypatch.setattr("inl_scale.ops.paging.SPILL_BYTES", 100)
    monkeypatch.setattr("inl_scale.apps.tables.columns._CELLS_AT_ONCE", 333)
    monkeypatch.setattr("inl_scale.apps.tables.node_table._IDS_AT_ONCE", 77)
    assert Store(inl_scale.import_graph("tables", tmp_path / "streamed", **tables)).fingerprint == whole.fingerprint


def test_a_stray_cell_among_the_labels_is_no_class_in_silence(load):
    def nodes(stray):
        return "id,label,x\n" + "".join(f"{node},{node % 2 if node else stray},{node / 7}\n" for node in range(40))

    edges = "source,target\n0,1\n"
    load(nodes("#DIV/0!"), edges).refused("nodes.csv", "row 2", "#DIV/0!", "--unlabelled")
    assert load(nodes("#DIV/0!"), edges, "--unlabelled", "#DIV/0!").store.manifest.classes == ["0", "1"]
    (warning,) = [each for each in load(nodes("about 1"), edges).store.manifest.report.warnings if "class" in each]
    assert "row 2" in warning and "about 1" in warning
