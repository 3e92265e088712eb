"""One model's predictions for some nodes, on as much of the graph as they depend on."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.k_hop import k_hop_graph
from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.view import View
from inl_scale.loader.plan import cut
from inl_scale.models.backbone import State
from inl_scale.models.model import LocalModel
from inl_scale.models.query import AggregateCache, Query
from inl_scale.ops.blocks import NodeRows
from inl_scale.ops.collectives import Group
from inl_scale.ops.keys import at_most

NODES_IN_A_PIECE = 1 << 16  # about; its tables then stay in memory
MOST_OVERLAP = 8  # times that pieces may go over the graph, before one pass over it is the cheaper
MOST_MOVED_ENTRIES = 1 << 26  # to a GPU, of a graph that lives on the host
_PROBED_NODES = 32


def _sampled(fanout: tuple[int, ...], hops: int) -> list[int]:
    """Return a fan-out under which a node always keeps the same neighbours, whichever others are predicted."""
    return [-1 if min(fanout, default=-1) < 0 else max(fanout)] * hops


def in_pieces(view: View, nodes: np.ndarray, hops: int, fanout: tuple[int, ...]) -> list[np.ndarray]:
    """`nodes`, cut so that each piece's surroundings are small. They stay together where those overlap too much."""
    if view.num_nodes <= NODES_IN_A_PIECE or len(nodes) <= _PROBED_NODES:
        return [nodes]
    probed = torch.as_tensor(at_most(nodes, _PROBED_NODES), device=view.device)
    probe = k_hop_graph(view, probed, _sampled(fanout, hops), 8 * NODES_IN_A_PIECE)
    if probe is None:
        return [nodes]
    reach = probe.num_nodes / _PROBED_NODES
    if reach * len(nodes) > MOST_OVERLAP * view.num_nodes:
        return [nodes]
    return cut(nodes, int(NODES_IN_A_PIECE / reach))


@dataclass
class Subgraph:
    """`wanted` are numbered as in `view`. It keeps what the next epoch's model can use again."""

    view: View
    wanted: Tensor
    known: KnownLabels | None
    group: Group
    fanout: tuple[int, ...] = ()
    label_inputs: NodeRows | None = field(default=None, init=False)
    _summaries: AggregateCache = field(default_factory=AggregateCache, init=False)

    @classmethod
    def around(
        cls, view: View, nodes: np.ndarray, hops: int, known: KnownLabels | None, group: Group, fanout: tuple[int, ...]
    ) -> Subgraph:
        wanted = torch.as_tensor(nodes, device=view.device)
        sampled = _sampled(fanout, hops)
        most_nodes = torch.inf if max(sampled, default=-1) > 0 else view.num_nodes / 2  # past that, copying won't pay
        k_hop = k_hop_graph(view, wanted, sampled, most_nodes) if len(nodes) <= most_nodes else None
        if k_hop is None:
            return cls(view, wanted, known, group, fanout)
        if len(k_hop.indices) <= MOST_MOVED_ENTRIES and k_hop.num_nodes <= 16 * NODES_IN_A_PIECE:
            k_hop.move_to(group.device)
        first_rows = torch.arange(len(nodes), device=k_hop.device)
        return cls(k_hop, first_rows, known and known.among(k_hop.members.cpu().numpy()), group, fanout)

    def labels(self, model: LocalModel) -> NodeRows | None:
        if self.label_inputs is None:
            self.label_inputs = model.label_inputs(self.view, self.wanted, self.known, self.group)
        return self.label_inputs

    def query(self, model: LocalModel, embeddings: bool = False) -> Query:
        return Query(self.group, self.fanout, embeddings, self.labels(model), self._summaries)

    def predict(self, model: LocalModel, embeddings: bool = False) -> State:
        """A row for each wanted node."""
        return model.predict(self.view, self.wanted, self.query(model, embeddings))
