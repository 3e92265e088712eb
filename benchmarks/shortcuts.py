"""What `inl` and the default recover of a shift, what each part adds, and whether they harm where there is none.

python -m benchmarks.shortcuts --data DIR --write

Every run has the default settings and no search. On a generated graph the seed draws the graph too.
"""

import json
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import inl_scale
from benchmarks.auto import METRICS, UNEVEN, data_of, mean_test
from benchmarks.common import DOCS, PROTEINS, interval, markdown, publish, saved
from benchmarks.studies import main
from inl_scale.invariance import corrections

FIRST_SEED = 20  # the rules were developed on lower ones
GAPS = {f"{base}, r = {ratio}": {"base": base, "ratio": ratio} for base in ("cora", "citeseer") for ratio in (0.7, 0.9)}
KINDS = {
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
    "no tie, r = 1/3": {"ratio": 0.333},
}
KINDS_ON_CORA = {kind: {"base": "cora", "ratio": 0.9, **options} for kind, options in KINDS.items()}
NATURAL = ("proteins", "villages", "vis-papers", "twitch", "facebook100", "webkb", "counties", "credit", "cora")
BIASED = ("credit-by-age", *UNEVEN)


def _altered(function, change):
    """A patch of a function that `gating` calls, whose result then passes through `change`."""
    original = getattr(gating, function)
    return patch.object(gating, function, lambda *arguments: (found := original(*arguments)) and change(found))


def _modularity_alone(fitter, clusters):
    _, numbers = np.unique(clusters, return_inverse=True)
    return fitter.fit(np.eye(numbers.max() + 1)[numbers][None])


def _no_projection(gate):
    return replace(gate, directions=gate.directions[:, :0])


# Each has its settings, and a patch for a part that has no setting.
INL = {"method": "inl"}
VARIANTS = {
    "erm": ({"method": "erm"}, None),
    "inl": (INL, None),
    "inl, as published": (INL | {"as_published": True}, None),
    "inl-plus": ({}, None),
}
PARTS = {
    "inl": VARIANTS["inl"],
    "inl, clusters not joined": (INL, patch.object(guard, "distinct_environments", _modularity_alone)),
    "inl, no likeness of variant features": (INL, patch.object(corrections.MaskPrice, "fit", lambda *_: None)),
    "inl, class shares left in": (INL, patch("inl_scale.methods.node_loss.NodeLoss.without", lambda loss, *_: loss)),
    "inl, no price": (INL, patch.object(corrections.Corrections, "price", lambda _: torch.zeros(()))),
    "inl, no feature mask": (INL | {"feature_mask": False}, None),
    "inl, no penalty": (INL | {"penalty": 0}, None),
    "inl-plus": VARIANTS["inl-plus"],
    "inl-plus, no feature gate": ({"feature_mask": False}, None),
    "inl-plus, no projection": ({}, _altered("fit_fixed_features", _no_projection)),
    "inl-plus, no edge gate": ({"edge_mask": False}, None),
}


def seeds_of(bench, first=FIRST_SEED):
    return range(first, first + bench.budget["seeds"])


def score(bench, data, variant, seed, tag="", **more):
    settings, patched = (VARIANTS | PARTS)[variant]
    settings = settings | {"seed": seed, "quiet": True, "cpus_per_worker": 1, "checkpoint_epochs": 1000} | more
    settings |= {"epochs": 1} if bench.size == "smoke" else {}

    def measure():
        with tempfile.TemporaryDirectory() as folder, patched or nullcontext():
            inl_scale.train(data, folder, **settings)
            return json.loads((Path(folder) / "result.json").read_text())

    return mean_test(saved(f"shortcuts {bench.size} {data.name} {variant}{tag} {seed}", measure)["scores"])


def on_generated(bench, graph, variant):
    scores = [score(bench, bench.store("shift", seed=seed, **graph).path, variant, seed) for seed in seeds_of(bench)]
    return 100 * np.mean(scores)


def bounds(bench, graph):
    """ERM's score, and the ceiling: ERM's on the same graph without its variant part."""
    clean = {name: graph[name] for name in ("base", "regions") if name in graph} | {"signal": "none"}
    return on_generated(bench, graph, "erm"), on_generated(bench, clean, "erm")


