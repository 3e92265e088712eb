"""What each kind of column becomes."""

import datetime as dt
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import inl_scale
from inl_scale.apps.tables.sheet import MISSING_WORDS
from inl_scale.graph.store import Store
from tests.tables import features, read_table, separable, write_tables

DAYS = [19_754, 19_766]  # 1 and 13 February 2024


def imported(tmp_path, typed=None, **columns):
    """Its features, and the report of each node column. `typed` is one more column, which goes through Parquet."""
    flags = {name: columns.pop(name) for name in ("numeric", "categorical", "text") if name in columns}
    count = len(next(iter(columns.values())) if columns else typed)
    tables = write_tables(tmp_path / "tables", label=np.arange(count) % 2, split=["train"] * count, **columns)
    nodes = tables / "nodes.csv"
    if typed is not None:
        nodes = tmp_path / "nodes.parquet"
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(tables / "nodes.csv").append_column("c", typed), nodes)
    store = inl_scale.import_graph("tables", tmp_path / "store", nodes=nodes, edges=tables / "edges.csv", **flags)
    reports = {report["column"]: report["became"] for report in inl_scale.info(store)["columns"]}
    return features(Store(store)), reports


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["2024-02-01", "2024-02-13"], DAYS),
        (["2024/02/01", "2024/2/13"], DAYS),
        (["01/02/2024", "13/02/2024"], DAYS),
        (["2/1/2024", "2/13/2024"], DAYS),
        (["01.02.2024", "02.02.2024"], [19_754, 19_755]),
        (["1 Feb 2024", "February 13, 2024"], DAYS),
        (["2024-02-01T06:00:00Z", "2024-02-13 14:00:00+02:00"], [19_754.25, 19_766.5]),
        (["1 days 02:00:00", "0 days 00:00:30"], [93_600, 30]),
        (["01:30", "00:00:05"], [5400, 5]),
        (["PT2H", "P1D"], [7200, 86_400]),
        (pa.array([dt.date(2024, 2, 1), dt.date(2024, 2, 13)]), DAYS),
        (pa.array([dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13)], pa.timestamp("ns", "UTC")), DAYS),
        (pa.array([1500, 60_000], pa.duration("ms")), [1.5, 60]),
        (pa.array([dt.time(1), dt.time(2)]), [3600, 7200]),
    ],
    ids=str,
)
def test_dates_are_days_and_durations_are_seconds(tmp_path, written, expected):
    found, _ = imported(tmp_path, written) if isinstance(written, pa.Array) else imported(tmp_path, c=written)
    assert found == {"c": pytest.approx(expected, abs=1e-3)}


def test_dates_that_could_be_read_two_ways_are_left_out_with_a_warning(tmp_path, caplog):
    found, reports = imported(tmp_path, x=[1.5, 2], c=["01/02/2024", "03/02/2024"])
    assert list(found) == ["x"] and reports["c"].startswith("unused") and "2024-02-01" in caplog.text


def test_row_numbers_ids_and_split_masks_are_no_features(tmp_path):
    rows, random = np.arange(40), np.random.default_rng(0)
    unused = {
        "position": rows + 1,
        "shuffled": random.permutation(40),
        "index": 7 * rows,
        "customerId": 1000 * rows,
        "uuid": [f"{each:x}" for each in random.integers(2**40, size=40)],
        "email": [f"user{row}@example.org" for row in rows],
        "train_mask": rows < 20,
        "is_test": rows % 2,
        "subset": np.where(rows < 20, "train", "test"),
    }
    found, reports = imported(tmp_path, **unused, price_index=1000 * rows, shop_id=rows % 2, paid=rows % 3)
    assert list(found) == ["price_index", "shop_id=0", "shop_id=1", "paid"]
    assert all(reports[name].startswith("unused") for name in unused)
    assert imported(tmp_path, position=rows, numeric="position")[0] == {"position": rows.tolist()}


