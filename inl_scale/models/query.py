"""What `model.predict(view, nodes)` may be told besides. Every kind of model takes the same."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from inl_scale.graph.aggregates import Aggregator
from inl_scale.graph.view import View
from inl_scale.ops.blocks import NodeRows
from inl_scale.ops.collectives import Group


class AggregateCache:
    """An edge mask's inputs on one view. They depend on a model only through its projection, so epochs share them."""

    _projection: Tensor | None = None
    _table: Tensor | None = None

    def table(self, summariser: Aggregator, view: View, group: Group) -> Tensor:
        projection = None if summariser.projection is None else summariser.projection.to("cpu", copy=True)
        is_same = projection is None or (self._projection is not None and torch.equal(self._projection, projection))
        if self._table is None or not is_same:
            self._table = summariser.table(view, group)
            self._projection = projection
        return self._table


@dataclass
class Query:
    group: Group = field(default_factory=Group)  # its workers share the work, and each gets all the rows
    fanout: tuple[int, ...] = ()  # with none, every neighbour counts
    embeddings: bool = False  # a table of them then follows the predictions
    labels: NodeRows | None = None  # the model's `label_inputs`
    summaries: AggregateCache = field(default_factory=AggregateCache)
