"""What the default gains when a shortcut breaks, and what it costs when the shortcut lasts.

python -m benchmarks.shortcuts --data DIR --write

Every run has the default settings and no search. The seed draws the graph too.
"""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import inl_scale
from benchmarks.common import interval, markdown, publish, saved
from benchmarks.real import mean_test
from benchmarks.studies import main

ON_CORA = {
    "features and edges": {},
    "features only": {"signal": "features"},
    "edges only": {"signal": "edges"},
    "rotated": {"rotate": True},
    "skewed": {"noise": "skewed"},
    "binary": {"noise": "binary"},
    "2 unequal environments": {"environments": 2, "unequal": True},
    "6 unequal environments": {"environments": 6, "unequal": True},
    "reversed": {"reverse": True},
    "12 variant features": {"width": 12},
    "random links": {"links": "random"},
    "no correlation, r = 1/3": {"ratio": 0.333},
}
KINDS = {kind: {"base": "cora", "ratio": 0.9, **options} for kind, options in ON_CORA.items()}
KINDS |= {"regions": {"base": "cora", "regions": True}, "regions, generated base": {"regions": True}}
LOG_ODDS_BY_COUNTRY = np.array([-3.5, -2.0, 0.0])


def scores_on(bench, data, twins, method, seed):
    """Train on `data`, and return the test score there and on each of `twins`, which differ only in the test graph."""
    settings = {"epochs": 1} if bench.size == "smoke" else {}
    with tempfile.TemporaryDirectory() as folder:
        run = inl_scale.train(data, folder, method=method, seed=seed, quiet=True, cpus_per_worker=1, **settings)
        others = [inl_scale.evaluate(folder, twin, cpus_per_worker=1)["scores"] for twin in twins]
    assert all(each["valid"] == run.scores["valid"] for each in others), "a twin differs before the test"
    return [mean_test(each) for each in (run.scores, *others)]


def on_generated(bench, graph, method, *changes):
    """Return a row of scores for `graph`, and one for each twin that `changes` describe. Each has a column a seed."""

    def measure(seed):
        data, *twins = (bench.store("shift", seed=seed, **graph | change).path for change in ({}, *changes))
        return scores_on(bench, data, twins, method, seed)

    name = " ".join(f"{key}={value}" for key, value in sorted(graph.items()))
    by_seed = [saved(f"shortcuts {bench.size} {name} {method} {seed}", partial(measure, seed)) for seed in bench.seeds]
    return np.array(by_seed).T


def breaking_and_lasting(bench, graph, method):
    """Return the mean score where the shortcut breaks, and where it lasts. Only `regions` changes validation too."""
    lasting = {"lasting": True, "reverse": False}
    if graph.get("regions"):
        return [on_generated(bench, each, method)[0].mean() for each in (graph, graph | lasting)]
    return on_generated(bench, graph, method, lasting).mean(axis=1)


def kinds(bench):
    rows = [("Kind", "Breaks: ERM", "Default", "Oracle", "Gap closed", "Lasts: ERM", "Default, minus ERM")]
    closed, costs = [], []
    for title, graph in KINDS.items():
        clean = {name: graph[name] for name in ("base", "regions") if name in graph} | {"signal": "none"}
        (oracle,) = on_generated(bench, clean, "erm").mean(axis=1)
        erm, erm_lasting = breaking_and_lasting(bench, graph, "erm")
        ours, ours_lasting = breaking_and_lasting(bench, graph, "inl")
        closed.append((ours - erm) / (oracle - erm))
        costs.append(100 * (ours_lasting - erm_lasting))
        when_it_breaks = [f"{100 * each:.1f}" for each in (erm, ours, oracle)]
        rows.append((title, *when_it_breaks, f"{closed[-1]:.0%}", f"{100 * erm_lasting:.1f}", f"{costs[-1]:+.1f}"))
    rows.append(("Mean", "", "", "", f"{np.mean(closed):.0%}", "", f"{np.mean(costs):+.1f}"))
    publish("results.md", "kinds", markdown(rows), bench.write)


def accounts(test_nodes, seed):
    """Return tables in which fraud follows two numbers and the country, by one rule in every split."""
    random = np.random.default_rng(seed)
    split = np.repeat(["train", "valid", "test"], [2000, 500, test_nodes])
    x = random.normal(size=(len(split), 6))
    country = random.integers(3, size=len(split))
    label = random.random(len(split)) < expit(LOG_ODDS_BY_COUNTRY[country] + x[:, 0] + x[:, 1] / 2)
    nodes = pd.DataFrame(x).add_prefix("x").rename_axis("id").reset_index()
    nodes = nodes.assign(country=np.array(["A", "B", "C"])[country], label=label.astype(int), split=split)
    source, target = random.integers(len(split), size=(2, 9 * len(split)))
    is_kept = (country[source] == country[target]) & (split[source] == split[target])
    return {"nodes": nodes, "edges": pd.DataFrame({"source": source[is_kept], "target": target[is_kept]})}


def lasting_column(bench):
    def scores(test_nodes, method):
        def measure(seed):
            return scores_on(bench, accounts(test_nodes, seed), [], method, seed)[0]

        name = f"shortcuts {bench.size} country {test_nodes} {method}"
        return np.array([saved(f"{name} {seed}", partial(measure, seed)) for seed in bench.seeds])

    rows = [("Test nodes", "ERM", "The default, minus ERM")]
    for test_nodes in (500, 50_000):
        erm = scores(test_nodes, "erm")
        rows.append((f"{test_nodes:,}", interval(erm), interval(scores(test_nodes, "inl") - erm, "+")))
    publish("results.md", "lasting-column", markdown(rows), bench.write)


EXPERIMENTS = {"kinds": kinds, "lasting-column": lasting_column}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS)
