"""The passes of a loader over its input nodes: their numbers, their order, and the key of each batch's sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import key_of, stream

MOST_LOOKS = 8  # in a row; after that, a loop that takes only each pass's first batch gets new ones

T = TypeVar("T")


class SeededPositions(list[int]):
    """A batch's positions among the input nodes. Its key travels with it to a loader's worker."""

    key: int


@dataclass
class Positions:
    """A loader's data set, which hands a batch of positions on as it is."""

    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> int:
        return position

    def __getitems__(self, positions: list[int]) -> list[int]:
        return positions


@dataclass
class Passes:
    """Ranks must shuffle alike. So among ranks, a look at a pass's first batch does not count as a pass."""

    spares_looks: bool
    number: int = 0  # of the next pass, which keys its order
    begun: int = 0  # looks too; it keys the samples, so that two passes at once draw two
    looks: int = 0

    def begin(self) -> tuple[int, int]:
        """The pass's number, and that of its samples."""
        numbers = self.number, self.begun
        self.begun += 1
        self.looks += 1
        if not self.spares_looks or self.looks > MOST_LOOKS:
            self.number += 1
        return numbers

    def counted(self, batches: Iterator[T], number: int) -> Iterator[T]:
        """`batches`, of the pass that began under `number`. It counts once a second one is asked for."""
        for batch in batches:
            yield batch
            self.number = max(self.number, number + 1)
            self.looks = 0


@dataclass
class SharedBatches:
    """A batch sampler. Every rank draws the same order, and keeps its share of each batch."""

    count: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    group_and_seed: Callable[[], tuple[Group, int]]  # the ranks, and their common seed
    numbers: tuple[int, int] = (0, 0)  # from `Passes.begin`

    def __len__(self) -> int:
        return self.count // self.batch_size if self.drop_last else -(-self.count // self.batch_size)

    def __iter__(self) -> Iterator[SeededPositions]:
        return self._batches(*self.numbers)

    def _batches(self, number: int, sample_number: int) -> Iterator[SeededPositions]:
        group, seed = self.group_and_seed()
        order = stream(seed, "order", number).permutation(self.count) if self.shuffle else np.arange(self.count)
        for step in range(len(self)):
            whole = order[step * self.batch_size :][: self.batch_size]
            share = SeededPositions(np.array_split(whole, group.size)[group.rank].tolist())
            share.key = key_of(seed, "sample", sample_number, step)
            yield share
