"""What a method may see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from inl_scale.config.run import Config
from inl_scale.graph.view import View
from inl_scale.invariance.seeds import Seeds
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.ops.collectives import Group
from inl_scale.ops.sparse import as_matrix
from inl_scale.tasks.task import Task

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader


@dataclass
class Context:
    """What one worker knows of training. It holds no store, so it reaches no validation or test label."""

    config: Config
    view: View
    nodes: np.ndarray  # the labelled training nodes, ascending
    domains: np.ndarray | None  # the `env` of each of them
    loader: NeighborLoader
    node_loss: NodeLoss
    group: Group
    earlier_environments: Tensor | None = None  # the table that a resumed run had reached
    earlier_findings: dict[str, Any] = field(default_factory=dict)  # and what its method found before training

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.loader, self.node_loss.y.cpu().numpy(), self.view.schema.task, self.group)


@dataclass
class HeldOut:
    """The labelled validation nodes, for a method that has a say in how its candidates are judged."""

    open_view: Callable[[], View]
    task: Task
    nodes: np.ndarray
    targets: np.ndarray
    domains: np.ndarray | None

    @cached_property
    def view(self) -> View:
        return self.open_view()

    @property
    def label_columns(self) -> np.ndarray:
        return self.task.indicators(self.targets)

    def read(self, reader: np.ndarray) -> np.ndarray:
        """Their features times `reader`."""
        chunks = torch.as_tensor(self.nodes).split(4096)
        return np.concatenate([as_matrix(self.view.features(chunk)) @ reader for chunk in chunks])
