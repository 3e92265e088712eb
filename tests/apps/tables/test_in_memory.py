import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import inl_scale
from tests.tables import separable, write_tables

LIBRARIES = {"pandas": lambda table: table, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("memory") / "tables", **separable(200))


@pytest.mark.parametrize("library", LIBRARIES)
def test_tables_in_memory_give_what_their_files_give(folder, tmp_path, library):
    tables = tuple(LIBRARIES[library](pd.read_csv(folder / f"{name}.csv")) for name in ("nodes", "edges"))
    from_files = inl_scale.train(folder, tmp_path / "files", epochs=3, quiet=True)
    run = inl_scale.train(tables, tmp_path / "memory", epochs=3, quiet=True)
    assert run.scores == from_files.scores
    predictions = inl_scale.predict(run.path, tables)
    assert type(predictions) is type(tables[0])
    assert pa.table(predictions)["p_1"].to_pylist() == inl_scale.predict(from_files.path, folder)["p_1"].to_pylist()


def test_one_table_alone_is_refused(folder):
    with pytest.raises(inl_scale.InputError, match=r"give \(nodes, edges\)"):
        inl_scale.info(pd.read_csv(folder / "nodes.csv"))
