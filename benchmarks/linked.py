"""`auto` and its candidates on Formula 1's linked tables.

python -m benchmarks.linked --data DIR --write
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

import inl_scale
from benchmarks.common import WORK, markdown, publish, saved

SEEDS = (1, 2, 3)
TASKS = {"did-not-finish": "roc-auc", "top-three": "roc-auc", "position": "mae"}
CANDIDATES = {"linear": "`linear`", "trees": "`trees`", "network": "Network, ERM", "network+inl": "Network, INL"}


def file_of(task, data):
    return Path(data) / "real_shifts" / "formula1" / f"{task}.yaml"


def run_of(task, seed):
    return WORK / "linked" / f"{task} {seed}"


def measure(task, seed, data):
    file = file_of(task, data)
    started = time.process_time()
    run = inl_scale.auto(file, run_of(task, seed), seed=seed, metric=TASKS[task], cpus_per_worker=1, quiet=True)
    found = {"seconds": time.process_time() - started, "auto": run.scores["test"]}
    return found | {
        name: inl_scale.evaluate(run.path / "candidates" / name, file)["scores"]["test"] for name in CANDIDATES
    }


def shown(scores, metric):
    margin = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    return (
        f"{np.mean(scores):.2f} ± {margin:.2f}"
        if metric == "mae"
        else f"{100 * np.mean(scores):.1f} ± {100 * margin:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--write", action="store_true", help="put the table in docs/results.md")
    arguments = parser.parse_args()
    found = {task: [] for task in TASKS}
    for seed in SEEDS:
        for task, runs in found.items():
            runs.append(
                saved(f"linked {task} {seed}", lambda task=task, seed=seed: measure(task, seed, arguments.data))
            )
            print(task, seed, runs[-1], flush=True)
    rows = [("Task", "Metric", *CANDIDATES.values(), "`auto`", "Seconds")]
    for task, runs in found.items():
        scores = [shown([run[name] for run in runs], TASKS[task]) for name in (*CANDIDATES, "auto")]
        rows.append((task, TASKS[task], *scores, f"{np.mean([run['seconds'] for run in runs]):.0f}"))
    publish("results.md", "linked", markdown(rows), arguments.write)


if __name__ == "__main__":
    main()
