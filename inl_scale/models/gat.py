"""GAT (Velickovic et al., 2018). An edge's weight multiplies its attention before that is normalised."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from inl_scale.models.backbone import Backbone, Shape, State
from inl_scale.ops.blocks import Block
from inl_scale.ops.layers import Fold, glorot, unmasked
from inl_scale.ops.sparse import Rows, dense, spmm, widened


def attention(row: Tensor, logits: Tensor, weight: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Weight * exp(logits), shifted for range, and each row's sum of it."""
    with torch.no_grad():  # a masked-out edge must not set the shift, or the others could all underflow
        live = torch.where(weight > 0, logits, -torch.inf)
        shift = logits.new_full((rows,), -torch.inf).scatter_reduce_(0, row, live, "amax").index_select(0, row)
        shift = torch.where(weight > 0, shift, logits)
    scores = weight * (logits - shift).exp()
    return scores, scores.new_zeros(rows).index_add(0, row, scores)


class Gat(Backbone):
    settings_read = ("heads",)

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.weight = nn.ParameterList(glorot(width, shape.hidden) for width in shape.widths)
        self.attend = nn.ParameterList(glorot(2, shape.heads, shape.hidden // shape.heads) for _ in shape.widths)
        self.bias = nn.ParameterList(torch.zeros(shape.hidden) for _ in shape.widths)

    def _projects_first(self, layer: int) -> bool:
        """Sampled batches have far fewer targets than sources, so training projects after gathering."""
        return not self.training if layer else self.shape.wide

    def _by_head(self, layer: int, fold: Fold) -> Tensor:
        return (self.weight[layer] if layer else fold(self.weight[0])).unflatten(1, (self.shape.heads, -1))

    def _send(self, layer: int, h: Rows, fold: Fold) -> State:
        """Return each node's message, and its attention terms as a source and as a target."""
        weight = self._by_head(layer, fold)
        terms = h @ torch.einsum("fhc,shc->fsh", weight, self.attend[layer]).flatten(1)
        return h @ weight.flatten(1) if self._projects_first(layer) else dense(h), widened(terms)

    def start(self, x: Rows, fold: Fold) -> State:
        return self._send(0, x, fold)

    def step(self, layer: int, block: Block, state: State, fold: Fold) -> State:
        values, terms = state
        heads = self.shape.heads
        looped = block.with_loops()
        targets, sources = looped.shape

        def per_head(index: Tensor, stride: int) -> Tensor:
            return (index * stride + torch.arange(heads, device=index.device)[:, None]).flatten()

        # Each (target, head) is a row of its own, so the sparse pair serves all heads in one call.
        row = per_head(looped.row, heads)
        as_source = terms.flatten().index_select(0, per_head(looped.col, 2 * heads))
        as_target = block.own(terms)[:, heads:].flatten().index_select(0, row)
        weight = torch.cat([block.weight, block.weight.new_ones(targets)]).repeat(heads)
        scores, total = attention(row, nn.functional.leaky_relu(as_source + as_target, 0.2), weight, targets * heads)
        if self._projects_first(layer):
            pattern = looped.rearranged(row, per_head(looped.col, heads), (targets * heads, sources * heads))
            mixed = spmm(pattern, scores, values.view(sources * heads, self.shape.hidden // heads)) / total[:, None]
        else:
            pattern = looped.rearranged(row, looped.col.repeat(heads), (targets * heads, sources))
            mixed = (spmm(pattern, scores, values) / total[:, None]).unflatten(0, (targets, heads))
            mixed = torch.einsum("nhf,fhc->nhc", mixed, self._by_head(layer, fold))
        h = self.activate(mixed.reshape(targets, self.shape.hidden) + self.bias[layer])
        return self._send(layer + 1, h, unmasked) if layer + 1 < self.shape.layers else (h,)
