import json
import shutil

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.apps.diagnostics.columns import NumberProfile
from tests.shops import shop_tables, write_linked
from tests.test_compatibility import FIXTURES


def accounts(count, seed, split=None, labelled=False):
    random = np.random.default_rng(seed)
    label = np.arange(count) % 2
    words = np.array(["late", "fee", "refund", "card", "lost", "thanks", "moved", "bill"])
    columns = {
        "amount": random.lognormal(3 + 0.7 * label, 1),
        "age": random.normal(40 + 8 * label, 10),
        "city": random.choice(["Oslo", "Bern", "Rome"], count),
        "note": [" ".join(random.choice(words, 6)) for _ in label],
    }
    nodes = pd.DataFrame({"id": np.arange(count)} | columns)
    if labelled:
        nodes = nodes.assign(label=label)
    if split:
        nodes = nodes.assign(label=label, split=random.choice(["train", "valid"], count, p=[0.7, 0.3]))
    source = random.integers(count, size=3 * count)
    return nodes, pd.DataFrame({"source": source, "target": (source + 2 * random.integers(1, 50, 3 * count)) % count})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return inl_scale.train(
        accounts(1500, 0, split=True),
        tmp_path_factory.mktemp("check"),
        method="erm",
        backbone="gcn",
        epochs=8,
        quiet=True,
    ).path


@pytest.mark.parametrize(("count", "seed"), [(100, 1), (600, 2), (40_000, 3)])
def test_data_like_trainings_is_familiar_at_any_size_and_scores_as_expected(run, tmp_path, count, seed):
    nodes, edges = accounts(count, seed)
    nodes["age"] += 0.7  # plain to any test of significance on many rows, and too small to matter
    result = inl_scale.check(run, (nodes, edges), tmp_path)
    truth = inl_scale.evaluate(run, (nodes.assign(label=np.arange(count) % 2), edges))["scores"]["test"]
    low, high = result["expected_score"]
    assert result["verdict"] == "familiar" and low < truth <= high < low + 0.25


