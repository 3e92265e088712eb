"""The job that `benchmark` sends to each worker: a fixed number of training steps, with a clock on their parts."""

from __future__ import annotations

import platform
import time
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

import numpy as np
import psutil
import torch

from inl_scale.config.run import Config
from inl_scale.graph.schema import Schema
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Channel, Stepped
from inl_scale.training.job import training_conditions
from inl_scale.training.setup import new_trainer
from inl_scale.utils.machine import processor_name


def _own_memory() -> int:
    """Return the anonymous resident memory, which leaves out the mapped store."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@dataclass
class TimingJob:
    """`config` is resolved."""

    schema: Schema
    config: Config
    steps: int

    def __call__(self, store: Store, group: Group, channel: Channel) -> dict[str, Any]:
        with training_conditions(self.config, group):
            workers = group.gather_objects(self._time(store, group, channel))

        def mean(name: str) -> float:
            return float(np.mean([each[name] for each in workers]))

        return {
            "workers": group.size,
            "batch_size": self.config.batch_size,
            "nodes_per_second": 1000 * mean("seeds") / mean("step_ms"),
            **{name: mean(name) for name in ("step_ms", "sampling_ms", "compute_ms", "waiting_ms", "bytes_per_step")},
            "fetched_bytes_per_step": group.size * mean("fetched_bytes_per_step"),
            **{name: max(each[name] for each in workers) for name in ("peak_memory_bytes", "peak_gpu_memory_bytes")},
            "hosts": len({each["host"] for each in workers}),
            "devices": sorted({each["device"] for each in workers}),
        }

    def _time(self, store: Store, group: Group, channel: Channel) -> dict[str, Any]:
        trainer = new_trainer(store, self.schema, self.config, group)
        trainer.refresh(1)
        loader = trainer.context.loader
        warm_up = max(2, self.steps // 2)  # the heap grows for a few dozen steps, and each new page is a fault
        steps = list(islice(chain.from_iterable(map(trainer.plan, count(1))), warm_up + self.steps))
        on_gpu = group.device.type == "cuda"
        memory = []

        def clocks() -> np.ndarray:
            if on_gpu:
                torch.cuda.synchronize()
            fetched = getattr(store.features.dense, "bytes_fetched", 0)
            return np.array([time.perf_counter(), loader.seconds, group.seconds, group.bytes_summed, fetched])

        for first, own in ((0, steps[:warm_up]), (warm_up, steps[warm_up:])):
            group.any(False)
            start = clocks()
            for number, _ in enumerate(trainer.train(own, 0)):
                memory.append(_own_memory())
                if group.rank == 0:
                    channel.send(Stepped(1, first + number + 1, len(steps)))
        seconds, sampling, waiting, summed, fetched = (clocks() - start) / self.steps
        return {
            "seeds": sum(len(micro.seeds) for step in own for micro in step) / self.steps,
            "step_ms": 1000 * seconds,
            "sampling_ms": 1000 * sampling,
            "compute_ms": 1000 * (seconds - sampling - waiting),
            "waiting_ms": 1000 * waiting,
            "bytes_per_step": summed if group.size > 1 else 0,
            "fetched_bytes_per_step": fetched,
            "peak_memory_bytes": max(memory),
            "peak_gpu_memory_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0,
            "host": platform.node(),
            "device": torch.cuda.get_device_name() if on_gpu else f"{processor_name()} x {torch.get_num_threads()}",
        }
