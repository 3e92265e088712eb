"""What an engine runs on each worker, and the set-up that all engines share."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from inl_scale.config.resources import Resources
from inl_scale.graph.store import Store
from inl_scale.ops.collectives import Group
from inl_scale.training.events import Channel, Checkpoint, Event
from inl_scale.utils.console import notice
from inl_scale.utils.errors import InputError

Job = Callable[[Store, Group, Channel], Any]
Handler = Callable[[Event], None]


@dataclass
class DirectChannel:
    """The channel of a worker that is also the process that owns the run folder."""

    send: Handler

    def save(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is not None:
            self.send(checkpoint)

    def restart_point(self) -> None:
        return None


def usable_gpus() -> int:
    """`device_count` also counts GPUs that this build of torch, or the driver, cannot use."""
    if not torch.cuda.is_available():
        return 0
    count = torch.cuda.device_count()
    if all(map(_has_code_for, range(count))):
        return count
    notice("This build of torch has no code for a GPU here, so none is used: install a build for an older CUDA.")
    return 0


def _has_code_for(index: int) -> bool:
    """Machine code runs within its major version, and PTX on any later GPU. torch itself only warns."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    fits = [
        (int(high), int(low)) <= (major, minor) and (kind == "compute" or int(high) == major)
        for kind, high, low in built
    ]
    return any(fits) or not built  # ROCm names its targets otherwise


def uses_gpus(resources: Resources, available: float, needed: float) -> bool:
    """`--device auto` takes GPUs only if there are enough for all the workers."""
    if resources.device != "auto":
        return resources.device == "cuda"
    if 0 < available < needed:
        notice(
            f"The workers need {needed:g} GPUs and there are {available:g}, so they use the CPU. "
            "To use GPUs, lower --workers or --gpus-per-worker."
        )
    return available >= needed


def local_device(resources: Resources, index: int = 0, local_workers: int = 1) -> torch.device:
    if not uses_gpus(resources, usable_gpus(), local_workers):
        return torch.device("cpu")
    if index >= usable_gpus():
        raise InputError(
            f"--device cuda needs {index + 1} GPU here, and torch can use {usable_gpus()}: "
            "use --device cpu or fewer workers, or install a CUDA build of torch"
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
