"""`explain`, the pages in a real browser, and text that must stay text."""

import csv
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from sklearn.metrics import roc_auc_score

import inl_scale
from inl_scale.apps.commands.spreadsheets import write_table
from inl_scale.graph.build import write_store
from inl_scale.graph.feature_names import Features
from inl_scale.graph.store import Store
from tests import oracle
from tests.graphs import toy_parts, toy_store

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    '"><img src=http://127.0.0.1:9/x>',
    r"$\frac$ {{ 7 * 7 }}",
    "@SUM(A1)",
    "中文",
]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, cli):
    folder, (nodes, edges) = tmp_path_factory.mktemp("hostile"), toy_parts()
    nodes.features, nodes.classes, nodes.domains = Features.named(HOSTILE), HOSTILE[:3], HOSTILE[3:]
    nodes.ids = np.array([*HOSTILE, *nodes.ids[6:]])
    nodes.splits.tiers = {"train": 0, "valid": 1, HOSTILE[0]: 2}
    store = write_store(folder / "store", nodes, [edges]).path
    cli("train", store, "--out", folder / "run", "--method", "inl", "--epochs", 4, "--dtype", "float64").ok()
    outcome = cli(
        "explain", folder / "run", store, "--out", folder / "explained", "--nodes", f"{HOSTILE[0]},=1+1,n7"
    ).ok()
    cli(
        "compare", store, "--out", folder / "study", "--methods", "vrex", "--trials", 1, "--seeds", 2, "--epochs", 1
    ).ok()
    cli("check", folder / "run", store, "--out", folder / "checked").ok()
    assert "Parquet" in outcome.err and "--no-escape" in outcome.err
    return folder


@pytest.mark.parametrize("page", ["explained", "study", "checked"])
@pytest.mark.slow
def test_pages_open_in_chromium_with_no_error_and_no_request(hostile, tmp_path, page):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    quiet = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    quiet += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0) + ["host-resolver-rules=MAP * ~NOTFOUND"]

    def opened(path):
        watch = [
            "enable-logging=stderr",
            f"user-data-dir={tmp_path / 'profile'}",
            f"log-net-log={tmp_path / 'net.json'}",
            "dump-dom",
        ]
        done = subprocess.run(
            [browser, *(f"--{each}" for each in quiet + watch), path.as_uri()],
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]

    # The page's policy blocks every request and reports it on the console, as this control shows.
    text = (hostile / page / "report.html").read_text()
    (tmp_path / "control.html").write_text(text.replace("<body>", '<body><img src="http://127.0.0.1:9/x">'))
    assert opened(tmp_path / "control.html")[1]
    dom, console = opened(hostile / page / "report.html")
    assert console == [] and "127.0.0.1:9" not in (tmp_path / "net.json").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in dom and not re.search(
        r"<script|<img src=\"?http", re.sub(r'alt="[^"]*"', "", dom)
    )
    assert dom.count('<img src="data:image/svg') == {"explained": 7, "study": 1, "checked": 0}[page]
    assert page == "study" or ("=1+1" in dom and "{{ 7 * 7 }}" in dom)


def test_the_tables_hold_the_models_masks_under_the_users_names(hostile, cli):
    cli("explain", hostile / "run", hostile / "store", "--out", hostile / "plain", "--parquet").ok()
    features, edges, environments = (
        pyarrow.parquet.read_table(hostile / "plain" / f"{name}.parquet").to_pydict()
        for name in ("features", "edges", "environments")
    )
    model, (x, a) = inl_scale.load_model(hostile / "run").predictor, oracle.dense_graph(*toy_parts(), 90)
    assert features == {"feature": HOSTILE, "invariance": oracle.feature_mask(model).tolist()}
    store = Store(hostile / "store")
    ids = store.ids.take(np.argsort(store.table_rows)).to_pylist()
    ends = [[ids.index(each) for each in edges[end]] for end in ("source", "target")]
    assert sorted(zip(*ends)) == list(map(tuple, a.triu().nonzero().tolist()))
    torch.testing.assert_close(
        torch.tensor(edges["invariance"], dtype=torch.float64), oracle.edge_mask(model, x, a)[tuple(ends)]
    )
    assert environments["id"] == ids[:54] and len(set(environments["environment"])) > 1
    assert [row["feature"] for row in rows(hostile / "explained" / "features.csv")][1::3] == ["'=1+1", "'@SUM(A1)"]
    cli("explain", hostile / "run", hostile / "store", "--out", hostile / "x", "--nodes", "nobody").refused("'nobody'")


def test_predictions_are_escaped_unless_asked(hostile, cli, tmp_path):
    for flags, expected in (((), "'=1+1"), (("--no-escape",), "=1+1")):
        cli("predict", hostile / "run", hostile / "store", "--out", tmp_path / "p.csv", *flags).ok()
        found = rows(tmp_path / "p.csv")
        assert found[1]["id"] == expected and expected in {row["prediction"] for row in found}


def test_just_the_cells_that_would_run_are_escaped(tmp_path):
    formulas, harmless = (
        ["=A1", "+A1", "-2+3", "@x", "\t=1", " =1", "-", "\r1"],
        ["-5", "+1.5e-3", "a=b", "", "'x", "-.5"],
    )
    write_table(tmp_path / "t.csv", [pa.table({"=head": formulas + harmless, "n": -1.0 - np.arange(14)})])
    found = rows(tmp_path / "t.csv")
    assert [row["'=head"] for row in found] == [f"'{each}" for each in formulas] + harmless and found[0]["n"] == "-1"


def test_a_method_without_masks_and_data_that_was_not_trained_on(toy, cli, tmp_path):
    cli("train", toy.path, "--out", tmp_path / "run", "--method", "erm", "--epochs", 2).ok()
    cli("explain", tmp_path / "run", toy.path, "--out", tmp_path / "out").ok()
    page = (tmp_path / "out" / "report.html").read_text()
    assert "no feature mask" in page and "no edge mask" in page and "Penalty" not in page
    assert {row["invariance"] for row in rows(tmp_path / "out" / "edges.csv")} == {"1"}
    assert (
        "other data"
        in cli("explain", tmp_path / "run", toy_store(tmp_path / "other", seed=1).path, "--out", tmp_path / "out")
        .ok()
        .err
    )
    assert rows(tmp_path / "out" / "environments.csv") == []


def test_masks_are_scored_where_the_truth_is_known(tmp_path):
    store = Store(inl_scale.generate("shift", tmp_path / "store"))
    run = inl_scale.train(store, tmp_path / "run", method="inl", epochs=4, cluster_steps=2, quiet=True).path
    found = inl_scale.explain(run, store, tmp_path / "out")
    ids, target = store.ids.to_pylist(), np.repeat(np.arange(store.num_nodes), store.adjacency.degree[-1])
    truth = {(ids[u], ids[v]): real for u, v, real in zip(store.adjacency.indices, target, store.truth.invariant_edges)}
    edges = rows(tmp_path / "out" / "edges.csv")
    exact = roc_auc_score(
        [truth[row["source"], row["target"]] for row in edges], [float(row["invariance"]) for row in edges]
    )
    assert found["edge mask ROC-AUC"] == pytest.approx(exact, abs=1e-3) and len(found) == 3
    assert (
        f"{json.loads((run / 'result.json').read_text())['scores']['test']:.4f}"
        in (tmp_path / "out" / "report.html").read_text()
    )
