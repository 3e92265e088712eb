"""What every source of environments is: refreshed each epoch, it turns a step's seeds into one view for each."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.loader.plan import Step, StepBatches
from inl_scale.methods.context import Context
from inl_scale.models.predictor import Predictor


class EnvironmentSource(nn.Module):
    """The base class of what assigns the training nodes to environments.

    A subclass fills `table` with an environment below `count` for each of `context.nodes`, at once or in `refresh`.
    Every worker must reach the same table. Its parameters, buffers and `optimizer` go into checkpoints.

    Args:
        context: What training may see: its settings, graph, loader and training nodes.
    """

    table: Tensor
    optimizer: torch.optim.Optimizer | None = None
    splits_seeds = True  # False when every environment sees all the seeds
    reads_one_graph = False  # its features or edges, and so needs a store of one graph
    is_inferred = False  # anew in each epoch, from the model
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

    @property
    def distinct_table(self) -> Tensor | None:
        """The table, if it gives the training nodes different environments."""
        return self.table if self.splits_seeds and self.count > 1 else None

    def plan(self, epoch: int) -> list[Step]:
        return self.context.loader.plan(self.table.cpu() % self.count, epoch, self.keeps_rare_environments)

    def edit(self, model: Predictor, batches: StepBatches) -> StepBatches:
        """Return this worker's batches of a step, as their environments see them."""
        return batches
