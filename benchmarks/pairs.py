"""`auto` on real streams of events; and INL beside ERM on a generated stream whose shortcut fades.

python -m benchmarks.pairs --data DIR --write
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import inl_scale
from benchmarks.common import WORK, all_saved, interval, markdown, publish, saved, with_machine

TASKS = {"bitcoin-otc": {"label": "label"}, "us-senate": {"links": True}, "uci": {"links": True}}
ONE_THREAD = {"cpus_per_worker": 1, "quiet": True}


def description(task, data):
    events = {"file": Path(data) / "events" / task / "events.parquet", "time": "time"}
    tables = {
        "people": {"id": "id"},
        "events": events | {"links": {"source": "people", "target": "people"}, "ignore": ["split"]},
    }
    return {
        "tables": tables,
        "task": events | {"table": ["people", "people"], "id": ["source", "target"]} | TASKS[task],
    }


def real(task, seed, data):
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        run = inl_scale.auto(description(task, data), folder, seed=seed, **ONE_THREAD)
        result = json.loads((run.path / "result.json").read_text()) | {"seconds": time.process_time() - started}
        for new in (False, True) * ("links" in TASKS[task]):
            lists = inl_scale.evaluate(run.path, description(task, data), recommend=10, new=new, cpus_per_worker=1)
            result["new" if new else "all"] = lists["recommendations"]["scores"]["test"]
        return result


def lists_table():
    names = ("model", "latest_partners", "popular_targets")
    rows = [("Task", "Targets", "Ours", "The latest partners", "The popular targets")]
    for task, kind in itertools.product(("uci", "us-senate"), ("all", "new")):
        runs = [run[kind] for run in all_saved(f"pairs {task} *")]
        cells = [interval([run[name]["ndcg"] for run in runs]) if name in runs[0] else "" for name in names]
        rows.append((task, kind, *cells))
    return markdown(rows)


def fading(method, seed):
    tables = inl_scale.generate("events", WORK / "events", events=30_000)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"method": method, "seed": seed, "fanout": (8, 2), "epochs": 6} | ONE_THREAD
        return inl_scale.train(tables / "scams.yaml", folder, **settings).scores["test"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", nargs="*", type=int, default=(1, 2, 3))
    parser.add_argument("--write", action="store_true", help="put the tables in docs/results.md")
    arguments = parser.parse_args()
    for seed, task in itertools.product(arguments.seeds, TASKS):
        print(
            task, seed, saved(f"pairs {task} {seed}", lambda case=(task, seed): real(*case, arguments.data)), flush=True
        )
    rows = [("Task", "Metric", "`auto`", "Against historical negatives", "MRR", "Seconds")]
    for task in TASKS:
        runs = all_saved(f"pairs {task} *")
        names = ("scores", "historical-average-precision", "mrr")
        scores = [interval([run[name]["test"] for run in runs]) if name in runs[0] else "" for name in names]
        rows.append((task, runs[0]["metric"], *scores, f"{np.mean([run['seconds'] for run in runs]):.0f}"))
    publish("results.md", "pairs", with_machine(markdown(rows)), arguments.write)
    publish("results.md", "lists", lists_table(), arguments.write)
    erm, inl = (
        [saved(f"fading {method} {seed}", lambda case=(method, seed): fading(*case)) for seed in range(3)]
        for method in ("erm", "inl")
    )
    text = f"ERM has a ROC-AUC of {interval(erm)}, and INL differs from it by {interval(np.subtract(inl, erm), '+')}."
    publish("results.md", "fading", text, arguments.write)


if __name__ == "__main__":
    main()