@pytest.mark.parametrize("word", [*MISSING_WORDS, "None", "NULL"])
def test_one_list_of_missing_words_serves_every_kind(tmp_path, word):
    columns = {"n": ["1.5", "2.5", word], "c": ["a", "b", word], "d": ["2024-02-01", "2024-02-13", word]}
    tables = write_tables(
        tmp_path, label=["0", "1", word], split=["train"] * 3, v=["[1.5, 2]", "[2.5, 3]", word], **columns
    )
    store = Store(
        inl_scale.import_graph("tables", tmp_path / "s", nodes=tables / "nodes.csv", edges=tables / "edges.csv")
    )
    found = features(store)
    assert store.labels.tolist() == [0, 1, -1] and [name for name in found if name[0] == "c"] == ["c=a", "c=b"]
    assert all(found[f"{name} is missing"] == [0, 0, 1] for name in "ndv")


def test_typed_columns_of_other_writers(tmp_path):
    assert list(imported(tmp_path, pa.array(["a", "b"], pa.string_view()))[0]) == ["c=a", "c=b"]
    vectors = pa.array([[decimal.Decimal("0.5"), decimal.Decimal("2.0")], [decimal.Decimal("1.5")] * 2])
    assert imported(tmp_path, vectors)[0] == {"c[0]": [0.5, 1.5], "c[1]": [2, 1.5]}
    for nested in ([[[1.0]], [[2.0]]], [[{"a": 1}], [{"a": 2}]], [{"a": 1}, {"a": 2}]):
        with pytest.raises(inl_scale.InputError, match="flatten it"):
            imported(tmp_path, pa.array(nested))


def test_free_text_becomes_words_that_training_saw(tmp_path):
    label, random = separable(200)["label"], np.random.default_rng(0)
    filler = [" ".join(f"w{word}" for word in random.integers(30, size=5)) for _ in label]
    notes = [
        f"{words}, {'Refund!' if kind else 'thanks'}{' novel' * (row > 150)}"
        for row, (words, kind) in enumerate(zip(filler, label))
    ]
    run = inl_scale.train(
        write_tables(tmp_path / "tables", label=label, note=notes), tmp_path / "run", epochs=20, quiet=True
    )
    assert run.scores["test"] > 0.95 and "note:refund" in run.model.features and "note:novel" not in run.model.features
    later = write_tables(
        tmp_path / "later", note=["a REFUND please", "many thanks"], edges={"source": ["n0"], "target": ["n0"]}
    )
    p = read_table(inl_scale.predict(run.path, later, tmp_path / "p.parquet"))["p_1"]
    assert p[0] > p[1] + 0.1


def test_a_code_is_the_same_with_a_decimal_point(tmp_path):
    assert list(imported(tmp_path, zip=["10.0", "10", "20.0"], categorical="zip")[0]) == ["zip=10", "zip=20"]


def test_every_column_of_both_tables_has_a_row(load):
    out = load("id,label,x,city,\n1,a,1,u,\n2,b,2,v,\n", "source,target,amount,memo\n1,2,5,hi\n").ok().out
    rows = [line.split(None, 2) for line in out.split("\n\n")[1].splitlines()[1:]]
    assert [row[1] for row in rows] == ["id", "label", "x", "city", "(unnamed", "source", "target", "amount", "memo"]
    assert "its mean" in rows[7][2] and "unused" in rows[8][2]


def test_a_wide_table_has_a_short_list_and_a_limit(load):
    def table(width):
        rows = (",".join([str(row), "ab"[row % 2], *[f"{row}.5"] * width]) for row in range(4))
        return "\n".join(["id,label," + ",".join(f"c{index}" for index in range(width)), *rows])

    out = load(table(300), "0 1\n").ok().out
    assert "c0 ... c299 (300 columns)" in out and out.count("\n") < 20
    load(table(20_001), "0 1\n").refused("20,000", "--features")
