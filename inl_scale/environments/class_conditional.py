"""The environments that `inl-plus` infers, once, before training."""

from __future__ import annotations

import numpy as np
import torch

from inl_scale.environments.mixture import Fitter, Mixture
from inl_scale.environments.mixture_search import search
from inl_scale.environments.source import Context, EnvironmentSource
from inl_scale.environments.streamed import TrainingRows
from inl_scale.ops.keys import stream

SAMPLE = 4096  # nodes that the search for K sees
MOST_COMPONENTS = 32
NODES_PER_COMPONENT = 20


def _even_sample(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions of as many nodes of each class as it has, up to one limit. With many labels, of any nodes."""
    order = random.permutation(len(labels))
    if labels.ndim == 1:
        order = order[np.argsort(labels[order], kind="stable")]
        place_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        order = order[np.argsort(place_in_class, kind="stable")]
    return np.sort(order[:SAMPLE])


class Sample:
    """The leading components and the labels of some training nodes, the same on every worker."""

    def __init__(self, rows: TrainingRows) -> None:
        self.components = rows.components(max(1, min(MOST_COMPONENTS, rows.count // NODES_PER_COMPONENT)))
        self.positions = _even_sample(rows.labels, stream(rows.context.config.seed, "sample"))
        x = np.zeros((len(self.positions), self.components.shape[1]))
        for chunk in rows.own_chunks(self.positions):
            x[np.searchsorted(self.positions, chunk)] = rows.read(chunk)[0] @ self.components
        self.x = rows.summed(x)
        self.y = rows.label_columns(self.positions)
        self.fitter = Fitter(self.x, self.y)

    def mixture_of(self, source: EnvironmentSource) -> Mixture:
        """The model of a table of environments, wherever that came from."""
        return self.fitter.fit(np.eye(source.count)[source.table.cpu().numpy()[self.positions]][None])


class ClassConditional(EnvironmentSource):
    """It chooses K itself, and is a single environment where it finds no clear set of them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        rows = TrainingRows(context)
        group = context.group
        self.sample = sample = Sample(rows)
        # One worker searches, so that rounding cannot give the others a different answer.
        mixture = search(sample.fitter, stream(context.config.seed, "search")) if group.rank == 0 else None
        mixture = group.share_object(mixture)
        table = np.zeros(rows.count, np.int32)
        for chunk in rows.own_chunks() if mixture else ():
            x, y = rows.read(chunk)
            table[chunk] = mixture.assign(x @ sample.components, y)
        names, numbers = np.unique(rows.summed(table), return_inverse=True)
        self.count = len(names)
        self.table.copy_(torch.from_numpy(numbers))
