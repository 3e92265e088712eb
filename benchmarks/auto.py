"""`auto` on real shifts, beside the baselines, with an ablation and a test of INL's penalty.

python -m benchmarks.auto --data DIR --write

DIR holds `real_shifts/` (folders of tables), `twitch/`, `facebook100/` and `planetoid/`.
"""

import argparse
import copy
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import stats

import inl_scale
from benchmarks.common import WORK, markdown, publish, saved, store_of
from benchmarks.processes import in_new_process
from inl_scale.inference.evaluation import Evaluator
from inl_scale.models.blend import Blend
from inl_scale.ops.memory import limited_threads
from inl_scale.search.auto import Search

SEEDS = (2, 3, 4)  # the rules were developed on 0 and 1
TABLES = ("papers-acm-to-microsoft", "papers-microsoft-to-acm", "patents", "vis-papers", "counties", "tolokers")
REAL = (*TABLES, "villages", "twitch", "facebook100")
METRICS = {"vis-papers": "accuracy"}  # as the task defines it; one class is large, so the default would be macro-F1
GENERATED = {
    "generated: cora, r = 0.9": {"base": "cora", "ratio": 0.9},
    "generated: citeseer, r = 0.7": {"base": "citeseer", "ratio": 0.7},
    "generated: cora, rotated": {"base": "cora", "ratio": 0.9, "rotate": True},
}
WITHOUT = {
    "known labels": "+labels",
    "`smoothed`": "smoothed",
    "`residual`": "residual",
    "`inl-plus`": "inl-plus",
    "trees": "trees",
}
NO_COMMUNITIES = "held-out communities"
NO_RETRAINING = "retraining"
ALWAYS_RETRAINING = "the limit on retraining"
BASELINES = ("linear", "trees", "linear+labels", "trees+labels")


def data_of(task, folder):
    if task in GENERATED:
        return store_of("shift", folder, seed=10, **GENERATED[task]).path
    tables = Path(folder) / "real_shifts" / task
    return tables if tables.exists() else store_of(task, folder).path


def run_of(task, seed):
    return WORK / "auto" / f"{task} {seed}"


def mean_test(scores):
    return float(np.mean([score for split, score in scores.items() if split not in ("train", "valid")]))


class Remembering(Evaluator):
    """Each member predicts the test nodes once, for all the blends of the ablation."""

    def __init__(self, store):
        super().__init__(store)
        self.memory = {}

    def once(self, function, model, split, nodes):
        key = (function.__name__, id(model), split, nodes.tobytes())
        if key not in self.memory:
            self.memory[key] = function(model, split, nodes)
        return self.memory[key]

    def rows(self, model, split, nodes, embeddings=False):
        return (
            super().rows(model, split, nodes)
            if isinstance(model, Blend)
            else self.once(super().rows, model, split, nodes)
        )

    def attached(self, model, split, nodes):
        return self.once(super().attached, model, split, nodes)

    def test_score(self, model):
        return mean_test(self.results(model, self.store.test_sets)["scores"])


def without_retraining(judge):
    other = copy.copy(judge)
    other.candidates = {name: replace(each, retrained=None) for name, each in judge.candidates.items()}
    return other


def ablated(judge, evaluator):
    """The test score when the same judge chooses without a part."""
    scores = {}
    if judge.validates_elsewhere:
        scores[ALWAYS_RETRAINING] = evaluator.test_score(judge.blend()[0])
        judge = without_retraining(judge)
    for title, part in (WITHOUT | {NO_COMMUNITIES: None}).items():
        other = copy.copy(judge)
        other.candidates = {name: each for name, each in judge.candidates.items() if part is None or part not in name}
        other.held_out = judge.held_out if part else None
        other.favourite = judge.favourite if judge.favourite in other.candidates else None
        scores[title] = evaluator.test_score(other.verdict()[0])
    return scores | {NO_RETRAINING: evaluator.test_score(without_retraining(judge).verdict()[0])}


def with_penalty(search, seed, folder):
    """The `residual` candidate again, under INL."""
    settings = search.portfolio["residual"] | {"method": "inl", "seed": seed, "quiet": True, "checkpoint_epochs": 100}
    settings |= {"metric": search.options.metric, "cpus_per_worker": 1}
    return saved(folder.name, lambda: mean_test(inl_scale.train(search.store, folder, resume=True, **settings).scores))


