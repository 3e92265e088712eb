"""The environments that `inl-plus` infers, once, before training."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from inl_scale.methods.context import Context
from inl_scale.methods.inl_plus.mixture import Fitter, Mixture
from inl_scale.methods.inl_plus.mixture_search import search
from inl_scale.methods.inl_plus.streamed import TrainingNodes
from inl_scale.methods.source import EnvironmentSource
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


class SearchSample:
    """The leading components and the labels of some training nodes, the same on every worker."""

    def __init__(self, training: TrainingNodes) -> None:
        self.components = training.components(max(1, min(MOST_COMPONENTS, training.count // NODES_PER_COMPONENT)))
        self.positions = _even_sample(training.labels, stream(training.context.config.seed, "sample"))
        x = np.zeros((len(self.positions), self.components.shape[1]))
        for chunk in training.own_chunks(self.positions):
            x[np.searchsorted(self.positions, chunk)] = training.read(chunk)[0] @ self.components
        self.x = training.summed(x)
        self.y = training.label_columns(self.positions)
        self.fitter = Fitter(self.x, self.y)

    def mixture_of(self, source: EnvironmentSource) -> Mixture:
        """The model of a table of environments, wherever that came from."""
        return self.fitter.fit(np.eye(source.count)[source.table.cpu().numpy()[self.positions]][None])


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
        return SearchSample(TrainingNodes(self.context))

    def _search(self) -> np.ndarray:
        training = TrainingNodes(self.context)
        group = self.context.group
        sample = self.sample
        # One worker searches, so that rounding cannot give the others a different answer.
        mixture = search(sample.fitter, stream(self.context.config.seed, "search")) if group.rank == 0 else None
        mixture = group.share_object(mixture)
        table = np.zeros(training.count, np.int32)
        if mixture is None:
            return table
        for chunk in training.own_chunks():
            x, y = training.read(chunk)
            table[chunk] = mixture.assign(x @ sample.components, y)
        # Numbered by first appearance, so that the search's own order does not show.
        _, first, numbers = np.unique(training.summed(table), return_index=True, return_inverse=True)
        return first.argsort().argsort()[numbers]
