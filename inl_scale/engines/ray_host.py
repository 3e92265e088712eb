"""An actor beside the driver that runs Ray Train, carries events back and serves the store's files.

With `fit` here and not in the driver, Ray installs no signal handler there, and ending this one
actor ends the whole job at once: on Ctrl-C, on a worker's error, or with the driver itself.
"""

from __future__ import annotations

import os
import queue
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inl_scale.engines.ray_messages import Order
from inl_scale.graph.remote import PIECE_BYTES, file_system

_MAILBOX = 64


class Host:
    def __init__(self, store: Path) -> None:
        self.store = store
        self.events = queue.Queue[Any](_MAILBOX)

    def put(self, event: Any) -> None:
        self.events.put(event)

    def take(self) -> list[Any]:
        with suppress(queue.Empty):
            return [self.events.get(timeout=0.2), *(self.events.get() for _ in range(self.events.qsize()))]
        return []

    def read(self, name: str, offset: int) -> bytes:
        with (self.store / Path(name).name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def fit(self, order: Order, itself: Any) -> Any:
        os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.1"  # each report waits for one of these checks
        if order.embedded:  # an actor that takes seconds to start, and no node here is ever preempted
            os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
        from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchConfig, TorchTrainer

        from inl_scale.engines.ray_worker import LoopbackTorchConfig, work

        resources = order.resources
        system, root = file_system(order.storage)
        elastic = resources.min_workers not in (None, resources.workers)
        trainer = TorchTrainer(
            lambda: work(order, itself),
            torch_config=(LoopbackTorchConfig if order.embedded else TorchConfig)(backend=order.backend),
            scaling_config=ScalingConfig(
                num_workers=(resources.min_workers, resources.workers) if elastic else resources.workers,
                use_gpu=order.gpus > 0,
                resources_per_worker={"CPU": order.cpus} | ({"GPU": order.gpus} if order.gpus else {}),
            ),
            run_config=RunConfig(
                name=order.name,
                storage_path=root,
                storage_filesystem=system,
                checkpoint_config=CheckpointConfig(num_to_keep=2),
                failure_config=FailureConfig(max_failures=resources.max_failures, controller_failure_limit=10),
            ),
        )
        return trainer.fit().return_value


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def start_host(store: Path) -> Any:
    here = on_node(ray.get_runtime_context().get_node_id())
    return ray.remote(Host).options(num_cpus=0, max_concurrency=64, scheduling_strategy=here).remote(store)
