"""Measures inl-scale and its peers in one run, and writes the tables and the plot of docs/performance.md.

    python -m benchmarks.performance --pyg-lib ENV/bin/python --dgl ENV/bin/python --data DIR --write

The peers' environments come from launch/environment.yml and benchmarks/dgl.yml. Each measurement is
saved under benchmarks/work as it ends, so a stopped run goes on; --again names those to repeat.
"""

import argparse

from benchmarks import cluster, import_tables
from benchmarks import measurements as measure
from benchmarks.common import DOCS, machine, markdown, publish, saved, store_of
from benchmarks.processes import in_new_process
from benchmarks.studies import SEVEN
from inl_scale.report.figures import INVARIANT, MUTED, Picture, drawing

WHOLE_EPOCH = 10**6  # steps


def gather(arguments):
    def once(name, function):
        print(f"{name} ...", flush=True)
        figures = saved(f"performance {name}", function, again=name.split()[0] in arguments.again)
        print(figures, flush=True)
        return figures

    def trained_and_applied(name, path, count=20, **settings):
        def both():
            return {
                "training": in_new_process(measure.some_steps, path, {"method": "inl"} | settings, count),
                "prediction": in_new_process(measure.prediction, path),
            }

        return once(f"memory {name}", both)

    store = store_of("proteins-like")
    peers = {name: python for name, python in (("pyg-lib", arguments.pyg_lib), ("dgl", arguments.dgl)) if python}
    return {
        "steps": once("steps", lambda: measure.proteins_steps(store)),
        "profile": once("profile", lambda: measure.step_profile(store)),
        "twitch": once("twitch", lambda: measure.twitch_steps(store_of("twitch", arguments.data))),
        "samplers": once("samplers", lambda: measure.samplers(store, peers)),
        "start": once("start", lambda: measure.start_up(store)),
        "runs": {
            name: once(f"runs {name}", lambda name=name: in_new_process(measure.whole_run, store.path, name))
            for name in ("inl", "inl-plus")
        },
        "sage": trained_and_applied("sage", store.path, WHOLE_EPOCH),
        "scaled": trained_and_applied("scaled", store_of("proteins-like", scale=10).path, WHOLE_EPOCH),
        "gat": trained_and_applied("gat", store.path, backbone="gat"),
        "methods": {
            name: once(
                f"methods {name}",
                lambda name=name: in_new_process(
                    measure.some_steps, store.path, {"method": name}, WHOLE_EPOCH if name == "erm" else 20
                ),
            )
            for name in SEVEN[:-1]
        },
        "workers": once("workers", lambda: [cluster.measure(store, workers) for workers in (1, 2)]),
        "cores": once("workers ceiling", measure.two_cores),
        "import": once("import", import_tables.measure),
        "learning": once("learning", lambda: measure.learning(store)),
    }


def targets(found):
    steps = found["steps"]
    runs = found["runs"]
    samplers = found["samplers"]
    twitch = found["twitch"]
    one, two = found["workers"]
    memory = {name: max(each["own_gib"] for each in found[name].values()) for name in ("sage", "gat", "scaled")}
    at_least = [
        ("Careful PyG's INL step over ours", steps["PyG inl"] / steps["inl"], 6),
        ("The same on Twitch", twitch["PyG inl"] / twitch["inl"], 3),
        ("Careful PyG's ERM step over ours", steps["PyG erm"] / steps["erm"], 1),
        *(
            (f"{name}'s sampling time over ours", samplers[name] / samplers["ours"], goal)
            for name, goal in (("pyg-lib", 5), ("dgl", 3))
            if name in samplers
        ),
        ("Nodes a second, two one-thread workers over one", two["rate"] / one["rate"], 1.7),
    ]
    at_most = [
        ("Our INL step over our ERM step", steps["inl"] / steps["erm"], 3.5),
        ("The same for a whole epoch", found["sage"]["training"]["epoch"] / found["methods"]["erm"]["epoch"], 5),
        ("Step time, K = 8 over K = 2", steps["K = 8"] / steps["K = 2"], 1.3),
        ("A whole `inl-plus` run over an `inl` run", runs["inl-plus"]["run"] / runs["inl"]["run"], 2),
        (
            "Time a training node, `--scale 10` over full size",
            found["scaled"]["training"]["per_node"] / found["sage"]["training"]["per_node"],
            1.5,
        ),
        ("A worker's own memory in training and prediction, GiB", memory["sage"], 1.5),
        ("The same with GAT", memory["gat"], 1.5),
        ("The same at `--scale 10`", memory["scaled"], 1.5),
        ("The store, GB", found["start"]["bytes"] / 1e9, 0.5),
        ("Opening it, s", found["start"]["open"], 1),
        ("`inl-scale --help`, s", found["start"]["help"], 1),
    ]
    rows = [
        (title, f"{value:.2f}", f"{goal} or more", "met" if value >= goal else "**missed**")
        for title, value, goal in at_least
    ]
    rows += [
        (
            title,
            f"{value:.3f}" if value < 0.01 else f"{value:.2f}",
            f"{goal} or less",
            "met" if value <= goal else "**missed**",
        )
        for title, value, goal in at_most
    ]
    return f"Measured on {machine()}.\n\n" + markdown([("", "Measured", "Target", ""), *rows])


