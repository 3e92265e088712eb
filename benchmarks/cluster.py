"""Nodes a second by number of workers, and where a step's time goes.

It starts an embedded Ray, or joins the cluster in RAY_ADDRESS, so it runs unchanged as a Ray job:

    python -m benchmarks.cluster STORE --workers 1,2,4,8 --device cuda
    launch/local-cluster.sh python -m benchmarks.cluster STORE --workers 1,2
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.common import PROTEINS, markdown, trainer_for
from inl_scale.engines.launch import launch
from inl_scale.engines.settings import Resources
from inl_scale.graph.store import Store
from inl_scale.importing.opening import opened

STEPS = 60


def timed_steps(settings, count, barrier=None):
    warm_up = count // 2  # the heap grows for the first few dozen steps, and each new page is a fault

    def job(store, group, link):
        trainer = trainer_for(store, group, **settings, method="inl", environment_source="random")
        epochs = map(trainer.plan, itertools.count(1))
        steps = list(itertools.islice(itertools.chain.from_iterable(epochs), warm_up + count))
        loader = trainer.context.ego_graphs
        marks = []
        if barrier:
            barrier.wait()
        for step, parts in zip(steps, loader.own_steps(steps)):
            trainer.take_step(step, parts).tolist()  # reading it waits for a GPU
            marks.append((time.perf_counter(), loader.seconds, group.seconds, group.bytes_summed))
        timed = steps[warm_up:]
        seconds, sampling, summing, sent = (
            (last - first) / len(timed) for first, last in zip(marks[warm_up - 1], marks[-1])
        )
        mean = group.sum_(torch.tensor([sampling, summing], device=group.device)).div(group.size).tolist()
        seeds = sum(len(micro.seeds) for step in timed for micro in step) / len(timed)
        fetched = getattr(store.features.dense, "bytes_fetched", 0) / len(steps)
        return {
            "fetched": group.sum_(torch.tensor(fetched, device=group.device)).item(),
            "workers": group.size,
            "rate": seeds / seconds,
            "step": seconds,
            "sampling": mean[0],
            "all_reduce": mean[1],
            "bytes": sent,
        }

    return job


def measure(store, workers, steps=STEPS, settings=PROTEINS, **resources):
    with tempfile.TemporaryDirectory() as folder:
        resources = Resources.parse({"cpus_per_worker": 1, "workers": workers} | resources)
        return launch(timed_steps(settings, steps), store, resources, lambda event: None, Path(folder))


def _half_alone(path, barrier):
    half = PROTEINS | {"batch_size": 512, "environments": 2}  # what one of two workers takes
    resources = Resources(cpus_per_worker=1)
    return launch(timed_steps(half, STEPS, barrier), Store(path), resources, lambda event: None, Path(), True)["rate"]


def two_apart(store):
    """Nodes a second of two processes that each do a worker's work at the same time, and never talk."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        return sum(pool.map(_half_alone, [store.path] * 2, [manager.Barrier(2)] * 2))


def against_apart(store, turns=5):
    """The turn with the median `share`: two workers' rate, over that of `two_apart` just before and just after."""
    apart = [two_apart(store)]
    found = []
    for _ in range(turns):
        together = measure(store, 2)
        apart.append(two_apart(store))
        found.append(together | {"share": together["rate"] / statistics.mean(apart[-2:])})
    found.sort(key=lambda each: each["share"])
    return found[turns // 2] | {"shares": [each["share"] for each in found]}


def table(results):
    rows = [
        ("Workers", "Nodes a second", "Over the first row", "Sampling, ms", "Compute, ms", "All-reduce and waiting, ms")
    ]
    for each in results:
        parts = (each["sampling"], each["step"] - each["sampling"] - each["all_reduce"], each["all_reduce"])
        rows.append(
            (
                each["workers"],
                f"{each['rate']:,.0f}",
                f"{each['rate'] / results[0]['rate']:.2f}",
                *(f"{1000 * part:.0f}" for part in parts),
            )
        )
    return markdown(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="a path or URI")
    parser.add_argument("--workers", default="1,2")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seeds-per-worker", type=int, help="grow the batch with the workers (default: 1,024 in all)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--storage", help="shared path or URI, on a cluster with no shared temporary folder")
    arguments = parser.parse_args()
    results = []
    with opened(arguments.store) as store:
        for workers in map(int, arguments.workers.split(",")):
            settings = PROTEINS | (
                {"batch_size": arguments.seeds_per_worker * workers} if arguments.seeds_per_worker else {}
            )
            results.append(
                measure(store, workers, arguments.steps, settings, device=arguments.device, storage=arguments.storage)
            )
    print(table(results))


if __name__ == "__main__":
    main()
