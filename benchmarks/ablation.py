"""What each of INL's parts adds to ERM on the same backbone, on the real tasks that have domains.

python -m benchmarks.ablation --data DIR --write
"""

import argparse
import itertools
import tempfile

import numpy as np

import inl_scale
from benchmarks.auto import METRICS, data_of, mean_test
from benchmarks.common import all_saved, interval, markdown, publish, saved

TASKS = ("proteins", "villages", "vis-papers", "twitch", "facebook100")
VARIANTS = {
    "ERM": {"method": "erm"},
    "Masks": {"method": "inl", "environment_source": "single", "objective": "mean-risk"},
    "And environments": {"method": "inl", "objective": "mean-risk"},
    "And the penalty: INL": {"method": "inl"},
}


def measure(task, variant, seed, data):
    settings = VARIANTS[variant] | {"seed": seed, "metric": METRICS.get(task), "cpus_per_worker": 1, "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        return mean_test(inl_scale.train(data_of(task, data), folder, checkpoint_epochs=100, **settings).scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--tasks", nargs="*", default=TASKS)
    parser.add_argument("--write", action="store_true", help="put the table in docs/results.md")
    arguments = parser.parse_args()
    for task, seed, variant in itertools.product(arguments.tasks, range(3), VARIANTS):
        score = saved(
            f"ablation {task} {variant} {seed}", lambda case=(task, variant, seed): measure(*case, arguments.data)
        )
        print(task, variant, seed, score, flush=True)
    rows = [("Task", *VARIANTS)]
    for task in TASKS:
        erm, *others = (all_saved(f"ablation {task} {variant} ?") for variant in VARIANTS)
        if len(others[-1]) == 3:
            rows.append((task, interval(erm), *(interval(np.subtract(each, erm), "+") for each in others)))
    publish("results.md", "ablation", markdown(rows), arguments.write)


if __name__ == "__main__":
    main()
