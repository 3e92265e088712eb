"""An actor beside the driver that runs Ray Train, carries events back and serves the store's files.

With `fit` here and not in the driver, Ray installs no signal handler there, and ending this one
actor ends the whole job at once: on Ctrl-C, on a worker's error, or with the driver itself.
"""

from __future__ import annotations

import pickle
import queue
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inl_scale.config.resources import Resources
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.start_up import importing
from inl_scale.utils.uris import PIECE_BYTES


@dataclass
class Order:
    payload: bytes  # the job, opened only by workers, so that Ray's own actors need not import it
    resources: Resources
    cpus: int
    gpus: float
    home: Path | None  # of an embedded cluster
    folder: str  # for Ray Train's own records
    variables: dict[str, str]  # of the shell, for the workers
    seconds_between_checks: float  # each takes time from every worker, and each checkpoint may wait for one

    @property
    def backend(self) -> str:
        """NCCL refuses two workers on one GPU, and gloo does not."""
        return "nccl" if self.gpus == 1 else "gloo"


class Failure:
    """A worker's exception, on its way to be raised in the driver as itself."""

    def __init__(self, error: BaseException, rank: int) -> None:
        self.trace = f"On worker {rank}:\n" + "".join(traceback.format_exception(error))
        self.pickled = b""
        with suppress(Exception):
            self.pickled = ray.cloudpickle.dumps(error)

    def rebuilt(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(self.trace)
        if not isinstance(error, InputError | TrainingError):
            error.add_note(self.trace)
        return error


def fetch_through(host: Any, name: str) -> Iterator[bytes]:
    """A file of the driver's store, in pieces."""
    pieces = (ray.get(host.read.remote(name, offset)) for offset in count(0, PIECE_BYTES))
    return iter(pieces.__next__, b"")


_MAILBOX = 64


class Host:
    """A `ray.util.queue` would be a second actor, whose process adds seconds to the start of every job."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.events = queue.Queue[Any](_MAILBOX)
        self.checkpoint: bytes | None = None

    def put(self, event: Any) -> None:
        self.events.put(event)

    def keep(self, checkpoint: Any) -> None:
        self.checkpoint = checkpoint.payload
        self.put(checkpoint)

    def last_checkpoint(self) -> bytes | None:
        return self.checkpoint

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
