"""Environments that do not change during training."""

from __future__ import annotations

import numpy as np
import torch

from inl_scale.invariance.components import SearchSample
from inl_scale.invariance.detector import search_mixture
from inl_scale.methods.context import Context
from inl_scale.methods.source import EnvironmentSource
from inl_scale.ops.keys import stream


def known_environments(domains: np.ndarray | None) -> np.ndarray | None:
    """Number some nodes' `env` from 0, if they have two values or more. A missing value is one more."""
    if domains is None:
        return None
    names, table = np.unique(domains, return_inverse=True)
    return table if len(names) > 1 else None


class Single(EnvironmentSource):
    settings_read = ()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.count = 1


class Random(EnvironmentSource):
    """K parts of equal size."""

    keeps_rare_environments = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        order = stream(context.config.seed, "environments").permutation(len(context.nodes))
        self.table.copy_(torch.from_numpy(order % self.count))


class Known(Random):
    """The data's own `env` column, or random parts where training has fewer than two values of it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        table = known_environments(context.domains)
        if table is not None:
            self.keeps_rare_environments = True
            self.count = int(table.max()) + 1
            self.table.copy_(torch.from_numpy(table))


class ClassConditional(EnvironmentSource):
    """The detector's mixture, with the class held fixed. It chooses K itself,
    and is a single environment where it finds no clear set of them.
    """

    keeps_rare_environments = False
    reads_one_graph = True
    settings_read = ()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        earlier = context.earlier_environments
        self.table.copy_(torch.from_numpy(self._search()) if earlier is None else earlier)
        self.count = int(self.table.max()) + 1

    def _search(self) -> np.ndarray:
        sample = SearchSample(self.context.seeds)
        mixture = search_mixture(sample)
        return np.zeros(len(self.table), np.int32) if mixture is None else sample.table_of(mixture)
