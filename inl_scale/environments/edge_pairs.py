"""Training edges drawn uniformly, each beside a pair of the same classes that is no edge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from inl_scale.environments.streamed import TrainingRows, as_matrix
from inl_scale.graph.build import Matrix
from inl_scale.ops.keys import stream

DRAWS, EDGES_A_DRAW = 16, 1 << 12


@dataclass
class Ends:
    nodes: np.ndarray
    rows: TrainingRows

    def features(self) -> Matrix:
        view = self.rows.context.view
        return as_matrix(view.features(torch.as_tensor(self.nodes, device=view.device)))

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """Each node's entry in a table of the labelled training nodes, or -1 if it is not one."""
        training = self.rows.context.nodes
        place = np.searchsorted(training, self.nodes).clip(max=len(training) - 1)
        return np.where(training[place] == self.nodes, table[place], -1)


def own_draws(rows: TrainingRows) -> Iterator[tuple[Ends, Ends, Ends]]:
    """This worker's share: targets, sources, and for each source a random classmate.

    For a source with no label, or many, that is any training node.
    """
    context = rows.context
    labels = rows.labels if rows.labels.ndim == 1 else np.zeros(rows.count, int)
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    for draw in range(context.group.rank, DRAWS, context.group.size):
        random = stream(context.config.seed, "edge pairs", draw)
        target, source = (Ends(each.cpu().numpy(), rows) for each in context.view.draw_edges(EDGES_A_DRAW, random)[:2])
        own = source.look_up(labels)
        first, choices = np.where(own < 0, 0, (sizes.cumsum() - sizes)[own]), np.where(own < 0, rows.count, sizes[own])
        yield target, source, Ends(context.nodes[order[first + random.integers(choices)]], rows)
