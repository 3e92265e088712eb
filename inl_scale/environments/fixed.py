"""Environments that do not change during training."""

from __future__ import annotations

import numpy as np
import torch

from inl_scale.environments.source import Context, EnvironmentSource
from inl_scale.graph.store import Store
from inl_scale.ops.keys import stream


def known_environments(store: Store, nodes: np.ndarray) -> np.ndarray | None:
    """The `env` of each node, numbered from 0, if these nodes have two or more. A missing one is one more."""
    if store.domains is None:
        return None
    names, table = np.unique(store.domains[nodes], return_inverse=True)
    return table if len(names) > 1 else None


class Single(EnvironmentSource):
    """Its steps are never split, so a gated method keeps in its table the environments that the gates came from."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.count = 1


class Random(EnvironmentSource):
    """K parts of equal size."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        order = stream(context.config.seed, "environments").permutation(len(context.nodes))
        self.table.copy_(torch.from_numpy(order % self.count))


class Known(Random):
    """The data's own `env` column, or random parts where training has fewer than two values of it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        table = known_environments(context.view.store, context.nodes)
        if table is not None:
            self.count = int(table.max()) + 1
            self.table.copy_(torch.from_numpy(table))
