"""Sums over the training nodes' features and labels, streamed in chunks and all-reduced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from inl_scale.invariance.labels import LabelCoding, PygLabels, as_labels
from inl_scale.ops.collectives import Group
from inl_scale.ops.sparse import as_matrix

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader
    from inl_scale.ops.sparse import Matrix

CHUNK_CELLS = 1 << 21


class Seeds:
    """A loader's input nodes, by their positions. The chunks are the same whatever the ranks, which divide them.

    `y` holds their labels, and `coding` says what those mean.
    """

    def __init__(self, loader: NeighborLoader, y: np.ndarray, coding: LabelCoding, group: Group) -> None:
        self.loader = loader
        self.y = y
        self.coding = coding
        self.labels = coding.as_classes(y)
        self.outputs = len(coding.classes)
        self.group = group
        self.sharing = loader.group_and_seed()[0]  # one rank alone, if each has a loader of its own nodes
        self.key = group.share_object(loader.group_and_seed()[1])
        self.nodes = loader.input_data.node.numpy()
        self.count = len(y)
        self.chunk = max(256, CHUNK_CELLS // max(256, self.features(np.arange(0)).shape[1]))

    @classmethod
    def of(cls, loader: NeighborLoader, device: torch.device) -> Seeds:
        """Return a loader's seeds, with the labels in its own `y`."""
        group = Group.current(device)
        y = as_labels(loader.own_source().labels_of(loader.input_data.node.long()))
        return cls(loader, y, PygLabels.fit(y, group), group)

    @cached_property
    def order(self) -> np.ndarray:
        """The positions that sort `nodes`."""
        return np.argsort(self.nodes)

    def label_columns(self, positions: np.ndarray) -> np.ndarray:
        return self.coding.indicators(self.y[positions])

    def features(self, positions: np.ndarray) -> Matrix:
        return as_matrix(self.loader.alone(self.nodes[positions]).x)

    def read(self, positions: np.ndarray) -> tuple[Matrix, np.ndarray]:
        return self.features(positions), self.label_columns(positions)

    def own_chunks(self, positions: np.ndarray | None = None) -> Iterator[np.ndarray]:
        positions = np.arange(self.count) if positions is None else positions
        for start in range(self.sharing.rank * self.chunk, len(positions), self.sharing.size * self.chunk):
            yield positions[start : start + self.chunk]

    def summed(self, array: np.ndarray) -> np.ndarray:
        return self.group.sum_(torch.from_numpy(np.ascontiguousarray(array)).to(self.group.device)).cpu().numpy()

    def total(
        self, term: Callable[[np.ndarray, Matrix, np.ndarray], np.ndarray], positions: np.ndarray | None = None
    ) -> np.ndarray:
        """The sum of term(positions, x, y) over all chunks of all ranks."""
        nothing = np.arange(0)
        terms = (term(chunk, *self.read(chunk)) for chunk in self.own_chunks(positions))
        return self.summed(sum(terms, term(nothing, *self.read(nothing))))

    def rows(self, term: Callable[[Matrix, np.ndarray], np.ndarray], positions: np.ndarray | None = None) -> np.ndarray:
        """term(x, y), which has a row for each node, of ascending `positions` or of all."""
        positions = np.arange(self.count) if positions is None else positions
        empty = term(*self.read(positions[:0]))
        found = np.zeros((len(positions), *empty.shape[1:]), empty.dtype)
        for chunk in self.own_chunks(positions):
            found[np.searchsorted(positions, chunk)] = term(*self.read(chunk))
        return self.summed(found) if self.sharing.size > 1 else found

    def label_total(self, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of term(positions), for which no feature is read."""
        return self.summed(sum(map(term, self.own_chunks()), term(np.arange(0))))

    @cached_property
    def total_count(self) -> int:
        """Return the number of seeds on all ranks."""
        return int(self.label_total(lambda positions: np.array([len(positions)]))[0])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.total(lambda _, x, y: np.asarray(x.sum(axis=0)).ravel()) / self.total_count

    @cached_property
    def units(self) -> np.ndarray:
        """Return each feature's unit: its deviation if it is Gaussian, and 0.4 for any 0/1 column, however rare."""
        mean = self.mean

        def distance(x: Matrix) -> np.ndarray:
            if isinstance(x, np.ndarray):
                return np.abs(x - mean).sum(axis=0)
            extra = np.abs(x.data - mean[x.indices]) - np.abs(mean[x.indices])
            return np.bincount(x.indices, extra, len(mean)) + x.shape[0] * np.abs(mean)

        variance = self.sum_of_squares / self.total_count - mean**2
        spread = self.total(lambda _, x, y: distance(x)) / self.total_count
        return np.where(variance > 1e-12 * mean**2, 0.8 * variance / spread.clip(min=1e-300), np.inf)

    @cached_property
    def sum_of_squares(self) -> np.ndarray:
        def squares(x: Matrix) -> np.ndarray:
            return np.square(x).sum(axis=0) if isinstance(x, np.ndarray) else np.asarray(x.power(2).sum(axis=0)).ravel()

        return self.total(lambda _, x, y: squares(x))
