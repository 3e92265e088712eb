"""ReLU and dropout as one pass over memory, in the forward pass and in every derivative."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import torch
from torch import Tensor

from inl_scale.ops import kernels, sparse
from inl_scale.ops.keys import GENERATOR

_KEYS: ContextVar[Iterator[tuple[Tensor, int]] | None] = ContextVar("dropout keys", default=None)


def _compiled_for(x: Tensor) -> bool:
    return sparse.uses_kernels(x) and x.dtype != torch.bfloat16


def dropout_key(rate: float) -> tuple[int, int]:
    """What the kernels hash each element's position with, and the cut under which they drop it."""
    return int(torch.randint(2**32, (), generator=GENERATOR.get())), int(rate * 2**32)


class _PassWherePositive(torch.autograd.Function):
    """values * scale where gate > 0. It is linear in `values`, and so its own derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, gate: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(gate)
        ctx.scale = scale
        if not _compiled_for(values):
            return torch.where(gate > 0, values * scale, 0)
        out = torch.empty_like(gate)
        flat_values, flat_gate, flat_out = (sparse.as_array(each).ravel() for each in (values, gate, out))
        kernels.pass_where_positive(flat_values, flat_gate, scale, flat_out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _PassWherePositive.apply(grad, ctx.saved_tensors[0], ctx.scale), None, None


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout: float) -> Tensor:
        ctx.scale = 1 / (1 - dropout)
        if not dropout:
            x.relu_()
        elif _compiled_for(x):
            kernels.rectify_and_drop(sparse.as_array(x).ravel(), *dropout_key(dropout), ctx.scale)
        else:
            torch.dropout_(x.relu_(), dropout, True)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        # An output is positive just where it was neither rectified nor dropped.
        return _PassWherePositive.apply(grad, ctx.saved_tensors[0].detach(), ctx.scale), None


@contextmanager
def keyed_dropout(key: Tensor) -> Iterator[None]:
    """Under `vmap`, each micro-batch's own int32 key decides its dropout, whichever others it is stacked with."""
    token = _KEYS.set((key, turn) for turn in count())
    try:
        yield
    finally:
        _KEYS.reset(token)


def _rectified_and_dropped(x: Tensor, rate: float) -> Tensor:
    """One product, in the forward pass and in every derivative."""
    keys = _KEYS.get()
    if keys is None:
        return torch.dropout(x.relu(), rate, True)
    key, turn = next(keys)
    start = turn % 16 * 2**26
    places = torch.arange(start, start + x.numel(), dtype=torch.int32, device=x.device).view(x.shape)
    bits = (places + key) * 0x61C88647  # Inductor would fold places * factor into a constant too large for Triton
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x6C8E9CF5
    passes = (bits >= int(rate * 2**32) - 2**31) & (x > 0)
    return x * (passes / (1 - rate))


def activate_(x: Tensor, dropout: float = 0.0) -> Tensor:
    """dropout(relu(x)), overwriting x."""
    if sparse.is_traced():
        return _rectified_and_dropped(x, dropout) if dropout else x.relu()
    return _Activate.apply(x.contiguous(), dropout)
