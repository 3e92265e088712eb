"""Batch normalisation whose running statistics do not depend on the workers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from inl_scale.ops.collectives import Group


@contextmanager
def merged_statistics(model: nn.Module, group: Group) -> Iterator[None]:
    """Each micro-batch is normalised by itself. The running statistics then take one step, towards those of all."""
    layers: list[Any] = [each for each in model.modules() if isinstance(each, _BatchNorm) and each.track_running_stats]
    sums = {each: each.running_mean.new_zeros(3, each.num_features, dtype=torch.float64) for each in layers}

    def record(layer: Any, arguments: tuple[Tensor]) -> None:
        x = arguments[0].detach().transpose(0, 1).flatten(1)
        layer.training = x.shape[1] > 1  # one row has no variance
        if x.shape[1] and torch.is_grad_enabled():
            variance, mean = (each.double() for each in torch.var_mean(x, dim=1, correction=0))
            sums[layer] += x.shape[1] * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])

    with ExitStack() as undo:
        for layer in layers:
            layer.track_running_stats = False
            undo.callback(setattr, layer, "track_running_stats", True)
            undo.enter_context(layer.register_forward_pre_hook(record))
        yield
    if layers:
        totals = group.sum_(torch.cat(list(sums.values()), dim=1)).split([each.num_features for each in layers], dim=1)
        for layer, total in zip(layers, totals):
            _advance(layer, *total)


def _advance(layer: Any, count: Tensor, total: Tensor, squares: Tensor) -> None:
    mean = total / count.clamp(min=1)
    variance = squares / count.clamp(min=1) - mean.square()
    layer.num_batches_tracked += 1
    rate = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
    for running, latest in ((layer.running_mean, mean), (layer.running_var, variance.clamp(min=0))):
        running += (rate * (count > 0) * (latest - running)).to(running.dtype)
