"""torch's process-wide CUDA settings, changed for as long as a job runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def _changed(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def tf32_products() -> Iterator[None]:
    """Torch 2.9 added `fp32_precision`, and raises if the older setting is read once that one is set."""
    name, value = ("fp32_precision", "tf32") if hasattr(torch.backends, "fp32_precision") else ("allow_tf32", True)
    with _changed(torch.backends.cuda.matmul, name, value):
        yield


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Use deterministic algorithms. On CUDA, `index_add` otherwise sums in an order that differs between runs."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with _changed(torch.utils.deterministic, "fill_uninitialized_memory", False):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
