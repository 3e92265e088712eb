"""A later table is read as training's was, and keys and labels as databases write them."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

import inl_scale
from inl_scale.apps.tables.dates import read_times
from tests.tables import separable, write_tables

LINEAR = {"method": "linear", "quiet": True}
COLUMNS = separable()
SIGNAL = COLUMNS["signal"]
DATES = pd.Timestamp("2024-03-01") + pd.to_timedelta((30 * SIGNAL).round(), "D")


@pytest.mark.parametrize(
    ("trained", "later", "meaning"),
    [
        ([f"{1000 + 200 * each:.1f}".replace(".", ",") for each in SIGNAL], ["1.250", "900"], ["1250,0", "900"]),
        (DATES.strftime("%d/%m/%Y"), ["02/04/2024", "01/03/2024"], ["2024-04-02", "2024-03-01"]),
        (DATES.strftime("%m/%d/%Y"), ["02/04/2024", "01/03/2024"], ["2024-02-04", "2024-01-03"]),
        (DATES.strftime("%Y-%m-%d"), ["02/04/2024", "25/03/2024"], ["2024-04-02", "2024-03-25"]),
        (DATES.strftime("%Y%m%d"), ["0000-00-00", "25Mar2024"], ["", "2024-03-25"]),
        (np.where(SIGNAL > 1, "t", "f"), ["True", "0"], ["t", "f"]),
        (np.where(SIGNAL > 1, "true", "false"), ["yes", "f"], ["true", "false"]),
        (np.where(SIGNAL > 1, "New York", "Oslo"), ["New\u00a0York", "Oslo"], ["New York", "Oslo"]),
    ],
)
def test_two_later_rows_are_read_as_training_settled(tmp_path, trained, later, meaning):
    tables = write_tables(tmp_path / "training", label=COLUMNS["label"], column=list(trained))
    model = inl_scale.train(tables, tmp_path / "run", **LINEAR).model
    found, expected = (
        model.predict(write_tables(tmp_path / name, column=cells))["p_1"].to_pylist()
        for name, cells in (("later", later), ("meaning", meaning))
    )
    assert found == expected and found[0] != found[1]


def test_dates_that_nothing_settles_are_refused(tmp_path):
    tables = write_tables(tmp_path / "training", label=COLUMNS["label"], joined=list(DATES.strftime("%Y-%m-%d")))
    model = inl_scale.train(tables, tmp_path / "run", **LINEAR).model
    with pytest.raises(inl_scale.InputError, match="'joined' are ambiguous"):
        model.predict(write_tables(tmp_path / "later", joined=["02/04/2024", "01/03/2024"]))


def test_short_years_and_far_dates_are_read_alike_in_any_year():
    days = read_times(pa.array(["1/2/68", "1/2/69", "2-Jan-75", "9999-12-31"]), "month-first date")
    assert days.astype("datetime64[D]").astype(str).tolist() == ["2068-01-02", "1969-01-02", "1975-01-02", "9999-12-31"]


def test_labels_as_exports_write_them(tmp_path):
    label = COLUMNS["label"]
    run = inl_scale.train(write_tables(tmp_path / "a", **COLUMNS), tmp_path / "run", **LINEAR)
    mixed = np.where(np.arange(300) % 3, label.astype(str), np.where(label, "TRUE", "false"))
    assert inl_scale.info(write_tables(tmp_path / "b", label=mixed, signal=SIGNAL))["classes"] == ["0", "1"]
    letters = write_tables(tmp_path / "c", label=np.where(label, "t", "f"), signal=SIGNAL)
    assert inl_scale.evaluate(run.path, letters)["scores"] == run.scores
    prices = write_tables(tmp_path / "d", label=[f"{1200.5 + 100 * each:,.2f}" for each in label], signal=SIGNAL)
    assert inl_scale.info(prices)["splits"]["train"]["label_quartiles"][::4] == [1200.5, 1300.5]


NUMBERS = [400_000_000_000 + each for each in range(3)]
UUIDS = [uuid.uuid5(uuid.NAMESPACE_DNS, str(each)) for each in range(3)]


@pytest.mark.parametrize(
    ("ids", "ends"),
    [
        (pa.array(NUMBERS), pa.array(NUMBERS, pa.float64())),
        (pa.array(map(Decimal, NUMBERS), pa.decimal128(38, 10)), pa.array(NUMBERS)),
        (pa.array(map(str, UUIDS)), pa.array([each.bytes for each in UUIDS], pa.uuid())),
        (pa.array([each.hex for each in UUIDS]), pa.array([each.bytes for each in UUIDS], pa.binary(16))),
    ],
)
def test_keys_match_across_types(ids, ends):
    assert inl_scale.info((pa.table({"id": ids}), pa.table({"source": ends[:2], "target": ends[1:]})))["edges"] == 2


def test_a_column_with_very_many_categories_keeps_its_commonest(tmp_path):
    shop = [f"s{row % 4}" if row % 8 < 4 else f"rare{row // 16}" for row in range(300)]
    tables = write_tables(tmp_path / "tables", **COLUMNS, shop=shop)
    files = {name: tables / f"{name}.csv" for name in ("nodes", "edges")}
    store = inl_scale.import_graph("tables", tmp_path / "store", max_categories=4, **files)
    run = inl_scale.train(store, tmp_path / "run", **LINEAR)
    assert [name for name in run.model.features if "=" in name] == [f"shop=s{each}" for each in range(4)]


def test_a_matrix_with_an_id_and_a_far_off_feature_still_learns(tmp_path):
    x = torch.tensor(np.stack([1e4 + SIGNAL, 7.0 * np.arange(300)], axis=1))
    data = Data(x=x, edge_index=torch.tensor([[0], [2]]), y=torch.tensor(COLUMNS["label"]))
    assert inl_scale.train(data, tmp_path, method="erm", epochs=20, quiet=True).scores["test"] > 0.8
    assert any("being ids: 'x1'" in warning for warning in inl_scale.info(data)["warnings"])


def test_control_codes_in_a_table_are_spelt_out(tmp_path, cli):
    label = np.where(COLUMNS["label"], "a\x1b[2J", "b")
    outcome = cli("info", write_tables(tmp_path, label=label, **{"x\x1b]0;hi\x07": np.ones(300)})).ok()
    assert "\\x1b[2J" in outcome.out and not {"\x1b", "\x07"} & set(outcome.out + outcome.err)


def test_rows_whose_categories_happen_to_be_booleans_are_read_as_the_file_was(tmp_path):
    paid = np.resize(["True", "False", "pending"], 90)
    nodes = pd.DataFrame({"id": range(90), "paid": paid, "label": paid == "True"})
    edges = pd.DataFrame({"source": range(0, 87), "target": range(3, 90)})
    model = inl_scale.train((nodes, edges), tmp_path, method="linear", quiet=True).model
    later = nodes[paid != "pending"], edges[paid[:87] != "pending"]
    as_booleans = later[0].assign(paid=later[0].paid == "True"), later[1]
    pd.testing.assert_frame_equal(model.predict(as_booleans), model.predict(later))
