"""The default on real graphs, beside ERM, `auto` and two baselines that a user would write.

python -m benchmarks.real --data DIR --write

DIR holds `real_shifts/`, `biased_labels/` and `good/`, whose tasks are folders of tables.
"""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import inl_scale
from benchmarks.baselines import lightgbm_scores, sage_scores
from benchmarks.common import interval, markdown, publish, saved
from benchmarks.studies import main
from inl_scale.apps.tables.opening import opened
from inl_scale.ops.memory import limited_threads

NATURAL = ("credit", "counties", "tolokers", "villages", "squirrel", "proteins", "patents", "airports-from-usa")
NATURAL += ("papers-acm-to-microsoft", "papers-microsoft-to-acm", "vis-papers", "amazon-photo-locality")
NATURAL += ("cora-ml-locality", "cora-ml-popularity", "cora-ml-density")
BIASED = ("credit-by-age", "school-by-year", "tolokers-by-education", "twitch-by-language", "cora-by-degree")
METRICS = {"vis-papers": "accuracy"}  # as the task defines it; one class is large, so the default would be macro-F1


def mean_test(scores):
    return float(np.mean([score for split, score in scores.items() if split not in ("train", "valid")]))


def data_of(bench, task):
    return next(Path(bench.data).glob(f"*/{task}"))


def run_verb(verb, data, seed, **settings):
    """Return a run's `result.json`."""
    with tempfile.TemporaryDirectory() as folder:
        verb(data, folder, seed=seed, metric=METRICS.get(data.name), quiet=True, cpus_per_worker=1, **settings)
        return json.loads((Path(folder) / "result.json").read_text())


def run_baseline(scores_of, data, seed):
    with opened(data) as store, limited_threads(1):
        return {"scores": scores_of(store, METRICS.get(data.name), seed)}


CONTENDERS = {
    "train": partial(run_verb, inl_scale.train),
    "erm": partial(run_verb, inl_scale.train, method="erm"),
    "auto": partial(run_verb, inl_scale.auto),
    "lightgbm": partial(run_baseline, lightgbm_scores),
    "sage": partial(run_baseline, sage_scores),
}


def results(bench, task, contender, **settings):
    """Return a result for each seed, with its CPU seconds. LightGBM's defaults draw nothing at random."""

    def measure(seed):
        started = time.process_time()
        result = CONTENDERS[contender](data_of(bench, task), seed, **settings)
        return result | {"cpu_seconds": time.process_time() - started}

    seeds = bench.seeds[:1] if contender == "lightgbm" else bench.seeds
    return [saved(f"real {task} {contender} {seed}", partial(measure, seed)) for seed in seeds]


def scores(bench, task, contender, **settings):
    return np.array([mean_test(each["scores"]) for each in results(bench, task, contender, **settings)])


def natural(bench):
    contenders = ("train", "auto", "lightgbm", "sage")
    rows = [("Task", "Metric", "`train`", "`auto`", "LightGBM", "PyG SAGE")]
    for task in NATURAL:
        metric = results(bench, task, "train")[0]["metric"]
        rows.append((task, metric, *(interval(scores(bench, task, name)) for name in contenders)))
    means = [np.mean([scores(bench, task, name).mean() for task in NATURAL]) for name in contenders]
    rows.append(("Mean", "", *(f"{100 * each:.1f}" for each in means)))
    seconds = [[each["cpu_seconds"] for task in NATURAL for each in results(bench, task, name)] for name in contenders]
    rows.append(("CPU seconds a task", "", *(f"{np.mean(each):.0f}" for each in seconds)))
    publish("results.md", "natural", markdown(rows), bench.write)


def against_erm(bench, name, tasks):
    rows = [("Task", "ERM", "The default, minus ERM")]
    gains = []
    for task in tasks:
        erm = scores(bench, task, "erm")
        gains.append(scores(bench, task, "train") - erm)
        rows.append((task, interval(erm), interval(gains[-1], "+")))
    rows.append(("Mean", "", f"{100 * np.mean(gains):+.1f}"))
    publish("results.md", name, markdown(rows), bench.write)


def cbas(bench):
    tasks = ("cbas-concept", "cbas-covariate")
    rows = [(task, interval(scores(bench, task, "train", transductive=True))) for task in tasks]
    publish("results.md", "cbas", markdown([("Task", "`train --transductive`"), *rows]), bench.write)


def wordnet(bench):
    print("wordnet, on two Ray workers:", interval(scores(bench, "wordnet", "train", workers=2)))


EXPERIMENTS = {
    "natural": natural,
    "natural-erm": partial(against_erm, name="natural-erm", tasks=NATURAL),
    "biased": partial(against_erm, name="biased", tasks=BIASED),
    "cbas": cbas,
    "wordnet": wordnet,
}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS)
