"""Sums over the training nodes' features and labels, streamed in chunks and all-reduced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch

from inl_scale.graph.features import as_matrix
from inl_scale.graph.stored_features import Matrix
from inl_scale.methods.context import Context
from inl_scale.ops.keys import stream

CHUNK_CELLS = 1 << 21
_POWER_STEPS = 4


class TrainingNodes:
    """The chunks are the same whatever the workers, who only share them out."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.schema = context.view.schema
        self.count = len(context.nodes)
        self.targets = context.node_loss.y.cpu().numpy()
        self.labels = self.schema.task.as_classes(self.targets)
        self.chunk = max(256, CHUNK_CELLS // max(256, self.schema.width))

    def read(self, positions: np.ndarray) -> tuple[Matrix, np.ndarray]:
        view = self.context.view
        x = view.features(torch.as_tensor(self.context.nodes[positions], device=view.device))
        return as_matrix(x), self.label_columns(positions)

    def label_columns(self, positions: np.ndarray) -> np.ndarray:
        return self.schema.task.indicators(self.targets[positions])

    def own_chunks(self, positions: np.ndarray | None = None) -> Iterator[np.ndarray]:
        group = self.context.group
        positions = np.arange(self.count) if positions is None else positions
        for start in range(group.rank * self.chunk, len(positions), group.size * self.chunk):
            yield positions[start : start + self.chunk]

    def summed(self, array: np.ndarray) -> np.ndarray:
        group = self.context.group
        return group.sum_(torch.from_numpy(np.ascontiguousarray(array)).to(group.device)).cpu().numpy()

    def total(self, term: Callable[[np.ndarray, Matrix, np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of term(positions, x, y) over all chunks of all workers."""
        nothing = np.arange(0)
        own = sum((term(chunk, *self.read(chunk)) for chunk in self.own_chunks()), term(nothing, *self.read(nothing)))
        return self.summed(own)

    @cached_property
    def mean(self) -> np.ndarray:
        """Of each input. The schema's is of all the nodes that training sees, and this of the labelled ones."""
        return self.total(lambda _, x, y: np.asarray(x.sum(axis=0)).ravel()) / self.count

    @cached_property
    def mean_square(self) -> np.ndarray:
        def squares(x: Matrix) -> np.ndarray:
            return np.square(x).sum(axis=0) if isinstance(x, np.ndarray) else np.asarray(x.power(2).sum(axis=0)).ravel()

        return self.total(lambda _, x, y: squares(x)) / self.count

    @cached_property
    def scale(self) -> np.ndarray:
        """A unit for each feature: its deviation if it is Gaussian, and 0.4 for any 0/1 column, however rare."""
        mean = self.mean

        def distance(x: Matrix) -> np.ndarray:
            if isinstance(x, np.ndarray):
                return np.abs(x - mean).sum(axis=0)
            extra = np.abs(x.data - mean[x.indices]) - np.abs(mean[x.indices])
            return np.bincount(x.indices, extra, len(mean)) + x.shape[0] * np.abs(mean)

        variance = self.mean_square - mean**2
        spread = self.total(lambda _, x, y: distance(x)) / self.count
        return np.where(variance > 1e-12 * mean**2, 0.8 * variance / spread.clip(min=1e-300), np.inf)

    def components(
        self, width: int, kept_share: np.ndarray | float = 1, without: np.ndarray | None = None
    ) -> np.ndarray:
        """[features, at most `width`]: reads the leading principal components, by subspace iteration.

        They are those of the gated and scaled features, once the directions in `without` are projected out.
        """
        mean = self.mean
        factor = (kept_share / self.scale)[:, None]
        removed = np.linalg.qr(np.zeros((len(mean), 0)) if without is None else without / self.scale[:, None])[0]

        def rest(columns: np.ndarray) -> np.ndarray:
            return columns - removed @ (removed.T @ columns)

        def covariance_times(probe: np.ndarray) -> np.ndarray:
            return self.total(lambda _, x, y: x.T @ (x @ probe)) - self.count * np.outer(mean, mean @ probe)

        image = stream(self.context.config.seed, "components").normal(size=(len(mean), min(len(mean), width + 8)))
        for _ in range(_POWER_STEPS):
            basis = rest(np.linalg.qr(image)[0])
            image = rest(factor * covariance_times(factor * basis))
        return factor * basis @ np.linalg.eigh(basis.T @ image)[1][:, ::-1][:, :width]