def step_table(found):
    names = {
        "PyG erm": "Careful PyG, ERM",
        "erm": "ERM",
        "PyG inl": "Careful PyG, INL",
        "inl": "INL",
        "K = 2": "INL, K = 2",
        "K = 8": "INL, K = 8",
    }
    names |= {
        "recompute": "INL, `--recompute`",
        "ego mask": "INL, `--mask-network ego`",
        "gat erm": "ERM, GAT",
        "gat": "INL, GAT",
    }
    steps = found["steps"]
    rows = [(title, f"{1000 * steps[name]:,.0f}", f"{steps[name] / steps['erm']:.1f}") for name, title in names.items()]
    return markdown([("Step", "ms", "Over our ERM step"), *rows])


def profile_table(found):
    erm = found["profile"]["erm"]
    rows = [
        (
            name,
            f"{each['multiply_adds'] / 1e9:.2f}",
            f"{each['multiply_adds'] / erm['multiply_adds']:.1f}",
            f"{each['step'] / erm['step']:.1f}",
            *(f"{each[kind] / each['step']:.0%}" for kind in ("dense", "fused", "sparse")),
        )
        for name, each in found["profile"].items()
    ]
    shares = ("In torch's dense products", "In fused layers", "In sparse kernels")
    return markdown([("Step", "Dense multiply-adds, billions", "Over ERM's", "Time over ERM's", *shares), *rows])


def memory_table(found):
    methods = found["methods"] | {
        "inl": found["sage"]["training"],
        "inl, GAT": found["gat"]["training"],
        "inl, `--scale 10`": found["scaled"]["training"],
    }
    rows = [
        (f"Training {name}", f"{each['step']:.2f} s a step", f"{each['own_gib']:.2f}") for name, each in methods.items()
    ]
    rows += [
        (f"A one-epoch run of {name}", f"{each['run']:.0f} s", f"{each['own_gib']:.2f}")
        for name, each in found["runs"].items()
    ]
    for name, title in (("sage", "SAGE"), ("gat", "GAT"), ("scaled", "SAGE, `--scale 10`")):
        each = found[name]["prediction"]
        rows.append((f"Predicting every node, {title}", f"{each['seconds']:.0f} s", f"{each['own_gib']:.2f}"))
    return markdown([("One thread", "Time", "Own memory, GiB"), *rows])


def estimate_table(found, speed_up=20, bytes_a_second=3e9, latency=25e-6):
    """Ring all-reduce, twice a step, with 1,024 seeds for each GPU."""
    one = found["workers"][0]
    rows = []
    compute = one["step"] / speed_up
    sent = found["workers"][1]["bytes"]
    for gpus in (8, 16, 32, 64):
        exchange = 2 * (gpus - 1) / gpus * sent / bytes_a_second + 4 * (gpus - 1) * latency
        rate = 1024 * gpus / (compute + exchange)
        rows.append((gpus, f"{1000 * compute:.0f}", f"{1000 * exchange:.0f}", f"{rate:,.0f}", f"{6e7 / rate:.0f}"))
    heading = ("GPUs", "Compute, ms", "All-reduce, ms", "Nodes a second", "Seconds for 60M training nodes")
    return f"Measured: an INL step all-reduces {sent / 1e6:.2f} MB. Estimated from that:\n\n" + markdown(
        [heading, *rows]
    )


def plot(found):
    panels = {
        "INL step, Proteins' shape": {"careful PyG": found["steps"]["PyG inl"], "inl-scale": found["steps"]["inl"]},
        "INL step, Twitch": {"careful PyG": found["twitch"]["PyG inl"], "inl-scale": found["twitch"]["inl"]},
        "Sampling 1,024 seeds": {name.replace("ours", "inl-scale"): value for name, value in found["samplers"].items()},
    }
    with drawing(picture := Picture(format="png"), 1.9, 3) as row:
        for axes, (title, seconds) in zip(row, panels.items()):
            bars = axes.barh(
                list(seconds),
                [1000 * each for each in seconds.values()],
                color=[INVARIANT if name == "inl-scale" else MUTED for name in seconds],
            )
            axes.bar_label(bars, fmt="{:,.0f}", padding=2)
            axes.set(title=title, xlabel="ms, one thread", xmargin=0.25)
            axes.invert_yaxis()
    return picture.content


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pyg-lib", help="a Python that has pyg-lib")
    parser.add_argument("--dgl", help="a Python that has DGL")
    parser.add_argument("--data", help="folder with a twitch subfolder (default: download)")
    parser.add_argument("--again", nargs="*", default=[], help="measurements to repeat, such as steps")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()
    found = gather(arguments)
    curve = ", ".join(f"{line['valid']:.3f}" for line in found["learning"])
    sections = {
        "targets": targets(found),
        "steps": step_table(found),
        "profile": profile_table(found),
        "memory": memory_table(found),
        "workers": cluster.table(found["workers"])
        + f"\n\nTwo processes that never talk do {found['cores']:.2f} times the dense products of one on this machine. "
        + f"A full-size INL run on two Ray workers had a validation ROC-AUC, by epoch, of {curve}.",
        "estimate": estimate_table(found),
        "import": import_tables.table(found["import"]),
    }
    for name, text in sections.items():
        publish("performance.md", name, text, arguments.write)
    if arguments.write:
        (DOCS / "performance.png").write_bytes(plot(found))


if __name__ == "__main__":
    main()
