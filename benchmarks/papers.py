"""The experiments of the INL paper and the EERM slides, with our figures beside the published ones.

python -m benchmarks.papers --size quick --data DIR --write    # the tables of docs/results.md
python -m benchmarks.papers table6 --size full                 # any other, by name
"""

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from torch_geometric.explain import Explainer, GNNExplainer

import inl_scale
from benchmarks.common import markdown, publish
from benchmarks.studies import SEVEN, main
from harness.trainers import train_epoch, trainer_for
from inl_scale.apps.auto.statistics import spread_of
from inl_scale.apps.commands.printing import comparison_rows, difference, points

RATIOS = (0.333, 0.5, 0.7)
# Li et al., Table 5: means for the methods of SEVEN, in that order.
TABLE_5 = {
    ("citeseer", 0.333): (47.1, 48.8, 49.3, 47.5, 53.1, 55.7, 60.5),
    ("citeseer", 0.5): (45.4, 45.4, 46.3, 43.1, 45.5, 47.4, 56.7),
    ("citeseer", 0.7): (40.1, 42.9, 40.7, 41.0, 41.5, 44.9, 54.8),
    ("photo", 0.333): (48.3, 53.8, 49.6, 47.1, 52.3, 53.2, 55.9),
    ("photo", 0.5): (47.9, 51.0, 47.7, 48.5, 51.0, 50.0, 55.1),
    ("photo", 0.7): (39.2, 42.2, 41.2, 37.5, 41.7, 41.8, 46.9),
}
# Their Table 7, by r: GNNExplainer's and INL's ROC-AUC on features, then on edges.
TABLE_7 = {0.333: (61.8, 68.0, 77.3, 78.7), 0.5: (50.2, 69.2, 67.1, 79.1), 0.7: (40.9, 70.2, 51.9, 80.5)}


def spread(values):
    return points(spread_of(dict(enumerate(values))))


def show(name, summary, write=False):
    publish("results.md", name, markdown(comparison_rows(summary)), write)


def table5(bench, recipe=None):
    cases = [case for case in TABLE_5 if bench.size == "full" or case[0] == "citeseer" or case[1] == 0.7]
    options = {"recipe": recipe} if recipe else {}
    summaries = [bench.compare(bench.store("shift", base=base, ratio=ratio, **options), SEVEN) for base, ratio in cases]
    rows = [("Method", *(f"{base}, r = {ratio}" for base, ratio in cases))]
    for index, method in enumerate(SEVEN):
        published = [f" ({TABLE_5[case][index]})" for case in cases]
        rows.append(
            (
                method,
                *(
                    points(each["methods"][method]["mean_of_tests"]) + theirs
                    for each, theirs in zip(summaries, published)
                ),
            )
        )
    stores = [bench.store("shift", base=base, ratio=ratio, **options) for base, ratio in cases]
    published = [bench.compare(store, ("inl",), "as-published", as_published=True) for store in stores]
    rows.append(("inl, as published", *(points(each["methods"]["inl"]["mean_of_tests"]) for each in published)))
    for method in ("eerm", "gil", "inl"):
        rows.append(
            (f"{method} − erm, 95%", *(difference(each["methods"][method]["against_erm"]) for each in summaries))
        )
    publish("results.md", "table5", markdown(rows), bench.write and not recipe)


def table6(bench):
    for name, hidden in (("ogbn-arxiv", 128), ("ogbn-proteins", 256)):
        for backbone in ("sage", "gat"):
            config = {"hidden": hidden, "backbone": backbone, "micro_batch": 256}
            show(f"{name}, {backbone}", bench.compare(bench.store(name), SEVEN, backbone, **config))


def whole_graph(store, nodes):
    """`x` and `edge_index` of the first `nodes` nodes, which must be whole tiers."""
    x = store.features.rows(np.arange(nodes), store.last_tier)
    target = np.repeat(np.arange(nodes), store.adjacency.degree[-1, :nodes])
    ends = np.stack([store.adjacency.indices[: len(target)], target])
    return torch.tensor(x if isinstance(x, np.ndarray) else x.toarray()), torch.tensor(ends)


