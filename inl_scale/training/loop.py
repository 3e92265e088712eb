"""The training loop of one model on one worker. It is the same in-process, under torchrun and under Ray Train.

    for epoch in range(epochs):
        environments.refresh(loader, model)
        for batches in loader.by_environment():
            sums = [objective.statistics(loss(ddp(batch), batch)) for batch in batches]
            objective(environment_means(sums, batches)).backward()
            optimizer.step()

`fit.py` calls it epoch by epoch, and validates in between.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from inl_scale.invariance.penalty import Cells, environment_means
from inl_scale.loader.plan import Step, StepBatches, pooled
from inl_scale.methods.context import Context
from inl_scale.methods.source import EnvironmentSource
from inl_scale.methods.table import OBJECTIVES, SOURCES, refresh_masks
from inl_scale.models.predictor import Predictor
from inl_scale.ops.keys import key_of
from inl_scale.ops.layers import seed_torch
from inl_scale.ops.sparse import sent
from inl_scale.training.executor import Executor, merged_statistics
from inl_scale.training.recipe import Optimization

FIGURES = ("loss", "penalty", "penalty_share", "is_penalised")


class Trainer:
    """Trains one model. The `executor` decides how a step's micro-batches are run, and never what they compute."""

    def __init__(self, model: Predictor, context: Context, executor: type[Executor] = Executor) -> None:
        self.executor_type = executor
        self.context = context
        self.config = context.config
        self.group = context.group
        # A NeighborLoader of ego-graphs. Its plans and samples are seeded by position, so the workers change no result.
        self.loader = context.loader
        # By default for this method: ModularityEnvironments, which clusters what the masks leave out.
        self.source = SOURCES[str(self.config.environment_source)](context).to(self.group.device)
        self.source_edits = type(self.source).edit is not EnvironmentSource.edit
        self.use(model)

    def use(self, model: Predictor) -> None:
        """`model` is a network behind its masks, of the features and of the edges."""
        config = self.config
        self.model = model
        self.parameters = [each for each in model.parameters() if each.requires_grad]
        # A function of each environment's means, such as their mean risk plus the variance of their gradients.
        self.objective = OBJECTIVES[str(config.objective)](config, self.source.count).to(self.group.device, model.dtype)
        decay = config.weight_decay / model.schema.task.terms_in_the_loss
        self.optimization = Optimization(
            [{"weight_decay": decay * each.pop("decay_scale", 1)} | each for each in model.parameter_groups(config.lr)],
            config,
            model.schema.task.metric,
        )
        self.optimizer = self.optimization.optimizer
        self.average = WeightAverage(model, config.average_steps)
        self.executor = self.executor_type(model, self.objective, self.context)

    def refresh(self, epoch: int) -> dict[str, Any]:
        """Bring the environments up to date with the model. Returns figures for `metrics.jsonl`."""
        self.model.eval()
        seed_torch(key_of(self.config.seed, "refresh", epoch), self.group.device)
        refresh_masks(self.model, self.context, epoch)
        figures = self.source.refresh(self.model, epoch)
        if (table := self.source.distinct_table) is not None:
            return figures | {"environment_sizes": table.bincount(minlength=self.source.count).tolist()}
        return figures

    def plan(self, epoch: int, first_number: int = 0) -> list[Step]:
        """Return the epoch's steps. Each is a list of micro-batches, and each of those has seeds of one environment.

        Inferred environments matter only to the penalty, so a step without it pools them, which is cheaper.
        """
        steps = self.source.plan(epoch)
        if not self.source.is_inferred:
            return steps
        numbered = enumerate(steps, first_number)
        return [
            step if self.objective.multiple_at(number) else pooled(step, self.config.micro_batch)
            for number, step in numbered
        ]

    def train(self, steps: list[Step], first_number: int) -> Iterator[Tensor]:
        """Take `steps`, and yield the `FIGURES` of each. The workers' figures add up to the step's."""
        for number, batches in enumerate(self.loader.by_environment(steps), first_number):
            yield self.take_step(batches, number)

    def take_step(self, batches: StepBatches, number: int = 0) -> Tensor:
        self.model.train()
        self.model.zero_grad()
        self.model.hold_masks(self.objective.every > 1 and not self.objective.multiple_at(number))
        with merged_statistics(self.model, self.group), self.executor.conditions():
            figures = self.backward(self.source.edit(self.model, batches) if self.source_edits else batches, number)
        self.model.hold_masks(False)
        self.optimizer.step()
        self.average.update()
        return figures

    def backward(self, batches: StepBatches, number: int = 0) -> Tensor:
        """Leave the gradient of the whole step, over all workers, in every worker's `.grad`."""
        cells = Cells.of_step(batches, self.group)
        if not self.objective.multiple_at(number):
            weights = sent(torch.from_numpy(cells.weights).to(self.model.dtype), self.group.device)
            return nn.functional.pad(self.executor.backward_of_risks(batches, weights)[None], (0, len(FIGURES) - 1))

        sums = self.executor.sums(batches)
        present = sent(torch.tensor(cells.present), self.group.device)
        loss, penalty = self.objective(environment_means(sums, cells), present)
        self.executor.backward_of_objective(loss, sums, batches)

        share = self.objective.after_backward(self.parameters)
        figures = [loss, penalty, torch.zeros_like(loss) if share is None else share, torch.ones_like(loss)]
        return torch.stack(figures).detach() / self.group.size


class WeightAverage:
    """torch's `AveragedModel` reads its count from the device at each step, which would make the host wait."""

    def __init__(self, latest: Predictor, steps: int) -> None:
        self.latest = latest
        self.steps = steps
        self.mean = latest.copy_on(next(latest.parameters()).device) if steps else None

    def update(self) -> None:
        if self.mean is not None:
            get_ema_multi_avg_fn(1 - 1 / self.steps)(list(self.mean.parameters()), list(self.latest.parameters()), None)

    def model(self) -> Predictor:
        if self.mean is None:
            return self.latest
        for ours, latest in zip(self.mean.buffers(), self.latest.buffers()):
            ours.copy_(latest)
        return self.mean
