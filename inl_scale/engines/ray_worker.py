"""A worker's side of a job under Ray Train."""

from __future__ import annotations

import pickle
import re
import socket
import time
from functools import partial
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import get_device

from inl_scale.engines.job import usable_gpus
from inl_scale.engines.ray_host import Failure, Order, fetch_through
from inl_scale.methods.table import adopt
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import reuse_freed_memory
from inl_scale.training.events import Checkpoint, EpochsDone, Event, Notice, Stepped
from inl_scale.utils.errors import InputError
from inl_scale.utils.machine import share_of_the_cores
from inl_scale.utils.registry import import_plugins
from inl_scale.utils.start_up import importing

_SECONDS_BETWEEN_STEPS = 1.0


class _RayChannel:
    def __init__(self, host: Any) -> None:
        self.host = host
        self.stepped_at = 0.0
        self.metrics: dict[str, float] = {}  # of the last epoch

    def send(self, event: Event | Failure) -> None:
        if isinstance(event, Stepped):
            if time.monotonic() - self.stepped_at < _SECONDS_BETWEEN_STEPS:
                return
            self.stepped_at = time.monotonic()
        if isinstance(event, EpochsDone) and event.history:
            self.metrics = {name: value for name, value in event.history[-1].items() if isinstance(value, int | float)}
        ray.get(self.host.put.remote(event))

    def save(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is not None:
            ray.get(self.host.keep.remote(checkpoint))
        ray.train.report({} if checkpoint is None else self.metrics | {"step": checkpoint.step})

    def restart_point(self) -> bytes | None:
        checkpoint = ray.get(self.host.last_checkpoint.remote())
        context = ray.train.get_context()
        if checkpoint is not None and context.get_world_rank() == 0:
            self.send(Notice(f"Ray restarted the run from its last checkpoint, on {context.get_world_size()} workers."))
        return checkpoint


def _is_a_lost_peer(error: Exception) -> bool:
    if re.search("Duplicate GPU|ncclInvalidUsage", str(error)):  # a mistake in the set-up, which would only recur
        return False
    lost = isinstance(error, RuntimeError) and re.search("gloo|nccl|by peer", str(error), re.IGNORECASE)
    return bool(lost) or isinstance(error, dist.DistError | ray.exceptions.RayError)


def _share_of_the_node(context: Any) -> int:
    """Return this worker's share of its node's cores. Only one is reserved, so that the job fits if nodes are lost."""
    here = ray.get_runtime_context().get_node_id()
    cores = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    workers = context.get_local_world_size()
    return min(int(cores) // workers, share_of_the_cores(workers))


def work(order: Order, host: Any) -> Any:
    context = ray.train.get_context()
    channel = _RayChannel(host)
    device = torch.device("cpu")
    if order.gpus:
        device = get_device()
        torch.cuda.set_device(device)
    group = Group(context.get_world_rank(), context.get_world_size(), device)
    torch.set_num_threads(order.resources.cpus_per_worker or max(order.cpus, _share_of_the_node(context)))
    reuse_freed_memory()
    try:
        if order.gpus and not usable_gpus():
            raise InputError(
                f"torch cannot use the GPU of {socket.gethostname()}: install a build for it, or pass --device cpu"
            )
        group.agree_on_memory(order.gpus)
        import_plugins(order.resources.plugins)
        with importing():
            job, address, extensions = pickle.loads(order.payload)
        adopt(extensions)
        return job(address.open(partial(fetch_through, host)), group, channel)
    except Exception as error:
        if not _is_a_lost_peer(error):  # that is for Ray to mend; any other would only happen again
            channel.send(Failure(error, group.rank))
        raise
