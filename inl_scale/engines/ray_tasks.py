"""Independent one-worker jobs, spread over a Ray cluster as plain Ray tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ray

from inl_scale.engines.ray_cluster import Cluster
from inl_scale.engines.ray_host import fetch_through, start_host
from inl_scale.graph.remote import StoreAddress
from inl_scale.graph.store import Store
from inl_scale.methods.table import adopt, registered


def _run(task: Callable[[Store], Any], address: StoreAddress, host: Any, extensions: list[tuple[str, Any]]) -> Any:
    adopt(extensions)
    return task(address.open(partial(fetch_through, host)))


def spread(tasks: Sequence[Callable[[Store], Any]], store: Store, cluster: Cluster) -> Iterator[tuple[int, Any]]:
    """Yield each task's position and its result, or its exception, as the tasks finish."""
    host = start_host(store.path)
    # CUDA keeps the first GPU that a process sees, so each task on one needs a new process.
    remote = ray.remote(num_cpus=cluster.cpus, num_gpus=cluster.gpus, max_calls=1 if cluster.gpus else 0)(_run)
    pending = {remote.remote(task, StoreAddress.of(store), host, registered()): i for i, task in enumerate(tasks)}
    try:
        while pending:
            (done,), _ = ray.wait(list(pending))
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                result = getattr(error, "cause", error)
            yield pending.pop(done), result
    finally:
        for task in pending:
            ray.cancel(task, force=True)
        ray.kill(host)
