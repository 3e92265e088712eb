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
from harness.processes import ROOT, free_port
from inl_scale.apps.relational.stores import tables_of
from inl_scale.apps.tables.opening import opened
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
    port = re.search(r":(\d+)/", postgresql)[1]
    keywords = f"host=127.0.0.1 port={port} dbname=postgres user=ann password='hunter@2'"
    assert_reads_as_the_rows_do(description(tmp_path, file=keywords, query="events"))
    outcomes.append(cli("info", description(tmp_path, file=postgresql.replace("%402", "3"), query="events")))
    outcomes[-1].refused("127.0.0.1", "authentication failed")
    for wrong in (postgresql.replace("%40", "%zz"), keywords.replace("'hunter@2'", "a hunter=2")):
        outcomes.append(cli("info", description(tmp_path, file=wrong, query="events")))
        outcomes[-1].refused("PGPASSWORD")
    file.write_text(f"tables: {{events: {{file: {postgresql}] ")
    outcomes.append(cli("info", file))
    written = [each.read_bytes() for each in (tmp_path / "out").rglob("*") if each.is_file()]
    assert not any("hunter" in each.out + each.err for each in outcomes) and not any(
        b"hunter" in each for each in written
    )


@pytest.mark.parametrize(
    "address",
    [
        "host=127.0.0.1 port=9 user=ann password=hunter2",
        "password = 'hunter 2' host=127.0.0.1 port=9",
        "postgresql://ann:hunter2@127.0.0.1:9/shop",
        "postgresql://127.0.0.1:9/shop?password=hun@ter2",
        "postgresql://127.0.0.1:9/shop?pass%77ord=hunter2",
        "postgresql://127.0.0.1:hun/ter2@127.0.0.1:9/shop",
        "postgresql+psycopg2://ann:hunter2@127.0.0.1:9/shop",
        "jdbc:postgresql://127.0.0.1:9/shop?password=hunter2",
        "postgresql:/ann:hunter2@127.0.0.1:9/shop",
        "mysql://ann:hunter2@127.0.0.1:9/shop",
        "ann:hunter2@127.0.0.1:9/shop",
    ],
)
def test_no_spelling_of_a_password_reaches_a_message(cli, tmp_path, address):
    outcomes = [cli("info", description(tmp_path, file=address, query="events")), cli("info", address)]
    outcomes.append(cli("import", "tables", "--edges", address, "--out", tmp_path / "store"))
    data = described(EVENTS)
    data["task"] |= {"file": address, "query": "events"}
    with pytest.raises(inl_scale.InputError) as refusal:
        inl_scale.info(data)
    assert all(each.status == 2 for each in outcomes)
    assert not re.search("hun|ter ?2", "".join(each.err for each in outcomes) + str(refusal.value))


def became(file):
    return {each["column"]: each["became"] for each in inl_scale.info(file)["columns"] if each["table"] == "events"}


def test_postgresqls_own_types_and_its_midnights(postgresql, tmp_path):
    odd = "select *, time * interval '1 month 1 hour' as wait, array[amount, 2] as pair from events; -- all of them"
    found = became(description(tmp_path, file=postgresql, query=odd))
    assert (found["wait"], found["pair"]) == ("a number of seconds", "2 numbers")

    midnights = "(date '2024-03-01' + time::int)::timestamp at time zone 'America/New_York'"
    file = description(
        tmp_path, file=postgresql, query=f"select source, target, split, label, {midnights} as time from events"
    )
    data = yaml.safe_load(file.read_text()) | {"timezone": "America/New_York"}
    data["task"]["query"] = data["task"]["query"].replace(" as time", " + interval '9 hours' as time")
    with opened(data) as store:
        seen = tables_of(store).tables["events"].visible(tables_of(store).node_times)
        np.testing.assert_array_equal(seen, 3 * EVENTS.time.to_numpy()[store.arrays["link_row"]])


@pytest.mark.parametrize("read_only", [True, False])
def test_duckdbs_own_types_in_a_file_that_a_notebook_has_open(cli, tmp_path, read_only):
    with duckdb.connect(tmp_path / "db") as database:
        database.from_df(EVENTS).select("*, to_hours(time) as wait, union_value(a := 1) as odd").create("events")
    with duckdb.connect(tmp_path / "db", read_only=read_only):
        file = description(tmp_path, file="db", query="select * exclude (odd) from events -- but one")
        with opened(file) as store:
            table = tables_of(store).tables["events"]
            waits = table.features.dense[:, table.features.described.names.index("wait")]
            np.testing.assert_allclose(waits, 3600 * EVENTS.time[table.file_rows])
        cli("info", description(tmp_path, file="db", query="events")).refused("'odd'", "ignore:")
        cli("info", description(tmp_path, file="db", query="from events; commit; delete from events")).refused("read")


def test_bytes_in_sqlite_are_ids_in_hex_or_unused(tmp_path):
    ends = {end: [bytes([255, each]) for each in EVENTS[end]] for end in ("source", "target")}
    to_sqlite(
        tmp_path / "db",
        events=EVENTS.assign(picture=[np.random.default_rng(row).bytes(200_000) for row in EVENTS.index], **ends),
    )
    file = description(tmp_path, file="db", query="events")
    assert became(file)["picture"].startswith("unused")
    with opened(file) as store:
        assert set(store.ids.to_pylist()) == {each.hex() for each in ends["source"]}


@pytest.mark.slow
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
