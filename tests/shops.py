"""Small linked tables, with every kind of link: chains in both directions, a self-link, and a table with no time."""

import numpy as np
import pandas as pd
import yaml

START = pd.Timestamp("2024-01-01")
DESCRIPTION = {
    "tables": {
        "regions": {"file": "regions.csv", "id": "region"},
        "accounts": {
            "file": "accounts.csv",
            "id": "account",
            "time": "opened",
            "links": {"home": "regions", "friend": "accounts"},
        },
        "shops": {"file": "shops.csv", "id": "shop", "time": "opened"},
        "payments": {
            "file": "payments.csv",
            "id": "payment",
            "time": "paid",
            "links": {"payer": "accounts", "shop": "shops"},
        },
        "refunds": {"file": "refunds.csv", "time": "asked", "links": {"payment": "payments"}},
    },
    "task": {"file": "task.csv", "table": "accounts", "id": "account", "time": "as_of", "known_after": "20d"},
}
TIMES = {name: table["time"] for name, table in DESCRIPTION["tables"].items() if "time" in table} | {"task": "as_of"}


def day(numbers):
    return START + pd.to_timedelta(numbers, unit="D")


def shop_tables(seed=0, accounts=40):
    """Training is up to day 120, validation on days 140 and 160, and the test on 180 and 200."""
    random = np.random.default_rng(seed)
    ids = np.array([f"a{number}" for number in range(accounts)])
    count = 25 * accounts
    payments = pd.DataFrame(
        {
            "payment": np.arange(count),
            "payer": random.choice(ids, count),
            "shop": pd.array(random.integers(8, size=count), "Float64"),
            "paid": day(random.integers(220, size=count)),
            "amount": random.normal(50, 20, count).round(2),
            "channel": random.choice(["card", "cash", "web"], count),
        }
    )
    payments.loc[::17, "amount"] = np.nan
    payments.loc[::23, "shop"] = pd.NA
    task = pd.DataFrame({"account": np.tile(ids, 9), "as_of": day(np.repeat(np.arange(40, 201, 20), accounts))})
    recent = task.merge(payments, left_on="account", right_on="payer").query("0 <= (as_of - paid).dt.days < 20")
    spent = recent.groupby(["account", "as_of"]).amount.mean().reindex(pd.MultiIndex.from_frame(task))
    task["label"] = (spent.to_numpy() > random.normal(50, 5, len(task))).astype(int)
    task["split"] = np.repeat(["train"] * 5 + ["valid"] * 2 + ["test"] * 2, accounts)
    opened = day(np.where(np.arange(accounts) % 10, -5, random.integers(220, size=accounts)))
    return {
        "regions": pd.DataFrame({"region": ["north", "south"], "size": [1.5, 4.0]}),
        "accounts": pd.DataFrame(
            {"account": ids, "opened": opened, "home": random.choice(["north", "south"], accounts)}
            | {"friend": random.choice(ids, accounts), "limit": random.random(accounts).round(3)}
        ),
        "shops": pd.DataFrame(
            {"shop": np.arange(8), "opened": day([0, 0, 0, 0, 30, 90, 150, 190]), "stars": random.random(8)}
        ),
        "payments": payments,
        "refunds": pd.DataFrame(
            {"payment": random.integers(count, size=count // 4), "asked": day(random.integers(220, size=count // 4))}
            | {"share": random.random(count // 4).round(2)}
        ),
        "task": task,
    }


def write_linked(folder, tables, description=DESCRIPTION):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "shops.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
    return folder / "shops.yaml"


def cut_at(tables, time):
    return {name: table[table[TIMES[name]] <= time] if name in TIMES else table for name, table in tables.items()}


def scrambled_after(tables, time, random):
    """Later rows are changed, moved further on or deleted."""
    changed = {}
    for name, table in tables.items():
        table = table.copy()
        later = table[TIMES[name]] > time if name in TIMES else np.zeros(len(table), bool)
        for column in set(table) & {"limit", "stars", "amount", "share"}:
            table.loc[later, column] = random.normal(0, 1e4, later.sum())
        for column in set(table) & {"payer", "friend", "home", "label"}:
            table.loc[later, column] = random.permutation(table.loc[later, column].to_numpy())
        if "channel" in table:
            table.loc[later, "channel"] = "barter"
        if name in TIMES:
            table.loc[later, TIMES[name]] += pd.to_timedelta(random.integers(9, size=later.sum()), unit="D")
        changed[name] = table[~(later & (random.random(len(table)) < 0.3))]
    return changed
