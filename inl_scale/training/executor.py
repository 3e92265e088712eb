"""How a step's micro-batches are run. This executor takes one at a time, under DDP."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from inl_scale.loader.plan import MicroBatch, StepBatches
from inl_scale.methods.context import Context
from inl_scale.methods.objective import Objective
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group, summing_ddp
from inl_scale.ops.layers import seeded_draws


class Executor:
    """Runs the forward and backward passes of this worker's micro-batches, and sums the workers' gradients."""

    def __init__(self, model: Predictor, objective: Objective, context: Context) -> None:
        self.model = model
        self.objective = objective
        self.context = context
        self.config = context.config
        self.group = context.group
        self.parameters = [each for each in model.parameters() if each.requires_grad]
        self.ddp = self.distributed(model)

    def conditions(self) -> AbstractContextManager[None]:
        """Return a context that lasts for the whole step."""
        return nullcontext()

    def distributed(self, model: Predictor) -> nn.Module:
        """DDP sums the workers' gradients, since each is already its part of the whole."""
        return model if self.group.size == 1 else summing_ddp(model, self.group)

    def statistics(self, model: nn.Module, micro: MicroBatch, batch: Any, risk_alone: bool = False) -> Tensor:
        """Sums over a micro-batch's seeds: of their losses, and of whatever else the objective needs."""
        device = self.group.device
        with seeded_draws(micro.key, device), self.model.precision(self.config.precision == "bfloat16", device):
            logits = model(batch.blocks)
        risk = self.context.node_loss(logits, batch.blocks).sum()
        return risk[None] if risk_alone else self.objective.statistics(risk, logits, self.parameters)

    def sums(self, batches: StepBatches) -> Tensor:
        return torch.stack([self.statistics(self.ddp, *each) for each in zip(batches.micro_batches, batches)])

    def backward_of_objective(self, loss: Tensor, sums: Tensor, batches: StepBatches) -> None:
        loss.backward()

    def backward_of_risks(self, batches: StepBatches, weights: Tensor) -> Tensor:
        """A step with no penalty is a weighted sum, which it returns. It needs no exchange before its backward pass."""
        return self.backward_of_each(batches, weights[:, None], risk_alone=True) @ weights

    def backward_of_each(self, batches: StepBatches, slopes: Tensor, risk_alone: bool = False) -> Tensor:
        """Back-propagate each micro-batch in turn, and return their risks. Only the last exchanges gradients."""
        risks = []
        for micro, batch, slope in zip(batches.micro_batches, batches, slopes):
            holds_back = isinstance(self.ddp, DistributedDataParallel) and batch is not batches[-1]
            with self.ddp.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                statistics = self.statistics(self.ddp, micro, batch, risk_alone)
                statistics.backward(slope)
            risks.append(statistics.detach()[0].clone())
        return torch.stack(risks)


class RecomputingExecutor(Executor):
    """Takes a penalised step in two passes that each hold one micro-batch at a time, for `--recompute`."""

    def sums(self, batches: StepBatches) -> Tensor:
        sums = [self.statistics(self.model, *each).detach() for each in zip(batches.micro_batches, batches)]
        return torch.stack(sums).requires_grad_()

    def backward_of_objective(self, loss: Tensor, sums: Tensor, batches: StepBatches) -> None:
        self.backward_of_each(batches, torch.autograd.grad(loss, sums)[0])


@contextmanager
def merged_statistics(model: nn.Module, group: Group) -> Iterator[None]:
    """Normalise each micro-batch by itself, and then move the running statistics one step towards those of all."""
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
