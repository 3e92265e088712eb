"""A user's own `nn.Module`, called on a whole sampled batch. It gives the logits itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from inl_scale.invariance.masks import FeatureMask
from inl_scale.invariance.messages import is_a_sparse_product, message_layers
from inl_scale.models.backbone import Backbone, Shape
from inl_scale.models.module_calls import Graph, arguments_of, build, call, fixed_edges, fixed_values, outputs_of_a_copy
from inl_scale.models.module_probe import probe
from inl_scale.models.reach import ReceptiveField
from inl_scale.models.trimming import Hops, Trimming, trimmed
from inl_scale.ops.blocks import Blocks
from inl_scale.ops.layers import Fold, unmasked
from inl_scale.ops.sparse import dense
from inl_scale.utils.errors import InputError
from inl_scale.utils.registry import USER_MODEL


def user_model() -> Callable[..., Any]:
    model = USER_MODEL.get()
    if model is None:
        raise InputError(
            "this run's network is your own, and its code is never imported unasked: "
            "pass --model package.module:function, or model= in Python, as in training"
        )
    return model


class UserModule(Backbone):
    needs_hidden_head = False
    weighted_means = False  # under the corrected edge mask

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        model = user_model()
        self._probe = lambda: probe(model, shape)
        self.module = build(model, shape)
        self.reads_edge_attr = "edge_attr" in arguments_of(self.module, shape)

    @cached_property
    def reach(self) -> ReceptiveField:
        return self._probe().reach

    @property
    def hops(self) -> int:
        """Return how far it reads, or how far it was sampled if it reads the whole batch."""
        return self.reach.hops or self.shape.layers

    @cached_property
    def last_layer(self) -> tuple[str, int]:
        """Return the last layer's path, and the width of its input, which is a node's embedding."""
        found = self._probe().last_layer()
        if found is None:
            raise InputError("no layer of --model has weights and reads a row for each node, so it has no embeddings")
        return found

    @contextmanager
    def recorded_embeddings(self) -> Iterator[list[Tensor]]:
        """The list holds those of the latest call."""
        found: list[Tensor] = []

        def record(_: Any, arguments: tuple[Tensor, ...]) -> None:
            found[:] = arguments[:1]

        with self.module.get_submodule(self.last_layer[0]).register_forward_pre_hook(record):
            yield found

    def example_outputs(self, dtype: torch.dtype) -> list[float] | None:
        edge_index = fixed_edges(9)
        edges = edge_index.shape[1]
        x = fixed_values(9, self.shape.features, dtype=dtype)
        edge_attr = fixed_values(edges, self.shape.edge_features, dtype=dtype)
        graph = Graph(x, edge_index, 1.5 + fixed_values(edges, dtype=dtype), edge_attr)
        return outputs_of_a_copy(self.module, lambda module: call(module, graph, self.shape))

    @cached_property
    def widest(self) -> int:
        """A guess at the width of its messages."""
        widths = [min(each.shape[-2:]) for each in self.module.parameters() if each.ndim > 1]
        return max(32, self.shape.features, *widths)

    @cached_property
    def _found(self) -> tuple[Trimming, bool]:
        return self._probe().trimming, not self._probe().why_untrimmed_in_training

    @property
    def is_trimmed(self) -> bool:
        trimming, in_training = self._found
        return in_training if self.training else not trimming.fault

    @property
    def holds_no_messages(self) -> bool:
        """Return whether prediction needs no row for each edge: it goes in chunks, or by sparse products."""
        layers = message_layers(self.module).values()
        is_fused = bool(layers) and all(map(is_a_sparse_product, layers)) and next(self.parameters()).is_cpu
        return is_fused or not self._found[0].fault

    def on_graph(self, graph: Graph, fold: Fold, hops: Hops | None = None, chunk_edges: int | None = None) -> Tensor:
        """Return the logits of the graph's nodes. With its `hops`, they may be those of the seeds alone."""
        x = graph.x
        if isinstance(fold, FeatureMask):
            x = fold.masked(x)
        elif fold is not unmasked:
            x = x * fold(x.new_ones(x.shape[1], 1)).T
        if x.shape[0] == 0:  # not every layer takes an idle worker's empty batch
            return x.sum(dim=1, keepdim=True).expand(0, self.shape.outputs)
        if hops is None or not self.is_trimmed:
            return call(self.module, graph._replace(x=x), self.shape, self.weighted_means, fuses=True)
        hops = replace(hops, mask=graph.mask, weighted_means=self.weighted_means)
        with trimmed(self.module, hops, self._found[0].calls, chunk_edges):
            return call(self.module, graph._replace(x=x, mask=None), self.shape)

    def forward(self, batch: Blocks, mask: Tensor | None = None, fold: Fold = unmasked, hops: int = 0) -> Tensor:
        weight = batch.weight if batch.sample_scale is None else batch.weight / batch.sample_scale
        graph = Graph(dense(batch.x), torch.stack([batch.source, batch.target]), weight, batch.edge_attr, mask)
        if batch.edited:
            if not self.shape.weighted and message_layers(self.module):  # a flip takes part of a sampled edge away
                graph = graph._replace(mask=weight if mask is None else weight * mask)
            graph = graph.with_edges(weight > 0)
        is_a_sample = len(batch.nodes_within) > 1 and not batch.edited
        by_hop = Hops(graph.edge_index, batch.nodes_within, batch.edges_within) if is_a_sample else None
        logits = self.on_graph(graph, fold, by_hop)[: batch.batch_size]
        if not self.training:
            return logits
        # DDP waits for a gradient of every parameter, used or not.
        learned = [each for each in (*self.parameters(), mask) if each is not None and each.requires_grad]
        return logits + 0 * sum(each.sum() for each in learned)
