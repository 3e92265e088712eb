"""Measures inl-scale and its peers in one run, and writes the tables and the plot of docs/performance.md.

    python -m benchmarks.performance --pyg-lib ENV/bin/python --data DIR --write

pyg-lib's environment comes from launch/environment.yml, and DGL's, which is optional, from benchmarks/dgl.yml. Each
measurement is saved as it ends, so a stopped run goes on; --again names those to repeat.
"""

import argparse
from operator import itemgetter

from benchmarks import cluster, hosts, import_tables
from benchmarks import measurements as measure
from benchmarks.auto import data_of
from benchmarks.common import DOCS, machine, markdown, publish, saved, store_of
from benchmarks.processes import in_new_process
from benchmarks.studies import SEVEN
from inl_scale.report.figures import INVARIANT, MUTED, Picture, drawing

WHOLE_EPOCH = 10**6  # steps
EPOCH_TURNS = 3
SAMPLINGS = ("uniform", "layer")


def gather(arguments):
    def once(name, function, *inputs):
        figures = saved(f"performance {name}", lambda: function(*inputs), again=name.split()[0] in arguments.again)
        print(name, figures, flush=True)
        return figures

    def steps_of(name, count, **settings):
        return once(f"epochs {name}", in_new_process, measure.some_steps, store.path, settings, count)

    def median_epochs(variants):
        """They take turns, since the machine's speed drifts."""
        turns = [
            {name: steps_of(f"{name} {turn}", WHOLE_EPOCH, **settings) for name, settings in variants.items()}
            for turn in range(EPOCH_TURNS)
        ]
        ranked = {name: sorted((each[name] for each in turns), key=itemgetter("epoch")) for name in variants}
        return {name: runs[EPOCH_TURNS // 2] for name, runs in ranked.items()}

    store = store_of("proteins-like")
    peers = {name: python for name, python in (("pyg-lib", arguments.pyg_lib), ("dgl", arguments.dgl)) if python}
    graphs = {"proteins-like": store.path} | {name: data_of(name, arguments.data) for name in ("twitch", "tolokers")}
    whole = {
        f"{method}, {each}": {"method": method, "sampling": each} for method in ("erm", "inl") for each in SAMPLINGS
    }
    return {
        "steps": once("steps", measure.proteins_steps, store),
        "samplers": once("samplers", measure.samplers, store, peers),
        "profile": once("profile", measure.step_profile, store),
        "twitch": once("twitch", measure.twitch_steps, store_of("twitch", arguments.data)),
        "methods": {name: steps_of(name, 8, method=name) for name in SEVEN[1:-1]},
        "epochs": median_epochs(whole),
        "prediction": once("prediction", in_new_process, measure.prediction, store.path),
        "to score": {
            name: once(f"to-score {name}", measure.time_to_score, name, path) for name, path in graphs.items()
        },
        "start": once("start", measure.start_up),
        "workers": once("workers", lambda: [cluster.measure(store, 1), cluster.against_apart(store)]),
        "import": once("import", import_tables.measure),
    }


def with_sampling(found):
    """Seconds of an INL step: careful PyG's with pyg-lib's sampler, and ours under each sampling."""
    steps = found["steps"]
    samplers = found["samplers"]
    return {
        "careful PyG": steps["PyG inl"] + samplers["pyg-lib"],
        "uniform": steps["inl"] + samplers["uniform batches"],
        "layer": steps["inl, layer"] + samplers["layer batches"],
    }


def ratios(found):
    steps = found["steps"]
    samplers = found["samplers"]
    epochs = {name: each["epoch"] for name, each in found["epochs"].items()}
    whole = with_sampling(found)
    start = found["start"]
    by_sampling = {
        "Careful PyG's INL step over ours, sampling included": [
            whole["careful PyG"] / whole[each] for each in SAMPLINGS
        ],
        "The same without sampling, and with the peer on our kind of batch": [
            steps[f"PyG inl{each}"] / steps[f"inl{each}"] for each in ("", ", layer")
        ],
        "Our INL epoch over our ERM epoch": [epochs[f"inl, {each}"] / epochs[f"erm, {each}"] for each in SAMPLINGS],
        "pyg-lib's sampling time over ours": [samplers["pyg-lib"] / samplers[each] for each in SAMPLINGS],
    }
    others = {
        "Careful PyG's INL step over ours, on Twitch": found["twitch"]["PyG inl"] / found["twitch"]["inl"],
        "Careful PyG's ERM step over ours": steps["PyG erm"] / steps["erm"],
        "Two workers' rate, over that of two processes that never talk": found["workers"][1]["share"],
        "A small `predict`, over `import torch`": start["predict"] / start["torch"],
        "A one-epoch run on two Ray workers, over `import torch`": start["ray"] / start["torch"],
    }
    if "dgl" in samplers:
        others["DGL's sampling time over ours"] = samplers["dgl"] / samplers["uniform"]
    rows = [(title, *(f"{value:.1f}" for value in values)) for title, values in by_sampling.items()]
    rows += [(title, f"{value:.2f}" if value < 2 else f"{value:.1f}", "") for title, value in others.items()]
    return f"Measured on {machine()}.\n\n" + markdown([("", "`--sampling uniform`", "`layer`"), *rows])


def step_table(found):
    names = {"PyG erm": "Careful PyG, ERM", "erm": "ERM", "erm, layer": "ERM, `--sampling layer`"}
    names |= {"PyG inl": "Careful PyG, INL", "PyG inl, layer": "Careful PyG, INL, on our layer sample", "inl": "INL"}
    names |= {"inl, layer": "INL, `--sampling layer`", "K = 2": "INL, K = 2", "K = 8": "INL, K = 8"}
    names |= {"recompute": "INL, `--recompute`", "ego mask": "INL, `--mask-network ego`"}
    steps = found["steps"]
    rows = [(title, f"{1000 * steps[name]:,.0f}", f"{steps[name] / steps['erm']:.1f}") for name, title in names.items()]
    return markdown([("Step, without sampling", "ms", "Over our ERM step"), *rows])


def profile_table(found):
    rows = [
        (
            name,
            f"{each['multiply_adds'] / 1e9:.2f}",
            f"{each['calls']:,.0f}",
            *(f"{each[kind] / each['step']:.0%}" for kind in ("dense", "fused", "sparse")),
        )
        for name, each in found["profile"].items()
    ]
    shares = ("In torch's dense products", "In fused layers", "In sparse kernels")
    return markdown([("Step", "Dense multiply-adds, billions", "Operator calls", *shares), *rows])


def score_table(found):
    rows = [("Graph", "Model", "Validation to reach", "Seconds, `uniform`", "Seconds, `layer`")]
    for graph, models in found["to score"].items():
        for model, each in models.items():
            rows.append((graph, model, f"{each['score']:.3f}", *(f"{each[sampling]:.1f}" for sampling in SAMPLINGS)))
    return markdown(rows)


def memory_table(found):
    methods = found["epochs"] | found["methods"]
    rows = [
        (f"Training {name}", f"{each['step']:.2f} s a step", f"{each['own_gib']:.2f}") for name, each in methods.items()
    ]
    predicting = found["prediction"]
    rows.append(("Predicting every node", f"{predicting['seconds']:.0f} s", f"{predicting['own_gib']:.2f}"))
    return markdown([("One thread", "Time", "Own memory, GiB"), *rows])


def workers_section(found):
    shares = found["workers"][1]["shares"]
    spread = f"In {len(shares)} turns, two workers had {min(shares):.2f} to {max(shares):.2f} of the rate of"
    return f"{cluster.table(found['workers'])}\n\n{spread} two processes that never talk."


def estimate_table(found, launch=10e-6, bytes_a_second=3e9, latency=25e-6):
    """Ring all-reduce, twice a step, with 1,024 seeds for each GPU. A GPU's step is the launch of its operators."""
    compute = found["profile"]["inl, layer"]["calls"] * launch
    sent = found["workers"][1]["bytes"]
    fetched = saved("hosts", hosts.measure)["bytes a seed"] * 1024 / bytes_a_second
    rows = [
        ("GPUs", "Compute, ms", "All-reduce, ms", "Fetching, ms", "Nodes a second", "Seconds for 10M training nodes")
    ]
    for gpus in (8, 16, 32, 64):
        exchange = 2 * (gpus - 1) / gpus * sent / bytes_a_second + 4 * (gpus - 1) * latency
        rate = 1024 * gpus / (compute + exchange + fetched)
        times = (f"{1000 * each:.0f}" for each in (compute, exchange, fetched))
        rows.append((gpus, *times, f"{rate:,.0f}", f"{1e7 / rate:.0f}"))
    return f"Measured: an INL step all-reduces {sent / 1e6:.2f} MB. Estimated:\n\n" + markdown(rows)


def plot(found):
    samplers = found["samplers"]
    panels = {
        "INL step with sampling, Proteins' shape": with_sampling(found),
        "INL step, Twitch": {"careful PyG": found["twitch"]["PyG inl"], "uniform": found["twitch"]["inl"]},
        "Sampling 1,024 seeds": {name: samplers[name] for name in ("pyg-lib", "dgl", *SAMPLINGS) if name in samplers},
    }
    with drawing(picture := Picture(format="png"), 1.9, 3) as row:
        for axes, (title, seconds) in zip(row, panels.items()):
            names = [f"ours, {name}" if name in SAMPLINGS else name for name in seconds]
            colours = [INVARIANT if name in SAMPLINGS else MUTED for name in seconds]
            bars = axes.barh(names, [1000 * each for each in seconds.values()], color=colours)
            axes.bar_label(bars, fmt="{:,.0f}", padding=2)
            axes.set(title=title, xlabel="ms, one thread", xmargin=0.25)
            axes.invert_yaxis()
    return picture.content


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pyg-lib", required=True, help="a Python that has pyg-lib")
    parser.add_argument("--dgl", help="a Python that has DGL")
    parser.add_argument("--data", required=True, help="folder with twitch and real_shifts")
    parser.add_argument("--again", nargs="*", default=[], help="measurements to repeat, such as steps")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()
    found = gather(arguments)
    sections = {
        "ratios": ratios(found),
        "steps": step_table(found),
        "profile": profile_table(found),
        "to-score": score_table(found),
        "memory": memory_table(found),
        "workers": workers_section(found),
        "estimate": estimate_table(found),
        "import": import_tables.table(found["import"]),
    }
    for name, text in sections.items():
        publish("performance.md", name, text, arguments.write)
    if arguments.write:
        (DOCS / "performance.png").write_bytes(plot(found))


if __name__ == "__main__":
    main()
