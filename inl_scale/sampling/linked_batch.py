"""The sampled trees of some task rows, as one branch for each route."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from inl_scale.ops.rows import Rows
from inl_scale.ops.sparse import Pattern
from inl_scale.sampling.batch import Batch

AGE_WIDTH = 4
SHARED_WIDTH = 2  # in a pair's trees: whether a row is the other end, and whether that end reaches it too


@dataclass
class Branch:
    rows: np.ndarray  # of its table
    seeds: np.ndarray  # the position of each row's seed
    x: Rows
    ages: Tensor  # [rows, AGE_WIDTH for the row and for each of its dates, and then SHARED_WIDTH]
    pattern: Pattern  # from its rows to their owners
    weight: Tensor  # of each row
    visible: Tensor  # for each owner, how many rows there were to choose from


@dataclass
class LinkedBatch(Batch):
    """Its nodes are the seeds alone."""

    branches: list[Branch] = field(default_factory=list)
    pair: Tensor | None = None  # the figures of each pair's own history

    @classmethod
    def of(cls, seeds: Tensor, branches: list[Branch], pair: Tensor | None) -> LinkedBatch:
        none = seeds[:0]
        return cls(seeds, none, none, none, none, [len(seeds)], [0], none, branches=branches, pair=pair)
