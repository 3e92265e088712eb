"""Edges of the labelled training nodes, drawn uniformly, each beside a pair of the same classes that is no edge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from inl_scale.graph.stored_features import Matrix
from inl_scale.invariance.labels import classmates_in
from inl_scale.invariance.seeds import Seeds
from inl_scale.loader.samplers import draw_edges
from inl_scale.ops.keys import stream
from inl_scale.ops.sparse import as_matrix

DRAWS = 16
EDGES_A_DRAW = 1 << 12


@dataclass
class Ends:
    nodes: np.ndarray
    training: Seeds

    def features(self) -> Matrix:
        return as_matrix(self.training.loader.alone(self.nodes).x)

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """Each node's entry in a table of the labelled training nodes, or -1 if it is not one."""
        labelled = self.training.nodes
        place = np.searchsorted(labelled, self.nodes).clip(max=len(labelled) - 1)
        return np.where(labelled[place] == self.nodes, table[place], -1)


def edge_count(training: Seeds) -> int:
    """How many edges there are to draw, each way."""
    return int(training.loader.own_source().graph.degree[training.nodes].sum())


def own_draws(training: Seeds) -> Iterator[tuple[Ends, Ends, Ends]]:
    """This worker's share: one end of each edge, the other, which has a label, and a classmate of that one."""
    graph = training.loader.own_source().graph
    classmates = classmates_in(training.labels)
    positions = np.arange(training.count)
    labelled = torch.as_tensor(training.nodes, device=graph.degree.device)
    for draw in range(training.group.rank, DRAWS, training.group.size):
        random = stream(training.key, "edge pairs", draw)
        ends = torch.stack(draw_edges(graph, EDGES_A_DRAW, random, labelled)[:2]).cpu().numpy()
        second_is_labelled = Ends(ends[1], training).look_up(positions) >= 0
        ends = np.where(second_is_labelled, ends, ends[::-1])
        labelled_end = Ends(ends[1], training)
        classmate = training.nodes[classmates(labelled_end.look_up(positions), random)]
        yield Ends(ends[0], training), labelled_end, Ends(classmate, training)
