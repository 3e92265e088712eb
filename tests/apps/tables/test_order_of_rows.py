"""Shuffling the rows of any table changes nothing, and an invented split is decided once."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import inl_scale
from tests.apps.commands import test_check
from tests.shops import shop_tables, write_linked

accounts = partial(test_check.accounts, labelled=True)
NETWORK = {"hidden": 8, "epochs": 2, "fanout": (3, 2), "batch_size": 64, "cluster_steps": 2}
SETTINGS = [{"method": "trees", "neighbour_labels": True}, {"method": "inl", "eval_fanout": (2, 2), **NETWORK}]


def by_key(predictions):
    table = predictions if isinstance(predictions, pd.DataFrame) else predictions.to_pandas()
    return table.sort_values([name for name in ("id", "as_of") if name in table]).reset_index(drop=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_graph_in_any_order_trains_the_same_model(tmp_path, seed):
    tables = accounts(300, seed, split=seed > 1)
    found = []
    for name, own in (("as it is", tables), ("shuffled", [each.sample(frac=1, random_state=seed) for each in tables])):
        run = inl_scale.train(own, tmp_path / name, quiet=True, **SETTINGS[seed % 2])
        found.append((run.scores, by_key(run.model.predict(own, top=40))))
    assert found[0][0] == found[1][0]
    pd.testing.assert_frame_equal(found[0][1], found[1][1], atol=1e-6)


@pytest.mark.parametrize("settings", [{"method": "linear"}, NETWORK, NETWORK | {"sampling": "uniform"}])
def test_linked_tables_in_any_order_train_the_same_model(tmp_path, settings):
    tables = shop_tables(1)
    found = []
    for name, share in (("as it is", None), ("shuffled", 1)):
        own = {key: table.sample(frac=share, random_state=0) if share else table for key, table in tables.items()}
        data = write_linked(tmp_path / name, own)
        found.append(by_key(inl_scale.train(data, tmp_path / name / "run", quiet=True, **settings).model.predict(data)))
    pd.testing.assert_frame_equal(*found, atol=1e-6)


def ids_of(split, run, tables):
    return set(inl_scale.predict(run, tables, split=split).id)


def test_no_later_table_or_run_tests_on_a_node_that_was_trained_on(tmp_path):
    nodes, edges = accounts(500, 0)
    half = nodes[:250]
    first = (half, edges[edges.source.isin(half.id) & edges.target.isin(half.id)])
    run = inl_scale.train(first, tmp_path / "first", method="erm", quiet=True, **NETWORK).path
    trained_on = ids_of("train", run, first)
    assert 0.5 < len(trained_on) / len(half) < 0.7

    later = (nodes[::-1], edges)
    second = inl_scale.train(later, tmp_path / "second", start_from=run, epochs=1, quiet=True)
    assert ids_of("test", run, first) < ids_of("test", run, later) == ids_of("test", second.path, later)
    assert not trained_on & ids_of("test", second.path, later)
    assert inl_scale.evaluate(second.path, later)["scores"] == second.scores

    other = inl_scale.import_graph("tables", tmp_path / "store", nodes=nodes, edges=edges, seed=5)
    with pytest.raises(inl_scale.InputError, match="another invented split.*--seed 0"):
        inl_scale.evaluate(run, other)
    stated = nodes.assign(split="next")
    assert list(inl_scale.evaluate(run, (stated, edges))["scores"]) == ["next"]


@pytest.mark.parametrize("has_a_split", [False, True])
def test_with_no_split_column_new_nodes_read_every_label(tmp_path, has_a_split):
    settings = {"method": "linear", "neighbour_labels": True, "quiet": True}
    model = inl_scale.train(accounts(400, 0, split=has_a_split), tmp_path, **settings).model
    nodes, edges = accounts(300, 1)
    is_new = nodes.index // 2 % 4 == 0
    nodes["label"] = nodes.label.astype("Int64").mask(is_new)
    stated = nodes.assign(split=np.where(is_new, "new", "train"))
    pd.testing.assert_frame_equal(model.predict((nodes, edges))[is_new], model.predict((stated, edges))[is_new])


def test_labels_after_the_test_period_are_not_read(tmp_path):
    nodes, edges = accounts(400, 0)
    nodes["year"] = 2020 + nodes.index // 2 % 4
    shift = {"split_by": "year", "train": "2020", "valid": "2021", "test": "2022"}
    found = []
    for name, label in (("true", nodes.label), ("flipped", nodes.label ^ (nodes.year == 2023).astype(int))):
        store = inl_scale.import_graph("tables", tmp_path / name, nodes=nodes.assign(label=label), edges=edges, **shift)
        run = inl_scale.train(store, tmp_path / f"run {name}", method="linear", neighbour_labels=True, quiet=True)
        found.append((run.scores, run.model.predict(store, split="2022")))
    assert found[0] == found[1]


def test_linked_tables_keep_the_cuts_of_their_times(tmp_path):
    tables = shop_tables()
    tables["task"] = tables["task"].drop(columns="split")
    run = inl_scale.train(write_linked(tmp_path / "all", tables), tmp_path / "run", method="linear", quiet=True)
    tables["task"] = tables["task"][tables["task"].as_of < tables["task"].as_of.max()]
    scores = inl_scale.evaluate(run.path, write_linked(tmp_path / "fewer", tables))["scores"]
    assert (scores["train"], scores["valid"]) == pytest.approx((run.scores["train"], run.scores["valid"]))
