"""Choosing the engine. Ray is imported only when it is the one."""

from __future__ import annotations

import os
import sys
from typing import Any

from inl_scale.config.resources import Resources
from inl_scale.engines import torchrun
from inl_scale.engines.job import DirectChannel, Handler, Job, local_device
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import limited_threads, reuse_freed_memory
from inl_scale.utils.machine import under_torchrun
from inl_scale.utils.terminal import console


def wants_ray(resources: Resources) -> bool:
    """Return whether to use Ray. One worker stays in a process that Ray started, such as a Tune trial."""
    ray = sys.modules.get("ray")
    is_inside_ray = ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE
    return resources.workers > 1 or bool(os.environ.get("RAY_ADDRESS") and not is_inside_ray)


def launch(job: Job, store: Store, resources: Resources, handle: Handler, local: bool = False) -> Any:
    """Run `job` on every worker and return the first one's result."""
    if not local and under_torchrun():
        return torchrun.lead(job, store, resources, handle)
    if not local and wants_ray(resources):
        if not getattr(resources, "quiet", False):
            console.print(f"Starting {resources.workers} worker{'s' * (resources.workers > 1)} under Ray")
        from inl_scale.engines.ray_cluster import connected

        with connected(resources) as cluster:
            from inl_scale.engines.ray_driver import run_on_ray

            return run_on_ray(job, store, resources, handle, cluster)
    reuse_freed_memory()
    with limited_threads(resources.cpus_per_worker):
        return job(store, Group(device=local_device(resources)), DirectChannel(handle))
