import copy

import numpy as np
import pandas as pd
import pytest

import inl_scale
from inl_scale.graph.store import Store
from tests.shops import DESCRIPTION, shop_tables, write_linked


@pytest.fixture
def described():
    return copy.deepcopy(DESCRIPTION)


def test_info_draws_the_tables_and_gives_each_columns_report(cli, tmp_path):
    out = " ".join(cli("info", write_linked(tmp_path, shop_tables())).ok().out.split())
    assert "payments 1,000 rows 5 features |- payer --> accounts 1,000 links `- shop --> shops 956 links" in out
    assert "regions 2 rows 1 features, no time" in out and "payments channel 3 categories" in out
    assert "Warning" not in out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d, t: d["tables"]["payments"].update(link={}), ["shops.yaml", "did you mean 'links'"]),
        (lambda d, t: d["tables"]["payments"]["links"].update(shop="stores"), ["payments.shop", "'stores'"]),
        (lambda d, t: d["tables"]["shops"].pop("id"), ["'shops', which has no id"]),
        (lambda d, t: d.pop("task"), ["'task' is missing"]),
        (lambda d, t: d["tables"]["payments"].update(time="when"), ["payments.csv", "'when'", "time:"]),
        (lambda d, t: d["tables"]["shops"].update(file="gone.csv"), ["gone.csv does not exist"]),
        (lambda d, t: d["task"].update(known_after="0d"), ["known_after", "30d"]),
        (lambda d, t: d["task"].update(known_after=30), ["known_after: 30", "no clear unit"]),
        (lambda d, t: d["task"].update(known_after="1m"), ["known_after: 1m", "15min"]),
        (
            lambda d, t: d["tables"]["payments"]["links"].update(shop="accounts", payer="shops"),
            ["payments.csv, row 2", "most of that"],
        ),
        (lambda d, t: t["shops"].__setitem__("shop", [0, 1, 2, 3, 4, 5, 6, 0]), ["shops.csv, row 9", "repeats"]),
        (lambda d, t: t["shops"].__setitem__("opened", range(8)), ["shops.csv", "plain numbers", "dates"]),
        (lambda d, t: t["task"].loc.__setitem__((2, "as_of"), pd.NaT), ["task.csv, row 4", "is no time"]),
        (lambda d, t: t["payments"].__setitem__("amount", ["12"] * 999 + ["oops"]), ["row 1001", "categorical: "]),
    ],
)
def test_bad_input_is_named_with_its_fix(cli, tmp_path, described, change, words):
    tables = shop_tables()
    change(described, tables)
    cli("info", write_linked(tmp_path, tables, described)).refused(*words)


def test_a_key_that_leads_nowhere_is_pointed_out(tmp_path):
    tables = shop_tables()
    tables["payments"].loc[[4, 9], "payer"] = "nobody"
    (warning,) = inl_scale.info(write_linked(tmp_path, tables))["warnings"]
    assert "payments.csv, row 6: 'nobody'" in warning and "(2)" in warning


@pytest.mark.parametrize("spelling", ["%.1f", "%.2f"])
def test_whole_keys_written_with_decimals_still_link(tmp_path, spelling):
    tables = shop_tables()
    clean = inl_scale.import_graph("linked", tmp_path / "a", tables=write_linked(tmp_path / "clean", tables))
    tables["payments"]["shop"] = tables["payments"].shop.map(lambda key: spelling % key, na_action="ignore")
    respelt = inl_scale.import_graph("linked", tmp_path / "b", tables=write_linked(tmp_path / "respelt", tables))
    assert Store(respelt).fingerprint == Store(clean).fingerprint


def test_a_label_that_leaks_through_a_table_with_no_time_is_pointed_out(tmp_path, described):
    tables = shop_tables()
    tables["task"]["label"] = tables["task"].account.str[1:].astype(int) % 3 == 1
    tables["disputes"] = tables["task"].query("label")[["account"]].drop_duplicates()
    described["tables"]["disputes"] = {"file": "disputes.csv", "links": {"account": "accounts"}}
    warnings = inl_scale.info(write_linked(tmp_path, tables, described))["warnings"]
    assert "seems to leak through 'disputes', which has no time" in warnings[0]


def test_files_as_people_save_them_give_the_same_store(tmp_path, described):
    tables = shop_tables()
    clean = Store(inl_scale.import_graph("linked", tmp_path / "a", tables=write_linked(tmp_path / "clean", tables)))
    described["tables"]["shops"]["file"] = "shops.parquet"
    file = write_linked(tmp_path / "saved", tables, described)
    tables["shops"].to_parquet(file.with_name("shops.parquet"))
    tables["payments"].to_csv(
        file.with_name("payments.csv"),
        sep=";",
        decimal=".",
        encoding="utf-8-sig",
        na_rep="NA",
        date_format="%d.%m.%Y",
        lineterminator="\r\n",
    )
    saved = Store(inl_scale.import_graph("linked", tmp_path / "b", tables=file))
    np.testing.assert_equal(saved.arrays, clean.arrays)


def test_a_task_needs_no_time_and_no_split(tmp_path, described):
    tables = shop_tables(accounts=100)
    tables["task"] = tables["task"].drop_duplicates("account")[["account", "label"]]
    del described["task"]["time"], described["task"]["known_after"]
    file = write_linked(tmp_path, tables, described)
    run = inl_scale.train(file, tmp_path / "run", epochs=1, quiet=True)
    assert inl_scale.predict(run.path, file).column_names == ["id", "prediction", "p_0", "p_1"]


def test_ranges_of_the_tasks_time_state_the_split(tmp_path, described):
    described["task"] |= {
        "split_by": "as_of",
        "train": "..2024-03",
        "valid": "2024-04",
        "test": ["2024-05", "2024-06.."],
    }
    splits = inl_scale.info(write_linked(tmp_path, shop_tables(), described))["splits"]
    assert {name: own["nodes"] for name, own in splits.items()} == {
        "train": 120,
        "valid": 80,
        "2024-05": 40,
        "2024-06..": 120,
    }


def test_no_output_replaces_a_linked_table(cli, tmp_path):
    file = write_linked(tmp_path, shop_tables())
    cli("train", file, "--out", tmp_path / "run", "--method", "linear").ok()
    cli("predict", tmp_path / "run", file, "--out", tmp_path / "refunds.csv").refused("would overwrite an input")
    (tmp_path / "labels.parquet").write_text("mine")
    cli("generate", "payments", "--out", tmp_path).refused("labels.parquet")
