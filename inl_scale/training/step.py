"""One training step: the exact gradient of the objective over all micro-batches of all workers."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from inl_scale.methods.context import Context
from inl_scale.methods.objective import MeanRisk, Objective
from inl_scale.models.predictor import Predictor
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import seed_torch
from inl_scale.ops.memory import sent
from inl_scale.sampling.batch import Part
from inl_scale.sampling.plan import MicroBatch, Step

FIGURES = ("loss", "penalty", "penalty_share", "is_penalised")


def _sum_bucket(group: Group, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP averages by default, but each worker's gradient is already its part of the whole."""
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(group.sum_(bucket.buffer()))
    return done


# DDP checks these against the types themselves, not their postponed names.
_sum_bucket.__annotations__ = {"bucket": dist.GradBucket, "return": torch.futures.Future[Tensor]}


def distribute(model: Predictor, group: Group) -> nn.Module:
    if group.size == 1:
        return model
    # Workers run unequal numbers of forward passes, so a buffer broadcast in each would hang.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its successor needs torch 2.13
        wrapped = DistributedDataParallel(model, broadcast_buffers=False)
    wrapped.register_comm_hook(group, _sum_bucket)
    return wrapped


class Stepper:
    """Leaves the gradient of the whole step in every worker's `.grad`."""

    def __init__(self, model: Predictor, objective: Objective, context: Context) -> None:
        self.model = model
        self.objective = objective
        self.context = context
        self.wrapped = self.distributed()
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def distributed(self) -> nn.Module:
        return distribute(self.model, self.context.group)

    def __call__(self, step: Step, parts: Any, number: int = 0) -> Tensor:
        """This worker's part of the step's `FIGURES`: the workers' parts add up to them."""
        present = sorted({micro.environment for micro in step})
        counts = np.zeros((len(present), self.objective.halves))
        for micro in step:
            counts[present.index(micro.environment), micro.half] += len(micro.seeds)
        # The empty micro-batch of an idle worker adds zeros, so any cell will do for it.
        cells = [
            (present.index(each.environment), each.half) if len(each.seeds) else (0, 0) for each in self.own(parts)
        ]
        if type(self.objective) is MeanRisk or not self.objective.multiple_at(number):
            risk = self.mean_risk(parts, [1 / (counts.size * counts[cell]) for cell in cells])
            return nn.functional.pad(risk[None], (0, len(FIGURES) - 1))
        loss, penalty = self.penalised(parts, cells, counts, present)
        share = self.objective.after_backward(self.parameters)
        figures = [loss, penalty, torch.zeros_like(loss) if share is None else share, torch.ones_like(loss)]
        return torch.stack(figures) / self.context.group.size

    def own(self, parts: Any) -> list[MicroBatch]:
        return [micro for micro, _ in parts]

    def mean_risk(self, parts: Any, weights: list[float]) -> Tensor:
        """It is a plain sum, so the step needs no exchange before its backward pass."""
        slopes = [self.parameters[0].new_full((1,), weight) for weight in weights]
        return torch.cat(self._forward_and_backward(parts, slopes, risk_alone=True)) @ torch.cat(slopes)

    def penalised(self, parts: Any, cells: list[tuple[int, int]], counts: np.ndarray, present: list[int]) -> Tensor:
        recompute = self.context.config.recompute
        statistics = []
        sums = None
        for part, cell in zip(parts, cells):
            own = self._statistics(self.model if recompute else self.wrapped, part)
            sums = own.new_zeros(*counts.shape, len(own)) if sums is None else sums
            sums[cell] += own.detach()
            statistics.append(own.detach() if recompute else own)
        assert sums is not None
        values, by_sums = self.evaluate(self.context.group.sum_(sums), counts, present)
        slopes = [by_sums[cell] for cell in cells]
        if recompute:
            self._forward_and_backward(parts, slopes)
        else:
            torch.autograd.backward(statistics, slopes)
        return values

    def _statistics(self, model: nn.Module, part: Part, risk_alone: bool = False) -> Tensor:
        micro, batch = part
        device = self.context.group.device
        seed_torch(micro.key, device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.context.config.precision == "bfloat16"):
            logits = model(batch)
        risk = self.context.node_loss(logits, batch).sum()
        return risk[None] if risk_alone else self.objective.statistics(risk, logits, self.parameters)

    def evaluate(self, sums: Tensor, counts: np.ndarray, present: list[int]) -> tuple[Tensor, Tensor]:
        """The objective and its penalty, and the objective's derivative by each sum."""
        scale = sent(torch.from_numpy(1 / counts.clip(min=1)[..., None]).to(sums.dtype), sums.device)
        means = sums.mul_(scale).requires_grad_()
        loss, penalty = self.objective(means.squeeze(1), sent(torch.tensor(present), sums.device))
        return torch.stack([loss, penalty]).detach(), torch.autograd.grad(loss, means)[0] * scale

    def _forward_and_backward(self, parts: list[Part], slopes: list[Tensor], risk_alone: bool = False) -> list[Tensor]:
        """One micro-batch at a time; only the last backward pass exchanges gradients."""
        values = []
        for index, (part, slope) in enumerate(zip(parts, slopes)):
            wrapped = self.wrapped
            last = index == len(parts) - 1
            with wrapped.no_sync() if isinstance(wrapped, DistributedDataParallel) and not last else nullcontext():
                statistics = self._statistics(wrapped, part, risk_alone)
                statistics.backward(slope)
            values.append(statistics.detach()[:1].clone())
        return values
