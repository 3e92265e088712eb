"""A trained model as an ordinary module on `x` and `edge_index`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inl_scale.graph.derived import DEGREE_NAMES, DEGREE_RANK, RELATIVE_DEGREE, degree_features, degree_ranks
from inl_scale.graph.edge_columns import scaled
from inl_scale.graph.edge_summaries import are_edge_summaries, summaries_of
from inl_scale.graph.features import Scaler
from inl_scale.models.predictor import Predictor
from inl_scale.ops.blocks import Blocks
from inl_scale.utils.errors import InputError


class GraphModule(nn.Module):
    """Gives every node's logits, or a regression's predictions, on the whole graph at once, differentiably.

    `x` holds unscaled features in the order of `features`; the outputs are in the order of `classes`.
    Edges are cleaned as at import. With `edge_attr`, `x` may leave out the edges' aggregates, which come last.
    """

    def __init__(
        self, predictor: Predictor, predict: Callable[..., Any] | None = None, hops: int | None = None
    ) -> None:
        super().__init__()
        self.predict = predict  # from tables, for a model that was loaded from a run
        self.predictor = predictor
        self.hops = hops  # within which the nodes must lie for `predict` to give the whole graph's answer
        self.features = predictor.schema.features.names
        self.classes = predictor.schema.task.classes
        edges = predictor.schema.edges
        self.edge_features = [*edges.names, *edges.kinds] if edges else []
        self.summaries = int(are_edge_summaries(predictor.schema.features).sum())
        self.eval()

    def forward(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor | None = None, edge_attr: Tensor | None = None
    ) -> Tensor:
        """Compute every node's logits, or a regression's predictions, as for nodes with no known labels nearby.

        Args:
            x: The unscaled features, in the order of `features`; or None if the nodes had none.
            edge_index: The edges.
            edge_weight: Their weights, if the model was trained with any.
            edge_attr: Their features, in the order of `edge_features`, if the model was trained with any.

        Returns:
            A row for each node, with a column for each of `classes`.
        """
        outputs = self.predictor.whole_graph_logits(self._batch(x, edge_index, edge_weight, edge_attr))
        return self.predictor.schema.task.module_outputs(outputs)

    def embed(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor | None = None, edge_attr: Tensor | None = None
    ) -> Tensor:
        """The backbone's output, before the head. Of a user's own network, the input of its last layer."""
        batch = self._batch(x, edge_index, edge_weight, edge_attr)
        if self.predictor.user_module is None:
            return self.predictor.node_embeddings(self.predictor.embed(batch))
        with self.predictor.user_module.recorded_embeddings() as recorded:
            self.predictor.embed(batch)
        return recorded[0]

    def _inputs(self, x: Tensor) -> Tensor:
        """Scaled in float64, so that large numbers keep their precision."""
        if x.ndim != 2 or x.shape[1] != len(self.features):
            raise InputError(
                f"x has shape {tuple(x.shape)}, and the model reads {len(self.features)} features"
                + (": pass edge_attr too, from which the edges' aggregates are made" if self.summaries else "")
            )
        schema = self.predictor.schema
        read = x[:, schema.inputs].double()
        return Scaler(schema, 0.0, torch.float64, x.device)(read).nan_to_num(nan=0.0).to(self._dtype)

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _edge_attr(self, edge_attr: Tensor | None) -> Tensor:
        columns = self.predictor.schema.edges
        assert columns
        if edge_attr is None or edge_attr.shape[1] != len(self.edge_features):
            raise InputError(f"the model reads {len(self.edge_features)} features of each edge: pass them as edge_attr")
        return scaled(edge_attr[:, : len(columns.names)], columns.table(torch.float64, edge_attr.device)).to(
            self._dtype
        )

    def _degree_features(self, source: Tensor, target: Tensor, count: int) -> Tensor:
        """Derive the features that an import gives to nodes that have none."""
        degree = target.bincount(minlength=count).int().cpu().numpy()
        graph = (np.concatenate([[0], degree.cumsum()]), source.int().cpu().numpy(), degree[None])
        profile = degree_features(*graph)[1][0]
        columns = dict(zip(DEGREE_NAMES, profile.T))
        columns |= {RELATIVE_DEGREE: profile[:, 0] - profile[:, 1], DEGREE_RANK: degree_ranks(*graph)[0]}
        return torch.from_numpy(np.stack([columns[name] for name in self.features], axis=1)).to(source.device)

    def _batch(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor | None, edge_attr: Tensor | None
    ) -> Blocks:
        schema = self.predictor.schema
        edge_index = edge_index.long()
        x = edge_index.new_empty(int(edge_index.max()) + 1, 0).double() if x is None else x
        x = x if x.layout == torch.strided else x.to_dense()
        count = x.shape[0]
        checks = not torch.compiler.is_exporting() and edge_index.numel()
        if checks and not 0 <= edge_index.min() <= edge_index.max() < count:
            raise InputError(f"edge_index names nodes outside the {count} rows of x")
        if edge_weight is not None and edge_weight.ndim > 1 and edge_attr is None:  # in the place that PyG's layers use
            edge_weight, edge_attr = None, edge_weight
        edge_attr = edge_attr[:, None] if edge_attr is not None and edge_attr.ndim == 1 else edge_attr
        weight = torch.ones_like(edge_index[0]) if edge_weight is None else edge_weight.double() / schema.weight_scale
        numbers = (
            None
            if edge_attr is None
            else edge_attr[:, : len(schema.edges.names) if schema.edges and schema.edges.kinds else None]
        )
        ranks = [weight, *(numbers.T if numbers is not None and self.predictor.reads_edge_attr else ())]
        source, target, kept = _cleaned(edge_index, count, schema.directed, ranks)
        weight = weight.to(self._dtype).index_select(0, kept)
        degree = weight.new_zeros(count).index_add(0, target, weight)
        if self.summaries and numbers is not None and x.shape[1] == len(self.features) - self.summaries:
            neighbours = torch.zeros_like(degree).index_add(0, target, torch.ones_like(weight))
            x = torch.cat([x.double(), summaries_of(edge_index, numbers, neighbours, schema.directed)], dim=1)
        if not x.shape[1] and self.features[0] == DEGREE_NAMES[0]:
            x = self._degree_features(source, target, count)
        x = self._inputs(x)
        batch = Blocks(
            torch.arange(count, device=x.device), source, target, weight, degree, [count], [kept.shape[0]], x
        )
        if self.predictor.reads_edge_attr:
            batch.edge_attr = self._edge_attr(edge_attr).index_select(0, kept)
            if edge_attr is not None and schema.edges and schema.edges.kinds:
                given = edge_attr[:, len(schema.edges.names) :].to(self._dtype)
                kinds = _kinds_by_direction(edge_index, given, target * count + source, count, schema.directed)
                batch.edge_attr = torch.cat([batch.edge_attr, kinds], dim=1)
            if torch.compiler.is_exporting() and self.predictor.user_module:  # batch normalisation branches on it
                torch._check(kept.shape[0] > 0)
        if self.predictor.summariser is not None:
            batch.summary = self.predictor.summariser.of_whole_graph(x, batch.block(0))
        return batch


def _cleaned(edge_index: Tensor, count: int, directed: bool, ranks: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Sources, targets and positions in `edge_index`, with no self-loop, and of repeats the highest in `ranks`."""
    order = torch.arange(edge_index.shape[1], device=edge_index.device)
    for values in reversed(ranks):
        values = values.detach().double().nan_to_num(-torch.inf)
        order = order.index_select(0, values.index_select(0, order).argsort(descending=True, stable=True))
    ends = edge_index.index_select(1, order)
    if not directed:
        ends = torch.stack([ends, ends.flip(0)], dim=2).flatten(1)
        order = order.repeat_interleave(2)
    keys, by_key = (ends[1] * count + ends[0]).sort(stable=True)
    source, target = ends.index_select(1, by_key).unbind()
    is_first = torch.diff(keys, prepend=keys.new_full((1,), -1)) > 0
    kept = (is_first & (source != target)).nonzero().flatten()
    return source.index_select(0, kept), target.index_select(0, kept), order[by_key].index_select(0, kept)


def _kinds_by_direction(edge_index: Tensor, kinds: Tensor, keys: Tensor, count: int, directed: bool) -> Tensor:
    """Return two columns for each kind: whether a kept edge was given with it, and whether its reverse was.

    `keys` are target * count + source of the kept edges, ascending.
    """
    keys = torch.cat([keys, keys.new_full((1,), 2**62)])  # so that every search lands somewhere
    sides = []
    for source, target in (edge_index.unbind(), edge_index.flip(0).unbind()):
        asked = target * count + source
        places = torch.searchsorted(keys, asked)
        is_kept = keys.index_select(0, places) == asked
        sides.append(kinds.new_zeros(keys.shape[0], kinds.shape[1]).index_add(0, places, kinds * is_kept[:, None]))
    along, against = (side[:-1].clamp(max=1) for side in sides)
    return torch.stack([along, against * (not directed)], dim=2).flatten(1)
