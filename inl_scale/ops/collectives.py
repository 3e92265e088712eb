"""The workers of one job, and the sums and gathers between them."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass
class Group:
    """One worker's place among all. The default is a lone worker, for which nothing is sent."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seconds: float = 0.0  # the host's time in sums, waiting for the slowest worker included
    bytes_summed: int = 0
    while_waiting: Callable[[], bool] | None = None  # does a little other work, and says whether it found any
    gpu_bytes: float | None = None  # that each worker may count on, once they have agreed

    @classmethod
    def current(cls, device: torch.device) -> Group:
        """Torch's default process group, or a lone worker if there is none."""
        return cls(dist.get_rank(), dist.get_world_size(), device) if dist.is_initialized() else cls(device=device)

    def alone(self) -> Group:
        """Return a lone worker on the same device, for work that is not shared."""
        return Group(device=self.device, gpu_bytes=self.gpu_bytes)

    @property
    def gpu_memory(self) -> float:
        return self.gpu_bytes or torch.cuda.get_device_properties(self.device).total_memory

    def agree_on_memory(self, share: float = 1.0) -> None:
        """Go by the smallest card, so that all keep the graph in the same place. A worker may have a `share` of one."""
        if self.device.type == "cuda":
            self.gpu_bytes = min(self.gather_objects(share * self.gpu_memory))

    def _on_own_gpu(self) -> AbstractContextManager[Any]:
        """NCCL sends objects through the current device, which a user's loop need not have set."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the workers."""
        self.bytes_summed += tensor.nbytes
        if self.size > 1:
            work = dist.all_reduce(tensor, async_op=True)
            while self.while_waiting and not work.is_completed() and self.while_waiting():
                pass
            started = time.perf_counter()
            work.wait()
            self.seconds += time.perf_counter() - started
        return tensor

    def sum_gradients_(self, parameters: Sequence[Tensor]) -> None:
        """All-reduce the gradients of a small network outside DDP. An idle worker adds zeros."""
        flat = torch.cat(
            [(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in parameters]
        )
        for parameter, total in zip(parameters, self.sum_(flat).split([each.numel() for each in parameters])):
            parameter.grad = total.view_as(parameter)

    def any(self, vote: bool) -> bool:
        return bool(self.sum_(torch.tensor(int(vote), device=self.device)))

    def share_object(self, value: Any) -> Any:
        """The first worker's `value`, which must be small."""
        held = [value]
        if self.size > 1:
            with self._on_own_gpu():
                dist.broadcast_object_list(held)
        return held[0]

    def gather_objects(self, value: Any) -> list[Any]:
        """Return every worker's `value`, which must be small."""
        held = [value] * self.size
        if self.size > 1:
            with self._on_own_gpu():
                dist.all_gather_object(held, value)
        return held

    def share(self, tensor: Tensor, owner: int) -> Tensor:
        """Overwrite `tensor` with its value on worker `owner`."""
        if self.size > 1:
            dist.broadcast(tensor, owner)
        return tensor

    def relayed(self, items: Iterable[Any]) -> Iterator[Any]:
        """Yield every worker's items on the first worker, in the order of the workers, and nothing on the others."""
        if self.rank:
            for item in chain(items, [None]):
                dist.send_object_list([item], 0)
            return
        yield from items
        for sender in range(1, self.size):
            held = [None]
            dist.recv_object_list(held, sender)
            while held[0] is not None:
                yield held[0]
                dist.recv_object_list(held, sender)


def _sum_bucket(group: Group, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(group.sum_(bucket.buffer()))
    return done


# DDP checks these against the types themselves, not their postponed names.
_sum_bucket.__annotations__ = {"bucket": dist.GradBucket, "return": torch.futures.Future[Tensor]}


def summing_ddp(model: torch.nn.Module, group: Group) -> torch.nn.Module:
    """DDP that sums the gradients, where by default it averages them."""
    # Workers run unequal numbers of forward passes, so a buffer broadcast in each would hang.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its successor needs torch 2.13
        wrapped = torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    wrapped.register_comm_hook(group, _sum_bucket)
    return wrapped
