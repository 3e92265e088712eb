"""Sums over the training nodes' features and labels, streamed in chunks and all-reduced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from inl_scale.errors import InputError
from inl_scale.graph.features import as_matrix
from inl_scale.graph.stored_features import Matrix
from inl_scale.ops.collectives import Group

if TYPE_CHECKING:
    from inl_scale.loader.neighbor_loader import NeighborLoader

CHUNK_CELLS = 1 << 21
QUANTILE_BINS = 5  # stand in for the classes of a regression


class Seeds:
    """A loader's input nodes, by their positions. The chunks are the same whatever the ranks, which share them out.

    `labels` are class numbers, or a 0/1 column for each label with -1 for missing. Their `columns` span a constant.
    """

    def __init__(
        self,
        loader: NeighborLoader,
        labels: np.ndarray,
        columns: Callable[[np.ndarray], np.ndarray],
        outputs: int,
        group: Group,
    ) -> None:
        self.loader = loader
        self.labels = labels
        self.label_columns = columns
        self.outputs = outputs  # of a model; a regression has 1
        self.group = group
        self.sharing = loader.place()[0]  # one rank alone, if each has a loader of its own nodes
        self.key = group.share_object(loader.place()[1])
        self.nodes = loader.input_data.node.numpy()
        self.count = len(labels)
        self.chunk = max(256, CHUNK_CELLS // max(256, self.features(np.arange(0)).shape[1]))

    @classmethod
    def of(cls, loader: NeighborLoader, device: torch.device) -> Seeds:
        """With the labels in the loader's own `y`."""
        group = Group.current(device)
        y = loader.own_source().labels_of(loader.input_data.node.long()).cpu()
        y = y.flatten() if y.ndim > 1 and y.shape[1] == 1 else y
        if y.ndim > 1:
            known = y.float().nan_to_num(-1).long().numpy()
            return cls(loader, known, lambda at: np.c_[known[at].clip(min=0), np.ones(len(at))], y.shape[1], group)
        is_regression = y.is_floating_point() and any(group.gather_objects(not ((y == 0) | (y == 1)).all()))
        if y.isnan().any() or (not is_regression and (y < 0).any()):
            raise InputError("some input nodes have no label: give the loader only the labelled training nodes")
        if is_regression:
            cuts = group.share_object(np.quantile(y.numpy(), np.arange(1, QUANTILE_BINS) / QUANTILE_BINS))
            y = torch.from_numpy(np.searchsorted(cuts, y.numpy()))
        labels = y.long().numpy()
        classes = np.arange(1 + max(group.gather_objects(int(labels.max(initial=0)))))
        outputs = 1 if is_regression else len(classes)
        return cls(loader, labels, lambda at: (labels[at, None] == classes).astype(float), outputs, group)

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
        """On all ranks."""
        return int(self.label_total(lambda positions: np.array([len(positions)]))[0])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.total(lambda _, x, y: np.asarray(x.sum(axis=0)).ravel()) / self.total_count

    @cached_property
    def sum_of_squares(self) -> np.ndarray:
        def squares(x: Matrix) -> np.ndarray:
            return np.square(x).sum(axis=0) if isinstance(x, np.ndarray) else np.asarray(x.power(2).sum(axis=0)).ravel()

        return self.total(lambda _, x, y: squares(x))
