"""The step for a GPU: a worker's micro-batches in one pass of fixed shapes, so calls do not grow with K."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.loader.padded import PaddedBlocks
from inl_scale.loader.plan import StepBatches
from inl_scale.methods.context import Context
from inl_scale.methods.objective import Objective
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.layers import seeded_dropout
from inl_scale.ops.sparse import plain_operations
from inl_scale.training.executor import Executor
from inl_scale.utils.machine import usable_memory

Tensors = dict[str, Tensor]

# At a step's peak, of a hidden row for each slot. They are those of the backbone that keeps the most.
PENALISED_COPIES = 20
PLAIN_COPIES = 8
SHARE_FOR_A_STEP = 0.3  # of a GPU's memory


def room_for_a_step(group: Group) -> float:
    return SHARE_FOR_A_STEP * (group.gpu_memory if group.device.type == "cuda" else usable_memory())


class FixedShapeExecutor(Executor):
    """The model's own code runs under `vmap`, which gives each micro-batch its own gradient."""

    def __init__(self, model: Predictor, objective: Objective, context: Context) -> None:
        super().__init__(model, objective, context)
        self.weights: Tensors = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.compiled: dict[object, Callable[..., Tensor]] = {}

    def distributed(self, model: Predictor) -> nn.Module:
        """Return the model without DDP. One backward pass ends the step, so its gradients are summed in one piece."""
        return model

    def sums(self, batches: StepBatches) -> Tensor:
        """Return the step's sums. If its micro-batches do not fit at once, `backward_of_objective` recomputes them."""
        first, *rest = self._pieces(batches, self._has_gradients)
        if not rest:
            return self._stacked_statistics(batches, first, self._has_gradients)
        sums = [self._stacked_statistics(batches, rows, self._has_gradients).detach() for rows in (first, *rest)]
        return torch.cat(sums).requires_grad_()

    def backward_of_objective(self, loss: Tensor, sums: Tensor, batches: StepBatches) -> None:
        loss.backward()
        if sums.is_leaf and sums.grad is not None:
            for rows in self._pieces(batches, self._has_gradients):
                self._stacked_statistics(batches, rows, self._has_gradients).backward(sums.grad[rows])
        self.group.sum_gradients_(self.parameters)

    def backward_of_risks(self, batches: StepBatches, weights: Tensor) -> Tensor:
        risks = []
        for rows in self._pieces(batches, with_gradients=False):
            risk = self._stacked_statistics(batches, rows, with_gradients=False)[:, 0] @ weights[rows]
            risk.backward()
            risks.append(risk.detach())
        self.group.sum_gradients_(self.parameters)
        return sum(risks[1:], risks[0])

    @property
    def _has_gradients(self) -> bool:
        return type(self.objective).statistics is not Objective.statistics

    def _pieces(self, batches: StepBatches, with_gradients: bool) -> list[slice]:
        """Split a step into pieces that fit. The shapes decide, so the host need not ask the device."""
        count, slots = batches[0].degree.shape
        width = max(self.config.hidden, self.model.schema.width)
        row_bytes = slots * width * self.model.dtype.itemsize * (PENALISED_COPIES if with_gradients else PLAIN_COPIES)
        most = max(1, int(room_for_a_step(self.group) // row_bytes))
        if most < count and self.config.compile:  # a first gradient would lie in memory that the next replay reclaims
            for each in self.parameters:
                each.grad = torch.zeros_like(each) if each.grad is None else each.grad
        return [slice(start, start + most) for start in range(0, count, most)]

    def _stacked_statistics(self, batches: StepBatches, rows: slice, with_gradients: bool) -> Tensor:
        """Return each micro-batch's summed loss, and then the gradient of that."""
        tensors = {name: each[rows] for name, each in batches[0].to_dict().items()}
        tensors |= self.context.node_loss.inputs_of(tensors.pop("seeds"))
        each = partial(
            self._with_gradient if with_gradients else self._risk, fanout=self.config.fanout[: self.config.layers]
        )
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
            seeded_dropout(own["key"]),
            torch.autocast(self.context.group.device.type, torch.bfloat16, narrow),
        ):
            logits = torch.func.functional_call(self.model, weights, (PaddedBlocks.of_row(own, fanout),))
        return (node_loss.of(logits, own) * own["is_seed"]).sum()

    def _with_gradient(self, weights: Tensors, own: Tensors, fanout: tuple[int, ...]) -> Tensor:
        gradients, risk = torch.func.grad_and_value(self._risk)(weights, own, fanout)
        return torch.cat([risk[None], *(each.flatten() for each in gradients.values())])


def _compiled(function: Callable[..., Tensor], *example: Any) -> Callable[..., Tensor]:
    """Torch compiles no second derivative, so the first is traced into plain operations beforehand."""
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda weights, tensors: function(weights, tensors))(*example)
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # autograd's saved outputs, through which the second derivative runs
    traced.recompile()
    return torch.compile(traced, dynamic=False, mode="reduce-overhead" if example[1]["x"].is_cuda else None)
