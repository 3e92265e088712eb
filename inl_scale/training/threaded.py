"""The step on several cores: each micro-batch takes its forward and its backward pass on one thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import Tensor, nn

from inl_scale.loader.plan import StepBatches
from inl_scale.models.predictor import Predictor
from inl_scale.ops.threads import in_parallel, threads_for_tasks
from inl_scale.training.executor import Executor

FEWEST_EDGES = 8000  # in a step; in a smaller one, the threads would only take turns at Python

T = TypeVar("T")


class ThreadedExecutor(Executor):
    """Gradients are added in the order of the micro-batches, so the number of threads changes no result."""

    def distributed(self, model: Predictor) -> nn.Module:
        """DDP follows one backward pass at a time, so the workers' gradients are summed in one piece."""
        return model

    def conditions(self) -> AbstractContextManager[None]:
        return threads_for_tasks()

    def sums(self, batches: StepBatches) -> Tensor:
        self.pending = _of_each(batches, lambda at: self._statistics_at(batches, at))
        return torch.stack([each.detach() for each in self.pending]).requires_grad_()

    def backward_of_objective(self, loss: Tensor, sums: Tensor, batches: StepBatches) -> None:
        (slopes,) = torch.autograd.grad(loss, sums)
        pending = vars(self).pop("pending")
        self._keep(_of_each(batches, lambda at: self._gradients(pending[at], slopes[at])))

    def backward_of_risks(self, batches: StepBatches, weights: Tensor) -> Tensor:
        def both_passes(at: int) -> tuple[Tensor, Sequence[Tensor]]:
            risk = self._statistics_at(batches, at, risk_alone=True)
            return risk.detach(), self._gradients(risk, weights[at, None])

        risks, gradients = zip(*_of_each(batches, both_passes))
        self._keep(gradients)
        return torch.cat(risks) @ weights

    def _statistics_at(self, batches: StepBatches, at: int, risk_alone: bool = False) -> Tensor:
        return self.statistics(self.model, batches.micro_batches[at], batches[at], risk_alone)

    def _gradients(self, statistics: Tensor, slope: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(statistics, self.parameters, slope, materialize_grads=True)

    def _keep(self, gradients: Sequence[Sequence[Tensor]]) -> None:
        for parameter, parts in zip(self.parameters, zip(*gradients)):
            parameter.grad = torch.stack(parts).sum(dim=0)
        if self.group.size > 1:
            self.group.sum_gradients_(self.parameters)


def _of_each(batches: StepBatches, function: Callable[[int], T]) -> list[T]:
    """The largest start first, so that the threads end together."""
    sizes = [batch.num_edges or FEWEST_EDGES for batch in batches]
    order = sorted(range(len(batches)), key=sizes.__getitem__, reverse=True)
    found = dict(zip(order, in_parallel(function, order, pays=sum(sizes) >= FEWEST_EDGES)))
    return [found[at] for at in range(len(batches))]
