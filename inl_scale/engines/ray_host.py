"""An actor beside the driver that runs Ray Train, carries events back and serves the store's files.

With `fit` here and not in the driver, Ray installs no signal handler there, and ending this one
actor ends the whole job at once: on Ctrl-C, on a worker's error, or with the driver itself.
"""

from __future__ import annotations

import queue
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inl_scale.engines.ray_messages import Order
from inl_scale.start_up import importing
from inl_scale.uris import PIECE_BYTES

_MAILBOX = 64


class Host:
    """A `ray.util.queue` would be a second actor, whose process adds seconds to the start of every job."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.events = queue.Queue[Any](_MAILBOX)

    def put(self, event: Any) -> None:
        self.events.put(event)

    def take(self) -> list[Any]:
        """Waits for at least one event. The last of a job is None."""
        return [self.events.get(), *(self.events.get() for _ in range(self.events.qsize()))]

    def read(self, name: str, offset: int) -> bytes:
        with (self.store / Path(name).name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def fit(self, order: Order, itself: Any) -> Any:
        try:
            with importing():
                from inl_scale.engines.ray_trainer import fit

            return fit(order, itself)
        finally:
            self.put(None)


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def start_host(store: Path) -> Any:
    here = on_node(ray.get_runtime_context().get_node_id())
    return ray.remote(Host).options(num_cpus=0, max_concurrency=64, scheduling_strategy=here).remote(store)
