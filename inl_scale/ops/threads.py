"""Independent pieces of work on a worker's threads. torch's operations and our kernels all release the GIL.

A whole micro-batch or chunk on each thread scales better than threads inside each of its many short operations.
"""

from __future__ import annotations

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from itertools import count, islice
from queue import PriorityQueue
from typing import Any, TypeVar

import torch

from inl_scale.ops.collectives import Group

A = TypeVar("A")
B = TypeVar("B")

_SHARDED: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def thread_count() -> int:
    return _SHARDED.get() or torch.get_num_threads()


def use_threads(threads: int) -> None:
    """Set the number of threads for torch's operations on the calling thread."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@contextmanager
def threads_for_tasks() -> Iterator[None]:
    """Meanwhile the caller's own operations take one thread, or OpenMP's idle ones would spin on the tasks' cores."""
    before = torch.get_num_threads()
    token = _SHARDED.set(thread_count())
    use_threads(1)
    try:
        yield
    finally:
        _SHARDED.reset(token)
        torch.set_num_threads(before)


class Pool:
    """Work that can wait, such as sampling ahead, fills the gaps that a step's own tasks leave."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads, "inl-scale")
        self.waiting: PriorityQueue[tuple[bool, int, Callable[[], Any], Future[Any]]] = PriorityQueue()
        self.order = count()

    def submit(self, job: Callable[[], B], can_wait: bool = False) -> Future[B]:
        future: Future[B] = Future()
        self.waiting.put((can_wait, next(self.order), job, future))
        self.executor.submit(self._run_most_urgent)
        return future

    def _run_most_urgent(self) -> None:
        _, _, job, future = self.waiting.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


@cache
def shared_pool(threads: int) -> Pool:
    return Pool(threads)


if hasattr(os, "register_at_fork"):  # a child has the pools, but none of their threads
    os.register_at_fork(after_in_child=shared_pool.cache_clear)


def in_parallel(function: Callable[[A], B], items: Sequence[A], pays: bool = True) -> list[B]:
    """`function` of each item, in order. Threads that outnumber the items work inside torch's operations."""
    threads = thread_count()
    if not pays or threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    has_gradients = torch.is_grad_enabled()

    def task(item: A) -> B:
        _SHARDED.set(1)
        use_threads(max(1, threads // len(items)))
        with torch.set_grad_enabled(has_gradients):
            return function(item)

    with threads_for_tasks():
        futures = [shared_pool(threads).submit(partial(contextvars.copy_context().run, task, item)) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()


AHEAD = 8  # batches

T = TypeVar("T")


def on_threads(jobs: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
    """Sample on a quarter of the threads, as suits sampling that waits for a device, a disk or other hosts."""

    def begin() -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)

    with ThreadPoolExecutor(max(1, thread_count() // 4), initializer=begin) as pool:
        yield from _ahead(jobs, pool.submit)


def between_tasks(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Run the jobs on the step's own threads, whenever they have nothing else to do."""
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
    """Run the jobs while this worker waits for a slower one."""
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
