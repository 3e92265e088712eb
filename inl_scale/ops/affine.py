"""Linear layers that take sparse rows, and a feature mask."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from inl_scale.ops.rows import Rows
from inl_scale.ops.sparse import is_traced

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
