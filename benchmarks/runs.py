"""Whole runs and epochs of the default on two large generated graphs, and the time to score one node.

python -m benchmarks.runs --write
"""

import argparse
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd

import inl_scale
from benchmarks import steps
from benchmarks.common import PROTEINS, alternate, markdown, publish, saved, store_of
from benchmarks.processes import in_new_process
from benchmarks.real import mean_test
from benchmarks.studies import FIRST_SEED
from harness.trainers import train_epoch, trainer_for
from inl_scale.ops.memory import limited_threads, reuse_freed_memory
from inl_scale.training.job import training_conditions

GRAPHS = {
    "proteins-like": partial(store_of, "proteins-like"),
    "papers-like": partial(store_of, "papers-like", nodes=1_000_000),
}
NETWORKS = {"default": {}} | {name: {"method": "erm", "backbone": name, "hidden": 256} for name in ("sage", "gcn")}


def whole_run(data, settings):
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        run = inl_scale.train(data, folder, seed=FIRST_SEED, cpus_per_worker=1, quiet=True, **settings)
    return {"score": mean_test(run.scores), "seconds": time.process_time() - started}


def networks():
    rows = [("Graph", "Network", "Test score", "CPU seconds", "Memory, GiB")]
    for graph in GRAPHS:
        for network in NETWORKS:
            measure = partial(in_new_process, whole_run, GRAPHS[graph]().path, NETWORKS[network])
            found = saved(f"run {graph} {network}", measure)
            figures = f"{100 * found['score']:.1f}", f"{found['seconds']:.0f}", f"{found['own_gib']:.1f}"
            rows.append((graph, network, *figures))
    return rows


def epoch_of(store, threads=1, **settings):
    """Return a function of a turn that runs an epoch, with its clustering and sampling."""
    with limited_threads(threads):
        trainer = trainer_for(store, **settings)

    def run(turn):
        with limited_threads(threads), training_conditions(trainer.config, trainer.group):
            trainer.refresh(turn + 1)
            train_epoch(trainer, turn + 1)

    return run


def epoch_ratios(store):
    reuse_freed_memory()
    contestants = {"erm": epoch_of(store, method="erm"), "inl": epoch_of(store), "two threads": epoch_of(store, 2)}
    seconds = alternate(contestants, 4, warm=False, clock=time.perf_counter)
    return {"over erm": seconds["inl"] / seconds["erm"], "two threads": seconds["inl"] / seconds["two threads"]}


def epochs():
    found = [saved(f"epochs {graph}", lambda make=make: epoch_ratios(make())) for graph, make in GRAPHS.items()]
    return [
        ("", *GRAPHS),
        ("The default epoch's time over ERM's", *(f"{each['over erm']:.2f}" for each in found)),
        ("Speed-up of the default epoch on two threads", *(f"{each['two threads']:.2f}" for each in found)),
    ]


def exact_steps():
    seconds = saved("exact steps", lambda: steps.measure(GRAPHS["proteins-like"](), PROTEINS, {}))
    rows = [("Step, without sampling", "Ours, ms", "PyG, ms", "Speed-up")]
    for method in ("erm", "inl"):
        ours, theirs = seconds[method], seconds[f"PyG {method}"]
        rows.append((method.upper(), f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{theirs / ours:.1f}"))
    return rows


def scoring_seconds(store):
    with tempfile.TemporaryDirectory() as folder, limited_threads(1):
        model = inl_scale.train(store, folder, epochs=1, cpus_per_worker=1, quiet=True).model
        random = np.random.default_rng(0)
        columns = model.features
        nodes = pd.DataFrame(random.normal(size=(1, len(columns))), columns=columns).assign(id=store.num_nodes)
        edges = pd.DataFrame({"source": store.num_nodes, "target": random.integers(store.num_nodes, size=15)})
        contestants = {
            "A node of the store": lambda turn: model.predict(store, nodes=[store.num_nodes - 1 - turn]),
            "A new node with 15 edges": lambda _: model.predict(store, added=(nodes, edges)),
        }
        return alternate(contestants, 20)


def scoring():
    seconds = saved("scoring", lambda: scoring_seconds(GRAPHS["papers-like"]()))
    return [("", "ms"), *((name, f"{1000 * value:.0f}") for name, value in seconds.items())]


TABLES = {"networks": networks, "epochs": epochs, "exact-steps": exact_steps, "scoring": scoring}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)}")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    arguments = parser.parse_args()
    for name in arguments.tables:
        publish("performance.md", name, markdown(TABLES[name]()), arguments.write)


if __name__ == "__main__":
    main()
