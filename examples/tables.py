"""From two CSV files to next month's predictions: python examples/tables.py [FOLDER]

It makes up accounts that pay each other. Fraud shows in the amounts, and until 2023 in the channel too.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import inl_scale


def write_tables(folder, years, seed, with_labels):
    random = np.random.default_rng(seed)
    count = 400 * len(years)
    year = np.repeat(years, 400)
    fraud = random.random(count) < 0.15
    columns = {
        "account": [f"A{seed}-{index:04d}" for index in range(count)],
        "year": year,
        "amount": random.lognormal(4 + fraud, 0.6).round(2),
        "channel": np.where(fraud & (year < 2023), "web", random.choice(["web", "app", "branch"], count)),
    } | ({"verdict": np.where(fraud, "fraud", "ok")} if with_labels else {})
    # Accounts mostly pay others of their own year and kind.
    order = np.lexsort((random.random(count), fraud ^ (random.random(count) < 0.05), year))
    pairs = [(columns["account"][u], columns["account"][v]) for gap in (1, 3) for u, v in zip(order, order[gap:])]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("nodes", [list(columns), *zip(*columns.values())]), ("edges", [("payer", "payee"), *pairs])):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


work = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/tables-example")
write_tables(work / "history", [2020, 2021, 2022, 2023, 2024], seed=0, with_labels=True)
write_tables(work / "next-month", [2025], seed=1, with_labels=False)

store = inl_scale.import_graph(
    "tables",
    work / "store",
    nodes=work / "history" / "nodes.csv",
    edges=work / "history" / "edges.csv",
    id="account",
    label="verdict",
    source="payer",
    target="payee",
    split_by="year",
    train="..2022",
    valid="2023",
    test="2024",
)
run = inl_scale.train(store, work / "run", resume=True, metric="average-precision", class_weight="balanced", epochs=30)
print(run.metric, run.scores)
print("Wrote", inl_scale.predict(run.path, work / "next-month", work / "predictions.csv"))