def measure(task, seed, data):
    with patch.object(Search, "run", autospec=True, side_effect=Search.run) as spy:
        started = time.process_time()
        run = inl_scale.auto(
            data_of(task, data), run_of(task, seed), seed=seed, metric=METRICS.get(task), cpus_per_worker=1, quiet=True
        )
        seconds = time.process_time() - started
    (search,) = spy.call_args.args
    entrants = search.ensemble.candidates
    with limited_threads(1):
        search.retrain(list(entrants))  # the others too, which an ablation may choose
    evaluator = Remembering(search.store)
    return {
        "metric": run.metric,
        "auto": mean_test(run.scores),
        "seconds": seconds,
        "members": {name: evaluator.test_score(each.model) for name, each in entrants.items()},
        "retrained": {name: evaluator.test_score(entrants[name].retrained) for name in BASELINES if name in entrants},
        "without": ablated(search.ensemble, evaluator),
        "inl": None if task in GENERATED else with_penalty(search, seed, run_of(f"{task} inl", seed)),
    }


def large(minutes):
    started = time.perf_counter()
    run = inl_scale.auto(store_of("proteins-like").path, run_of("proteins-like", 0), minutes=minutes, cpus_per_worker=1)
    names = [line["name"] for line in run.candidates]
    return {"limit": minutes, "seconds": time.perf_counter() - started, "score": mean_test(run.scores), "names": names}


def interval(values, sign=""):
    """In points: the mean, and the half width of Student's 95% interval."""
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{100 * np.mean(values):{sign}.1f} ± {100 * margin:.1f}"


def headline(found):
    rows = [("Task", "Metric", "`train`", "`linear`", "`trees`", "`auto`", "Over the better baseline", "Seconds")]
    for task, runs in found.items():
        members = {name: np.array([run["members"][name] for run in runs]) for name in ("inl-plus", "linear", "trees")}
        ours = np.array([run["auto"] for run in runs])
        baseline = max(members["linear"], members["trees"], key=np.mean)
        alone = [f"{100 * scores.mean():.1f}" for scores in members.values()]
        seconds = f"{np.mean([run['seconds'] for run in runs]):.0f}"
        rows.append((task, runs[0]["metric"], *alone, f"**{interval(ours)}**", interval(ours - baseline, "+"), seconds))
    return markdown(rows)


def strongest_baseline(found):
    rows = [("Task", "The best baseline, in hindsight", "Its score", "`auto` less it")]
    for task in REAL:
        runs = found[task]
        scores = {}
        for kind, suffix in (("members", ""), ("retrained", ", retrained")):
            for name in runs[0]["retrained"]:
                scores[f"`{name}`{suffix}"] = np.array([run[kind][name] for run in runs])
        best = max(scores, key=lambda name: scores[name].mean())
        lead = interval([run["auto"] for run in runs] - scores[best], "+")
        rows.append((task, best, f"{100 * scores[best].mean():.1f}", lead))
    return markdown(rows)


def ablation(found):
    parts = [*WITHOUT, NO_COMMUNITIES, NO_RETRAINING, ALWAYS_RETRAINING]
    rows = [("Without", *parts)]
    for task, runs in found.items():
        ours = np.mean([run["auto"] for run in runs])
        changes = [100 * (np.mean([run["without"].get(part, run["auto"]) for run in runs]) - ours) for part in parts]
        rows.append((task, *(f"{change:+.1f}" if abs(change) >= 0.05 else "0" for change in changes)))
    return markdown(rows)


def penalty(found):
    rows = [("Task", "`residual`, ERM", "INL less ERM")]
    for task in REAL:
        plain = np.array([run["members"]["residual"] for run in found[task]])
        rows.append((task, f"{100 * plain.mean():.1f}", interval([run["inl"] for run in found[task]] - plain, "+")))
    return markdown(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/results.md")
    arguments = parser.parse_args()
    found = {task: [] for task in (*REAL, *GENERATED)}
    for seed in SEEDS:
        for task, runs in found.items():
            runs.append(saved(f"auto {task} {seed}", lambda task=task, seed=seed: measure(task, seed, arguments.data)))
            print(task, seed, runs[-1], flush=True)
    tables = {"auto": headline, "auto-hindsight": strongest_baseline, "auto-parts": ablation, "auto-inl": penalty}
    for name, table in tables.items():
        publish("results.md", name, table(found), arguments.write)

    run = saved("auto proteins-like", lambda: in_new_process(large, 15))
    text = (
        f"On `proteins-like` with `--minutes {run['limit']}` it ended after {run['seconds'] / 60:.1f} minutes, with "
        f"{len(run['names'])} candidates trained and a peak of {run['own_gib']:.1f} GiB of its own memory."
    )
    publish("results.md", "auto-large", text, arguments.write)


if __name__ == "__main__":
    main()
