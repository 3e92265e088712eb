"""The driver's side of a job under Ray Train: start it, pass on its events, and end it whatever happens."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from typing import Any

import ray

from inl_scale.config.resources import Resources
from inl_scale.engines.job import Handler, Job
from inl_scale.engines.ray_cluster import Cluster
from inl_scale.engines.ray_host import Failure, Order, start_host
from inl_scale.graph.remote import StoreAddress
from inl_scale.graph.store import Store
from inl_scale.methods.table import registered
from inl_scale.utils.errors import TrainingError


def run_on_ray(job: Job, store: Store, resources: Resources, handle: Handler, cluster: Cluster) -> Any:
    """The checkpoints pass through the driver's host, so the nodes need share no disk and no storage."""
    own_files = tempfile.mkdtemp(prefix="inl-scale-ray-")
    order = Order(
        payload=ray.cloudpickle.dumps((job, StoreAddress.of(store), registered())),
        resources=resources,
        cpus=cluster.cpus,
        gpus=cluster.gpus,
        home=cluster.home,
        folder=own_files,
        variables={name: value for name, value in os.environ.items() if re.match("(TORCH_)?NCCL_", name)},
        seconds_between_checks=0.1 if store.num_nodes < 50_000 else 1.0,
    )
    host = start_host(store.path)
    try:
        fitting = host.fit.remote(order, host)
        while True:
            for event in ray.get(host.take.remote()):
                if event is None:
                    return ray.get(fitting)
                if isinstance(event, Failure):
                    raise event.rebuilt()
                handle(event)
    except ray.exceptions.RayError as error:
        cause = " ".join(str(getattr(error, "cause", error)).split())
        raise TrainingError(f"Ray could not finish the job: {cause[:600]} Pass --resume to go on.") from error
    finally:
        ray.kill(host)  # it owns Ray Train's controller, which owns the workers
        shutil.rmtree(own_files, ignore_errors=True)
