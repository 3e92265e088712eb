"""A trained model as an ordinary module on `x` and `edge_index`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.errors import InputError
from inl_scale.graph.features import Scaler
from inl_scale.models.predictor import Predictor
from inl_scale.sampling.batch import Batch


class Model(nn.Module):
    """Gives every node's logits, or a regression's predictions, on the whole graph at once, differentiably.

    `x` holds unscaled features in the order of `features`; the outputs are in the order of `classes`.
    Edges are cleaned as at import.
    """

    def __init__(self, predictor: Predictor, predict: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.predict = predict  # from tables, for a model that was loaded from a run
        self.predictor = predictor
        self.features = predictor.schema.features.names
        self.classes = predictor.schema.task.classes
        self.eval()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        outputs = self.predictor(self._batch(x, edge_index, edge_weight))
        return self.predictor.schema.task.module_outputs(outputs)

    def embed(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """The backbone's output, before the head."""
        return self.predictor.embed(self._batch(x, edge_index, edge_weight))

    def _inputs(self, x: Tensor) -> Tensor:
        """Scaled in float64, so that large numbers keep their precision."""
        if x.ndim != 2 or x.shape[1] != len(self.features):
            raise InputError(f"x has shape {tuple(x.shape)}, and the model reads {len(self.features)} features")
        schema = self.predictor.schema
        read = x.to_dense()[:, schema.inputs].double()
        scaled = Scaler(schema, 0.0, torch.float64, x.device)(read).nan_to_num(nan=0.0)
        return scaled.to(next(self.parameters()).dtype)

    def _batch(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Batch:
        from torch_geometric.utils import coalesce, remove_self_loops, to_undirected  # slow to import

        schema = self.predictor.schema
        x = self._inputs(x)
        count = len(x)
        if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < count:
            raise InputError(f"edge_index names nodes outside the {count} rows of x")
        weight = x.new_ones(edge_index.shape[1]) if edge_weight is None else edge_weight.to(x) / schema.weight_scale
        clean = coalesce if schema.directed else to_undirected
        (source, target), weight = clean(*remove_self_loops(edge_index.long(), weight), count, reduce="max")
        degree = x.new_zeros(count).index_add(0, target, weight)
        batch = Batch(torch.arange(count, device=x.device), source, target, weight, degree, [count], [len(weight)], x)
        if self.predictor.summariser is not None:
            batch.summary = self.predictor.summariser.of_whole_graph(x, batch.block(0))
        return batch
