"""A folder of parts means exactly the table that its writer meant."""

import resource

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest

import inl_scale
from inl_scale.graph.store import Store

COUNT = 60
NODES = pd.DataFrame(
    {
        "id": [f"n{index}" for index in range(COUNT)],
        "label": np.arange(COUNT) % 2,
        "split": np.repeat(["test", "train", "valid"], COUNT // 3),
        "plan": [None] * 20 + ["free", "paid"] * 20,
        "size": np.sin(np.arange(COUNT)),
    }
)
EDGES = pd.DataFrame({"source": NODES.id, "target": np.roll(NODES.id, 2)})


def in_parts(table, folder, count, name="part.{}.parquet"):
    folder.mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        table.iloc[rows].to_parquet(folder / name.format(number), index=False)
    return folder


def arrays_of(nodes, edges, out, **options):
    store = Store(inl_scale.import_graph("tables", out, nodes=nodes, edges=edges, **options))
    return store.ids.to_pylist(), {name: array.tolist() for name, array in store.arrays.items()}


def numbered_past_nine(folder):
    return in_parts(NODES, folder / "nodes", 12), EDGES


def behind_a_link(folder):
    in_parts(EDGES[:30], folder / "edges" / "a", 1)
    (folder / "edges" / "b").symlink_to(in_parts(EDGES[30:], folder / "archive", 2))
    return NODES, folder / "edges"


def partitioned_by_polars(folder):
    pl.from_pandas(NODES).write_parquet(folder / "nodes", partition_by="split")
    return folder / "nodes", EDGES


def with_an_empty_column_of_another_type(folder):
    in_parts(NODES[20:], folder / "nodes", 2, "later-{}.parquet")
    NODES[:20].assign(plan=np.nan).to_parquet(folder / "nodes" / "first.parquet", index=False)
    return folder / "nodes", EDGES


def joined_with_their_headers(folder):
    (folder / "edges.csv").write_text("".join("\ufeff" + EDGES[at : at + 20].to_csv(index=False) for at in (0, 20, 40)))
    return NODES, folder / "edges.csv"


def finished_beside_a_leftover(folder):
    (in_parts(EDGES, folder / "edges", 2) / "_SUCCESS").touch()
    in_parts(EDGES, folder / "edges" / "_temporary", 1)
    return NODES, folder / "edges"


EXPORTS = [
    numbered_past_nine,
    behind_a_link,
    partitioned_by_polars,
    with_an_empty_column_of_another_type,
    joined_with_their_headers,
    finished_beside_a_leftover,
]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_the_store_of_the_whole_table(tmp_path, export):
    assert arrays_of(*export(tmp_path), tmp_path / "parted") == arrays_of(NODES, EDGES, tmp_path / "whole")


@pytest.mark.parametrize(
    ("mark", "words"),
    [
        ("_temporary/0/part", "did not finish"),
        ("year=2020/_started_77", "did not finish"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("delta_0000001_0000001/bucket", "Hive"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_folder_whose_rows_cannot_be_known_is_refused_by_name(tmp_path, mark, words):
    edges = in_parts(EDGES, tmp_path / "edges", 2)
    (edges / mark).parent.mkdir(parents=True)
    (edges / mark).touch()
    with pytest.raises(inl_scale.InputError, match=words):
        arrays_of(NODES, edges, tmp_path / "store")


@pytest.mark.parametrize(("target", "words"), [(".", "folder that holds it"), ("gone", "missing")])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, target, words):
    (in_parts(EDGES, tmp_path / "edges", 2) / "link").symlink_to(target)
    with pytest.raises(inl_scale.InputError, match=words):
        arrays_of(NODES, tmp_path / "edges", tmp_path / "store")


def test_parts_whose_types_conflict_are_named(tmp_path):
    nodes = in_parts(NODES[20:], tmp_path / "nodes", 1)
    NODES[:20].assign(plan=1.5).to_parquet(nodes / "other.parquet", index=False)
    with pytest.raises(inl_scale.InputError, match=r"'plan'.*other.parquet.*part.0.parquet"):
        arrays_of(nodes, EDGES, tmp_path / "store")


def test_a_partitions_value_keeps_its_spelling(tmp_path):
    NODES.drop(columns="id").assign(id=[f"{index:03d}" for index in range(COUNT)]).to_parquet(
        tmp_path / "nodes", partition_cols=["id"], index=False
    )
    ids, _ = arrays_of(tmp_path / "nodes", pd.DataFrame({"source": ["001"], "target": ["007"]}), tmp_path / "store")
    assert "007" in ids


def test_sparks_timestamps_keep_their_year(tmp_path):
    table = NODES.drop(columns="split").assign(at=np.array(["2021-01-01", "2022-01-01", "9999-12-31"] * 20, "M8[us]"))
    table.to_parquet(tmp_path / "old.parquet", index=False, use_deprecated_int96_timestamps=True)
    shift = {"split_by": "at", "train": "..2021", "valid": "2022"}
    expected = arrays_of(table, EDGES, tmp_path / "new", **shift)
    assert arrays_of(tmp_path / "old.parquet", EDGES, tmp_path / "old", **shift) == expected


def test_quotes_escaped_by_a_backslash_are_refused_and_other_backslashes_are_text(load):
    nodes = 'id,label\n"C:\\dir\\",0\n"a\\""b",1\nc,0\n'
    assert load(nodes, "source,target\nc,c\n").ok().store.num_nodes == 3
    load(nodes + '"The \\"best\\" one",1\n', "source,target\nc,c\n").refused("nodes.csv", "backslash")


def test_sparks_sparse_vectors_are_refused(tmp_path):
    with pytest.raises(inl_scale.InputError, match="holds vectors"):
        arrays_of(NODES.assign(v=[f"(6,[0,3],[{each},1.5])" for each in range(COUNT)]), EDGES, tmp_path / "store")


def test_a_table_may_have_more_parts_than_open_files(tmp_path, monkeypatch):
    expected = arrays_of(NODES, EDGES, tmp_path / "whole")
    monkeypatch.setattr("inl_scale.ops.paging.SPILL_BYTES", 1)
    nodes = in_parts(NODES, tmp_path / "nodes", COUNT)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 40, limits[1]))
    try:
        assert arrays_of(nodes, EDGES, tmp_path / "parted") == expected
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_ids_with_64_bit_offsets_read_and_predict_alike(tmp_path, monkeypatch):
    expected = arrays_of(NODES, EDGES, tmp_path / "short")
    monkeypatch.setattr("inl_scale.graph.ids.MOST_SHORT_BYTES", 8)
    assert arrays_of(NODES, EDGES, tmp_path / "long") == expected
    run = inl_scale.train(tmp_path / "long", tmp_path / "run", method="linear", quiet=True)
    assert run.model.predict(tmp_path / "long", nodes="n7")["id"].to_pylist() == ["n7"]