def closed(bench, graph, variant):
    erm, ceiling = bounds(bench, graph)
    return f"{(on_generated(bench, graph, variant) - erm) / (ceiling - erm):.0%}"


def gaps(bench):
    rows = [("Graph", *VARIANTS, "Ceiling", "Gap closed by inl", "By inl-plus")]
    for title, graph in GAPS.items():
        scores = [*(on_generated(bench, graph, variant) for variant in VARIANTS), bounds(bench, graph)[1]]
        shares = [closed(bench, graph, variant) for variant in ("inl", "inl-plus")]
        rows.append((title, *(f"{each:.1f}" for each in scores), *shares))
    publish("results.md", "gaps", markdown(rows), bench.write)
    if bench.write:
        picture(rows)


def picture(rows):
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(rows) - 1)
    bars = {"ERM": (1, "#9aa0a6"), "INL as published": (3, "#a8c7fa"), "INL": (2, "#4285f4"), "Default": (4, "#174ea6")}
    for index, (name, (column, colour)) in enumerate(bars.items()):
        axes.bar(places + 0.2 * index - 0.3, [float(row[column]) for row in rows[1:]], 0.2, label=name, color=colour)
    axes.hlines([float(row[5]) for row in rows[1:]], places - 0.4, places + 0.4, "black", "dashed", label="No shortcut")
    axes.set(ylabel="Test accuracy", ylim=(0, 100), xticks=places, xticklabels=[row[0] for row in rows[1:]])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(DOCS / "shift.png", dpi=110)


def kinds(bench):
    graphs = KINDS_ON_CORA | {
        "regions": {"base": "cora", "regions": True},
        "regions, generated base": {"regions": True},
    }
    rows = [("Kind", "erm", "Ceiling", "Gap closed by inl", "By inl-plus")]
    for title, graph in graphs.items():
        shares = [closed(bench, graph, variant) for variant in ("inl", "inl-plus")]
        rows.append((title, *(f"{each:.1f}" for each in bounds(bench, graph)), *shares))
    publish("results.md", "kinds", markdown(rows), bench.write)


def parts(bench):
    graphs = {"cora, r = 0.9": GAPS["cora, r = 0.9"]}
    graphs["cora, rotated"] = {"base": "cora", "ratio": 0.9, "rotate": True}
    rows = [("", *graphs), *((name, *(closed(bench, graph, name) for graph in graphs.values())) for name in PARTS)]
    publish("results.md", "parts", markdown(rows), bench.write)


def against_erm(bench, name, tasks, variants):
    rows = [("Task", "erm", *variants)]
    differences = []
    for task, data in tasks.items():
        erm, *others = (
            np.array([score(bench, data, variant, seed, metric=METRICS.get(task)) for seed in seeds_of(bench, 10)])
            for variant in ("erm", *variants)
        )
        differences.append([np.mean(each - erm) for each in others])
        rows.append((task, interval(erm), *(interval(each - erm, "+") for each in others)))
    rows.append(("Mean", "", *(f"{100 * each:+.1f}" for each in np.mean(differences, axis=0))))
    publish("results.md", name, markdown(rows), bench.write)


def natural(bench):
    against_erm(bench, "natural", {task: data_of(task, bench.data) for task in NATURAL}, ("inl", "inl-plus"))


def biased(bench):
    against_erm(bench, "biased", {task: Path(bench.data) / "biased_labels" / task for task in BIASED}, ("inl-plus",))


def at_scale(bench):
    """One seed, and five epochs. INL runs on two Ray workers."""
    settings = PROTEINS | {"epochs": 5}
    clean, tied = bench.store("proteins-like").path, bench.store("proteins-like", shortcut=True).path
    erm, ceiling = (100 * score(bench, data, "erm", FIRST_SEED, **settings) for data in (tied, clean))
    inl = 100 * score(bench, tied, "inl", FIRST_SEED, workers=2, **settings)
    row = (*(f"{each:.1f}" for each in (erm, inl, ceiling)), f"{(inl - erm) / (ceiling - erm):.0%}")
    publish("results.md", "at-scale", markdown([("erm", "inl", "Ceiling", "Gap closed"), row]), bench.write)


EXPERIMENTS = {each.__name__: each for each in (gaps, kinds, parts, natural, biased, at_scale)}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS, list(EXPERIMENTS))
