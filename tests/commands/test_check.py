import json
import shutil

import numpy as np
import pandas as pd
import pytest

import inl_scale
from tests.test_compatibility import FIXTURES

pytestmark = pytest.mark.xdist_group("check")


def accounts(count, seed, split=None):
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
    if split:
        nodes = nodes.assign(label=label, split=random.choice(["train", "valid"], count, p=[0.7, 0.3]))
    source = random.integers(count, size=3 * count)
    return nodes, pd.DataFrame({"source": source, "target": (source + 2 * random.integers(1, 50, 3 * count)) % count})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return inl_scale.train(
        accounts(1500, 0, split=True), tmp_path_factory.mktemp("check"), method="erm", epochs=8, quiet=True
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
    assert result["verdict"] == ("shifted" if name == "edges" else "broken")
    assert name == "edges" or (result["expected_score"] is None and name in result["reason"])
    assert f"'{name}'" in cli("predict", run, tmp_path / "data", "--out", tmp_path / "p.csv").ok().err


def test_a_model_that_reads_labels_notices_that_they_are_out_of_reach(tmp_path):
    run = inl_scale.train(accounts(600, 0, split=True), tmp_path / "run", method="linear", neighbour_labels=True).path
    result = inl_scale.check(run, accounts(500, 1), tmp_path / "out")
    assert result["verdict"] == "shifted" and "within reach of 0% of the nodes" in result["model"][1]["finding"]


def test_a_run_of_format_1_says_how_to_get_a_profile(cli, tmp_path):
    store = FIXTURES / "format-1" / "store"
    run = shutil.copytree(next((FIXTURES / "format-1").glob("run-*")), tmp_path / "run")
    cli("check", run, store, "--out", tmp_path / "out").refused("no profile", "--resume")
    cli("train", store, "--out", run, "--resume").ok()
    cli("check", run, store, "--out", tmp_path / "out").ok()
