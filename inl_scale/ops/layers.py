"""Dense layers that take sparse rows and a feature mask, and ReLU with dropout as one pass over memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from inl_scale.ops import kernels, sparse
from inl_scale.ops.sparse import Rows, is_traced

GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_KEYS: ContextVar[Iterator[tuple[Tensor, int]] | None] = ContextVar("dropout keys", default=None)


_IS_NARROW: ContextVar[bool] = ContextVar("bfloat16 products", default=False)
_BLAS_LIMITS: list[Any] = []  # NumPy's threads are the whole process's
WIDE = 64  # in every dimension; a thinner product is bound by memory
FEWEST_PRODUCTS = 1 << 23  # that repay a call through Python


def _compiled_for(x: Tensor) -> bool:
    return sparse.uses_kernels(x) and x.dtype != torch.bfloat16


def seed_torch(key: int, device: torch.device) -> None:
    """Key torch's own generators, which dropout and users' backbones draw from."""
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)


@contextmanager
def seeded_draws(key: int, device: torch.device) -> Iterator[None]:
    """Our dropout meanwhile draws from a `GENERATOR` that is this thread's alone."""
    seed_torch(key, device)
    token = GENERATOR.set(torch.Generator().manual_seed(key))
    try:
        yield
    finally:
        GENERATOR.reset(token)


def dropout_key(rate: float) -> tuple[int, int]:
    """Return the key with which the kernels hash each element's position, and the cut under which they drop it."""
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
def seeded_dropout(key: Tensor) -> Iterator[None]:
    """Seed dropout by a micro-batch's own key, so that under `vmap` the others in its stack do not matter."""
    token = _KEYS.set((key, turn) for turn in count())
    try:
        yield
    finally:
        _KEYS.reset(token)


def _rectified_and_dropped(x: Tensor, rate: float) -> Tensor:
    """Apply ReLU and dropout as one product, in the forward pass and in every derivative."""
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


@cache
def has_bfloat16() -> bool:
    """Return whether this CPU multiplies bfloat16 itself. Emulation is many times slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def bfloat16_products(is_on: bool = True) -> Iterator[None]:
    """Meanwhile, this thread's wide products on a CPU round their factors to bfloat16, where that is faster.

    Layer-wise inference then holds its tables in bfloat16 too, which halves the memory that it reads.
    """
    token = _IS_NARROW.set(is_on)
    try:
        yield
    finally:
        _IS_NARROW.reset(token)


def is_narrow() -> bool:
    return _IS_NARROW.get()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def numpy_products() -> Iterator[None]:
    """Meanwhile, a thread's wide products go to NumPy's BLAS, on that thread alone.

    torch's MKL reaches as little as 40% of the peak of AMD's cores, and OpenBLAS is near the peak of all.
    """
    _BLAS_LIMITS.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        _BLAS_LIMITS.pop().restore_original_limits()


def _wide_product(a: Tensor, b: Tensor, in_bfloat16: bool) -> Tensor:
    if in_bfloat16:
        return (a.bfloat16() @ b.bfloat16()).float()
    if torch.get_num_threads() > 1:
        return a @ b
    out = a.new_empty(len(a), b.shape[1])
    with np.errstate(all="ignore"):
        np.matmul(a.detach().numpy(), b.detach().numpy(), out=out.numpy())
    return out


class _WideProduct(torch.autograd.Function):
    """A dense product whose backward pass calls itself, so that second derivatives are as fast."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, in_bfloat16: bool) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.in_bfloat16 = in_bfloat16
        return _wide_product(a, b, in_bfloat16)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:  # type: ignore[override]
        a, b = ctx.saved_tensors
        for_a, for_b, _ = ctx.needs_input_grad
        grad = grad if 1 in grad.stride() and 0 not in grad.stride() else grad.contiguous()
        return (
            _WideProduct.apply(grad, b.T, ctx.in_bfloat16) if for_a else None,
            _WideProduct.apply(a.T, grad, ctx.in_bfloat16) if for_b else None,
            None,
        )


def _is_wide(x: Rows, weight: Tensor) -> bool:
    if not _BLAS_LIMITS or not isinstance(x, Tensor) or not sparse.uses_kernels(x) or x.dtype != torch.float32:
        return False
    return min(*weight.shape, len(x)) >= WIDE and len(x) * weight.numel() >= FEWEST_PRODUCTS


def product(x: Rows, weight: Tensor) -> Tensor:
    """Return x @ weight, by the fastest means for their shapes."""
    return _WideProduct.apply(x, weight, is_narrow() and has_bfloat16()) if _is_wide(x, weight) else x @ weight


def affine(x: Rows, weight: Tensor, bias: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or is_traced():
        return x @ weight + bias
    if _is_wide(x, weight):
        return product(x, weight).add_(bias)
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
