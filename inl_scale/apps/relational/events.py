"""A made-up stream of transfers between accounts, as raw tables with a YAML file for each of two tasks.

Accounts mostly pay a few others in their own community. A scam pays a mule, which lies anywhere. At first scams also
go by voucher, so a mule's earlier vouchers give it away. That habit fades, and is gone before validation begins.
"""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from inl_scale.apps.datasets.catalog import EventsOptions
from inl_scale.ops.keys import stream
from inl_scale.utils.files import whole_file, write_whole
from inl_scale.utils.outputs import check_replaceable, holds, list_files

_TABLES = """# Made up by inl-scale generate events.
tables:
  accounts: {id: account}
  transfers: {file: transfers.parquet, time: time, links: {source: accounts, target: accounts}}
task: {file: task.parquet, table: [accounts, accounts], id: [source, target], time: time, split: split, """
DESCRIPTIONS = {"scams.yaml": _TABLES + "label: scam}\n", "links.yaml": _TABLES + "links: true}\n"}
EVENTS_AN_ACCOUNT = 30
COMMUNITY = 40
PERIODS = 20  # mules change with each
SCAM_SHARE = 0.08


def _period(number: int, options: EventsOptions) -> pa.Table:
    random = stream(options.seed, "events", number)
    count = options.events // PERIODS
    accounts = max(2, options.events // EVENTS_AN_ACCOUNT // COMMUNITY) * COMMUNITY
    source = random.integers(accounts, size=count)
    friend = source // COMMUNITY * COMMUNITY + (source + random.geometric(0.2, count)) % COMMUNITY
    target = np.where(random.random(count) < 0.25, random.integers(accounts, size=count), friend)
    scam = random.random(count) < SCAM_SHARE
    target[scam] = random.choice(random.integers(accounts, size=accounts // 40), scam.sum())
    fading = max(0.0, 1 - number / (0.7 * PERIODS))
    columns = {"source": source, "target": target, "time": number * count + np.arange(count)}
    columns["amount"] = random.lognormal(3 + 0.5 * scam, 1).round(2)
    columns["voucher"] = random.random(count) < np.where(scam, 0.05 + 0.95 * fading, 0.05)
    split = "train" if number < 0.7 * PERIODS else "valid" if number < 0.85 * PERIODS else "test"
    return pa.table(columns | {"scam": scam.astype(np.int8), "split": pa.repeat(split, count)})


def events(options: EventsOptions, out: Path) -> None:
    parts = {
        "transfers": ["source", "target", "time", "amount", "voucher"],
        "task": ["source", "target", "time", "scam", "split"],
    }
    files = [*DESCRIPTIONS, *(f"{name}.parquet" for name in parts)]
    check_replaceable(out, files, lambda folder: holds(folder / files[0], b"# Made up by inl-scale generate events"))
    list_files(out, files)
    with ExitStack() as stack:
        writers = {}
        for number in range(PERIODS):
            period = _period(number, options)
            for name, table in (("transfers", period), ("task", period[:: options.task_every])):
                table = table.select(parts[name])
                if name not in writers:
                    file = stack.enter_context(whole_file(out / f"{name}.parquet"))
                    writers[name] = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                writers[name].write_table(table)
    for name, text in DESCRIPTIONS.items():
        write_whole(out / name, text)
