"""Two Ray workers, against two processes that do the same work at the same time and never talk."""

import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import inl_scale
from benchmarks.common import PROTEINS
from inl_scale.ops.collectives import Group

SETTINGS = PROTEINS | {"environment_source": "random", "cpus_per_worker": 1, "quiet": True, "steps": 96}


def measure(path, workers, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return inl_scale.benchmark(path, Path(folder), workers=workers, fixed_batch=True, **SETTINGS | settings)["rows"]


def _half_alone(path, barrier, settings):
    with patch.object(Group, "any", lambda *_: barrier.wait()):  # so that both start their clocks together
        return measure(path, 1, batch_size=512, environments=2, **settings)[0]["nodes_per_second"]


def two_apart(path, **settings):
    """Nodes a second of both. Each has half the seeds and half the environments."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        return sum(pool.map(_half_alone, [path] * 2, [manager.Barrier(2)] * 2, [settings] * 2))


def against_apart(path, turns=3, **settings):
    """The turn with the median `share`: two workers' rate, over that of `two_apart` just before and just after."""
    apart = [two_apart(path, **settings)]
    found = []
    for _ in range(turns):
        (together,) = measure(path, 2, **settings)
        apart.append(two_apart(path, **settings))
        found.append(together | {"share": together["nodes_per_second"] / statistics.mean(apart[-2:])})
    found.sort(key=lambda each: each["share"])
    return found[turns // 2] | {"shares": [each["share"] for each in found]}
