"""What every source of environments is: refreshed each epoch, it turns a step's seeds into one view for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.methods.context import Context
from inl_scale.models.predictor import Predictor
from inl_scale.sampling.batch import Batch, Part
from inl_scale.sampling.plan import Step, plan_epoch


class EnvironmentSource(nn.Module):
    """Splits the seeds by `table`, which holds an environment below `count` for each of `context.nodes`.

    Parameters, buffers and `optimizer` go into checkpoints. Every worker must reach the same table.
    """

    table: Tensor
    optimizer: torch.optim.Optimizer | None = None
    splits_seeds = True  # False when every environment sees all the seeds
    follows_the_model = False  # its environments mean nothing until the model has learned
    reads_one_graph = False  # its features or edges, and so cannot work on linked tables
    keeps_rare_environments = True  # by repeating their seeds; otherwise they are merged into others
    settings_read: tuple[str, ...] = ("environments",)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.count = context.config.environments
        self.register_buffer("table", torch.zeros(len(context.nodes), dtype=torch.int32))

    def refresh(self, model: Predictor, epoch: int) -> dict[str, Any]:
        """Update the table before an epoch. Returns figures for `metrics.jsonl`."""
        return {}

    def fill_table(self, plan: Step, assign: Callable[[Batch], Tensor]) -> None:
        """Set the table in one pass over the training nodes, shared among the workers."""
        self.table.zero_()
        for _, batch in self.context.ego_graphs.own_batches(plan):
            self.table[self.context.node_loss.positions(batch)] = assign(batch).int()
        self.context.group.sum_(self.table)

    def plan(self, epoch: int, halves: int) -> list[Step]:
        return self.plan_by(self.table, epoch, halves)

    def plan_by(self, table: Tensor, epoch: int, halves: int) -> list[Step]:
        config = self.context.config
        return plan_epoch(
            self.context.nodes,
            table.cpu().numpy() % self.count,
            seed=config.seed,
            epoch=epoch,
            batch_size=config.batch_size,
            micro_batch=config.micro_batch,
            halves=halves,
            keep_rare=self.keeps_rare_environments,
        )

    def edit(self, model: Predictor, step: Step, parts: list[Part]) -> list[Part]:
        """This worker's sampled parts of `step`, as their environments see them."""
        return parts
