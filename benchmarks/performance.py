"""Measures inl-scale and its peers in one run, and writes the tables and the plot of docs/performance.md.

    python -m benchmarks.performance --pyg-lib ENV/bin/python --data DIR --write

pyg-lib's environment comes from launch/environment.yml, and DGL's, which is optional, from benchmarks/dgl.yml. Each
measurement is saved as it ends, so a stopped run goes on; --again names those to repeat.
"""

import argparse
from operator import itemgetter

from benchmarks import cluster, import_tables
from benchmarks import measurements as measure
from benchmarks.common import DOCS, markdown, publish, saved, store_of, with_machine
from benchmarks.processes import in_new_process
from benchmarks.studies import SEVEN
from inl_scale.apps.commands.printing import benchmark_rows
from inl_scale.apps.diagnostics.report.figures import INVARIANT, MUTED, Picture, drawing

WHOLE_EPOCH = 10**6  # steps
EPOCH_TURNS = 3
SAMPLINGS = ("uniform", "layer")
EPOCHS = {"ERM": {"method": "erm"}, "INL": {"method": "inl"}, "INL, exact": {"method": "inl", "penalty_every": 1}}
EDGE_GATED = {"method": "inl", "backbone": "edge-gated", "hidden": 64, "fanout": (15, 10, 5)}


