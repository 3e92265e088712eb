"""A node's features beside their 1- and 2-hop means and a 1, propagated once for each visible graph."""

from __future__ import annotations

import torch
from torch import Tensor

from inl_scale.graph.node_tables import map_nodes, neighbour_means
from inl_scale.graph.schema import Schema
from inl_scale.graph.view import View
from inl_scale.ops.blocks import Block
from inl_scale.ops.collectives import Group
from inl_scale.ops.memory import scratch
from inl_scale.ops.sparse import Rows, dense

WIDEST = 128
PROJECTED = 32


def aggregate_width(inputs: int) -> int:
    return 3 * (PROJECTED if inputs > WIDEST else inputs) + 1


class Aggregator(torch.nn.Module):
    """Wide features first go through a fixed random projection, which is saved with the model."""

    projection: Tensor | None

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        count = schema.width
        length = max(sum(m**2 + d**2 for m, d in zip(schema.scaling.mean, schema.scaling.deviation)), 1e-12) ** 0.5
        self.register_buffer("projection", torch.randn(count, PROJECTED) / length if count > WIDEST else None)
        self.width = aggregate_width(count)

    def narrow(self, x: Rows) -> Tensor:
        if self.projection is None:
            return dense(x)
        return x @ self.projection.to((x if isinstance(x, Tensor) else x.values).device)

    def of_whole_graph(self, x: Rows, block: Block) -> Tensor:
        own = self.narrow(x)
        near = block.mean(own)
        return torch.cat([own, near, block.mean(near), own.new_ones(own.shape[0], 1)], dim=1)

    @torch.no_grad()
    def table(self, view: View, group: Group) -> Tensor:
        (own,) = map_nodes(view, view.all_nodes(), lambda chunk: (self.narrow(view.features(chunk)),), group)
        near = neighbour_means(view, own, group)
        far = neighbour_means(view, near, group)
        return torch.cat(
            [own, near, far, own.new_ones(len(own), 1)],
            dim=1,
            out=scratch((view.num_nodes, self.width), own.dtype, view.device),
        )
