"""How a user's network is built and called."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inl_scale.invariance.messages import by_position, masked_messages
from inl_scale.models.backbone import Shape
from inl_scale.utils.errors import InputError


class Graph(NamedTuple):
    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor
    edge_attr: Tensor | None
    mask: Tensor | None = None

    def with_edges(self, kept: Tensor) -> Graph:
        edge_attr, mask = (None if each is None else each[kept] for each in (self.edge_attr, self.mask))
        return Graph(self.x, self.edge_index[:, kept], self.edge_weight[kept], edge_attr, mask)


def arguments_of(module: nn.Module, shape: Shape) -> list[str]:
    """Return the edge arguments that the graph has and the module names. PyG's stock models say which they use."""
    named = inspect.signature(module.forward).parameters
    has = {"edge_attr": shape.edge_features, "edge_weight": shape.weighted}
    return [name for name in has if has[name] and name in named and getattr(module, f"supports_{name}", True)]


def call(module: nn.Module, graph: Graph, shape: Shape, weighted_means: bool = False, fuses: bool = False) -> Tensor:
    arguments = {name: getattr(graph, name) for name in arguments_of(module, shape)}
    weights = None if graph.mask is None else by_position(graph.mask, graph.edge_index)
    with masked_messages(module, weights, weighted_means, fuses):
        return module(graph.x, graph.edge_index, **arguments)


def random_graph(edge_index: Tensor, nodes: int, shape: Shape, dtype: torch.dtype) -> Graph:
    edges = edge_index.shape[1]
    x = torch.randn(nodes, shape.features, dtype=dtype)
    return Graph(
        x, edge_index, 0.5 + torch.rand(edges, dtype=dtype), torch.randn(edges, shape.edge_features, dtype=dtype)
    )


def fixed_values(*size: int, dtype: torch.dtype) -> Tensor:
    """Irregular numbers that are the same on every machine and in every release."""
    return (torch.arange(math.prod(size), dtype=torch.float64).square() % 97).sin().reshape(size).to(dtype)


def fixed_edges(nodes: int) -> Tensor:
    """Nodes differ in their degrees."""
    return torch.tensor([(u, v) for u in range(nodes) for v in range(nodes) if u != v and (u * v + u) % 5 < 2]).T


@torch.no_grad()
def outputs_of_a_copy(module: nn.Module, run: Callable[[nn.Module], Tensor]) -> list[float] | None:
    """Return some of a module's outputs on the CPU, as a fingerprint, or None if they are random or not finite."""
    own = copy.deepcopy(module).cpu().eval()
    with torch.random.fork_rng(devices=[]):
        first, second = (run(own).flatten() for _ in range(2))
    is_repeatable = first.isfinite().all() and torch.allclose(first, second)
    return first[:: 1 + len(first) // 64].tolist() if is_repeatable else None


def build(model: Callable[..., Any], shape: Shape) -> nn.Module:
    module = made_by(model, shape, edge_dim=shape.edge_features or None)
    if any(map(nn.parameter.is_lazy, module.parameters())):
        call(module.eval(), random_graph(torch.tensor([[0, 1], [1, 0]]), 2, shape, torch.get_default_dtype()), shape)
    return module.train()


def made_by(model: Callable[..., Any], shape: Shape, **offered: Any) -> nn.Module:
    """`model` gets those of `offered` that it names."""
    if isinstance(model, nn.Module):
        return copy.deepcopy(model)
    named = inspect.signature(model).parameters
    sizes = {"in_channels": shape.features, "out_channels": shape.outputs}
    keywords = {name: value for name, value in offered.items() if name in named}
    try:
        module = model(**sizes, **keywords) if sizes.keys() <= named.keys() else model(*sizes.values(), **keywords)
    except TypeError as error:
        if "metadata" in named and "metadata" not in offered:
            raise InputError(
                "--model takes metadata, but a HeteroData becomes one graph with its types as features: "
                "give the model without to_hetero"
            ) from error
        raise InputError(
            f"--model must take (in_channels, out_channels), and may take {', '.join(offered)}: {error}"
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"--model gave a {type(module).__name__}: it must return an nn.Module")
    return module
