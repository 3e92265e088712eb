"""The shape of a backbone, which lets one definition serve sampled batches and exact inference."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn

from inl_scale.ops.blocks import Block, Blocks
from inl_scale.ops.layers import Fold, activate_, unmasked
from inl_scale.ops.sparse import Rows, first
from inl_scale.ops.thin_layer import worth_fusing

State = tuple[Tensor, ...]


@dataclass(frozen=True, kw_only=True)
class Shape:
    features: int
    hidden: int
    layers: int
    dropout: float = 0.0
    heads: int = 1
    outputs: int = 0
    edge_features: int = 0
    weighted: bool = False

    @property
    def wide(self) -> bool:
        """Return whether to project features before gathering them, which changes the cost and not the result."""
        return self.features > max(128, 2 * self.hidden)

    @property
    def widths(self) -> list[int]:
        """The input width of each layer."""
        return [self.features, *[self.hidden] * (self.layers - 1)]


class Backbone(nn.Module):
    """The base class of a network that serves both sampled training and exact layer-wise inference.

    A subclass defines `start`, a map of each node's features to its state, and `step`, one round of message passing
    from a block's sources to its targets. A state is a tuple of tensors with a row for each node, and the last
    state's first tensor is the embedding.

    Args:
        shape: The numbers of features, hidden units and layers, and the dropout rate.
    """

    default_layers = 2  # 0 gives one for each hop
    deep = False  # may have more layers than the sample has hops
    reads_edge_weights = True  # otherwise no edge mask can reach it
    reads_edge_attr = False
    trains_on_edges = True  # otherwise it passes messages only when it predicts
    counts_neighbours = False  # in a way that a sample cannot be scaled up for
    needs_hidden_head = True  # otherwise the head is one linear layer
    twice_differentiable = True
    has_fixed_shapes = False  # it runs on a GPU's trees
    reads_bfloat16_tables = False  # its `step` reads a state only through its block
    settings_read: tuple[str, ...] = ()

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def start(self, x: Rows, fold: Fold) -> State:
        raise NotImplementedError

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        raise NotImplementedError

    @property
    def transforms_first(self) -> bool:
        """Return whether prediction transforms before it aggregates, which pays whenever the first layer narrows."""
        return self.shape.wide or (not self.training and self.shape.features > max(32, self.shape.hidden))

    @property
    def dropout_in_force(self) -> float:
        return self.shape.dropout if self.training else 0.0

    def activate(self, h: Tensor) -> Tensor:
        """ReLU and dropout, in place."""
        return activate_(h, self.dropout_in_force)

    def blocks(self, batch: Blocks, mask: Tensor | None, hops: int) -> list[Block]:
        """Return each layer's edges, trimmed to the nodes that the next layer reads."""
        return [batch.block(hops + later, mask) for later in reversed(range(self.shape.layers))]

    def rounds(self, blocks: list[Block], state: State, fold: Fold, done: int = 0) -> Tensor:
        for layer in range(done, len(blocks)):
            sources = blocks[layer].pattern.shape[1]
            state = tuple(first(h, sources) for h in state)
            state = self.step(layer, blocks[layer], state, fold)
        return state[0]

    @property
    def fused_inputs(self) -> int:
        """The input width of the first layer in `two_fused_rounds`, or 0 if the backbone has no such shortcut."""
        return 0

    def two_fused_rounds(self, first: Block, second: Block, x: Tensor, fold: Fold) -> State:
        """Give the state after two rounds without storing the first one's output, which is a step's largest tensor."""
        raise NotImplementedError

    def forward(self, batch: Blocks, mask: Tensor | None = None, fold: Fold = unmasked, hops: int = 0) -> Tensor:
        """Embed the nodes within `hops` of a seed."""
        blocks = self.blocks(batch, mask, hops)
        state = self.start(batch.x, fold)
        if (
            len(blocks) < 2
            or not self.fused_inputs
            or not worth_fusing(self.fused_inputs, self.shape.hidden, blocks[1].pattern)
        ):
            return self.rounds(blocks, state, fold)
        x = state[0][: blocks[0].pattern.shape[1]]
        return self.rounds(blocks, self.two_fused_rounds(blocks[0], blocks[1], x, fold), fold, done=2)
