"""The driver's side of a job under Ray Train: start it, pass on its events, and end it whatever happens."""

from __future__ import annotations

import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from inl_scale.config.resources import Resources
from inl_scale.engines.job import Handler, Job
from inl_scale.engines.ray_cluster import Cluster
from inl_scale.engines.ray_host import Failure, Order, on_node, start_host
from inl_scale.graph.remote import StoreAddress
from inl_scale.graph.store import Store
from inl_scale.methods.table import registered
from inl_scale.utils.errors import InputError, TrainingError
from inl_scale.utils.uris import file_system, is_uri


def _check_shared(folder: Path) -> None:
    """Ray Train would find this out only after starting every worker, and then try again."""
    folder.mkdir(parents=True)
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    look = ray.remote(lambda: folder.exists())
    answers = [look.options(num_cpus=0, scheduling_strategy=on_node(node["NodeID"])).remote() for node in nodes]
    for node, sees in zip(nodes, ray.get(answers)):
        if not sees:
            raise InputError(
                f"the Ray node {node['NodeManagerAddress']} cannot see {folder.parent}, where Ray Train keeps its "
                "checkpoints: pass --storage with a shared path or a URI such as s3://"
            )


def run_on_ray(job: Job, store: Store, resources: Resources, handle: Handler, folder: Path, cluster: Cluster) -> Any:
    own_files = folder.absolute() / ".inl-scale-ray"
    shutil.rmtree(own_files, ignore_errors=True)
    order = Order(
        payload=ray.cloudpickle.dumps((job, StoreAddress.of(store), registered())),
        resources=resources,
        cpus=cluster.cpus,
        gpus=cluster.gpus,
        home=cluster.home,
        storage=resources.storage or str(own_files),
        # Ray resumes any name that it knows, whatever has changed, so each start gets a new one.
        name=f"ray-train-{folder.name}-{uuid.uuid4().hex[:8]}",
        seconds_between_checks=0.1 if store.num_nodes < 50_000 else 1.0,
    )
    host = start_host(store.path)
    try:
        if not cluster.embedded and not is_uri(order.storage):
            _check_shared(Path(order.storage).absolute() / order.name)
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
        with suppress(OSError):
            system, root = file_system(order.storage)
            system.delete_dir(f"{root}/{order.name}")
        shutil.rmtree(own_files, ignore_errors=True)