class Explainable(torch.nn.Module):
    """GNNExplainer sets its mask on PyG layers, so this one turns that mask into our edge weights."""

    def __init__(self, model):
        from torch_geometric.nn import SimpleConv

        super().__init__()
        self.model = model
        self.mask_holder = SimpleConv()

    def forward(self, x, edge_index):
        mask = self.mask_holder._edge_mask
        if mask is not None and self.mask_holder._apply_sigmoid:
            mask = mask.sigmoid()
        return self.model(x, edge_index, mask)


def gnn_explainer(run, store, epochs):
    """ROC-AUC of its feature and edge masks, for an ERM model on the training graph."""
    x, edge_index = whole_graph(store, store.manifest.tier_sizes[1])
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(
        Explainable(inl_scale.load_model(run)), GNNExplainer(epochs), "model", task, "common_attributes", "object"
    )
    torch.manual_seed(0)
    found = explainer(x, edge_index)
    truth = store.truth.invariant_features, store.truth.invariant_edges[: edge_index.shape[1]]
    return [roc_auc_score(real, mask.flatten()) for real, mask in zip(truth, (found.node_mask, found.edge_mask))]


def mask_recovery(bench):
    rows = [("r", *(f"{what}: {who}" for what in ("Features", "Edges") for who in ("GNNExplainer", "inl")))]
    for ratio in RATIOS:
        store = bench.store("shift", base="citeseer", ratio=ratio)
        summary = bench.compare(store, SEVEN)
        theirs = np.array(
            [
                gnn_explainer(run, store, 2 if bench.size == "smoke" else 100)
                for run in bench.runs(store, summary, "erm")
            ]
        )
        ours = [inl_scale.explain(run, store, run / "explained") for run in bench.runs(store, summary, "inl")]
        columns = [
            theirs[:, 0],
            [each["feature mask ROC-AUC"] for each in ours],
            theirs[:, 1],
            [each["edge mask ROC-AUC"] for each in ours],
        ]
        rows.append((ratio, *(f"{spread(column)} ({published})" for column, published in zip(columns, TABLE_7[ratio]))))
    publish("results.md", "mask-recovery", markdown(rows), bench.write)


def nmi_by_epoch(bench):
    store = bench.store("shift", base="citeseer", ratio=0.7)
    epochs = min(40, bench.budget["epochs"])
    scores = []
    for seed in range(bench.budget["seeds"]):
        trainer = trainer_for(store, method="inl", seed=seed, micro_batch=1024)
        scores.append([])
        for epoch in range(1, epochs + 1):
            trainer.refresh(epoch)
            scores[-1].append(
                normalized_mutual_info_score(store.truth.environment[trainer.context.nodes], trainer.source.table)
            )
            train_epoch(trainer, epoch)
    shown = [epoch for epoch in (1, 2, 5, 10, 20, 40) if epoch <= epochs]
    rows = [("Epoch", *shown), ("NMI", *(f"{np.mean(scores, axis=0)[epoch - 1]:.2f}" for epoch in shown))]
    publish("results.md", "nmi", markdown(rows), bench.write)


def variations(bench, name, changes, write):
    """INL on CiteSeer at r = 0.7, with one thing changed and nothing searched."""
    rows = [("INL with", "Test accuracy", "Against erm, 95%", "s/epoch")]
    for title, settings in changes.items():
        reveal = {"reveal": True} if settings.get("environment_source") == "known" else {}
        store = bench.store("shift", base="citeseer", ratio=0.7, **reveal)
        tag = "-".join(f"{key}={value}" for key, value in settings.items())
        inl = bench.compare(store, ("inl",), tag or "defaults", trials=1, **settings)["methods"]["inl"]
        rows.append(
            (title, points(inl["mean_of_tests"]), difference(inl["against_erm"]), f"{inl['seconds_per_epoch']:.2f}")
        )
    publish("results.md", name, markdown(rows), write)


def ablations(bench):
    changes = {"its defaults": {}, "the `ego` mask network": {"mask_network": "ego"}}
    changes |= {"no feature mask": {"feature_mask": False}, "no edge mask": {"edge_mask": False}}
    changes |= {f"{source} environments": {"environment_source": source} for source in ("random", "kmeans", "known")}
    variations(bench, "ablations", changes | {"no penalty": {"penalty": 0}}, bench.write)


