"""Sampling ahead: on threads of its own, or while a worker waits for the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import TypeVar

import torch

from inl_scale.ops.collectives import Group
from inl_scale.ops.threads import thread_count, use_threads

AHEAD = 8  # batches

T = TypeVar("T")


def on_threads(jobs: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
    """Sampling is about a quarter of a step's work, and so gets a quarter of the threads."""

    def begin() -> None:
        use_threads(1)
        if device.type == "cuda":
            torch.cuda.set_device(device)

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(max(1, thread_count() // 4), initializer=begin) as pool, ExitStack() as undo:
        undo.callback(torch.set_num_threads, threads)  # torch gives any new thread the count that was set last
        submitted = map(pool.submit, jobs)
        ready = deque(islice(submitted, AHEAD))
        while ready:
            ready.extend(islice(submitted, 1))
            yield ready.popleft().result()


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
