"""Databases and workbooks give what the same rows in a plain file do."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import inl_scale
from inl_scale.importing.opening import opened
from tests.processes import ROOT, free_port
from tests.streams import described, stream

EVENTS = stream(300)
PASSWORD = "hunter%402"


def description(folder, **source):
    data = described(None)
    for part in (data["tables"]["events"], data["task"]):
        part |= source
    (folder / "linked.yaml").write_text(yaml.safe_dump(data, default_flow_style=True))
    return folder / "linked.yaml"


def assert_reads_as_the_rows_do(file):
    with opened(file) as ours, opened(described(EVENTS)) as plain:
        np.testing.assert_array_equal(ours.features.dense, plain.features.dense)


def to_sqlite(file, **tables):
    with closing(sqlite3.connect(file)) as database:
        for name, table in tables.items():
            table.to_sql(name, database, index=False, if_exists="append")


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_database_file(cli, tmp_path, kind):
    if kind == "sqlite":
        to_sqlite(tmp_path / "db", **{"my events": EVENTS})
    else:
        with duckdb.connect(tmp_path / "db") as database:
            database.from_df(EVENTS).create('"my events"')
    before = (tmp_path / "db").read_bytes()
    for query in ("my events", 'select * from "my events" order by amount;'):
        assert_reads_as_the_rows_do(description(tmp_path, file="db", query=query))
    cli("info", description(tmp_path, file="db")).refused("db", "query:")
    cli("info", description(tmp_path, file="db", query="absent")).refused("db (absent)")
    cli("info", description(tmp_path, file="db", query="select 1 as x")).refused("db (its query)", "no column")
    cli("info", description(tmp_path, file="db", query='with a as (select 1) delete from "my events"')).refused("read")
    cli("import", "tables", "--edges", tmp_path / "db", "--out", tmp_path / "store").refused("database", "YAML")
    assert (tmp_path / "db").read_bytes() == before


def test_rows_that_are_still_in_a_journal_are_read(tmp_path):
    to_sqlite(tmp_path / "db", events=EVENTS)
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as writer:
        writer.execute("pragma journal_mode=wal")
        file = description(tmp_path, file="db", query="events")
        before = inl_scale.info(file)["nodes"]
        writer.execute("delete from events where time < 9")
        assert inl_scale.info(file)["nodes"] < before


def test_a_workbook(cli, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="Notes")
        EVENTS.to_excel(book, sheet_name="Events", index=False)
    assert_reads_as_the_rows_do(description(tmp_path, file="book.xlsx", sheet="Events"))
    cli("info", description(tmp_path, file="book.xlsx")).refused("Notes, Events")


@pytest.fixture
def postgresql():
    from adbc_driver_postgresql import dbapi

    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("needs a PostgreSQL server")
    as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o777)
        (folder / "password").write_text("hunter@2")

        def call(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", folder / "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **as_user)

        call("initdb", "-U", "ann", "-A", "scram-sha-256", "--pwfile", folder / "password", "--no-sync")
        call("pg_ctl", "-o", f"-p {port} -h 127.0.0.1 -k {folder}", "-l", folder / "log", "-w", "start")
        try:
            address = f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
            with dbapi.connect(address, autocommit=True) as database, database.cursor() as cursor:
                cursor.adbc_ingest("events", pa.Table.from_pandas(EVENTS))
                cursor.execute("alter table events alter amount type numeric(8, 3)")
            yield address
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


def test_postgresql_is_only_read_and_its_password_goes_nowhere(cli, postgresql, tmp_path):
    writing = "with gone as (delete from events returning *) select * from gone"
    cli("info", description(tmp_path, file=postgresql, query=writing)).refused("read-only")
    file = description(tmp_path, file=postgresql, query="public.events")
    assert_reads_as_the_rows_do(file)
    outcomes = [cli("train", file, "--method", "linear", "--out", tmp_path / "out" / "run").ok()]
    outcomes.append(cli("import", "linked", "--tables", file, "--out", tmp_path / "out" / "store").ok())
    for wrong in (postgresql.replace("%402", "3"), postgresql.replace("%40", "@"), postgresql.replace("%40", "%zz")):
        outcomes.append(cli("info", description(tmp_path, file=wrong, query="events")))
        outcomes[-1].refused("127.0.0.1")
    file.write_text(f"tables: {{events: {{file: {postgresql}] ")
    outcomes.append(cli("info", file))
    written = [each.read_bytes() for each in (tmp_path / "out").rglob("*") if each.is_file()]
    assert not any("hunter" in each.out + each.err for each in outcomes) and not any(
        b"hunter" in each for each in written
    )


def test_the_manuals_page_goes_from_a_database_to_recommendations(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "pairs.md").read_text()
    events = stream()
    bought = pd.Timestamp("2025-01-01 09:00") + pd.to_timedelta(events.time, "D")
    orders = pd.DataFrame(
        {"customer": events.source, "product": events.target, "bought": bought, "amount": events.amount}
    )
    products = pd.DataFrame({"product": range(50), "price": np.arange(50) % 7 + 0.99})
    monkeypatch.chdir(tmp_path)
    to_sqlite("shop.db", orders=orders, products=products)
    Path("shop.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    for line in re.search(r"(?s)```bash\n(.*?)```", page)[1].splitlines():
        cli(*shlex.split(line, comments=True)[1:]).ok()
    found = pd.read_csv("next.csv")
    assert list(found) == ["source", "target", "rank", "p_1"] and (found.groupby("source").size() == 5).all()
    assert (found.target - found.source)[found["rank"] == 1].isin([1, 2]).mean() > 0.8
