"""Sampling ahead: on threads of its own, between a step's tasks, or while a worker waits for the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import TypeVar

import torch

from inl_scale.ops.collectives import Group
from inl_scale.ops.threads import shared_pool, thread_count, use_threads

AHEAD = 8  # batches

T = TypeVar("T")


def on_threads(jobs: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
    """For sampling that waits, for a device, a disk or other hosts. It gets a quarter of the threads as its own."""

    def begin() -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)

    with ThreadPoolExecutor(max(1, thread_count() // 4), initializer=begin) as pool:
        yield from _ahead(jobs, pool.submit)


def between_tasks(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """On the step's own threads, whenever they have nothing else to do."""
    return _ahead(jobs, partial(shared_pool(thread_count()).submit, can_wait=True))


def _ahead(jobs: Sequence[Callable[[], T]], submit: Callable[[Callable[[], T]], Future[T]]) -> Iterator[T]:
    def on_one_thread(job: Callable[[], T]) -> T:
        use_threads(1)
        return job()

    threads = torch.get_num_threads()
    submitted = (submit(partial(on_one_thread, job)) for job in jobs)
    ready = deque(islice(submitted, AHEAD))
    try:
        while ready:
            ready.extend(islice(submitted, 1))
            yield ready.popleft().result()
    finally:
        wait([future for future in ready if not future.cancel()])
        torch.set_num_threads(threads)  # torch gives any new thread the count that was set last


def while_waiting(jobs: Sequence[Callable[[], T]], group: Group) -> Iterator[T]:
    """On a CPU, a worker that waits for a slower one has nothing better to do."""
    waiting = deque(jobs)
    ready: deque[T] = deque()

    def do_one() -> bool:
        has_room = bool(waiting) and len(ready) < AHEAD
        if has_room:
            ready.append(waiting.popleft()())
        return has_room

    before = group.while_waiting
    group.while_waiting = do_one if group.device.type == "cpu" else before
    try:
        while ready or do_one():
            yield ready.popleft()
    finally:
        group.while_waiting = before
