"""A user's own network on linked tables, such as one from `to_hetero`. Each table is a type of node."""

from __future__ import annotations

import copy
import re
import zlib
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from keyword import iskeyword
from typing import Any

import torch
from torch import Tensor, nn

from inl_scale.apps.relational.network import LinkedPredictor
from inl_scale.apps.relational.stores import linked_schema_of
from inl_scale.apps.relational.trees import Trees
from inl_scale.models.backbone import Shape
from inl_scale.models.module_calls import fixed_edges, fixed_values, made_by, outputs_of_a_copy
from inl_scale.models.module_probe import has_exact_second_derivative
from inl_scale.models.trimming import FAILURES
from inl_scale.models.user_module import user_model
from inl_scale.utils.errors import InputError

EdgeType = tuple[str, str, str]


def _as_attribute(name: str) -> str:
    """A name that is no identifier, or is taken, gets a checksum, so that it stays distinct."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name) and not (
        iskeyword(name) or hasattr(nn.ModuleDict(), name)
    ):
        return name
    return "_".join(["named", *re.findall(r"[A-Za-z0-9]+", name), f"{zlib.crc32(name.encode()):08x}"])


class LinkedModule(LinkedPredictor):
    """It stands between our encoders of the tables and our head, so its inputs and outputs have width `hidden`."""

    def _build_messages(self) -> None:
        self.link_logits = None
        # PyG makes attributes of the types, so not every name will do. The user's own are kept where they work.
        for rename in (str, _as_attribute):
            self._name_types(rename)
            if module := self._built():
                self.module = module
                return
        raise InputError(
            "on linked tables, --model must take (in_channels, out_channels, metadata), and give a module from "
            "(x_dict, edge_index_dict) to a dict of out_channels for each row, as to_hetero(model, metadata) does"
        )

    def _name_types(self, rename: Callable[[str], str]) -> None:
        self.node_types = {name: rename(name) for name in self.table_names}
        self.edge_types = {}
        for link in linked_schema_of(self.schema).links:
            if {link.child, link.parent} <= set(self.table_names):
                child, parent = self.node_types[link.child], self.node_types[link.parent]
                self.edge_types[link, True] = (child, rename(link.column), parent)
                self.edge_types[link, False] = (parent, f"rev_{rename(link.column)}", child)

    def _built(self) -> nn.Module | None:
        """None if it does not work on these types."""
        hidden = self.architecture.hidden
        metadata = (list(self.node_types.values()), list(self.edge_types.values()))
        shape = Shape(features=hidden, hidden=hidden, layers=0, outputs=hidden)
        x, edges = self._example(torch.float32)
        try:
            module = made_by(user_model(), shape, metadata=metadata)
            output = module.eval()(x, edges)  # which also sizes lazy layers
            ends = [self.node_types[name] for name in linked_schema_of(self.schema).ends.values()]
            return module.train() if all(output[name].shape == x[name].shape for name in ends) else None
        except InputError:
            raise
        except (*FAILURES, SyntaxError):
            return None

    def _example(self, dtype: torch.dtype) -> tuple[dict[str, Tensor], dict[EdgeType, Tensor]]:
        values = fixed_values(len(self.node_types), 5, self.architecture.hidden, dtype=dtype)
        return dict(zip(self.node_types.values(), values)), {kind: fixed_edges(5) for kind in self.edge_types.values()}

    def _outputs(self, module: nn.Module, dtype: torch.dtype) -> Tensor:
        return torch.cat([each for each in module(*self._example(dtype)).values() if each is not None])

    def example_outputs(self) -> list[float] | None:
        return outputs_of_a_copy(self.module, partial(self._outputs, dtype=self.dtype))

    def has_exact_second_derivative(self) -> bool:
        module = copy.deepcopy(self.module).double()
        return has_exact_second_derivative(partial(self._outputs, module, torch.float64), list(module.parameters()))

    def _pass_messages(self, batch: Trees, states: list[Tensor], dropout: float) -> list[Tensor]:
        """Messages run up each tree. Every type gets two more rows, since not every layer takes an empty batch."""
        starts: dict[int, int] = {}
        x = {}
        for name in self.table_names:
            own = [number for number, route in enumerate(self.routes) if route.table == name]
            starts |= zip(own, accumulate((len(states[number]) for number in own), initial=0))
            x[self.node_types[name]] = nn.functional.pad(torch.cat([states[number] for number in own]), (0, 0, 0, 2))
        nothing = batch.n_id.new_empty(2, 0)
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
            h if route.link else output[self.node_types[route.table]][starts[number] : starts[number] + len(h)] + unused
            for number, (route, h) in enumerate(zip(self.routes, states))
        ]
