"""A user's own network on linked tables, such as one from `to_hetero`. Each table is a type of node."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.errors import InputError
from inl_scale.graph.schema import Schema
from inl_scale.models.backbone import Shape
from inl_scale.models.linked import LinkedPredictor
from inl_scale.models.module_calls import made_by
from inl_scale.models.module_probe import has_exact_second_derivative
from inl_scale.models.predictor import Architecture, Predictor
from inl_scale.models.user_module import user_model
from inl_scale.registry import MODULE
from inl_scale.sampling.linked_batch import LinkedBatch

EdgeType = tuple[str, str, str]


class LinkedModule(LinkedPredictor):
    """It stands between our encoders of the tables and our head, so its inputs and outputs have width `hidden`."""

    def _build_messages(self) -> None:
        assert self.schema.linked
        self.link_logits = None
        self.edge_types = {}
        for link in self.schema.linked.links:
            if {link.child, link.parent} <= set(self.table_names):
                self.edge_types[link, True] = (link.child, link.column, link.parent)
                self.edge_types[link, False] = (link.parent, f"rev_{link.column}", link.child)
        self.module = self._built()

    def _built(self) -> nn.Module:
        hidden = self.architecture.hidden
        metadata = (self.table_names, list(self.edge_types.values()))
        module = made_by(
            user_model(), Shape(features=hidden, hidden=hidden, layers=0, outputs=hidden), metadata=metadata
        )
        x, edges = self._example(torch.float32)
        try:
            output = module.eval()(x, edges)  # which also sizes lazy layers
            fits = all(output[name].shape == x[name].shape for name in self.schema.linked.ends.values())  # type: ignore[union-attr]
        except (RuntimeError, TypeError, ValueError, AttributeError, LookupError):
            fits = False
        if not fits:
            raise InputError(
                "on linked tables, --model must take (in_channels, out_channels, metadata), and give a module from "
                "(x_dict, edge_index_dict) to a dict of out_channels for each row, as to_hetero(model, metadata) does"
            )
        return module.train()

    def _example(self, dtype: torch.dtype) -> tuple[dict[str, Tensor], dict[EdgeType, Tensor]]:
        x = {name: torch.randn(5, self.architecture.hidden, dtype=dtype) for name in self.table_names}
        return x, {kind: torch.randint(5, (2, 9)) for kind in self.edge_types.values()}

    def has_exact_second_derivative(self) -> bool:
        module = self._built().double()
        outputs = partial(module, *self._example(torch.float64))
        return has_exact_second_derivative(
            lambda: torch.cat([each for each in outputs().values() if each is not None]), list(module.parameters())
        )

    def _pass_messages(self, batch: LinkedBatch, states: list[Tensor], dropout: float) -> list[Tensor]:
        """Messages run up each tree. Every type gets two more rows, since not every layer takes an empty batch."""
        starts: dict[int, int] = {}
        x = {}
        for name in self.table_names:
            own = [number for number, route in enumerate(self.routes) if route.table == name]
            starts |= zip(own, accumulate((len(states[number]) for number in own), initial=0))
            x[name] = nn.functional.pad(torch.cat([states[number] for number in own]), (0, 0, 0, 2))
        nothing = batch.nodes.new_empty(2, 0)
        edges: dict[EdgeType, Any] = {kind: [nothing] for kind in self.edge_types.values()}
        for number, (route, branch) in enumerate(zip(self.routes, batch.branches)):
            if route.link:
                ends = torch.stack([branch.pattern.col + starts[number], branch.pattern.row + starts[route.origin]])
                edges[self.edge_types[route.link, route.to_children]].append(
                    ends if self.training else ends[:, branch.weight > 0]
                )
        output = self.module(x, {kind: torch.cat(parts, dim=1) for kind, parts in edges.items()})
        # DDP waits for a gradient of every parameter, used or not.
        unused = 0 * sum(each.sum() for each in (*self.module.parameters(), *x.values()))
        return [
            h if route.link else output[route.table][starts[number] : starts[number] + len(h)] + unused
            for number, (route, h) in enumerate(zip(self.routes, states))
        ]


def new_predictor(architecture: Architecture, schema: Schema) -> Predictor:
    if not schema.linked:
        return Predictor(architecture, schema)
    return (LinkedModule if architecture.backbone == MODULE else LinkedPredictor)(architecture, schema)
