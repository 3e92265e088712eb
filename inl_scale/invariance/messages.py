"""Weighing the messages of any PyG model's edges.

PyG's own `set_masks` goes by position, so it weighs the wrong edges once a layer adds self-loops or drops edges, and
its hooks are skipped under `torch.export`. Here each layer's weights follow the edges that it really propagates over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from inl_scale.errors import InputError

EdgeWeights = Callable[[Tensor], Tensor]  # from an `edge_index` to a weight for each of its edges


def message_layers(model: nn.Module) -> dict[str, nn.Module]:
    from torch_geometric.nn import MessagePassing  # slow to import

    return {name: layer for name, layer in model.named_modules() if isinstance(layer, MessagePassing)}


def layer_name(path: str, layer: nn.Module) -> str:
    """As in 'convs.0' (SAGEConv)."""
    return f"'{path}' ({type(layer).__name__})" if path else type(layer).__name__


def by_position(mask: Tensor, given: Tensor) -> EdgeWeights:
    """For layers that keep the order of the `given` edges, which have no self-loops. Those that a layer adds get 1."""

    def weights(edge_index: Tensor) -> Tensor:
        if edge_index is given:
            return mask
        is_given = edge_index[0] != edge_index[1]
        return nn.functional.pad(mask, (1, 0), value=1).index_select(0, is_given.cumsum(0) * is_given)

    return weights


def _weighed_methods(path: str, layer: Any, weights_of: EdgeWeights) -> dict[str, Any]:
    propagate, message = layer.propagate, layer.message
    weights = None

    def propagate_weighed(edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal weights
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise InputError(
                f"{layer_name(path, layer)} gets a sparse matrix, which no mask can weigh: give it edge_index"
            )
        weights = weights_of(edge_index)
        return propagate(edge_index, *args, **kwargs)

    def message_weighed(*args: Any, **kwargs: Any) -> Tensor:
        messages = message(*args, **kwargs)
        assert weights is not None
        shape = [1] * messages.ndim
        shape[layer.node_dim] = -1
        return messages * weights.view(shape)

    return {"propagate": propagate_weighed, "message": message_weighed, "fuse": False}


@contextmanager
def masked_messages(model: nn.Module, weights_of: EdgeWeights) -> Iterator[None]:
    """Meanwhile, every `MessagePassing` layer of `model` multiplies each edge's message by its weight."""
    with ExitStack() as undo:
        for path, layer in message_layers(model).items():
            for name, value in _weighed_methods(path, layer, weights_of).items():
                undo.enter_context(patch.object(layer, name, value))
        yield
