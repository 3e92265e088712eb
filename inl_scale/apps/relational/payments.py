"""Made-up accounts, merchants and payments, as raw tables with their YAML file.

An account that is about to be reported has just made a burst of small payments at night, mostly to a few kinds of
merchant. At first the thieves also pay by voucher, which is a far easier sign; that habit fades away over the year.
Prices rise all the while. The last month has no labels yet.
"""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from inl_scale.apps.datasets.catalog import PaymentsOptions
from inl_scale.apps.relational.importing.description import DEFAULT_NAME
from inl_scale.ops.keys import stream
from inl_scale.utils.files import whole_file, write_whole
from inl_scale.utils.outputs import check_replaceable, holds, list_files

DESCRIPTION = """# Made up by inl-scale generate payments.
tables:
  accounts: {file: accounts.parquet, id: account, time: opened}
  merchants: {file: merchants.parquet, id: merchant}
  payments: {file: payments.parquet, time: paid, links: {payer: accounts, shop: merchants}}
task: {file: labels.parquet, table: accounts, id: account, time: as_of, label: fraud, split: split}
"""
MONTHS = np.arange("2025-01", "2026-02", dtype="datetime64[M]").astype("datetime64[s]")
SPLIT_OF_MONTH = np.array(["", "", *["train"] * 6, "valid", "valid", "test", "test", "next"])
KINDS = np.array(["games", "gifts", "food", "fuel", "travel", "clothes"])  # thieves like the first two
CHANNELS = np.array(["voucher", "card", "online"])
FRAUD_SHARE = 0.06
BURST = 3  # payments, on average
_DAY = 86_400
_ACCOUNTS_AT_ONCE = 50_000


def _payments(
    payer: np.ndarray, seconds: np.ndarray, stolen: bool, merchants: int, random: np.random.Generator
) -> pa.Table:
    """`seconds` count from the first month."""
    count = len(payer)
    age = seconds / (365 * _DAY)
    shop = random.integers(merchants, size=count)
    if stolen:
        favoured = shop - shop % len(KINDS) + random.integers(2, size=count)
        shop = np.where(random.random(count) < 0.75, favoured, shop)
    by_voucher = random.random(count) < (np.clip(1.15 - 1.6 * age, 0.03, 0.9) if stolen else 0.03)
    return pa.table(
        {
            "payer": payer,
            "shop": shop,
            "paid": MONTHS[0] + seconds.astype("timedelta64[s]"),
            "amount": (random.lognormal(2.2 if stolen else 3.2, 0.9, count) * (1 + 0.3 * age)).round(2),
            "at_night": random.random(count) < (0.5 if stolen else 0.12),
            "channel": pa.array(CHANNELS).take(np.where(by_voucher, 0, random.integers(1, 3, count))),
        }
    )


def _some_accounts(accounts: np.ndarray, options: PaymentsOptions, merchants: int) -> dict[str, pa.Table]:
    random = stream(options.seed, "accounts", int(accounts[0]))
    count = len(accounts)
    starts = (MONTHS - MONTHS[0]).astype(np.int64)
    # Each account is reviewed in two months running.
    first_month = random.integers(2, len(MONTHS) - 1, count)
    month = np.concatenate([first_month, first_month + 1])
    reviewed = np.tile(accounts, 2)
    fraud = random.random(2 * count) < FRAUD_SHARE

    thefts = np.repeat(np.flatnonzero(fraud), 1 + random.poisson(BURST - 1, fraud.sum()))
    stolen_at = starts[month[thefts]] - random.integers(1, 12 * _DAY, len(thefts))
    activity = random.gamma(3, size=count)
    ordinary = max(0, count * options.payments_each - len(thefts))
    payer = np.repeat(accounts, random.multinomial(ordinary, activity / activity.sum()))
    paid = [
        _payments(payer, random.integers(starts[-1], size=ordinary), False, merchants, random),
        _payments(reviewed[thefts], stolen_at, True, merchants, random),
    ]
    opened = MONTHS[0] - (random.integers(1, 2000, count) * _DAY).astype("timedelta64[s]")
    label = pa.array(fraud.astype(np.int8), mask=month == len(MONTHS) - 1)
    as_of = MONTHS[month].astype("datetime64[D]")
    return {
        "accounts": pa.table({"account": accounts, "opened": opened, "plan": random.choice(["basic", "plus"], count)}),
        "payments": pa.concat_tables(paid).sort_by("paid"),
        "labels": pa.table({"account": reviewed, "as_of": as_of, "fraud": label, "split": SPLIT_OF_MONTH[month]}),
    }


def payments(options: PaymentsOptions, out: Path) -> None:
    names = ("accounts", "merchants", "payments", "labels")
    files = [DEFAULT_NAME, *(f"{name}.parquet" for name in names)]
    check_replaceable(
        out, files, lambda folder: holds(folder / DEFAULT_NAME, b"# Made up by inl-scale generate payments")
    )
    list_files(out, files)
    merchants = len(KINDS) * max(5, options.accounts // 300)
    shops = np.arange(merchants)
    rating = stream(options.seed, "merchants").uniform(1, 5, merchants).round(1)
    with ExitStack() as stack:
        writers: dict[str, pyarrow.parquet.ParquetWriter] = {}

        def write(name: str, table: pa.Table) -> None:
            if name not in writers:
                aside = stack.enter_context(whole_file(out / f"{name}.parquet"))
                writers[name] = stack.enter_context(pyarrow.parquet.ParquetWriter(aside, table.schema))
            writers[name].write_table(table)

        write("merchants", pa.table({"merchant": shops, "kind": KINDS[shops % len(KINDS)], "rating": rating}))
        for start in range(0, options.accounts, _ACCOUNTS_AT_ONCE):
            accounts = np.arange(start, min(start + _ACCOUNTS_AT_ONCE, options.accounts))
            for name, table in _some_accounts(accounts, options, merchants).items():
                write(name, table)
    write_whole(out / DEFAULT_NAME, DESCRIPTION)