class Measurements:
    """Each is taken when a table first asks for it."""

    def __init__(self, arguments):
        self.again = set(arguments.again)
        self.store = store = store_of("proteins-like")
        peers = {name: python for name, python in (("pyg-lib", arguments.pyg_lib), ("dgl", arguments.dgl)) if python}
        self.ways = {
            "steps": lambda: measure.proteins_steps(store),
            "samplers": lambda: measure.samplers(store, peers),
            "profile": lambda: measure.step_profile(store),
            "twitch": lambda: measure.twitch_steps(store_of("twitch", arguments.data)),
            "methods": lambda: {name: self.some_steps(store, {"method": name}, 9) for name in SEVEN[1:-1]},
            "edges": lambda: self.some_steps(store_of("proteins-like", edge_features=True), EDGE_GATED, 9),
            "epochs": self.median_epochs,
            "prediction": self.prediction,
            "to-score": lambda: measure.time_to_score(store.path),
            "runs": lambda: measure.whole_runs(store.path),
            "calls": lambda: measure.device_calls(store.path),
            "start": measure.start_up,
            "workers": lambda: cluster.measure(store.path, "1,2"),
            "apart": lambda: cluster.against_apart(store.path),
            "import": import_tables.measure,
        }

    def __getitem__(self, name):
        figures = saved(f"performance {name}", self.ways[name], again=name in self.again)
        self.again.discard(name)
        return figures

    @staticmethod
    def some_steps(store, settings, count):
        return in_new_process(measure.some_steps, store.path, settings, count)

    def median_epochs(self):
        """They take turns, since the machine's speed drifts."""
        turns = [
            {name: self.some_steps(self.store, own, WHOLE_EPOCH) for name, own in EPOCHS.items()}
            for _ in range(EPOCH_TURNS)
        ]
        return {
            name: sorted((each[name] for each in turns), key=itemgetter("epoch"))[EPOCH_TURNS // 2] for name in EPOCHS
        }

    def prediction(self):
        self.some_steps(self.store, EPOCHS["INL"], 2)
        return in_new_process(measure.prediction, self.store.path)


def ratios(found):
    steps = found["steps"]
    samplers = found["samplers"]
    epochs = {name: each["epoch"] for name, each in found["epochs"].items()}
    steps_an_epoch = -(-len(found.store.labelled("train")) // 1024)
    peers_epoch = steps_an_epoch * steps["PyG inl"]
    to_score = found["to-score"]
    exact = epochs["INL, exact"]
    sooner = to_score["exact"][0] / (to_score["default"] or [float("inf")])[0]
    loaders = samplers["PyG's loader"] / samplers["our loader"]
    values = {
        "**Kernels.** PyG's exact INL step over ours, on the same uniform sample": steps["PyG inl"] / steps["inl"],
        "The same on a layer sample": steps["PyG inl, layer"] / steps["inl, layer"],
        "The same on Twitch": found["twitch"]["PyG inl"] / found["twitch"]["inl"],
        "PyG's ERM step over ours": steps["PyG erm"] / steps["erm"],
        "PyG's exact steps for an epoch, over our whole epoch with `--penalty-every 1`": peers_epoch / exact,
        "**The rarer penalty**, which a PyG loop could copy. Our exact epoch over our default": exact / epochs["INL"],
        "Time to the exact method's best validation score, exact over default": sooner,
        "**Both.** PyG's exact steps for an epoch, over our whole default epoch": peers_epoch / epochs["INL"],
        "Our default INL epoch over our default ERM epoch": epochs["INL"] / epochs["ERM"],
        "The same for a whole run of ten epochs, with the guard": found["runs"]["inl"] / found["runs"]["erm"],
        "**Sampling.** A batch of PyG's loader with pyg-lib, over one of `inl_scale.NeighborLoader`": loaders,
        "pyg-lib's sampler alone over ours": samplers["pyg-lib"] / samplers["uniform"],
    }
    if "dgl" in samplers:
        values["DGL's sampler over ours"] = samplers["dgl"] / samplers["uniform"]
    rows = [(title, f"{value:.2f}" if value < 2 else f"{value:.1f}") for title, value in values.items()]
    return with_machine(markdown([("", "Ratio"), *rows]))


def step_table(found):
    names = {"PyG erm": "PyG, ERM", "erm": "ERM", "erm, layer": "ERM, `--sampling layer`"}
    names |= {"PyG inl": "PyG, INL", "PyG inl, layer": "PyG, INL, on our layer sample", "inl": "INL"}
    names |= {"inl, layer": "INL, `--sampling layer`", "K = 2": "INL, K = 2", "K = 8": "INL, K = 8"}
    names |= {"recompute": "INL, `--recompute`", "ego mask": "INL, `--mask-network ego`"}
    steps = found["steps"]
    rows = [(title, f"{1000 * steps[name]:,.0f}", f"{steps[name] / steps['erm']:.1f}") for name, title in names.items()]
    return markdown([("Exact step, without sampling", "ms", "Over our ERM step"), *rows])


def profile_table(found):
    rows = [
        (
            name,
            f"{each['multiply_adds'] / 1e9:.2f}",
            *(f"{each[kind] / each['step']:.0%}" for kind in ("dense", "fused", "sparse")),
        )
        for name, each in found["profile"].items()
    ]
    shares = ("In torch's dense products", "In fused layers", "In sparse kernels")
    return markdown([("Step", "Dense multiply-adds, billions", *shares), *rows])


def memory_table(found):
    methods = found["epochs"] | found["methods"] | {"INL, `edge-gated`, with 8 features on each edge": found["edges"]}
    rows = [(name, f"{each['step']:.2f} s a step", f"{each['own_gib']:.2f}") for name, each in methods.items()]
    predicting = found["prediction"]
    rows.append(("Predicting every node", f"{predicting['seconds']:.0f} s", f"{predicting['own_gib']:.2f}"))
    return markdown([("One thread", "Time, with sampling", "Own memory, GiB"), *rows])


def workers_section(found):
    shares = ", ".join(f"{each:.2f}" for each in found["apart"]["shares"])
    start = found["start"]
    return (
        f"{with_machine(markdown(benchmark_rows({'rows': found['workers']})))}\n\n"
        f"In three turns, two workers had {shares} of the rate of two processes that never talk.\n"
        f"A one-epoch run on two Ray workers takes {start['ray'] / start['torch']:.1f} times `import torch`, "
        f"and a small `predict` {start['predict'] / start['torch']:.2f} times."
    )


def calls_table(found):
    rows = [(count, each["calls"], each["waits"]) for count, each in found["calls"].items()]
    return markdown([("K", "Operator calls", "Waits for the device"), *rows])


def plot(found):
    samplers = found["samplers"]
    panels = {
        "Exact INL step, Proteins' shape": {"PyG": found["steps"]["PyG inl"], "ours": found["steps"]["inl"]},
        "Exact INL step, Twitch": {"PyG": found["twitch"]["PyG inl"], "ours": found["twitch"]["inl"]},
        "A loader's batch of 1,024": {"PyG, pyg-lib": samplers["PyG's loader"], "ours": samplers["our loader"]},
    }
    with drawing(picture := Picture(format="png"), 1.6, 3) as row:
        for axes, (title, seconds) in zip(row, panels.items()):
            bars = axes.barh(list(seconds), [1000 * each for each in seconds.values()], color=[MUTED, INVARIANT])
            axes.bar_label(bars, fmt="{:,.0f}", padding=2)
            axes.set(title=title, xlabel="ms, one thread", xmargin=0.25)
            axes.invert_yaxis()
    return picture.content


SECTIONS = {
    "ratios": ratios,
    "steps": step_table,
    "profile": profile_table,
    "memory": memory_table,
    "workers": workers_section,
    "calls": calls_table,
    "import": lambda found: import_tables.table(found["import"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pyg-lib", required=True, help="a Python that has pyg-lib")
    parser.add_argument("--dgl", help="a Python that has DGL")
    parser.add_argument("--data", required=True, help="folder with twitch")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--again", nargs="*", default=[], help="measurements to repeat, such as steps")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()
    found = Measurements(arguments)
    for name in arguments.sections:
        publish("performance.md", name, SECTIONS[name](found), arguments.write)
    if arguments.write and "ratios" in arguments.sections:
        (DOCS / "performance.png").write_bytes(plot(found))


if __name__ == "__main__":
    main()
