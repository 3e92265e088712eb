"""What inl-plus recovers of a shift, and whether it does harm where there is none.

python -m benchmarks.inl_plus --size quick --data DIR --write
"""

import json
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import inl_scale
from benchmarks.common import WORK, markdown, publish, saved
from benchmarks.studies import main
from inl_scale.methods.inl_plus import method as gating
from inl_scale.printing import difference, points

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
FIRST_SEED = 10  # the method's rules were developed on lower ones


def _altered(function, change):
    """A patch of a function that `gating` calls, whose result then passes through `change`."""
    original = getattr(gating, function)
    return patch.object(gating, function, lambda *arguments: (found := original(*arguments)) and change(found))


def _no_projection(gate):
    return replace(gate, directions=gate.directions[:, :0])


def _variant_evidence_alone(gate):
    return replace(gate, log_odds=gate.log_odds * [[1], [0]])


# A setting, or a patch for a part that has no setting.
ABLATIONS = {
    "no feature gate": {"feature_mask": False},
    "no projection": _altered("fit_feature_gate", _no_projection),
    "no edge gate": {"edge_mask": False},
    "no evidence from invariant features": _altered("fit_edge_gate", _variant_evidence_alone),
    "edge weights not cubed": patch("inl_scale.models.fixed_masks.SHARPNESS", 1),
    "validation never reweighted": patch.object(gating, "validation_weights", lambda *arguments: None),
    "the true environments": {"environment_source": "known"},
}


def outcome(bench, method, seed, graph, ablation=None):
    """One run with the default settings. The seed draws the graph too."""
    store = bench.store("shift", seed=seed, **graph)
    name = "-".join(filter(None, [bench.size, store.path.name, method, ablation]))
    change = ABLATIONS.get(ablation, {})

    def measure():
        folder = WORK / "plus" / name
        epochs = {"epochs": 1} if bench.size == "smoke" else {}
        settings = {"method": method, "seed": seed, "quiet": True, "cpus_per_worker": 1, "checkpoint_epochs": 100}
        settings, patched = (settings | change, nullcontext()) if isinstance(change, dict) else (settings, change)
        with patched:
            inl_scale.train(store, folder, resume=True, **settings, **epochs)
        result = json.loads((folder / "result.json").read_text())
        if ablation or result.get("gating", {}).get("strength", "none") == "none":
            return result
        return result | inl_scale.explain(folder, store, folder / "explained", parquet=True)

    return saved(name, measure)


def mean_test(outcomes):
    return 100 * np.mean([each["scores"]["test"] for each in outcomes])


def measured(bench, graph, ablation=None):
    """ERM's score, the ceiling, the share of the gap that is closed, and inl-plus's runs."""
    seeds = range(FIRST_SEED, FIRST_SEED + bench.budget["seeds"])
    clean = {"base": graph["base"], "signal": "none"}
    erm, ceiling = (mean_test([outcome(bench, "erm", seed, each) for seed in seeds]) for each in (graph, clean))
    shown = graph | {"reveal": True} if ablation == "the true environments" else graph
    runs = [outcome(bench, "inl-plus", seed, shown, ablation) for seed in seeds]
    return (
        erm,
        ceiling,
        f"{(mean_test(runs) - erm) / (ceiling - erm):.0%}" if ceiling - erm >= 5 else "gap under 5",
        runs,
    )


def gap_table(bench, name, graphs):
    rows = [
        ("Graph", "erm", "erm, same rule", "inl-plus", "Ceiling", "Gap closed", "K found", "Feature AUC", "Edge AUC")
    ]
    for title, graph in graphs.items():
        erm, ceiling, closed, runs = measured(bench, graph)
        same_rule = 100 * np.mean([each["gating"]["erm_by_the_same_rule"]["test"] for each in runs])
        found = "/".join(str(len(each["gating"]["environment_sizes"])) for each in runs)
        keys = [f"{what} mask ROC-AUC" for what in ("feature", "edge")]
        # A run that left a mask off ranks nothing, and so counts as chance.
        recovery = [
            f"{np.mean([each.get(key, 0.5) for each in runs]):.3f}" if any(key in each for each in runs) else "-"
            for key in keys
        ]
        rows.append(
            (title, *(f"{value:.1f}" for value in (erm, same_rule, mean_test(runs), ceiling)), closed, found, *recovery)
        )
    publish("results.md", name, markdown(rows), bench.write)


def gaps(bench):
    graphs = {
        f"{base}, r = {ratio}": {"base": base, "ratio": ratio}
        for base in ("citeseer", "cora", "photo")
        for ratio in (0.7, 0.9)
    }
    gap_table(bench, "plus-gaps", graphs)


def kinds(bench):
    bases = ("cora", "citeseer", "photo") if bench.size == "full" else ("cora",)
    graphs = {
        f"{base}, {kind}": {"base": base, "ratio": 0.9, **options} for base in bases for kind, options in KINDS.items()
    }
    graphs |= {f"{base}, rotated": {"base": base, "ratio": 0.9, "rotate": True} for base in ("citeseer", "photo")}
    gap_table(bench, "plus-kinds", graphs)


def parts(bench):
    kinds = {"Both": {}} | {kind.capitalize(): KINDS[kind] for kind in ("features only", "rotated", "random links")}
    rows = [("inl-plus with", *kinds)]
    for ablation in (None, *ABLATIONS):
        closed = [measured(bench, {"base": "cora", "ratio": 0.9, **kind}, ablation)[2] for kind in kinds.values()]
        rows.append((ablation or "all its parts", *closed))
    publish("results.md", "plus-parts", markdown(rows), bench.write)


def harm(bench):
    rows = [("Graph", "erm", "inl-plus", "Difference, 95%", "Runs that gated")]
    means = []
    for name in ("twitch", "facebook100", "webkb", "cora"):
        store = bench.store(name)
        summary = bench.compare(store, ("inl-plus",), "harm", seeds=2 if bench.size == "smoke" else 10)
        methods = summary["methods"]
        runs = bench.runs(store, summary, "inl-plus", "harm")
        gated = sum(json.loads((run / "result.json").read_text())["gating"]["strength"] != "none" for run in runs)
        means.append(100 * methods["inl-plus"]["against_erm"]["mean"])
        rows.append(
            (
                name,
                *(points(each["mean_of_tests"]) for each in methods.values()),
                difference(methods["inl-plus"]["against_erm"]),
                f"{gated} of {len(runs)}",
            )
        )
    publish("results.md", "plus-harm", markdown([*rows, ("Mean", "", "", f"{np.mean(means):+.1f}", "")]), bench.write)


EXPERIMENTS = {"gaps": gaps, "kinds": kinds, "parts": parts, "harm": harm}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS, list(EXPERIMENTS))
