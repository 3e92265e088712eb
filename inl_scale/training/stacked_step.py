"""The step for a GPU: all of a worker's micro-batches in one pass of fixed shapes, so calls do not grow with K."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.methods.context import Context
from inl_scale.methods.objective import Objective
from inl_scale.models.predictor import Predictor
from inl_scale.ops.activation import keyed_dropout
from inl_scale.ops.memory import sent
from inl_scale.ops.sparse import plain_operations
from inl_scale.sampling.padded import PaddedBatch, PaddedShare
from inl_scale.sampling.plan import MicroBatch
from inl_scale.training.step import Stepper

Tensors = dict[str, Tensor]


class StackedStepper(Stepper):
    """The model's own code runs under `vmap`, which gives each micro-batch its own gradient."""

    def __init__(self, model: Predictor, objective: Objective, context: Context) -> None:
        super().__init__(model, objective, context)
        self.weights: Tensors = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.compiled: dict[object, Callable[..., Tensor]] = {}

    def distributed(self) -> nn.Module:
        """One backward pass ends the step, so its gradients are summed in one piece."""
        return self.model

    def own(self, parts: PaddedShare) -> list[MicroBatch]:
        return parts.micro_batches

    def mean_risk(self, parts: PaddedShare, weights: list[float]) -> Tensor:
        risk = self._stacked_statistics(parts, with_gradients=False)[:, 0] @ self._on_device(np.array(weights))
        risk.backward()
        self.context.group.sum_gradients_(self.parameters)
        return risk.detach()

    def penalised(
        self, parts: PaddedShare, cells: list[tuple[int, int]], counts: np.ndarray, present: list[int]
    ) -> Tensor:
        group = self.context.group
        statistics = self._stacked_statistics(parts, type(self.objective).statistics is not Objective.statistics)
        membership = np.zeros((*counts.shape, len(cells)))
        membership[(*zip(*cells), range(len(cells)))] = 1
        cell_of = self._on_device(membership)
        values, by_sums = self.evaluate(group.sum_(cell_of @ statistics.detach()), counts, present)
        statistics.backward(cell_of.flatten(0, 1).T @ by_sums.flatten(0, 1))
        group.sum_gradients_(self.parameters)
        return values

    def _on_device(self, values: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(values).to(self.model.dtype), self.context.group.device)

    def _stacked_statistics(self, share: PaddedShare, with_gradients: bool) -> Tensor:
        """For each micro-batch, its summed loss, and then the gradient of that."""
        tensors = dict(share.tensors)
        tensors["y"] = self.context.node_loss.targets_of(tensors.pop("seeds"))
        each = partial(self._with_gradient if with_gradients else self._risk, fanout=share.fanout)
        stacked = torch.vmap(lambda weights, own: each(weights, own).flatten(), in_dims=(None, 0))
        if not self.context.config.compile:
            return stacked(self.weights, tensors)
        shape = (with_gradients, tensors["y"].shape)
        if shape not in self.compiled:
            self.compiled[shape] = _compiled(stacked, self.weights, tensors)
        return self.compiled[shape](self.weights, tensors)

    def _risk(self, weights: Tensors, own: Tensors, fanout: tuple[int, ...]) -> Tensor:
        node_loss = self.context.node_loss
        narrow = self.context.config.precision == "bfloat16"
        with (
            plain_operations(),
            keyed_dropout(own["key"]),
            torch.autocast(self.context.group.device.type, torch.bfloat16, narrow),
        ):
            logits = torch.func.functional_call(self.model, weights, (PaddedBatch.of(own, fanout),))
        return (node_loss.task.loss(logits, own["y"], node_loss.weights) * own["is_seed"]).sum()

    def _with_gradient(self, weights: Tensors, own: Tensors, fanout: tuple[int, ...]) -> Tensor:
        gradients, risk = torch.func.grad_and_value(self._risk)(weights, own, fanout)
        return torch.cat([risk[None], *(each.flatten() for each in gradients.values())])


def _compiled(function: Callable[..., Tensor], *example: Any) -> Callable[..., Tensor]:
    """torch compiles no second derivative, so the first is traced into plain operations beforehand."""
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda weights, tensors: function(weights, tensors))(*example)
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # autograd's saved outputs, through which the second derivative runs
    traced.recompile()
    return torch.compile(traced, dynamic=False, mode="reduce-overhead" if example[1]["x"].is_cuda else None)
