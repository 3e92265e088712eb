"""Prediction one layer at a time, in memory that does not grow with the edges."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from inl_scale.graph.node_tables import full_block, map_nodes, receptive_fields
from inl_scale.graph.view import View
from inl_scale.models.backbone import Backbone, State
from inl_scale.models.masks import EdgeMask
from inl_scale.models.query import Query
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Fold, is_narrow, unmasked
from inl_scale.ops.sparse import Rows, moved, sent


class Layerwise:
    """One network on one view. Tables have a row for each node of the view; only those asked for are filled.

    They lie with the graph. If that is on the host, each chunk of work goes to the GPU and back.
    """

    def __init__(self, view: View, edge_mask: EdgeMask | None, query: Query, is_thread_safe: bool) -> None:
        self.view = view
        self.edge_mask = edge_mask
        self.query = query
        self.group = query.group
        self.fanout = query.fanout or (-1,)
        self.is_thread_safe = is_thread_safe

    @torch.no_grad()
    def mask_embeddings(self, nodes: Tensor) -> Tensor | None:
        mask = self.edge_mask
        if mask is None:
            return None
        inputs = self.view.features
        if mask.summariser:
            inputs = partial(self.query.summaries.table(mask.summariser, self.view, self.group).index_select, 0)
        fields = receptive_fields(self.view, nodes, mask.network.shape.layers)
        return self._run(mask.network, inputs, fields, None, unmasked, lambda h, _: (mask.output(h),))[0]

    def _on_device(self, block: Block, tables: State) -> tuple[Block, State]:
        """Move a block to the device, with just the rows of `tables` that it reads."""
        device = self.group.device
        if self.view.device == device:
            return block, tables
        block, sources = block.compacted()
        return block.to(device), tuple(sent(table.index_select(0, sources), device) for table in tables)

    @torch.no_grad()
    def edge_weights(self, block: Block, z: Tensor | None) -> Tensor | None:
        mask = self.edge_mask
        if z is None or mask is None:
            return None
        if z.device != self.group.device:
            block, (z,) = self._on_device(block, (z,))
        return mask.weigh(mask.products(block.pattern, block.own(z), z))

    @torch.no_grad()
    def run(self, backbone: Backbone, fold: Fold, nodes: Tensor, finish: Callable[[Tensor, Tensor], State]) -> State:
        """A row for each of `nodes`. `finish` makes them from the embeddings of a chunk, and that chunk."""
        fields = receptive_fields(self.view, nodes, backbone.shape.layers)
        return self._run(backbone, self.view.features, fields, self.mask_embeddings(fields[-1]), fold, finish, True)

    def _run(
        self,
        network: Backbone,
        inputs: Callable[[Tensor], Rows],
        fields: list[Tensor],
        z: Tensor | None,
        fold: Fold,
        finish: Callable[[Tensor, Tensor], State],
        compact: bool = False,
    ) -> State:
        def advance(rounds: int, state: State, chunk: Tensor) -> State:
            if rounds:
                hop = min(network.shape.layers - rounds, len(self.fanout) - 1)
                block = full_block(self.view, chunk, self.fanout[hop], network.reads_edge_attr)
                mask = self.edge_weights(block, z)
                block, state = self._on_device(block, state)
                state = network.step(
                    rounds - 1,
                    block.masked(self.edge_mask.amplified(mask) if self.edge_mask and mask is not None else None),
                    state,
                    fold,
                )
            else:
                state = network.start(moved(inputs(chunk), self.group.device), fold)
            return finish(state[0], chunk) if rounds == network.shape.layers else state

        narrow = compact and is_narrow() and network.reads_bfloat16_tables and self.group.device.type == "cpu"
        state: State = ()
        for rounds, nodes in enumerate(reversed(fields)):
            is_compact = compact and rounds == network.shape.layers
            state = map_nodes(
                self.view,
                nodes,
                partial(advance, rounds, state),
                self.group,
                self.is_thread_safe,
                is_compact,
                narrow and not is_compact,
            )
        return state
