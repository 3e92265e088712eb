"""`--recompute`: the penalised step in two passes, which hold one micro-batch at a time."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.loader.plan import StepBatches
from inl_scale.training.loop import Trainer


class RecomputingTrainer(Trainer):
    def sums(self, batches: StepBatches) -> Tensor:
        sums = [self.statistics(self.model, *each).detach() for each in zip(batches.micro_batches, batches)]
        return torch.stack(sums).requires_grad_()

    def backward_of_objective(self, loss: Tensor, sums: Tensor, batches: StepBatches) -> None:
        self.backward_of_each(batches, torch.autograd.grad(loss, sums)[0])
