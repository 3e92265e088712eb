"""The protocols that every kind of model follows."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from inl_scale.graph.known_labels import KnownLabels
from inl_scale.graph.schema import Schema
from inl_scale.graph.view import View
from inl_scale.models.backbone import State
from inl_scale.models.query import Query
from inl_scale.ops.blocks import NodeRows
from inl_scale.ops.collectives import Group

Record = dict[str, Any]


class Model(Protocol):
    """Anything that a run can save and predict with. A class of these also has `from_record(tensors, record)`."""

    schema: Schema

    @property
    def reads_labels(self) -> bool:
        """Return whether its predictions depend on the known labels nearby."""

    @property
    def description(self) -> str:
        """A few words for a report."""

    @property
    def hops_needed(self) -> int | None:
        """The radius of the subgraph that gives a node the whole graph's answer, or None if no radius does."""

    @property
    def network(self) -> Any:
        """The `Predictor` that supplies its embeddings and its masks, or None."""

    def rows(self, evaluator: Any, split: str | None, nodes: np.ndarray, embeddings: bool) -> State:
        """Predict `nodes` from the graph and the labels that `split` may see."""

    def to_record(self) -> tuple[dict[str, Tensor], Record]:
        """Return its tensors, and all else that `from_record` needs as JSON."""


class LocalModel(Model, Protocol):
    """A model that computes each node from its neighbourhood, so that the evaluator can run it on subgraphs."""

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def hops(self) -> int:
        """The number of hops that `predict` reads, not counting known labels."""

    @property
    def label_hops(self) -> int:
        """The number of hops over which it reads known labels."""

    def label_inputs(self, view: View, nodes: Tensor, known: KnownLabels | None, group: Group) -> NodeRows | None:
        """Return what it derives from labels for each of `nodes`. This does not change as it trains."""

    @property
    def row_width(self) -> int:
        """About how many numbers it holds for each node while it predicts."""

    def takes_whole_view(self, view: View) -> bool:
        """Return whether it needs the whole graph, where a k-hop subgraph would change its answer."""

    def fanout_on(self, view: View, asked: tuple[int, ...]) -> tuple[int, ...]:
        """Return the fan-out that it predicts with."""

    def predict(self, view: View, nodes: Tensor, query: Query) -> State:
        """Return a table of predictions for `nodes`, and one of embeddings if the query asks for it."""


def subgraph_radius(schema: Schema, hops: int, reads_degrees: bool, label_hops: int) -> int | None:
    """Add to a model's own hops those behind its features and behind the degrees of the outermost nodes."""
    if schema.hops_of_features is None:
        return None
    return max(label_hops + bool(label_hops), hops + max(reads_degrees, schema.hops_of_features))
