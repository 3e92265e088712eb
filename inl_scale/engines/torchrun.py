"""Running under torchrun: the first process does the driver's work too, and sends the others their job."""

from __future__ import annotations

import atexit
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from inl_scale.config.resources import Resources
from inl_scale.engines.job import DirectChannel, Handler, Job, local_device
from inl_scale.graph.remote import StoreAddress
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import reuse_freed_memory
from inl_scale.utils.machine import share_of_the_cores
from inl_scale.utils.registry import import_plugins

# The others wait while the first imports tables or writes predictions. If one dies, torchrun ends them all.
PATIENCE = timedelta(days=1)


def _join(resources: Resources) -> Group:
    device = local_device(resources, int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    torch.set_num_threads(resources.cpus_per_worker or share_of_the_cores(int(os.environ["LOCAL_WORLD_SIZE"])))
    reuse_freed_memory()
    if not dist.is_initialized():  # kept until exit, so that one program can run several jobs
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)
    group = Group(dist.get_rank(), dist.get_world_size(), device)
    group.agree_on_memory()
    return group


def wait_for_the_first() -> None:
    """Keep every rank from returning before the first has written all its files."""
    threads = torch.get_num_threads()
    uses_nccl = dist.is_initialized() and dist.get_backend() == "nccl"  # a program's own group
    _join(Resources(device="cuda" if uses_nccl else "cpu")).any(False)
    torch.set_num_threads(threads)


def lead(job: Job, store: Store, resources: Resources, handle: Handler) -> Any:
    group = _join(resources)
    group.share_object((job, StoreAddress.of(store)))
    return job(store, group, DirectChannel(handle))


def follow(resources: Resources) -> Any:
    import_plugins(resources.plugins)
    group = _join(resources)
    job, address = group.share_object(None)
    return job(address.open(), group, DirectChannel(lambda event: None))
