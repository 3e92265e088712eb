"""Sampling ahead: on a thread of its own, or while a worker waits for the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch

from inl_scale.ops.collectives import Group

AHEAD = 8  # batches

T = TypeVar("T")


def on_a_thread(jobs: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
    use_device = (lambda: torch.cuda.set_device(device)) if device.type == "cuda" else None
    with ThreadPoolExecutor(1, initializer=use_device) as pool:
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
