"""A default INL epoch on one core and on several, beside the PyG peer with the same cores. Times are wall-clock.

python -m benchmarks.cores --write
"""

import argparse
import os
import time

import torch

from benchmarks import steps
from benchmarks.common import PROTEINS, markdown, publish, race, saved, store_of, with_machine
from benchmarks.processes import in_new_process
from harness.trainers import train_epoch, trainer_for
from inl_scale.graph.store import Store
from inl_scale.ops.memory import reuse_freed_memory
from inl_scale.utils.machine import usable_cores

TURNS = 3


def use_cores(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    torch.set_num_threads(cores)
    reuse_freed_memory()


def default_epoch(store):
    trainer = trainer_for(store, method="inl", **PROTEINS)
    list(trainer.train(trainer.plan(1)[:2], 0))  # loads the kernels
    started = time.perf_counter()
    trainer.refresh(1)
    train_epoch(trainer, 1)
    return time.perf_counter() - started


def on_cores(path, cores):
    use_cores(cores)
    store = Store(path)
    seconds = {"epoch": default_epoch(store)}
    exact, step = steps.ours(store, None, method="inl", **PROTEINS)
    seconds |= race({"step": step, "peer": steps.careful_pyg(exact)}, 3, clock=time.perf_counter)
    return seconds | {"steps": len(exact.plan(1))}


def measure(path, most):
    """The counts take turns, since the machine's speed drifts."""
    turns = [[in_new_process(on_cores, path, cores) for cores in (1, most)] for _ in range(TURNS)]
    return [{name: sorted(each[name] for each in own)[TURNS // 2] for name in own[0]} for own in zip(*turns)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    arguments = parser.parse_args()
    most = usable_cores()
    one, all_ = found = saved("cores", lambda: measure(store_of("proteins-like").path, most))
    rows = [("", "One core", f"{most} cores", "Speed-up")]
    titles = {"epoch": "Our default INL epoch, with sampling", "step": "Our exact step", "peer": "PyG's exact step"}
    for name, title in titles.items():
        rows.append((f"{title}, s", *(f"{each[name]:.3g}" for each in found), f"{one[name] / all_[name]:.2f}"))
    leads = [f"{each['steps'] * each['peer'] / each['epoch']:.1f}" for each in found]
    rows.append(("PyG's steps for an epoch, over our epoch", *leads, ""))
    serial = (most * all_["epoch"] / one["epoch"] - 1) / (most - 1)
    text = f"{markdown(rows)}\n\nBy Amdahl's law, {serial:.0%} of the epoch stays serial."
    publish("performance.md", "cores", with_machine(text), arguments.write)


if __name__ == "__main__":
    main()