def sensitivity(bench):
    values = {"environments": (2, 3, 4, 6), "penalty": (1e-4, 1e-2, 1, 100), "cluster_steps": (1, 5, 20, 50)}
    variations(
        bench, "sensitivity", {f"{name} {value}": {name: value} for name in values for value in values[name]}, False
    )


def epoch_time(bench):
    methods = bench.compare(bench.store("shift", base="citeseer", ratio=0.7), SEVEN)["methods"]
    ratios = (f"{each['seconds_per_epoch'] / methods['erm']['seconds_per_epoch']:.1f}" for each in methods.values())
    publish("results.md", "epoch-time", markdown([("Method", *methods), ("Epoch time over ERM's", *ratios)]), False)


def backbones(bench, quick, full):
    return [({}, "")] + [({"backbone": name}, name) for name in (full if bench.size == "full" else quick)]


def eerm_shift(bench, base):
    summary = bench.compare(bench.store("eerm-shift", base=base), ("erm", "eerm"))
    rows = [(row[0], row[1], *row[-4:-1]) for row in comparison_rows(summary)]
    publish("results.md", f"eerm-{base}", markdown(rows), bench.write and base == "cora")


def twitch(bench):
    for settings, tag in backbones(bench, (), ("gat", "gcnii")):
        show("twitch" + tag, bench.compare(bench.store("twitch"), SEVEN, tag, **settings), bench.write and not tag)


def facebook100(bench):
    show("facebook100", bench.compare(bench.store("facebook100"), SEVEN), bench.write)
    for number in (2, 3) if bench.size == "full" else ():
        show(f"facebook100, set {number}", bench.compare(bench.store("facebook100", training_set=number), SEVEN))


def over_time(bench, name):
    for backbone in ("sage", "gpr"):
        show(
            f"{name}, {backbone}",
            bench.compare(bench.store(name), ("erm", "eerm"), f"eerm-{backbone}", backbone=backbone),
        )


def reliance(bench):
    """Accuracy on the training copy with the spurious features, and with them set to their mean."""
    store = bench.store("eerm-shift", base="cora")
    summary = bench.compare(store, ("erm", "eerm"))
    x, edge_index = whole_graph(store, store.manifest.tier_sizes[0])
    without = torch.where(torch.tensor(store.truth.invariant_features), x, x.mean(0))
    y = store.labels[: len(x)]
    rows = [("Method", "With the spurious features", "Without them")]
    for method in ("erm", "eerm"):
        models = [inl_scale.load_model(run) for run in bench.runs(store, summary, method)]
        rows.append(
            (
                method,
                *(
                    spread([np.mean(model(each, edge_index).argmax(1).numpy() == y) for model in models])
                    for each in (x, without)
                ),
            )
        )
    publish("results.md", "reliance", markdown(rows), bench.write)


def other_generators(bench):
    rows = [("Generating GNN", "erm", "eerm", "Difference, 95%")]
    for gnn in ("gcn", "sgc", "gat"):
        methods = bench.compare(
            bench.store("eerm-shift", base="cora", **({} if gnn == "gcn" else {"gnn": gnn})), ("erm", "eerm")
        )["methods"]
        rows.append(
            (
                gnn,
                *(points(each["mean_of_tests"]) for each in methods.values()),
                difference(methods["eerm"]["against_erm"]),
            )
        )
    publish("results.md", "other-generators", markdown(rows), False)


EXPERIMENTS = {
    "table5": table5,
    "table5-as-published": lambda bench: table5(bench, "as-published"),
    "table6": table6,
    "mask-recovery": mask_recovery,
    "nmi": nmi_by_epoch,
    "ablations": ablations,
    "sensitivity": sensitivity,
    "epoch-time": epoch_time,
    "eerm-cora": lambda bench: eerm_shift(bench, "cora"),
    "eerm-photo": lambda bench: eerm_shift(bench, "photo"),
    "twitch": twitch,
    "facebook100": facebook100,
    "elliptic": lambda bench: over_time(bench, "elliptic"),
    "arxiv": lambda bench: over_time(bench, "ogbn-arxiv"),
    "reliance": reliance,
    "other-generators": other_generators,
}

if __name__ == "__main__":
    main(__doc__, EXPERIMENTS, ["table5", "eerm-cora", "reliance", "twitch", "facebook100"])
