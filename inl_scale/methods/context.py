"""What a method may see."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from inl_scale.config.run import Config
from inl_scale.graph.view import View
from inl_scale.invariance.seeds import Seeds
from inl_scale.methods.node_loss import NodeLoss
from inl_scale.ops.collectives import Group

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

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.loader, self.node_loss.y.cpu().numpy(), self.view.schema.task, self.group)
