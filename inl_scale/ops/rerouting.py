"""Our dense products and dropout in the place of torch's, inside a user's module on a CPU.

Together they are three quarters of a stock PyG model's step. Small inputs keep to torch's own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from inl_scale.ops.layers import activate_, product
from inl_scale.ops.sparse import uses_kernels

FEWEST_ELEMENTS = 1 << 16


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = product(x, weight.T)
    return out if bias is None else out.add_(bias)


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if inplace or not training or not 0 < p < 1:
        return functional.dropout(x, p, training, inplace)
    return x * activate_(torch.ones_like(x), p)


_REPLACEMENTS: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    functional.linear: _linear,
    functional.dropout: _dropout,
}


def _is_a_large_matrix(x: Any) -> bool:
    is_a_matrix = type(x) is Tensor and x.layout == torch.strided and x.ndim == 2 and x.dtype == torch.float32
    return is_a_matrix and x.numel() >= FEWEST_ELEMENTS and uses_kernels(x)


class Rerouting(TorchFunctionMode):
    """A context in which `linear` and `dropout` of a large float32 matrix go to our kernels."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_rerouted = func in _REPLACEMENTS and args and _is_a_large_matrix(args[0])
        return (_REPLACEMENTS[func] if is_rerouted else func)(*args, **(kwargs or {}))
