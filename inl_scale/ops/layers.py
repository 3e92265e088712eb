"""Dense layers that take sparse rows and a feature mask, and ReLU with dropout as one pass over memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.ops import kernels, sparse
from inl_scale.ops.sparse import Rows, is_traced

GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_KEYS: ContextVar[Iterator[tuple[Tensor, int]] | None] = ContextVar("dropout keys", default=None)


def _compiled_for(x: Tensor) -> bool:
    return sparse.uses_kernels(x) and x.dtype != torch.bfloat16


def seed_torch(key: int, device: torch.device) -> None:
    """Key torch's own generators, which dropout and users' backbones draw from."""
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)


@contextmanager
def keyed_draws(key: int, device: torch.device) -> Iterator[None]:
    """Our dropout meanwhile draws from a `GENERATOR` that is this thread's alone."""
    seed_torch(key, device)
    token = GENERATOR.set(torch.Generator().manual_seed(key))
    try:
        yield
    finally:
        GENERATOR.reset(token)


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


# Folds the feature mask into first-layer weights of shape [features, any]: x @ fold(W) is masked x, times W.
Fold = Callable[[Tensor], Tensor]


def unmasked(weight: Tensor) -> Tensor:
    return weight


def glorot(*shape: int) -> nn.Parameter:
    bound = (6 / (shape[-2] + shape[-1])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def affine(x: Rows, weight: Tensor, bias: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or is_traced():
        return x @ weight + bias
    if 4 * x.shape[1] <= weight.shape[1]:  # a column of ones is cheaper than passes over the wide output
        # MKL multiplies thin matrices three times faster when the weight is laid out by output.
        return torch.cat([x, x.new_ones(x.shape[0], 1)], dim=1) @ torch.cat([weight.T, bias[:, None]], dim=1).T
    return torch.addmm(bias, x, weight)


class Affine(nn.Module):
    """A linear layer whose weight is [inputs, outputs], so that sparse rows can multiply it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Rows, fold: Fold = unmasked) -> Tensor:
        return affine(x, fold(self.weight), self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if not is_traced():
            return super().forward(x)
        # Under `vmap`, torch's own has a wrong second derivative.
        centred = x - x.mean(dim=-1, keepdim=True)
        return centred * (centred.square().mean(dim=-1, keepdim=True) + self.eps).rsqrt() * self.weight + self.bias
