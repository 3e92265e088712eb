"""The trainer's edge masks (INL, Eq. 2 and 3), which run on blocks of a batch or of the whole graph."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.graph.aggregates import Aggregator
from inl_scale.graph.schema import Schema
from inl_scale.invariance.masks import EndpointSimilarity, edge_mask_output
from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.models.sage import Sage
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.layers import Fold, glorot, unmasked
from inl_scale.ops.sparse import Pattern, Rows, first, sddmm
from inl_scale.ops.thin_layer import ThinLayer, worth_fusing


class EdgeMask(nn.Module):
    """M^A: an edge's weight is a function of z_u . z_v, where z = output(network(inputs))."""

    network: Backbone
    output: nn.Module
    summariser: Aggregator | None
    gain = 1.0

    def amplified(self, weights: Tensor) -> Tensor:
        return weights if self.gain == 1 else self.gain * weights

    def products(self, pattern: Pattern, own: Tensor, z: Tensor) -> Tensor:
        """z_u . z_v for each entry. `own` holds the targets' rows of z."""
        return sddmm(pattern, own, z)

    def weigh(self, products: Tensor) -> Tensor:
        raise NotImplementedError

    def hidden(self, batch: Blocks, hops: int) -> Tensor:
        """The network's output for the nodes within `hops` of a seed."""
        if self.network.shape.layers:
            return self.network(batch, hops=hops)
        count = batch.nodes_within[min(hops, len(batch.nodes_within) - 1)]
        if self.summariser and batch.summary is not None:
            return self.network.start(batch.summary[:count], unmasked)[0]
        return first(self.network.start(batch.x, unmasked)[0], count)

    def between_seeds(self, batch: Blocks, pairs: Pattern) -> Tensor:
        """z_u . z_v for pairs of seeds."""
        z = self.output(self.hidden(batch, 0))
        return self.products(pairs, z, z)

    def forward(self, batch: Blocks, hops: int) -> Tensor:
        """The weights of the edges into the nodes within `hops` of a seed."""
        pattern = batch.pattern(hops)
        z = self.output(self.hidden(batch, hops + 1))
        return self.weigh(self.products(pattern, first(z, pattern.shape[0]), z))


class _PerNode(Backbone):
    """A layer that passes no messages. A row of aggregates ends in a 1, which stands in for the bias."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.weight = glorot(shape.features, shape.hidden)

    def start(self, x: Rows, fold: Fold) -> State:
        return (self.activate(x @ self.weight),)


class SoftEdgeMask(EdgeMask):
    """Eq. 2: sigmoid(z_u . z_v).

    The `ego` network passes messages inside the batch. The `precomputed` one is an MLP on each
    node's summary, so it is cheaper, and the same in any batch. The `own` one reads a node's own features,
    and so needs no table of all nodes.
    """

    output: nn.Linear

    def __init__(self, schema: Schema, network: str, hidden: int) -> None:
        super().__init__()
        self.summariser = Aggregator(schema) if network == "precomputed" else None
        if network == "ego":
            self.network = Sage(Shape(features=schema.width, hidden=hidden, layers=2))
        else:
            self.network = _PerNode(Shape(features=(self.summariser or schema).width, hidden=hidden, layers=0))
        self.output = edge_mask_output(hidden)

    def weigh(self, products: Tensor) -> Tensor:
        return products.sigmoid()

    def forward(self, batch: Blocks, hops: int) -> Tensor:
        # z_u . z_v = h_u . (W^T W h_v), which spares the many sources the last layer.
        pattern = batch.pattern(hops)
        gram = self.output.weight.T @ self.output.weight
        shape = self.network.shape
        if batch.summary is not None and worth_fusing(shape.features, shape.hidden, pattern):
            summary = batch.summary[: pattern.shape[1]]
            sources = ThinLayer(summary[:, :0], summary, self.get_parameter("network.weight"))
            return self.weigh(sources.sddmm(pattern, self.hidden(batch, hops) @ gram))
        h = self.hidden(batch, hops + 1)
        return self.weigh(sddmm(pattern, first(h, pattern.shape[0]) @ gram, h))


class _WithSimilarity(_PerNode):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.output = edge_mask_output(shape.hidden)
        self.likeness = EndpointSimilarity(shape.features)

    def start(self, x: Rows, fold: Fold) -> State:
        return (torch.cat([self.output(super().start(x, fold)[0]), self.likeness(x)], dim=1),)


class SignedEdgeMask(EdgeMask):
    """The corrected mask, which can say "alike, and so suspect". It reads no neighbours, who would blur that."""

    network: _WithSimilarity

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.network = _WithSimilarity(Shape(features=features, hidden=hidden, layers=0))
        self.output = nn.Identity()
        self.summariser = None

    def products(self, pattern: Pattern, own: Tensor, z: Tensor) -> Tensor:
        return sddmm(pattern, self.network.likeness.signed(own), z)

    def weigh(self, products: Tensor) -> Tensor:
        return products.sigmoid()


class TopEdgeMask(SoftEdgeMask):
    """GIL's mask: edges above one cut for the whole graph keep their score, and the rest weigh nothing."""

    cut: Tensor

    def __init__(self, schema: Schema, network: str, hidden: int) -> None:
        super().__init__(schema, network, hidden)
        self.register_buffer("cut", torch.tensor(-1e30))

    def weigh(self, products: Tensor) -> Tensor:
        return products.sigmoid() * (products >= self.cut)
