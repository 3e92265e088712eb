"""The environments that `inl-plus` infers, once, before training."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from inl_scale.invariance.components import SearchSample
from inl_scale.methods.context import Context
from inl_scale.methods.inl_plus.mixture_search import search
from inl_scale.methods.source import EnvironmentSource
from inl_scale.ops.keys import stream


class ClassConditional(EnvironmentSource):
    """It chooses K itself, and is a single environment where it finds no clear set of them."""

    keeps_rare_environments = False
    reads_one_graph = True
    settings_read = ()

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        earlier = context.earlier_environments
        self.table.copy_(torch.from_numpy(self._search()) if earlier is None else earlier)
        self.count = int(self.table.max()) + 1

    @cached_property
    def sample(self) -> SearchSample:
        return SearchSample(self.context.seeds)

    def _search(self) -> np.ndarray:
        group = self.context.group
        sample = self.sample
        # One worker searches, so that rounding cannot give the others a different answer.
        mixture = search(sample.fitter, stream(self.context.config.seed, "search")) if group.rank == 0 else None
        mixture = group.share_object(mixture)
        if mixture is None:
            return np.zeros(len(self.table), np.int32)
        # Numbered by first appearance, so that the search's own order does not show.
        _, first, numbers = np.unique(sample.table_of(mixture), return_index=True, return_inverse=True)
        return first.argsort().argsort()[numbers]
