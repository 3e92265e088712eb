"""The step plan: which seeds go into which micro-batch, and which worker takes it.

A plan follows from the seed, the epoch and the environment table alone. Workers only share it
out, so a run's result does not depend on how many there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inl_scale.ops.keys import key_of, stream

FEWEST_SEEDS = 4  # in a step, for an environment to stand alone


@dataclass(frozen=True)
class MicroBatch:
    seeds: np.ndarray
    key: int  # of its sampling and its dropout
    environment: int = 0
    half: int = 0


Step = list[MicroBatch]


def step_count(nodes: int, batch_size: int) -> int:
    return -(-nodes // batch_size)


def cut(seeds: np.ndarray, most: int) -> list[np.ndarray]:
    """Near-equal pieces of at most `most` seeds."""
    return np.array_split(seeds, step_count(len(seeds), most)) if len(seeds) else []


def merge_small(table: np.ndarray, fewest: int) -> np.ndarray:
    """Merge each environment of under `fewest` nodes into the next smallest."""
    table = table.copy()
    while True:
        names, sizes = np.unique(table, return_counts=True)
        if len(names) < 2 or sizes.min() >= fewest:
            return table
        smallest, second = names[np.argsort(sizes, kind="stable")[:2]]
        table[table == smallest] = second


def plan_epoch(
    nodes: np.ndarray, table: np.ndarray, *, seed: int, epoch: int, batch_size: int, micro_batch: int, halves: int = 1
) -> list[Step]:
    """Each node once, and each environment spread evenly over the steps."""
    count = step_count(len(nodes), batch_size)
    table = merge_small(table, FEWEST_SEEDS * count)
    shuffled = stream(seed, "order", epoch).permutation(len(nodes))
    steps: list[Step] = [[] for _ in range(count)]
    for environment in np.unique(table).tolist():
        members = nodes[shuffled[table[shuffled] == environment]]
        for index, (step, share) in enumerate(zip(steps, np.array_split(members, count))):
            for half, part in enumerate(np.array_split(share, halves)):
                for seeds in cut(part, micro_batch):
                    step.append(MicroBatch(seeds, key_of(seed, "step", epoch, index, len(step)), environment, half))
    return steps


def repeat_for_each(step: Step, environments: int) -> Step:
    """The same seeds and samples once for every environment, which then edits them."""
    return [replace(micro, environment=index) for index in range(environments) for micro in step]


def plan_pass(nodes: np.ndarray, most: int, *name: int | str) -> Step:
    """`nodes` in their own order, for a pass that is not a training step."""
    return [MicroBatch(seeds, key_of(*name, index)) for index, seeds in enumerate(cut(nodes, most))]


def share_out(step: Sequence[MicroBatch], rank: int, workers: int) -> list[int]:
    """The positions of one worker's micro-batches: largest first, each to the least loaded worker."""
    loads = [0] * workers
    own = []
    for position in sorted(range(len(step)), key=lambda position: -len(step[position].seeds)):
        worker = loads.index(min(loads))
        loads[worker] += len(step[position].seeds)
        if worker == rank:
            own.append(position)
    return own