FAULTS = {
    "amount": lambda nodes, edges: (nodes.assign(amount=nodes.amount * 100), edges),
    "age": lambda nodes, edges: (nodes.assign(age=np.nan), edges),
    "city": lambda nodes, edges: (nodes.assign(city=nodes.city.replace("Oslo", "OSLO")), edges),
    "note": lambda nodes, edges: (nodes.assign(note="zzz yyy"), edges),
    "edges": lambda nodes, edges: (nodes, edges[::2]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_first_by_check_and_by_predict(cli, run, tmp_path, name):
    (tmp_path / "data").mkdir()
    for table, file in zip(FAULTS[name](*accounts(600, 1)), ("nodes", "edges")):
        table.to_csv(tmp_path / "data" / f"{file}.csv", index=False)
    check = ("check", run, tmp_path / "data", "--out", tmp_path / "out")
    assert name in cli(*check).ok().out.splitlines()[1] and cli(*check, "--strict").status == 3
    result = json.loads((tmp_path / "out" / "check.json").read_text())
    shifts = [each["shift"] for each in result["columns"]]
    assert result["columns"][0]["name"] == name and shifts == sorted(shifts, reverse=True)
    assert result["verdict"] == ("shifted" if name in ("edges", "city") else "broken")  # the model hardly uses the city
    assert result["verdict"] == "shifted" or (result["expected_score"] is None and name in result["reason"])
    assert name == "city" or f"'{name}'" in cli("predict", run, tmp_path / "data", "--out", tmp_path / "p.csv").ok().err


@pytest.mark.parametrize("settings", [{}, {"method": "linear", "neighbour_labels": True}])
def test_a_model_that_needs_labels_notices_that_they_are_out_of_reach(tmp_path, settings):
    earlier, later = (
        (nodes.drop(columns=["amount", "age"]), edges)
        for nodes, edges in (accounts(900, 0, split=True), accounts(500, 1))
    )
    run = inl_scale.train(earlier, tmp_path / "run", quiet=True, **settings).path
    result = inl_scale.check(run, later, tmp_path / "out")
    assert result["verdict"] == "shifted" and "within reach of 0% of the nodes" in result["model"][1]["finding"]
    assert result["expected_score"][0] < 0.55 < 0.9 < result["valid"]


def test_the_default_network_finds_data_like_trainings_familiar(tmp_path):
    run = inl_scale.train(accounts(1500, 0, split=True), tmp_path / "run", epochs=8, quiet=True).path
    nodes, edges = accounts(1500, 1, split=True)
    tables = nodes.assign(split=nodes.split.replace("valid", "test")), edges
    assert inl_scale.check(run, tables, tmp_path / "out")["verdict"] == "familiar"


def test_a_run_of_format_1_says_how_to_get_a_profile(cli, tmp_path):
    store = FIXTURES / "format-1" / "store"
    run = shutil.copytree(next((FIXTURES / "format-1").glob("run-*")), tmp_path / "run")
    cli("check", run, store, "--out", tmp_path / "out").refused("no profile", "--resume")
    cli("train", store, "--out", run, "--resume").ok()
    cli("check", run, store, "--out", tmp_path / "out").ok()


def verdict(run, tables, out):
    result = inl_scale.check(run, tables, out)
    return result["verdict"], result["columns"][0]["name"]


def test_the_unlabelled_nodes_are_judged_beside_the_test_set(run, tmp_path):
    nodes, edges = accounts(900, 1, split=True)
    nodes["split"] = nodes.split.replace("valid", "test")
    is_new = nodes.index % 15 == 0
    nodes = nodes.assign(label=nodes.label.astype("Int64").mask(is_new), split=nodes.split.mask(is_new))
    assert verdict(run, (nodes, edges), tmp_path)[0] == "familiar"
    assert verdict(run, (nodes.assign(age=nodes.age.mask(is_new, 100 * nodes.age)), edges), tmp_path) == (
        "broken",
        "age",
    )
    page = (tmp_path / "report.html").read_text()
    assert ">age<" in page.split("<details>")[0] and ">city<" not in page.split("<details>")[0]


def test_edge_weights_in_another_unit_and_time_that_moves_on(tmp_path):
    def tables(seed, weight, years):
        nodes, edges = accounts(500, seed, labelled=True)
        year = np.resize(years, 500)[
            np.argsort(np.argsort(nodes.label + np.arange(500) % 3, kind="stable")) * len(years) // 500
        ]
        return nodes.assign(year=year), edges.assign(weight=weight)

    run = inl_scale.train(tables(0, 2.0, [2021, 2022, 2023]), tmp_path / "run", method="linear", quiet=True).path
    assert verdict(run, tables(1, 200.0, [2021, 2022, 2023]), tmp_path / "out") == ("broken", "edge weights")
    result = inl_scale.check(run, tables(1, 2.0, [2024]), tmp_path / "out")
    assert result["expected_score"] and result["columns"][0]["finding"].startswith("has moved on to 2024")


def test_in_linked_tables_the_rows_that_are_asked_about_are_judged(tmp_path):
    tables = shop_tables(accounts=200)
    run = inl_scale.train(write_linked(tmp_path / "all", tables), tmp_path / "run", method="linear", quiet=True).path
    asked = tables["accounts"].account[1:40]
    tables["task"] = tables["task"][tables["task"].account.isin(asked)]
    tables["accounts"].loc[asked.index, "limit"] *= 100
    found, column = verdict(run, write_linked(tmp_path / "some", tables), tmp_path / "out")
    assert found != "familiar" and column == "accounts.limit"


def test_larger_customers_are_a_shift_and_another_unit_is_a_fault():
    random = np.random.default_rng(0)
    profile = NumberProfile.of(random.lognormal(3, 1.5, 2000))

    def is_a_fault(values):
        return any(each.is_fault for each in profile.findings("bill", values, str, False))

    assert is_a_fault(10 * random.lognormal(3, 1.5, 2000)) and not is_a_fault(random.lognormal(6.5, 0.6, 2000))
