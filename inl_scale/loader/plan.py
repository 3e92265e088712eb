"""The step plan: which seeds go into which micro-batch, and which worker takes it.

A plan follows from the seed, the epoch and the environment table alone. Workers only share it
out, so a run's result does not depend on how many there are.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inl_scale.ops.keys import key_of, stream

FEWEST_SEEDS = 4  # in a step, for an environment to stand alone
MOST_RARE = 32  # environments whose seeds are repeated; each costs a micro-batch in every step


@dataclass(frozen=True)
class MicroBatch:
    seeds: np.ndarray
    key: int  # of its sampling and its dropout
    environment: int = 0


Step = list[MicroBatch]


class StepBatches(list[Any]):
    """One rank's batches of a step, beside their `micro_batches` and the whole `step` of all ranks."""

    def __init__(self, batches: Iterable[Any], micro_batches: list[MicroBatch], step: Step) -> None:
        super().__init__(batches)
        self.micro_batches = micro_batches
        self.step = step


def step_count(nodes: int, batch_size: int) -> int:
    return -(-nodes // batch_size)


def cut(seeds: np.ndarray, most: int) -> list[np.ndarray]:
    """Near-equal pieces of at most `most` seeds."""
    return np.array_split(seeds, step_count(len(seeds), most)) if len(seeds) else []


def merge_small(table: np.ndarray, fewest: int, spared: int = 0) -> np.ndarray:
    """Merge the smallest environment into the next, until only `spared` have under `fewest` nodes."""
    sizes = np.bincount(table)
    merged_into = np.arange(len(sizes))
    while True:
        present = np.flatnonzero(sizes)
        if len(present) < 2 or np.count_nonzero(sizes[present] < fewest) <= spared:
            return merged_into[table]
        smallest, second = present[np.argsort(sizes[present], kind="stable")[:2]]
        merged_into[merged_into == smallest] = second
        sizes[second] += sizes[smallest]
        sizes[smallest] = 0


def _spread(members: np.ndarray, steps: int) -> list[np.ndarray]:
    """An environment's seeds for each step. One too rare to be in every step is gone through several times."""
    fewest = min(FEWEST_SEEDS, len(members))
    if len(members) < fewest * steps:
        members = np.resize(members, fewest * steps)
    return np.array_split(members, steps)


def plan_epoch(
    nodes: np.ndarray,
    table: np.ndarray,
    *,
    seed: int,
    epoch: int,
    batch_size: int,
    micro_batch: int,
    keep_rare: bool = False,
    shuffle: bool = True,
) -> list[Step]:
    """Plan an epoch in which each environment is spread over all steps. Only rare environments repeat nodes."""
    count = step_count(len(nodes), batch_size)
    table = merge_small(table, FEWEST_SEEDS * count, MOST_RARE if keep_rare else 0)
    shuffled = stream(seed, "order", epoch).permutation(len(nodes)) if shuffle else np.arange(len(nodes))
    steps: list[Step] = [[] for _ in range(count)]
    present = np.unique(table).tolist()
    for environment in present:
        members = nodes[shuffled[table[shuffled] == environment]]
        shares = _spread(members, count) if len(present) > 1 else np.array_split(members, count)
        for index, (step, share) in enumerate(zip(steps, shares)):
            for seeds in cut(share, micro_batch):
                step.append(MicroBatch(seeds, key_of(seed, "step", epoch, index, len(step)), environment))
    return steps


def pooled(step: Step, micro_batch: int) -> Step:
    """Return the same seeds as one environment, in as few micro-batches as will hold them."""
    pieces = cut(np.concatenate([micro.seeds for micro in step]), micro_batch)
    return [MicroBatch(seeds, micro.key) for seeds, micro in zip(pieces, step)]


def repeat_for_each(step: Step, environments: int) -> Step:
    """Repeat a step's seeds and samples for every environment, which then edits them."""
    return [replace(micro, environment=index) for index in range(environments) for micro in step]


def plan_pass(nodes: np.ndarray, most: int, *name: int | str) -> Step:
    """`nodes` in their own order, for a pass that is not a training step."""
    return [MicroBatch(seeds, key_of(*name, index)) for index, seeds in enumerate(cut(nodes, most))]


def shard(step: Sequence[MicroBatch], rank: int, workers: int, costs: Sequence[int] | None = None) -> list[int]:
    """The positions of one worker's micro-batches: dearest first, each to the least loaded worker."""
    costs = costs or [len(micro.seeds) for micro in step]
    loads = [0] * workers
    own = []
    for position in sorted(range(len(step)), key=lambda position: -costs[position]):
        worker = loads.index(min(loads))
        loads[worker] += costs[position]
        if worker == rank:
            own.append(position)
    return own
